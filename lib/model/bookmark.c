#include "model/bookmark.h"

struct mq_bookmark *
mq_bookmark_find(const struct mq_buf *all, uint32_t store)
{
	for (size_t i = 0;
	     all != NULL && i < MQ_BUF_COUNT(all, struct mq_bookmark); i++)
		if (MQ_BUF_ITEMS(all, struct mq_bookmark)[i].store == store)
			return &MQ_BUF_ITEMS(all, struct mq_bookmark)[i];
	return NULL;
}

int
mq_bookmark_put(struct mq_buf *all, const struct mq_bookmark *bookmark,
    struct mq_error *e)
{
	struct mq_bookmark *const old = mq_bookmark_find(all, bookmark->store);

	if (old != NULL)
		*old = *bookmark;
	else
		mq_buf_add(all, bookmark, sizeof(*bookmark));
	return mq_buf_check(all, e);
}

void
mq_bookmark_encode(const struct mq_bookmark *bookmark, struct mq_buf *out)
{
	mq_buf_add_varint(out, bookmark->position);
	mq_buf_add_varint(out, bookmark->epoch_mark);
	mq_buf_add_varint(out, bookmark->offset);
}

void
mq_bookmark_decode(struct mq_decoder *d, struct mq_bookmark *bookmark)
{
	bookmark->position = mq_decode_up_to(d, INT64_MAX);
	bookmark->epoch_mark = (uint32_t)mq_decode_up_to(d, UINT32_MAX);
	bookmark->offset = mq_decode_up_to(d, INT64_MAX);
}

void
mq_bookmark_encode_count(const struct mq_bookmark *bookmark, struct mq_buf *out)
{
	mq_buf_add_varint(out, bookmark->scope);
	mq_buf_add_varint(out, bookmark->others);
}

void
mq_bookmark_decode_count(struct mq_decoder *d, struct mq_bookmark *bookmark)
{
	bookmark->scope = (uint32_t)mq_decode_up_to(d, UINT32_MAX);
	bookmark->others = mq_decode_varint(d);
}
