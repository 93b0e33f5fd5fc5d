#include "store/state/producer_sequence.h"

#include "log/messages.h"

void
mq_producer_sequence_encode(const struct mq_id *id,
    const struct mq_producer_sequence *progress, struct mq_buf *fields)
{
	mq_buf_add(fields, id->bytes, MQ_ID_SIZE);
	mq_buf_add_varint(fields, progress->stage);
	mq_buf_add_varint(fields, progress->messages);
	mq_buf_add_varint(fields, progress->duplicates);
	mq_buf_add_varint(fields, progress->transaction);
	if (progress->count == 0)
		return;
	mq_buf_add_varint(fields, progress->epoch);
	mq_buf_add_varint(fields, progress->count);
	mq_buf_add_varint(fields, progress->dropped);
	mq_buf_add_varint(fields, progress->ids_size);
	for (size_t i = 0; i < MQ_EARLIER_APPENDS && progress->earlier[i] != 0;
	     i++)
		mq_buf_add_varint(fields,
		    progress->position - progress->earlier[i]);
}

static void
decode_append(struct mq_decoder *d, const struct mq_frame *frame,
    struct mq_producer_sequence *progress)
{
	progress->epoch = mq_decode_up_to(d, UINT32_MAX);
	progress->count = mq_decode_up_to(d, progress->messages);
	progress->dropped = mq_decode_up_to(d, progress->count);
	progress->ids_size = mq_decode_up_to(d,
	    frame->size - mq_frame_head_size(frame));
	for (size_t i = 0; i < MQ_EARLIER_APPENDS && mq_decoder_more(d); i++)
		progress->earlier[i] = frame->position -
		    mq_decode_up_to(d, frame->position);
}

int
mq_producer_sequence_decode(const struct mq_frame *frame, struct mq_id *id,
    struct mq_producer_sequence *progress, struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->fields };

	*progress = (struct mq_producer_sequence){ 0 };
	mq_decode_id(&d, id);
	progress->stage = mq_decode_up_to(&d, MQ_FORGOTTEN);
	progress->messages = mq_decode_up_to(&d, INT64_MAX);
	progress->duplicates = mq_decode_up_to(&d, progress->messages);
	progress->transaction = mq_decode_varint(&d);
	progress->position = frame->position;
	progress->time_us = frame->time_us;
	if (mq_decoder_more(&d))
		decode_append(&d, frame, progress);
	return d.bad ? mq_frame_malformed(frame, e) : 0;
}

static struct mq_key
key_of(const struct mq_id *id)
{
	return mq_key_of(MQ_KIND_PROGRESS, mq_bytes_at(id->bytes, MQ_ID_SIZE));
}

int
mq_producer_sequence_get(struct mq_state *state, const struct mq_id *id,
    struct mq_producer_sequence *progress, struct mq_error *e)
{
	return mq_state_get(state, key_of(id), progress, sizeof(*progress), e);
}

int
mq_producer_sequence_put(struct mq_state *state, const struct mq_id *id,
    const struct mq_producer_sequence *progress, struct mq_error *e)
{
	return mq_state_put(state, key_of(id), progress, sizeof(*progress), e);
}

int
mq_producer_sequence_apply(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_producer_sequence progress;
	struct mq_id id;

	if (mq_producer_sequence_decode(frame, &id, &progress, e) == -1)
		return -1;
	if (progress.stage == MQ_FORGOTTEN)
		return mq_state_remove(state, key_of(&id), sizeof(progress), e);
	return mq_producer_sequence_put(state, &id, &progress, e);
}

int
mq_producer_sequence_is_live(struct mq_state *state,
    const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_producer_sequence progress;
	struct mq_id id;

	if (mq_producer_sequence_decode(frame, &id, &progress, e) == -1 ||
	    mq_producer_sequence_get(state, &id, &progress, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_EARLIER_APPENDS; i++)
		if (progress.earlier[i] == frame->position)
			return 1;
	return progress.position == frame->position;
}

static const struct mq_id *
id_at(const struct mq_id *ids, size_t stride, size_t i)
{
	return (const void *)((const uint8_t *)ids + i * stride);
}

void
mq_ids_encode_strided(const struct mq_id *ids, size_t count, size_t stride,
    struct mq_buf *out)
{
	for (size_t i = 0, n; i < count; i += n) {
		struct mq_id next = *id_at(ids, stride, i);

		for (n = 1; i + n < count && mq_id_index(&next) < UINT16_MAX;
		     n++) {
			mq_id_set_index(&next, mq_id_index(&next) + 1);
			if (memcmp(&next, id_at(ids, stride, i + n),
				sizeof(next)) != 0)
				break;
		}
		mq_buf_add(out, id_at(ids, stride, i), MQ_ID_SIZE);
		mq_buf_add_varint(out, n);
	}
}

void
mq_ids_encode(const struct mq_id *ids, size_t count, struct mq_buf *out)
{
	mq_ids_encode_strided(ids, count, sizeof(*ids), out);
}

void
mq_ids_decode(struct mq_decoder *d, size_t max, struct mq_buf *ids)
{
	while (mq_decoder_more(d)) {
		struct mq_id id;

		mq_decode_id(d, &id);
		for (uint64_t n = mq_decode_up_to(d, max); n > 0; n--, max--) {
			mq_buf_add(ids, &id, sizeof(id));
			mq_id_set_index(&id, mq_id_index(&id) + 1);
		}
	}
}
