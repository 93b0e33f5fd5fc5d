/*
 * Parsing and encoding the frames of STOMP 1.1 and 1.2.  Nothing here does I/O.
 */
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
	struct mq_bytes body;  /* points into the input */

	/* Where each name and each value ends in headers, after its NUL. */
	uint32_t ends[2 * FRAME_HEADERS_MAX];
	size_t header_count;

	/* Some header is an extension (see frame_is_extension).  Knowing this
	 * saves most SENDs a search. */
	bool has_extension;
};

/* Start with a zeroed parser.  The caller sets version, body_max and frame, and
 * may change them between frames.  Parsers may share one frame, as it holds
 * nothing between calls. */
struct stomp_parser {
	enum version version;
	size_t body_max;
	struct frame *frame;

	/* How far an incomplete frame has been examined. */
	struct frame_progress {
		enum {
			AT_COMMAND,
			AT_HEADER,
			AT_BODY
		} stage;
		bool crlf, counted, is_send;
		size_t lines, head_size, length;
		size_t scanned; /* bytes searched without finding an end */

		/* The first syntax error.  It is reported only after the last
		 * header, so that the ERROR can name the frame's receipt. */
		const char *fault;
	} at;
};

/* Remove the first frame, and any heart-beats before it, from *input.  Returns
 * 1 with p->frame, or 0 if the frame is incomplete; pass the rest of the input
 * again when more has arrived.  After a failure, the frame has the headers that
 * could be read. */
int frame_parse(struct stomp_parser *p, struct mq_bytes *input,
    struct mq_error *e);

/* The size of the incomplete frame, or 0 if that is not known yet. */
size_t frame_expected_size(const struct stomp_parser *p);

/* Is this header an extension of ours or ActiveMQ's: mq-* or AMQ_*, in any
 * letter case? */
bool frame_is_extension(struct mq_bytes name);

/* Return a header's value, or NULL.  If a header is repeated, the first counts.
 * Letter case is ignored, except for a SEND's headers other than extensions,
 * which could belong to the user's message.  frame_need fails if the header is
 * missing. */
const char *frame_header(const struct frame *f, const char *wanted);
int frame_need(const struct frame *f, const char *name, const char **value,
    struct mq_error *e);

/* Parse a boolean header: true or false, yes or no, on or off, 1 or 0.  Leaves
 * *flag unchanged if the header is absent or empty. */
int frame_flag(const struct frame *f, const char *name, bool *flag,
    struct mq_error *e);

/* Does the text equal the word, ignoring letter case and surrounding blanks? */
bool frame_is_word(const char *text, const char *word);

/* The name or the value of the header with this index.  A NUL follows it. */
static inline struct mq_bytes
frame_name(const struct frame *f, size_t index)
{
	const size_t start = index == 0 ? 0 : f->ends[2 * index - 1];

	return mq_bytes_at(f->headers.data + start,
	    f->ends[2 * index] - start - 1);
}

static inline struct mq_bytes
frame_value(const struct frame *f, size_t index)
{
	const size_t start = f->ends[2 * index];

	return mq_bytes_at(f->headers.data + start,
	    f->ends[2 * index + 1] - start - 1);
}

/* Append an escaped header.  STOMP cannot escape a NUL, so that becomes
 * U+FFFD. */
void frame_add_header(struct mq_buf *to, enum version version,
    struct mq_bytes name, struct mq_bytes value);

/* Append a header, unless the value is NULL. */
void frame_add_text(struct mq_buf *to, enum version version, const char *name,
    const char *value);

/* Append text that needs no escapes, a number in decimal, and a newline. */
void frame_add_number(struct mq_buf *to, const char *text, uint64_t number);

/* Append content-length, the blank line, the body and the frame's final NUL. */
void frame_add_body(struct mq_buf *to, struct mq_bytes body);

void frame_add_receipt(struct mq_buf *to, enum version version, const char *id);
void frame_add_error(struct mq_buf *to, enum version version,
    const char *receipt, const char *what);

#endif
