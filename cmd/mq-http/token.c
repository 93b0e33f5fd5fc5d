/*
 * A token is the hex encoding of a version, the start time, each store with its
 * bookmark, and a checksum that detects truncation and typing errors.
 */
#include "token.h"

#include "base/checksum.h"
#include "base/text.h"

#define VERSION 2 /* the bookmarks of version 1 have no counts */
#define CHECKSUM_BYTES 4
#define BYTES_MAX (8 * MQ_KIB)

static int
refuse(struct mq_error *e)
{
	return mq_refuse(e, EX_USAGE,
	    "it is not a whole token from an earlier reply");
}

int
token_parse(struct token *token, const char *text, struct mq_error *e)
{
	const struct mq_bytes hex = mq_trimmed(mq_bytes_of(text));
	uint8_t bytes[BYTES_MAX];
	struct mq_decoder d = { 0 };
	uint64_t version;

	if (hex.size / 2 <= CHECKSUM_BYTES || hex.size > 2 * BYTES_MAX ||
	    !mq_hex_parse(hex, bytes))
		return refuse(e);
	d.rest = mq_bytes_at(bytes, hex.size / 2 - CHECKSUM_BYTES);
	if (mq_checksum(0, d.rest) !=
		mq_le_get(bytes + d.rest.size, CHECKSUM_BYTES) ||
	    (version = mq_decode_up_to(&d, VERSION)) == 0)
		return refuse(e);
	token->since_us = (int64_t)mq_decode_up_to(&d, INT64_MAX);
	while (mq_decoder_more(&d)) {
		struct mq_bookmark bookmark = { 0 };

		bookmark.store = (uint32_t)mq_decode_up_to(&d, UINT32_MAX);
		mq_bookmark_decode(&d, &bookmark);
		if (version > 1)
			mq_bookmark_decode_count(&d, &bookmark);
		d.bad |= bookmark.position == 0;
		if (mq_bookmark_put(&token->bookmarks, &bookmark, e) == -1)
			return -1;
	}
	return d.bad ? refuse(e) : 0;
}

const char *
token_format(struct token *token, struct mq_error *e)
{
	const struct mq_bookmark *const all = MQ_BUF_ITEMS(&token->bookmarks,
	    struct mq_bookmark);
	struct mq_buf *const packed = &token->packed;
	char *text;

	mq_buf_clear(packed);
	mq_buf_add_varint(packed, VERSION);
	mq_buf_add_varint(packed, (uint64_t)token->since_us);
	for (size_t i = 0; i < MQ_BUF_COUNT(&token->bookmarks, *all); i++) {
		mq_buf_add_varint(packed, all[i].store);
		mq_bookmark_encode(&all[i], packed);
		mq_bookmark_encode_count(&all[i], packed);
	}
	mq_buf_add_le(packed, mq_checksum(0, mq_buf_bytes(packed)),
	    CHECKSUM_BYTES);
	text = (char *)mq_buf_room(&token->text, 2 * packed->size + 1);
	if (mq_buf_check(packed, e) == -1 ||
	    mq_buf_check(&token->text, e) == -1)
		return NULL;
	mq_hex_format(mq_buf_bytes(packed), text);
	return text;
}

void
token_free(struct token *token)
{
	mq_buf_free(&token->bookmarks);
	mq_buf_free(&token->packed);
	mq_buf_free(&token->text);
}
