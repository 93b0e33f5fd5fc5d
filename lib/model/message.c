#include "model/message.h"

#include "base/text.h"
#include "base/units.h"

void
mq_id_format(const struct mq_id *id, char text[MQ_ID_TEXT_SIZE])
{
	mq_hex_format(mq_bytes_at(id->bytes, MQ_ID_SIZE), text);
}

bool
mq_id_parse(const char *text, struct mq_id *id)
{
	const size_t size = strspn(text, "0123456789abcdefABCDEF");

	return size == MQ_ID_TEXT_SIZE - 1 &&
	    mq_hex_parse(mq_bytes_at(text, size), id->bytes);
}

void
mq_decode_id(struct mq_decoder *d, struct mq_id *id)
{
	const struct mq_bytes bytes = mq_decode_bytes(d, MQ_ID_SIZE);

	*id = (struct mq_id){ 0 };
	memcpy(id->bytes, bytes.data, bytes.size);
}

void
mq_header_add(struct mq_buf *headers, struct mq_bytes name,
    struct mq_bytes value)
{
	mq_buf_add_string(headers, name);
	mq_buf_add_string(headers, value);
}

bool
mq_header_next(struct mq_bytes *headers, struct mq_bytes *name,
    struct mq_bytes *value)
{
	struct mq_decoder d = { .rest = *headers };

	*name = mq_decode_string(&d);
	*value = mq_decode_string(&d);
	if (!d.bad)
		*headers = d.rest;
	return !d.bad;
}

struct mq_bytes
mq_header_find(struct mq_bytes headers, struct mq_bytes name)
{
	struct mq_bytes candidate, value;

	while (mq_header_next(&headers, &candidate, &value))
		if (mq_bytes_equal(candidate, name))
			return value;
	return mq_bytes_of(NULL);
}

int
mq_headers_override(struct mq_bytes *headers, struct mq_bytes overrides,
    struct mq_buf *scratch, struct mq_error *e)
{
	struct mq_bytes name, value;

	if (overrides.size == 0)
		return 0;
	mq_buf_clear(scratch);
	while (mq_header_next(headers, &name, &value))
		if (mq_header_find(overrides, name).data == NULL)
			mq_header_add(scratch, name, value);
	mq_buf_add_bytes(scratch, overrides);
	*headers = mq_buf_bytes(scratch);
	return mq_buf_check(scratch, e);
}

static int
too_long(const char *what, size_t limit, const char *remedy, struct mq_error *e)
{
	char text[MQ_UNITS_TEXT_SIZE];

	mq_size_format(limit, text);
	return mq_refuse(e, EX_DATAERR,
	    "the %s is longer than the limit of %s%s", what, text, remedy);
}

int
mq_message_check(const struct mq_message *message, size_t max_message,
    struct mq_error *e)
{
	if (message->body.size > max_message)
		return too_long("message", max_message,
		    " (the topic's max-message)", e);
	if (message->key.size > MQ_KEY_MAX)
		return too_long("key", MQ_KEY_MAX, "", e);
	if (message->tag.size > MQ_KEY_MAX)
		return too_long("tag", MQ_KEY_MAX, "", e);
	if (message->unique.size > MQ_KEY_MAX)
		return too_long("unique id", MQ_KEY_MAX, "", e);
	if (message->headers.size > MQ_HEADERS_MAX)
		return too_long("set of headers", MQ_HEADERS_MAX, "", e);
	return 0;
}

static int
need_text(const char *what, struct mq_bytes bytes, struct mq_error *e)
{
	return bytes.size == 0 || mq_is_utf8(bytes) ?
	    0 :
	    mq_refuse(e, EX_DATAERR, "%s is not UTF-8", what);
}

int
mq_message_check_text(const struct mq_message *message, struct mq_error *e)
{
	struct mq_bytes headers = message->headers, name, value;

	while (headers.size > 0) {
		if (!mq_header_next(&headers, &name, &value))
			return mq_refuse(e, EX_DATAERR,
			    "the headers are not pairs of strings");
		if (need_text("a header's name", name, e) == -1 ||
		    need_text("a header's value", value, e) == -1)
			return -1;
		if (memchr(name.data, '\0', name.size) != NULL)
			return mq_refuse(e, EX_DATAERR,
			    "a header's name has a NUL");
	}
	return need_text("the tag", message->tag, e) == -1 ?
	    -1 :
	    need_text("the unique id", message->unique, e);
}

#define PARTS_OF(m)                                                           \
	{                                                                     \
		&(m)->body, &(m)->key, &(m)->tag, &(m)->headers, &(m)->unique \
	}

size_t
mq_message_size(const struct mq_message *message)
{
	const struct mq_bytes *const parts[] = PARTS_OF(message);
	size_t size = 0;

	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		size += parts[i]->size;
	return size;
}

/* An empty part needs an address too, or it would be absent. */
void
mq_message_add_parts(struct mq_buf *buf, const struct mq_message *message)
{
	const struct mq_bytes *const parts[] = PARTS_OF(message);

	if (buf->data == NULL)
		(void)mq_buf_room(buf, 1);
	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		if (parts[i]->size > 0)
			mq_buf_add_bytes(buf, *parts[i]);
}

void
mq_message_point_at(struct mq_message *message, const uint8_t **copy)
{
	struct mq_bytes *const parts[] = PARTS_OF(message);

	for (size_t i = 0; i < MQ_COUNT(parts); i++) {
		if (parts[i]->data != NULL)
			parts[i]->data = *copy;
		*copy += parts[i]->size;
	}
}
