#include "text/envelope_large.h"

#include <errno.h>
#include <jansson.h>

#include <bsd/stdlib.h>

#include "base/base64.h"
#include "base/text.h"

#define PIECE_BYTES (192 * MQ_KIB) /* a whole number of base64 groups */
#define LINE_END "\"}\n"

/* Find the first string in the line that has at least MQ_ENVELOPE_LARGE_BYTES.
 * *start and *end exclude its quotes. */
static bool
find_large_string(const uint8_t *line, size_t size, size_t *start, size_t *end)
{
	bool inside = false;

	for (size_t at = 0; at < size; at++) {
		if (inside && line[at] == '\\') {
			at++;
		} else if (line[at] == '"') {
			if (inside && at - *start >= MQ_ENVELOPE_LARGE_BYTES) {
				*end = at;
				return true;
			}
			inside = !inside;
			*start = at + 1;
		}
	}
	return false;
}

/* The length of the next piece of a JSON string that can be decoded by itself.
 * A piece must not end inside an escape, a UTF-8 character or a surrogate
 * pair. */
static size_t
piece_size(const uint8_t *text, size_t size)
{
	size_t at = 0;

	while (at < size) {
		const bool is_u = size - at >= 6 && text[at] == '\\' &&
		    text[at + 1] == 'u';
		const bool second_half = is_u && (text[at + 2] | 0x20) == 'd' &&
		    (text[at + 3] | 0x20) >= 'c';

		if (at >= PIECE_BYTES && !second_half &&
		    !mq_is_continuation(text[at]))
			break;
		if (is_u)
			at += 6;
		else
			at += text[at] == '\\' ? 2 : 1;
	}
	return (size_t)mq_min(at, size);
}

/* Decode a JSON string in place, and update *size.  That is safe because
 * decoding never makes text longer. */
static int
decode_string(uint8_t *text, size_t *size, struct mq_buf *quoted,
    struct mq_error *e)
{
	size_t decoded = 0;

	for (size_t at = 0, step; at < *size; at += step) {
		json_error_t error = { 0 };
		json_t *piece;

		step = piece_size(text + at, *size - at);
		mq_buf_clear(quoted);
		mq_buf_add(quoted, "\"", 1);
		mq_buf_add(quoted, text + at, step);
		mq_buf_add(quoted, "\"", 1);
		if (mq_buf_check(quoted, e) == -1)
			return -1;
		piece = json_loadb((const char *)quoted->data, quoted->size,
		    JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
		if (piece == NULL)
			return error.text[0] == '\0' ?
			    mq_fail(e, ENOMEM, "parse an envelope") :
			    mq_refuse(e, EX_DATAERR, "bad JSON in the body: %s",
				error.text);
		memcpy(text + decoded, json_string_value(piece),
		    json_string_length(piece));
		decoded += json_string_length(piece);
		json_decref(piece);
	}
	*size = decoded;
	return 0;
}

static int
decode_base64(uint8_t *text, size_t *size, struct mq_error *e)
{
	const ssize_t decoded = mq_base64_decode(mq_bytes_at(text, *size), text,
	    *size);

	if (decoded < 0)
		return mq_refuse(e, EX_DATAERR,
		    "field \"body_base64\" must be base64");
	*size = (size_t)decoded;
	return 0;
}

static bool
has_value(const json_t *object, const char *name, const char *value)
{
	const char *const text =
	    json_string_value(json_object_get(object, name));

	return text != NULL && strcmp(text, value) == 0;
}

int
mq_envelope_large_parse(struct mq_envelope *envelope, uint8_t *line,
    size_t size, struct mq_message *m, struct mq_error *e)
{
	/* Replaces the large string while jansson parses the rest, and then
	 * shows which field that string belongs to.  It is also valid
	 * base64. */
	char token[MQ_ID_TEXT_SIZE];
	struct mq_buf scratch = { 0 };
	size_t start = 0, end = 0;
	struct mq_id random;
	int rc;

	if (size < MQ_ENVELOPE_LARGE_BYTES ||
	    !find_large_string(line, size, &start, &end))
		return mq_envelope_parse(envelope, mq_bytes_at(line, size), m,
		    e);
	arc4random_buf(&random, sizeof(random));
	mq_id_format(&random, token);
	mq_buf_add(&scratch, line, start);
	mq_buf_add_bytes(&scratch, mq_bytes_of(token));
	mq_buf_add(&scratch, line + end, size - end);
	if ((rc = mq_buf_check(&scratch, e)) == 0)
		rc = mq_envelope_parse(envelope, mq_buf_bytes(&scratch), m, e);
	if (rc == 1 &&
	    (has_value(envelope->json, "body", token) ||
		has_value(envelope->json, "body_base64", token))) {
		m->body = mq_bytes_at(line + start, end - start);
		if (decode_string(line + start, &m->body.size, &scratch, e) ==
			-1 ||
		    (!has_value(envelope->json, "body", token) &&
			decode_base64(line + start, &m->body.size, e) == -1))
			rc = -1;
	} else if (rc == 1) {
		rc = mq_envelope_parse(envelope, mq_bytes_at(line, size), m, e);
	}
	mq_buf_free(&scratch);
	return rc;
}

int
mq_envelope_large_begin(const struct mq_message *message, bool *base64,
    struct mq_buf *out, struct mq_error *e)
{
	struct mq_message stand_in = *message;

	/* The body is the last field.  Print a stand-in that selects the same
	 * field and takes four characters, and then cut it off. */
	*base64 = !mq_is_utf8(message->body);
	stand_in.body = mq_bytes_of(*base64 ? "\xff" : "....");
	if (mq_envelope_format(&stand_in, out, e) == -1)
		return -1;
	out->size -= strlen("...." LINE_END);
	return 0;
}

static int
add_escaped(struct mq_bytes text, struct mq_buf *out, struct mq_error *e)
{
	json_t *const string = json_stringn_nocheck((const char *)text.data,
	    text.size);
	const size_t capacity = 6 * text.size + 2;
	char *const room = (char *)mq_buf_room(out, capacity);
	const size_t size = room == NULL ?
	    0 :
	    json_dumpb(string, room, capacity, JSON_ENCODE_ANY);

	json_decref(string);
	if (size < 2)
		return mq_fail(e, ENOMEM, "make an envelope");
	memmove(room, room + 1, size - 2); /* without its quotes */
	out->size += size - 2;
	return 0;
}

int
mq_envelope_large_continue(struct mq_bytes *body, bool base64,
    struct mq_buf *out, struct mq_error *e)
{
	struct mq_bytes piece = { body->data,
		(size_t)mq_min(body->size, PIECE_BYTES) };

	if (base64) {
		char *const room = (char *)mq_buf_room(out,
		    MQ_BASE64_SIZE(piece.size));

		if (room != NULL)
			out->size += mq_base64_encode(piece, room);
	} else {
		while (piece.size < body->size &&
		    mq_is_continuation(body->data[piece.size]))
			piece.size++;
		if (add_escaped(piece, out, e) == -1)
			return -1;
	}
	*body = mq_bytes_at(body->data + piece.size, body->size - piece.size);
	if (body->size == 0)
		mq_buf_add_bytes(out, mq_bytes_of(LINE_END));
	return mq_buf_check(out, e);
}
