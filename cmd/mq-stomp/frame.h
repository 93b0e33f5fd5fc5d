/* The frames of STOMP 1.1 and 1.2, as bytes. */
#ifndef STOMP_FRAME_H
#define STOMP_FRAME_H

#include "base/buf.h"

#define FRAME_HEADERS_MAX 256
#define FRAME_LINE_MAX (64 * MQ_KIB)
#define FRAME_HEAD_MAX (256 * MQ_KIB)

enum version {
	STOMP_1_2,
	STOMP_1_1
};

enum command {
	CONNECT,
	SEND,
	SUBSCRIBE,
	UNSUBSCRIBE,
	ACK,
	NACK,
	BEGIN,
	COMMIT,
	ABORT,
	DISCONNECT,
	UNKNOWN
};

struct frame {
	enum command command;
	struct mq_buf headers; /* names and values, a NUL after each */
	struct mq_bytes body;  /* in the input */
	bool has_extension;    /* among its headers, which spares most SENDs a
				  search */
};

/* Set version and body_max, at any time between frames; the rest is zeros. */
struct parser {
	enum version version;
	size_t body_max;
	struct frame frame;

	enum {
		AT_COMMAND,
		AT_HEADER,
		AT_BODY
	} stage;
	bool crlf, counted;
	size_t lines, head_size, length;
	size_t scanned;	   /* of the input, with no end found */
	const char *fault; /* told at the head's end, as a receipt may follow */
};

/* Take what it can off the input; the rest must be given again, with more.
 * Returns 1 with a frame, good until the next call, or 0.  After a failure the
 * frame has the headers that could be read. */
int frame_parse(struct parser *p, struct mq_bytes *input, struct mq_error *e);

/* Is it one of this gateway's or ActiveMQ's: mq-* or AMQ_*, in any case? */
bool frame_is_extension(struct mq_bytes name);

/* NULL if it has none.  Of repeated headers, only the first is kept.  A name in
 * another letter case will do, except where it could be a header of the user's
 * message: in SEND, only an extension is found so. */
const char *frame_header(const struct frame *f, const char *wanted);
int frame_need(const struct frame *f, const char *name, const char **value,
    struct mq_error *e);

/* Leaves *flag alone if the header is absent or empty.  Anything but true or
 * false, yes or no, on or off, or 1 or 0 is refused. */
int frame_flag(const struct frame *f, const char *name, bool *flag,
    struct mq_error *e);

/* Is the text this word, but for letter case and blanks around it? */
bool frame_is_word(const char *text, const char *word);

/* Start with *name NULL.  False after the last. */
bool frame_next_header(const struct frame *f, const char **name,
    const char **value);

/* No version can escape a NUL, which becomes U+FFFD. */
void frame_add_header(struct mq_buf *to, enum version version,
    struct mq_bytes name, struct mq_bytes value);

/* Nothing, if the value is NULL. */
void frame_add_text(struct mq_buf *to, enum version version, const char *name,
    const char *value);

/* Its length, and all that follows the headers. */
void frame_add_body(struct mq_buf *to, struct mq_bytes body);

/* Nothing, if the id is NULL. */
void frame_add_receipt(struct mq_buf *to, enum version version, const char *id);
void frame_add_error(struct mq_buf *to, enum version version,
    const char *receipt, const char *what);

#endif
