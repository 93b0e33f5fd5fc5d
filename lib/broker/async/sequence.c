#include "broker/async/sequence.h"

#include <inttypes.h>

#include "broker/produce/producer.h"
#include "store/flush.h"

/* The kinds of a run of places in a progress frame's body. */
enum place {
	PLACE_QUEUED,
	PLACE_DEFERRED,
	PLACE_DUPLICATE
};

static bool
has_sequence(const struct mq_op_append *append)
{
	static const struct mq_id none;

	return memcmp(&append->sequence.id, &none, sizeof(none)) != 0 &&
	    append->count > 0;
}

static enum place
place_of(const struct mq_appended *result)
{
	if (result->duplicate)
		return PLACE_DUPLICATE;
	return result->offset == MQ_NO_OFFSET ? PLACE_DEFERRED : PLACE_QUEUED;
}

static void
encode_places(const struct mq_appended *results, size_t count,
    struct mq_buf *out)
{
	for (size_t i = 0, n; i < count; i += n) {
		const struct mq_appended *const first = &results[i];
		const enum place place = place_of(first);

		for (n = 1; i + n < count && place_of(&first[n]) == place &&
		     first[n].queue == first->queue &&
		     (place != PLACE_QUEUED ||
			 first[n].offset == first->offset + n);)
			n++;
		mq_buf_add_varint(out, n);
		mq_buf_add_varint(out, place);
		mq_buf_add_varint(out, first->queue);
		if (place == PLACE_QUEUED)
			mq_buf_add_varint(out, first->offset);
	}
}

/* Returns false unless there is an id and a place for each message. */
static bool
decode_results(const struct mq_buf *ids, const struct mq_buf *places,
    struct mq_op_append *append)
{
	struct mq_decoder d = { .rest = mq_buf_bytes(places) };
	size_t at = 0;

	if (MQ_BUF_COUNT(ids, struct mq_id) != append->count)
		return false;
	while (mq_decoder_more(&d)) {
		const uint64_t count = mq_decode_up_to(&d, append->count - at);
		const uint64_t place = mq_decode_up_to(&d, PLACE_DUPLICATE);
		const uint32_t queue = (uint32_t)mq_decode_up_to(&d,
		    UINT32_MAX);
		const uint64_t offset = place == PLACE_QUEUED ?
		    mq_decode_varint(&d) :
		    0;

		for (uint64_t i = 0; !d.bad && i < count; i++, at++)
			append->results[at] = (struct mq_appended){
				MQ_BUF_ITEMS(ids, struct mq_id)[at],
				place == PLACE_QUEUED ? offset + i :
							MQ_NO_OFFSET,
				queue, place == PLACE_DUPLICATE
			};
	}
	return !d.bad && at == append->count;
}

/* Returns 1 if the frame at this position records the same append. */
static int
repeat_from(struct mq_store *store, uint64_t position,
    struct mq_op_append *append, struct mq_error *e)
{
	struct mq_buf ids = { 0 }, places = { 0 };
	struct mq_producer_sequence stored;
	int rc = mq_progress_read(store, position, &stored, &ids, &places, e);

	if (rc == 1)
		rc = stored.count == append->count &&
		    stored.messages - stored.count == append->sequence.number;
	if (rc == 1 && mq_buf_check(&places, e) == -1)
		rc = -1;
	if (rc == 1 && append->results != NULL &&
	    !decode_results(&ids, &places, append))
		rc = mq_refuse(e, EX_USAGE,
		    "topic %s: the append is stored already, but did not ask for results then",
		    append->topic);
	if (rc == 1)
		append->duplicates = (size_t)stored.dropped;
	mq_buf_free(&ids);
	mq_buf_free(&places);
	return rc;
}

int
mq_sequence_repeats(struct mq_store *store, struct mq_op_append *append,
    struct mq_error *e)
{
	struct mq_producer_sequence last;
	int rc = 0;

	if (!has_sequence(append))
		return 0;
	if (mq_producer_sequence_get(&store->state, &append->sequence.id, &last,
		e) == -1)
		return -1;
	if (append->sequence.epoch != last.epoch ||
	    append->sequence.number >= last.messages)
		return 0;
	for (size_t i = 0; rc == 0 && i <= MQ_EARLIER_APPENDS; i++) {
		const uint64_t position = i == 0 ? last.position :
						   last.earlier[i - 1];

		if (position != 0)
			rc = repeat_from(store, position, append, e);
	}
	/* The first writer may have died before it flushed. */
	return rc == 1 && mq_store_require_flush(store, e) == -1 ? -1 : rc;
}

int
mq_sequence_claim(struct mq_store *store, struct mq_op_append *append,
    struct mq_error *e)
{
	const struct mq_sequence *const sequence = &append->sequence;
	struct mq_producer_sequence last;
	int rc;

	if (!has_sequence(append))
		return 0;
	if (mq_producer_sequence_get(&store->state, &sequence->id, &last, e) ==
	    -1)
		return -1;
	/* A blocking producer has closed this id, or joined a transaction. */
	if (sequence->epoch < last.epoch ||
	    (sequence->epoch == last.epoch &&
		(last.stage != MQ_PRODUCING || last.transaction != 0))) {
		mq_error_set(e, EX_TEMPFAIL, MQ_PRODUCER_FENCED,
		    "topic %s: a later producer has taken over this one's id",
		    append->topic);
		return -1;
	}
	if (sequence->epoch > last.epoch)
		last =
		    (struct mq_producer_sequence){ .epoch = sequence->epoch };
	if (sequence->number == last.messages) {
		last.messages += append->count;
		return mq_producer_sequence_put(&store->state, &sequence->id,
		    &last, e);
	}
	if ((rc = mq_sequence_repeats(store, append, e)) != 0)
		return rc;
	mq_error_set(e, EX_DATAERR, MQ_OUT_OF_SEQUENCE,
	    "topic %s: the append has the sequence number %" PRIu64
	    ", but the producer's next is %" PRIu64,
	    append->topic, sequence->number, last.messages);
	return -1;
}

/* Add what is needed to answer a repeat.  body has the ids. */
static void
describe_append(const struct mq_op_append *append,
    const struct mq_producer_sequence *last, struct mq_producer_sequence *next,
    struct mq_buf *body)
{
	next->epoch = append->sequence.epoch;
	next->count = append->count;
	next->dropped = append->duplicates;
	next->ids_size = body->size;
	next->earlier[0] = last->position;
	memcpy(next->earlier + 1, last->earlier,
	    sizeof(next->earlier) - sizeof(*next->earlier));
	if (append->results != NULL)
		encode_places(append->results, append->count, body);
}

int
mq_sequence_record(struct mq_store *store, const struct mq_op_append *append,
    struct mq_buf *body, struct mq_error *e)
{
	const struct mq_sequence *const sequence = &append->sequence;
	struct mq_producer_sequence last, next;

	if (!has_sequence(append))
		return 0;
	if (mq_producer_sequence_get(&store->state, &sequence->id, &last, e) ==
	    -1)
		return -1;
	if (sequence->number == 0)
		last = (struct mq_producer_sequence){ 0 };
	next = (struct mq_producer_sequence){ MQ_PRODUCING,
		sequence->number + append->count,
		last.duplicates + append->duplicates,
		.position = store->unit.end };
	mq_buf_clear(body);
	if (append->results != NULL)
		mq_ids_encode_strided(&append->results->id, append->count,
		    sizeof(*append->results), body);
	if (!sequence->counts_only)
		describe_append(append, &last, &next, body);
	return mq_unit_add_progress(store, &sequence->id, &next, body, e);
}
