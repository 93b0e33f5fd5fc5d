#include "store/state/history.h"

#include "log/messages.h"
#include "store/state/records.h"

struct epoch_value {
	uint64_t number, term;
	uint64_t id[2];
};

int
mq_epoch_apply(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct mq_epoch_record epoch;
	struct epoch_value value;

	mq_epoch_decode(&d, &epoch);
	if (d.bad)
		return mq_frame_malformed(frame, e);
	tail->epoch = epoch.number;
	tail->term = epoch.term;
	value = (struct epoch_value){ epoch.number, epoch.term,
		{ mq_le_get(epoch.id.bytes, 8),
		    mq_le_get(epoch.id.bytes + 8, 8) } };
	return mq_state_put(state, mq_key_at(MQ_KIND_EPOCH, frame->position),
	    &value, sizeof(value), e);
}

static int
mark_repair(struct mq_state *state, uint64_t position, struct mq_error *e)
{
	return mq_state_put(state, mq_key_at(MQ_KIND_REPAIR, position),
	    &position, sizeof(position), e);
}

/*
 * Record the padding's last byte as well as its first: a later repair may start
 * at the same position and cover more.
 */
int
mq_repair_apply(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	return mark_repair(state, frame->position, e) == -1 ?
	    -1 :
	    mark_repair(state, frame->position + frame->size - 1, e);
}

static int
list_positions(struct mq_state *state, enum mq_kind kind, uint64_t end,
    struct mq_buf *positions, struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	const int rc = mq_state_list(state, kind, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	mq_buf_clear(positions);
	while (rc == 0 && mq_decoder_more(&d)) {
		struct mq_bytes key = mq_decode_string(&d);
		const uint64_t position = mq_key_number(&key);

		if (position < end)
			mq_buf_add(positions, &position, sizeof(position));
	}
	mq_buf_free(&keys);
	return rc == -1 ? -1 : mq_buf_check(positions, e);
}

int
mq_epochs_list(struct mq_state *state, uint64_t end, struct mq_buf *epochs,
    struct mq_error *e)
{
	struct mq_buf positions = { 0 };
	int rc = list_positions(state, MQ_KIND_EPOCH, end, &positions, e);

	mq_buf_clear(epochs);
	for (size_t i = 0; rc != -1 && i < MQ_BUF_COUNT(&positions, uint64_t);
	     i++) {
		struct mq_epoch epoch = { .position = MQ_BUF_ITEMS(&positions,
					      uint64_t)[i] };
		struct epoch_value value;

		rc = mq_state_get(state,
		    mq_key_at(MQ_KIND_EPOCH, epoch.position), &value,
		    sizeof(value), e);
		epoch.number = value.number;
		epoch.term = value.term;
		mq_le_put(epoch.id.bytes, value.id[0], 8);
		mq_le_put(epoch.id.bytes + 8, value.id[1], 8);
		mq_buf_add(epochs, &epoch, sizeof(epoch));
	}
	mq_buf_free(&positions);
	return rc == -1 ? -1 : mq_buf_check(epochs, e);
}

int
mq_repairs_list(struct mq_state *state, uint64_t end, struct mq_buf *positions,
    struct mq_error *e)
{
	return list_positions(state, MQ_KIND_REPAIR, end, positions, e);
}

static int
has_mark(struct mq_state *state, uint64_t position, uint32_t mark,
    struct mq_error *e)
{
	struct mq_buf epochs = { 0 };
	int rc = mq_epochs_list(state, UINT64_MAX, &epochs, e);

	if (rc == 0)
		rc = mq_epochs_mark(&epochs, position) == mark;
	mq_buf_free(&epochs);
	return rc;
}

int
mq_history_contains(struct mq_state *state, struct mq_log *log, uint64_t end,
    const struct mq_frame_marker *marker, struct mq_error *e)
{
	int kept;

	if (marker->end == 0)
		return 1;
	if (marker->position == marker->end)
		return end < marker->end ?
		    0 :
		    has_mark(state, marker->end - 1, marker->head_checksum, e);
	kept = mq_log_has_or_packed(log, marker, e);
	/* The frame may have been truncated, and its replacement packed. */
	if (kept == 1 && log->reading.packed && marker->epoch_mark != 0)
		return has_mark(state, marker->position, marker->epoch_mark, e);
	return kept;
}
