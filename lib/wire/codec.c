#include "wire/codec.h"

#define NAMES_MAX 65536
#define DURATION_MAX_US (MQ_SECOND * 3600 * 24 * 366 * 100)

/* Times are clamped to this, which is beyond any real date and can still be
 * added to without overflow. */
#define TIME_MAX_US (INT64_MAX / 4)

struct mq_codec
mq_encoder(struct mq_buf *out)
{
	mq_buf_clear(out);
	return (struct mq_codec){ .out = out };
}

struct mq_codec
mq_decoder_of(struct mq_bytes fields)
{
	return (struct mq_codec){ .in.rest = fields };
}

uint64_t
mq_code_up_to(struct mq_codec *c, uint64_t value, uint64_t max)
{
	if (c->out == NULL)
		return mq_decode_up_to(&c->in, max);
	mq_buf_add_varint(c->out, value);
	return value;
}

uint64_t
mq_code_u64(struct mq_codec *c, uint64_t value)
{
	return mq_code_up_to(c, value, UINT64_MAX);
}

uint32_t
mq_code_u32(struct mq_codec *c, uint32_t value)
{
	return (uint32_t)mq_code_up_to(c, value, UINT32_MAX);
}

bool
mq_code_bool(struct mq_codec *c, bool value)
{
	return mq_code_up_to(c, value, 1) == 1;
}

int64_t
mq_code_time(struct mq_codec *c, int64_t time_us)
{
	time_us = (int64_t)mq_code_u64(c, (uint64_t)time_us);
	if (time_us > TIME_MAX_US)
		return MQ_NEVER;
	return time_us < -TIME_MAX_US ? -TIME_MAX_US : time_us;
}

int64_t
mq_code_duration(struct mq_codec *c, int64_t us)
{
	return (int64_t)mq_code_up_to(c,
	    (uint64_t)mq_sooner(us, DURATION_MAX_US), DURATION_MAX_US);
}

enum mq_flush
mq_code_flush(struct mq_codec *c, enum mq_flush flush)
{
	return (enum mq_flush)mq_code_up_to(c, flush, MQ_FLUSH_SYNC);
}

struct mq_bytes
mq_code_bytes(struct mq_codec *c, struct mq_bytes bytes)
{
	const uint64_t code = mq_code_u64(c,
	    bytes.data == NULL ? 0 : bytes.size + 1);

	if (c->out == NULL)
		return code == 0 ? mq_bytes_of(NULL) :
				   mq_decode_bytes(&c->in, code - 1);
	mq_buf_add_bytes(c->out, bytes);
	return bytes;
}

struct moved_text {
	char *text;
	uint8_t overwritten;
};

void
mq_codec_undo(struct mq_buf *changes)
{
	const struct moved_text *const moved = MQ_BUF_ITEMS(changes,
	    struct moved_text);

	for (size_t i = 0; i < MQ_BUF_COUNT(changes, *moved); i++) {
		memmove(moved[i].text + 1, moved[i].text,
		    strlen(moved[i].text));
		moved[i].text[0] = (char)moved[i].overwritten;
	}
	mq_buf_clear(changes);
}

/* A decoder moves the text back one byte, over its length, to make space for
 * the terminating NUL. */
const char *
mq_code_text(struct mq_codec *c, const char *text)
{
	const struct mq_bytes bytes = mq_code_bytes(c,
	    mq_bytes_of(c->out != NULL ? text : NULL));
	char *moved;

	if (c->out != NULL)
		return text;
	if (bytes.data != NULL && memchr(bytes.data, '\0', bytes.size) != NULL)
		c->in.bad = true;
	if (bytes.data == NULL || c->in.bad)
		return NULL;
	if (c->changes != NULL)
		mq_buf_add(c->changes,
		    &(struct moved_text){
			mq_unconst(bytes.data - 1), bytes.data[-1] },
		    sizeof(struct moved_text));
	moved = memmove(mq_unconst(bytes.data - 1), bytes.data, bytes.size);
	moved[bytes.size] = '\0';
	return moved;
}

const char *
mq_code_name(struct mq_codec *c, const char *name)
{
	name = mq_code_text(c, name);
	c->in.bad |= name == NULL;
	return name == NULL ? "" : name;
}

void
mq_code_id(struct mq_codec *c, struct mq_id *id)
{
	if (c->out == NULL)
		mq_decode_id(&c->in, id);
	else
		mq_buf_add(c->out, id->bytes, MQ_ID_SIZE);
}

void
mq_code_witness(struct mq_codec *c, struct mq_frame_marker *witness)
{
	struct mq_frame_marker by_epoch = { witness->end, witness->end,
		.head_checksum = witness->epoch_mark };

	/* Identify the write by its epoch, not by its frame, which cannot be
	 * checked once that part of the log has been packed. */
	if (c->out != NULL && witness->end != 0 && witness->epoch_mark != 0)
		witness = &by_epoch;
	witness->position = mq_code_up_to(c, witness->position, INT64_MAX);
	witness->end = mq_code_up_to(c, witness->end, INT64_MAX);
	witness->head_checksum = mq_code_u32(c, witness->head_checksum);
}

void
mq_code_room(struct mq_codec *c)
{
	if (c->out == NULL)
		(void)mq_decode_string(&c->in);
	else
		mq_buf_add_varint(c->out, 0);
}

uint64_t
mq_code_room_with(struct mq_codec *c, uint64_t value)
{
	uint8_t bytes[MQ_VARINT_MAX];

	if (c->out == NULL) {
		struct mq_decoder room = { .rest = mq_decode_string(&c->in) };

		return mq_decoder_more(&room) ? mq_decode_varint(&room) : 0;
	}
	mq_buf_add_string(c->out,
	    mq_bytes_at(bytes, value == 0 ? 0 : mq_varint_put(bytes, value)));
	return value;
}

void
mq_code_names(struct mq_codec *c, const char *const **names, size_t *count,
    struct mq_buf *room)
{
	*count = (size_t)mq_code_up_to(c, *count, NAMES_MAX);
	for (size_t i = 0; i < *count && !c->in.bad; i++) {
		const char *const name = mq_code_name(c,
		    c->out != NULL ? (*names)[i] : NULL);

		if (c->out == NULL)
			mq_buf_add(room, (const void *)&name, sizeof(name));
	}
	if (c->out != NULL)
		return;
	*names = MQ_BUF_ITEMS(room, const char *);
	c->in.bad |= room->failed;
}

static void
encode_settings(struct mq_codec *c, const struct mq_settings *settings)
{
	struct mq_buf text = { 0 };

	mq_settings_encode(settings, &text);
	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++)
		if (settings->cleared >> i & 1)
			mq_buf_printf(&text, "%s=default\n",
			    mq_setting_name(i));
	(void)mq_code_bytes(c, mq_buf_bytes(&text));
	c->out->failed |= text.failed;
	mq_buf_free(&text);
}

int
mq_settings_parse_lines(struct mq_settings *settings, char *text, size_t count,
    struct mq_error *e)
{
	*settings = (struct mq_settings){ 0 };
	while (text != NULL && text[0] != '\0')
		if (mq_settings_decode_line(settings, strsep(&text, "\n"),
			count, e) == -1)
			return -1;
	return 0;
}

void
mq_code_settings(struct mq_codec *c, struct mq_settings *settings, size_t count)
{
	struct mq_error ignored;
	char *text;

	if (c->out != NULL) {
		encode_settings(c, settings);
		return;
	}
	text = mq_unconst(mq_code_name(c, NULL));
	if (count == 0)
		mq_settings_decode(settings, text);
	else if (mq_settings_parse_lines(settings, text, count, &ignored) == -1)
		c->in.bad = true;
}
