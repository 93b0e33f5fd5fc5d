/* Decompressing a request's body according to its Content-Encoding. */
#ifndef MQ_HTTP_DECODER_H
#define MQ_HTTP_DECODER_H

#include "base/buf.h"

/* The value of Accept-Encoding in a reply of status 415. */
#define CODINGS "gzip, deflate, zstd"

enum coding {
	CODING_IDENTITY,
	CODING_GZIP,
	CODING_DEFLATE,
	CODING_ZSTD
};

/* Parse one Content-Encoding header into *coding, which the caller initializes
 * to CODING_IDENTITY.  Fails on an unknown coding, or on more than one. */
int coding_parse(const char *list, enum coding *coding, struct mq_error *e);

struct decoder;

/* Returns NULL on failure.  The coding must not be CODING_IDENTITY. */
struct decoder *decoder_new(enum coding coding, struct mq_error *e);
void decoder_free(struct decoder *d);

/* Consume *input and append the decoded bytes to output, until output holds max
 * bytes or more input is needed.  Invalid input fails with EX_DATAERR. */
int decoder_run(struct decoder *d, struct mq_bytes *input,
    struct mq_buf *output, size_t max, struct mq_error *e);

/* Call at the end of the input.  Fails with EX_DATAERR if it was truncated. */
int decoder_finish(const struct decoder *d, struct mq_error *e);

/* The memory that the decoder currently uses. */
size_t decoder_bytes(const struct decoder *d);

#endif
