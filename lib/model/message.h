/* A message as programs see it.  The struct does not own the bytes that it
 * points to. */
#ifndef MQ_MODEL_MESSAGE_H
#define MQ_MODEL_MESSAGE_H

#include "base/text.h"

#define MQ_KEY_MAX (64 * MQ_KIB) /* also limits a tag and a unique id */
#define MQ_HEADERS_MAX MQ_MIB	 /* all names and values together */
#define MQ_BODY_MAX MQ_GIB	 /* highest allowed max-message */

#define MQ_ID_SIZE 16
#define MQ_ID_TEXT_SIZE (2 * MQ_ID_SIZE + 1)

struct mq_id {
	uint8_t bytes[MQ_ID_SIZE];
};

struct mq_message {
	/* Set by the producer.  Any of these may be absent. */
	struct mq_bytes body;
	struct mq_bytes key;
	struct mq_bytes tag;	 /* UTF-8 */
	struct mq_bytes headers; /* packed by mq_header_add; UTF-8 */
	struct mq_bytes unique;	 /* UTF-8 */
	bool has_event_time;
	int64_t event_time_us;

	/* Set by the store. */
	const char *topic;
	uint32_t queue;
	uint64_t offset;
	int64_t time_us;
	struct mq_id id;

	/* Set only for a leased message; otherwise 0 and NULL. */
	uint32_t attempt;
	const char *receipt; /* set by the code that prints the message */
};

/* Fails with EX_DATAERR if the body, key, tag, unique id or headers are too
 * long. */
int mq_message_check(const struct mq_message *message, size_t max_message,
    struct mq_error *e);

/* Fails with EX_DATAERR unless the tag, the unique id and the headers are
 * UTF-8, and no header's name has a NUL.  Readers rely on this. */
int mq_message_check_text(const struct mq_message *message, struct mq_error *e);

/* The size of the message's body, key, tag, headers and unique id together. */
size_t mq_message_size(const struct mq_message *message);

/* To copy messages, add the parts of each to one buffer.  Once that has stopped
 * growing, point each message in turn at its copy, which advances *copy. */
void mq_message_add_parts(struct mq_buf *buf, const struct mq_message *message);
void mq_message_point_at(struct mq_message *message, const uint8_t **copy);

void mq_id_format(const struct mq_id *id, char text[MQ_ID_TEXT_SIZE]);

/* Parse an id.  Returns false unless the text starts with exactly 32 hex
 * digits. */
bool mq_id_parse(const char *text, struct mq_id *id);

void mq_decode_id(struct mq_decoder *d, struct mq_id *id);

/* Headers are packed as pairs of length-prefixed strings.  This adds one
 * pair. */
void mq_header_add(struct mq_buf *headers, struct mq_bytes name,
    struct mq_bytes value);

/* Remove the first header from *headers.  Returns false if none is left. */
bool mq_header_next(struct mq_bytes *headers, struct mq_bytes *name,
    struct mq_bytes *value);

/* The value of the first header with this name.  Its data is NULL if there is
 * none. */
struct mq_bytes mq_header_find(struct mq_bytes headers, struct mq_bytes name);

/* Add the overrides to *headers, in place of any headers with the same names.
 * The result may point into scratch, whose old content is lost. */
int mq_headers_override(struct mq_bytes *headers, struct mq_bytes overrides,
    struct mq_buf *scratch, struct mq_error *e);

#endif
