#include "store/state/uniques.h"

#include <sha2.h>

#include "base/clock.h"
#include "store/state/records.h"

enum {
	AT_DISTANCE = MQ_DIGEST_SIZE,
	AT_INDEX = AT_DISTANCE + 4
};

struct mq_digest
mq_digest_of(struct mq_bytes unique)
{
	uint8_t whole[SHA256_DIGEST_LENGTH];
	struct mq_digest digest;
	SHA2_CTX context;

	SHA256Init(&context);
	SHA256Update(&context, unique.data, unique.size);
	SHA256Final(whole, &context);
	memcpy(digest.bytes, whole, sizeof(digest.bytes));
	return digest;
}

void
mq_uniques_head_encode(const struct mq_uniques_head *head,
    struct mq_buf *fields)
{
	mq_buf_add_string(fields, head->topic);
	mq_buf_add_varint(fields, head->generation);
	mq_buf_add_varint(fields, head->previous);
	mq_buf_add_varint(fields, head->window_us);
	mq_buf_add_varint(fields, head->transaction);
	mq_buf_add_string(fields, head->transaction_name);
}

int
mq_uniques_head_decode(struct mq_uniques_head *head,
    const struct mq_frame *frame, struct mq_error *e)
{
	const size_t body_size = frame->size - mq_frame_head_size(frame);
	struct mq_decoder d = { .rest = frame->fields };

	head->topic = mq_decode_string(&d);
	head->generation = mq_decode_varint(&d);
	head->previous = mq_decode_varint(&d);
	head->window_us = mq_decode_up_to(&d, INT64_MAX);
	head->transaction = mq_decode_varint(&d);
	head->transaction_name = mq_decode_string(&d);
	head->time_us = frame->time_us;
	head->count = (uint32_t)(body_size / MQ_UNIQUE_ENTRY_SIZE);
	if (d.bad || !mq_name_is_safe(head->topic) ||
	    head->previous >= frame->position ||
	    (head->transaction != 0 &&
		!mq_name_is_safe(head->transaction_name)) ||
	    head->count == 0 || head->count > MQ_UNIQUES_MAX ||
	    body_size % MQ_UNIQUE_ENTRY_SIZE != 0)
		return mq_frame_malformed(frame, e);
	return 0;
}

void
mq_uniques_add(struct mq_buf *body, uint64_t position,
    const struct mq_digest *digest, const struct mq_id *message)
{
	uint8_t entry[MQ_UNIQUE_ENTRY_SIZE];

	memcpy(entry, digest->bytes, MQ_DIGEST_SIZE);
	mq_le_put(entry + AT_DISTANCE, position - mq_id_position(message), 4);
	mq_le_put(entry + AT_INDEX, mq_id_index(message), 2);
	mq_buf_add(body, entry, sizeof(entry));
}

static const uint8_t *
entry_at(const struct mq_frame *frame, uint32_t entry)
{
	return frame->body.data + (size_t)entry * MQ_UNIQUE_ENTRY_SIZE;
}

struct mq_digest
mq_uniques_digest(const struct mq_frame *frame, uint32_t entry)
{
	struct mq_digest digest;

	memcpy(digest.bytes, entry_at(frame, entry), MQ_DIGEST_SIZE);
	return digest;
}

void
mq_uniques_message(const struct mq_frame *frame, uint32_t entry,
    const struct mq_id *store_id, struct mq_id *id)
{
	const uint8_t *const bytes = entry_at(frame, entry);
	struct mq_frame messages = *frame; /* same unit, so same epoch */

	messages.position -= mq_le_get(bytes + AT_DISTANCE, 4);
	mq_frame_id(&messages, store_id,
	    (uint32_t)mq_le_get(bytes + AT_INDEX, 2), id);
}

int64_t
mq_uniques_from(const struct mq_uniques_head *head)
{
	const uint64_t lead_us = mq_max(head->window_us, MQ_CLOCK_SLACK_US);
	int64_t from_us;

	return __builtin_sub_overflow(head->time_us, lead_us, &from_us) ?
	    INT64_MIN :
	    from_us;
}

int64_t
mq_uniques_until(const struct mq_uniques_head *head)
{
	int64_t until_us;

	return __builtin_add_overflow(head->time_us, head->window_us,
		   &until_us) ?
	    MQ_NEVER :
	    until_us;
}

bool
mq_uniques_are_needed(const struct mq_uniques_head *head, int64_t now_us,
    int64_t *bound_us)
{
	struct mq_uniques_head dated = *head;

	if (now_us >= mq_uniques_from(head))
		*bound_us = head->time_us;
	dated.time_us = *bound_us;
	return now_us < mq_uniques_until(&dated);
}

int
mq_uniques_last(struct mq_state *state, uint64_t generation, uint64_t *position,
    struct mq_error *e)
{
	return mq_state_get(state, mq_key_at(MQ_KIND_UNIQUES, generation),
	    position, sizeof(*position), e);
}

int
mq_chain_read(struct mq_chain_link *link, uint64_t position, struct mq_error *e)
{
	const int found = position == 0 ?
	    0 :
	    mq_index_log_at(link->in, position, &link->frame, e);

	if (found != 1 || link->frame.type != MQ_FRAME_UNIQUES)
		return found == -1 ? -1 : 0;
	if (mq_uniques_head_decode(&link->head, &link->frame, e) == -1)
		return -1;
	return link->head.generation == link->generation;
}

int
mq_chain_read_body(struct mq_chain_link *link, struct mq_error *e)
{
	const int found = mq_index_log_body(link->in, &link->frame, e);

	/* Decode again: reading the body may have moved the head's bytes. */
	if (found == 1 &&
	    mq_uniques_head_decode(&link->head, &link->frame, e) == -1)
		return -1;
	return found;
}
