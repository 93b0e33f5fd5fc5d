#include "frame.h"

#include <strings.h>

#include "base/text.h"
#include "base/units.h"

static const char *const commands[] = { "CONNECT", "SEND", "SUBSCRIBE",
	"UNSUBSCRIBE", "ACK", "NACK", "BEGIN", "COMMIT", "ABORT",
	"DISCONNECT" };

bool
frame_is_extension(struct mq_bytes name)
{
	const char *const text = (const char *)name.data;

	return name.size > 4 &&
	    ((text[2] == '-' && strncasecmp(text, "mq", 2) == 0) ||
		(text[3] == '_' && strncasecmp(text, "AMQ", 3) == 0));
}

static const char *
find_header(const struct frame *f, struct mq_bytes wanted, bool any_case)
{
	for (size_t i = 0; i < f->header_count; i++) {
		const struct mq_bytes name = frame_name(f, i);

		if (name.size == wanted.size &&
		    (any_case ? strcasecmp((const char *)name.data,
				    (const char *)wanted.data) :
				memcmp(name.data, wanted.data, name.size)) == 0)
			return (const char *)frame_value(f, i).data;
	}
	return NULL;
}

const char *
frame_header(const struct frame *f, const char *wanted)
{
	const struct mq_bytes name = mq_bytes_of(wanted);
	const char *const exact = find_header(f, name, false);

	return exact != NULL ||
		(f->command == SEND && !frame_is_extension(name)) ?
	    exact :
	    find_header(f, name, true);
}

bool
frame_is_word(const char *text, const char *word)
{
	const struct mq_bytes bare = mq_trimmed(mq_bytes_of(text));

	return bare.size == strlen(word) &&
	    strncasecmp((const char *)bare.data, word, bare.size) == 0;
}

int
frame_flag(const struct frame *f, const char *name, bool *flag,
    struct mq_error *e)
{
	static const char *const words[] = { "false", "true", "no", "yes",
		"off", "on", "0", "1" };
	const char *const text = frame_header(f, name);

	if (text == NULL || frame_is_word(text, ""))
		return 0;
	for (size_t i = 0; i < MQ_COUNT(words); i++)
		if (frame_is_word(text, words[i])) {
			*flag = i % 2 == 1;
			return 0;
		}
	return mq_refuse(e, EX_USAGE, "%s must be true or false", name);
}

int
frame_need(const struct frame *f, const char *name, const char **value,
    struct mq_error *e)
{
	if ((*value = frame_header(f, name)) != NULL)
		return 0;
	return mq_refuse(e, EX_PROTOCOL, "%s needs the header %s",
	    commands[f->command], name);
}

static void
record_fault(struct stomp_parser *p, const char *fault)
{
	if (p->at.fault == NULL)
		p->at.fault = fault;
}

static void
parse_command(struct stomp_parser *p, struct mq_bytes line)
{
	p->frame->has_extension = false;
	p->frame->command = mq_bytes_equal(line, mq_bytes_of("STOMP")) ?
	    CONNECT :
	    UNKNOWN;
	for (size_t i = 0; i < UNKNOWN && p->frame->command == UNKNOWN; i++)
		if (mq_bytes_equal(line, mq_bytes_of(commands[i])))
			p->frame->command = (enum command)i;
	if (p->frame->command == UNKNOWN)
		record_fault(p, "the command is not one of STOMP's");
	p->at.is_send = p->frame->command == SEND;
}

/* The byte for a backslash and this letter; 0 if that escape is undefined. */
static uint8_t
unescaped(enum version version, uint8_t letter)
{
	switch (letter) {
	case 'n':
		return '\n';
	case 'c':
		return ':';
	case '\\':
		return '\\';
	case 'r':
		return version == STOMP_1_2 ? '\r' : 0;
	default:
		return 0;
	}
}

/* Unescape text and add a NUL.  Returns the address after the NUL, or NULL for
 * an undefined escape.  CONNECT frames have no escapes. */
static uint8_t *
decode(const struct stomp_parser *p, struct mq_bytes text, uint8_t *to)
{
	for (size_t i = 0; i < text.size; i++) {
		uint8_t byte = text.data[i];

		if (byte == '\\' && p->frame->command != CONNECT &&
		    (++i == text.size ||
			(byte = unescaped(p->version, text.data[i])) == 0))
			return NULL;
		*to++ = byte;
	}
	*to++ = '\0';
	return to;
}

/* Keep the header that has been decoded after the others, unless it repeats
 * one. next_line has limited their number. */
static void
keep_header(struct frame *f, const uint8_t *value, const uint8_t *end)
{
	const uint8_t *const start = f->headers.data + f->headers.size;
	const struct mq_bytes name = { start, (size_t)(value - start) - 1 };

	if (find_header(f, name, false) != NULL)
		return;
	f->has_extension |= frame_is_extension(name);
	f->headers.size = (size_t)(end - f->headers.data);
	f->ends[2 * f->header_count] = (uint32_t)(value - f->headers.data);
	f->ends[2 * f->header_count++ + 1] = (uint32_t)f->headers.size;
}

static void
parse_header(struct stomp_parser *p, struct mq_bytes line)
{
	const uint8_t *const colon = memchr(line.data, ':', line.size);
	const size_t size = colon == NULL ? 0 : (size_t)(colon - line.data);
	uint8_t *const room = mq_buf_room(&p->frame->headers, line.size + 1);
	uint8_t *value, *end;

	if (room == NULL)
		record_fault(p, "there is no memory for its headers");
	else if (size == 0)
		record_fault(p, "a header is not NAME:VALUE");
	else if (!mq_is_utf8(line))
		record_fault(p, "a header is not UTF-8");
	else if ((value = decode(p, mq_bytes_at(line.data, size), room)) ==
		NULL ||
	    (end = decode(p, mq_bytes_at(colon + 1, line.size - size - 1),
		 value)) == NULL)
		record_fault(p, "a header has an undefined escape");
	else
		keep_header(p->frame, value, end);
}

static int
malformed(const char *why, struct mq_error *e)
{
	return mq_refuse(e, EX_PROTOCOL, "malformed frame: %s", why);
}

static int
too_long(const char *what, size_t limit, struct mq_error *e)
{
	char text[MQ_UNITS_TEXT_SIZE];

	mq_size_format(limit, text);
	return mq_refuse(e, EX_DATAERR, "%s is longer than the limit of %s",
	    what, text);
}

static int
check_body(const struct stomp_parser *p, uint64_t size, struct mq_error *e)
{
	if (size > 0 && !p->at.is_send)
		return malformed("only SEND may have a body", e);
	return size > p->body_max ? too_long("the body", p->body_max, e) : 0;
}

static int
end_head(struct stomp_parser *p, struct mq_error *e)
{
	const char *const text = frame_header(p->frame, "content-length");
	uint64_t length = 0;

	if (p->at.fault != NULL)
		return malformed(p->at.fault, e);
	p->at.counted = text != NULL;
	if (p->at.counted &&
	    mq_number_parse(text, 0, INT64_MAX, &length, e) == -1)
		return malformed("content-length is not a number of bytes", e);
	p->at.length = (size_t)length;
	p->at.stage = AT_BODY;
	return check_body(p, length, e);
}

/* Find the next line of the frame's head.  Returns 1 with the line, without its
 * ending, or 0 if the line is incomplete.  In 1.1 a final CR is data, unless
 * the frame's command line also ended in CR. */
static int
next_line(struct stomp_parser *p, struct mq_bytes frame, struct mq_bytes *line,
    struct mq_error *e)
{
	struct frame_progress *const at = &p->at;
	const uint8_t *const start = frame.data + at->head_size;
	const size_t most = (size_t)mq_min(frame.size - at->head_size,
	    FRAME_LINE_MAX + 1);
	const uint8_t *const from = start + at->scanned;
	const uint8_t *const end = memchr(from, '\n', most - at->scanned);
	const size_t size = end == NULL ? most : (size_t)(end - start);
	const bool has_cr = size > 0 && start[size - 1] == '\r';

	if (memchr(from, '\0', size - at->scanned) != NULL)
		return malformed("a NUL comes before the end of the headers",
		    e);
	if (size > FRAME_LINE_MAX)
		return too_long("a line", FRAME_LINE_MAX, e);
	at->scanned = end == NULL ? size : 0;
	if (end == NULL)
		return 0;
	if ((at->head_size += size + 1) > FRAME_HEAD_MAX)
		return too_long("the set of headers", FRAME_HEAD_MAX, e);
	if (at->stage == AT_COMMAND)
		at->crlf = has_cr || p->version == STOMP_1_2;
	*line = mq_bytes_at(start, size - (has_cr && at->crlf));
	if (at->stage == AT_HEADER && line->size > 0 &&
	    ++at->lines > FRAME_HEADERS_MAX)
		return mq_refuse(e, EX_DATAERR,
		    "the frame has more than %d headers", FRAME_HEADERS_MAX);
	return 1;
}

/* Returns 1 once the body and its NUL have arrived. */
static int
find_body(struct stomp_parser *p, struct mq_bytes frame, struct mq_error *e)
{
	struct frame_progress *const at = &p->at;
	const uint8_t *const start = frame.data + at->head_size;
	const size_t size = frame.size - at->head_size;

	if (!at->counted) {
		const uint8_t *const end = memchr(start + at->scanned, '\0',
		    size - at->scanned);

		at->length = at->scanned = end == NULL ? size :
							 (size_t)(end - start);
		if (check_body(p, at->length, e) == -1)
			return -1;
	}
	if (size <= at->length)
		return 0;
	if (start[at->length] != '\0')
		return malformed("no NUL follows content-length bytes", e);
	return 1;
}

/* Whether the rest of an incomplete frame's head or body, or an error, has
 * arrived.  Only new bytes are examined, so that a frame that arrives in many
 * pieces is not parsed many times. */
static bool
has_advanced(struct stomp_parser *p, struct mq_bytes frame, struct mq_error *e)
{
	struct mq_bytes line;
	int rc;

	if (p->at.stage == AT_BODY)
		return find_body(p, frame, e) != 0;
	while ((rc = next_line(p, frame, &line, e)) == 1 &&
	    p->at.stage == AT_HEADER && line.size > 0)
		continue;
	return rc != 0;
}

static void
consume(struct stomp_parser *p, struct mq_bytes *input, size_t size)
{
	*input = mq_bytes_at(input->data + size, input->size - size);
	p->at = (struct frame_progress){ AT_COMMAND };
}

static int
parse_head(struct stomp_parser *p, struct mq_bytes *input, struct mq_error *e)
{
	struct mq_bytes line;
	int rc;

	mq_buf_clear(&p->frame->headers);
	p->frame->header_count = 0;
	p->frame->command = UNKNOWN;
	while ((rc = next_line(p, *input, &line, e)) == 1) {
		if (p->at.stage == AT_HEADER && line.size == 0)
			return end_head(p, e) == -1 ? -1 : 1;
		if (p->at.stage == AT_HEADER) {
			parse_header(p, line);
		} else if (line.size > 0) {
			parse_command(p, line);
			p->at.stage = AT_HEADER;
		} else {
			consume(p, input, p->at.head_size);
		}
	}
	return rc;
}

int
frame_parse(struct stomp_parser *p, struct mq_bytes *input, struct mq_error *e)
{
	int rc;

	if (p->at.head_size > 0 || p->at.scanned > 0) {
		if (!has_advanced(p, *input, e))
			return 0;
		consume(p, input, 0);
	}
	if ((rc = parse_head(p, input, e)) == 1 &&
	    (rc = find_body(p, *input, e)) == 1) {
		p->frame->body = mq_bytes_at(input->data + p->at.head_size,
		    p->at.length);
		consume(p, input, p->at.head_size + p->at.length + 1);
	} else if (rc == -1) {
		consume(p, input, 0);
	}
	return rc;
}

size_t
frame_expected_size(const struct stomp_parser *p)
{
	return p->at.counted ? p->at.head_size + p->at.length + 1 : 0;
}

static const char *
escape_of(enum version version, uint8_t byte)
{
	switch (byte) {
	case '\n':
		return "\\n";
	case ':':
		return "\\c";
	case '\\':
		return "\\\\";
	case '\r':
		return version == STOMP_1_2 ? "\\r" : NULL;
	case '\0':
		return "\xef\xbf\xbd";
	default:
		return NULL;
	}
}

static void
encode(struct mq_buf *to, enum version version, struct mq_bytes text, char end)
{
	size_t start = 0;

	for (size_t i = 0; i < text.size; i++) {
		const char *const escape = escape_of(version, text.data[i]);

		if (escape == NULL)
			continue;
		mq_buf_add(to, text.data + start, i - start);
		mq_buf_add_bytes(to, mq_bytes_of(escape));
		start = i + 1;
	}
	if (start < text.size)
		mq_buf_add(to, text.data + start, text.size - start);
	mq_buf_add(to, &end, 1);
}

void
frame_add_header(struct mq_buf *to, enum version version, struct mq_bytes name,
    struct mq_bytes value)
{
	encode(to, version, name, ':');
	encode(to, version, value, '\n');
}

void
frame_add_text(struct mq_buf *to, enum version version, const char *name,
    const char *value)
{
	if (value != NULL)
		frame_add_header(to, version, mq_bytes_of(name),
		    mq_bytes_of(value));
}

/* printf would take most of the time that a small MESSAGE needs. */
void
frame_add_number(struct mq_buf *to, const char *text, uint64_t number)
{
	char digits[sizeof("18446744073709551615")];
	size_t first = sizeof(digits) - 1;

	digits[first] = '\n';
	do
		digits[--first] = (char)('0' + number % 10);
	while ((number /= 10) > 0);
	mq_buf_add_bytes(to, mq_bytes_of(text));
	mq_buf_add(to, digits + first, sizeof(digits) - first);
}

void
frame_add_body(struct mq_buf *to, struct mq_bytes body)
{
	frame_add_number(to, "content-length:", body.size);
	mq_buf_add(to, "\n", 1);
	mq_buf_add_bytes(to, body);
	mq_buf_add(to, "", 1);
}

void
frame_add_receipt(struct mq_buf *to, enum version version, const char *id)
{
	mq_buf_add_bytes(to, mq_bytes_of("RECEIPT\n"));
	frame_add_text(to, version, "receipt-id", id);
	mq_buf_add(to, "\n", 2);
}

void
frame_add_error(struct mq_buf *to, enum version version, const char *receipt,
    const char *what)
{
	struct mq_buf text = { 0 };

	mq_buf_add_escaped(&text, mq_bytes_of(what));
	mq_buf_add_bytes(to,
	    mq_bytes_of("ERROR\nversion:1.1,1.2\ncontent-type:text/plain\n"));
	frame_add_text(to, version, "receipt-id", receipt);
	frame_add_header(to, version, mq_bytes_of("message"),
	    mq_buf_bytes(&text));
	mq_buf_add(&text, "\n", 1);
	frame_add_body(to, mq_buf_bytes(&text));
	mq_buf_free(&text);
}
