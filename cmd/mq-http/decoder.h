/* Decompressing a request's body, by its Content-Encoding. */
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

/* Take the list in one Content-Encoding header into *coding, which starts as
 * CODING_IDENTITY.  It fails for an unknown coding, and for a second one. */
int coding_parse(const char *list, enum coding *coding, struct mq_error *e);

struct decoder;

/* NULL on failure.  The coding is not CODING_IDENTITY. */
struct decoder *decoder_new(enum coding coding, struct mq_error *e);
void decoder_free(struct decoder *d);

/* Take bytes off *input, and add what they decode to, until output holds max
 * bytes or more input is needed.  Bad input is EX_DATAERR. */
int decoder_run(struct decoder *d, struct mq_bytes *input,
    struct mq_buf *output, size_t max, struct mq_error *e);

/* At the end of the input: fail with EX_DATAERR if the stream is cut short. */
int decoder_finish(const struct decoder *d, struct mq_error *e);

/* The memory that it takes now. */
size_t decoder_bytes(const struct decoder *d);

#endif
