/* Writing a producer's batch.  Its frames are encoded before the lock is taken,
 * assuming that the topic does not change and that no message is a duplicate.
 * If that turns out to be wrong, they are encoded again. */
#include "base/checksum.h"
#include "base/lines.h"
#include "broker/produce/producer.h"
#include "broker/produce/quorum.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/replica/replicas.h"

/* Once every queue has had a message, a batch is split into at most this many
 * shares. */
#define SHARES_MAX 64

struct sending {
	struct mq_producer *producer;
	struct mq_producer_input *input;
	struct mq_routing route;
	bool rerouted; /* the topic changed after the batch was encoded */
	/* Delayed messages are due, and must be released first. */
	bool must_release;
	bool released;	   /* that release has been tried */
	bool deduplicated; /* producer->dedupe has this batch's result */
	/* Why nothing was stored, if status is not 0. */
	struct mq_error misplaced;
};

static struct mq_routing
choose_route(struct mq_producer *p, const struct mq_producer_input *input)
{
	struct mq_control *const control = p->mq->store.control;
	struct mq_routing route = { mq_producer_queues(p), p->options.queue,
		.keyless = p->keyless, .turns = mq_producer_queues(p) };

	/* If no queue is open here, any routing will do, since the batch will
	 * be rejected. */
	if (p->open.size > 0) {
		route.turns = (uint32_t)MQ_BUF_COUNT(&p->open, uint32_t);
		route.listed = MQ_BUF_ITEMS(&p->open, uint32_t);
	}
	if (route.queues == 1)
		route.fixed = 0;
	if (route.fixed == MQ_ANY_QUEUE && input->shared != NULL) {
		if (input->shared->key.data != NULL)
			route.fixed = mq_checksum(0, input->shared->key) %
			    route.queues;
		else
			route.keyless = mq_lines_count(input->text,
			    input->delimiter);
	}
	if (route.fixed != MQ_ANY_QUEUE || route.keyless == 0)
		return route;
	if (p->options.has_keyless_queue) {
		route.shares = 1;
		route.first = p->options.keyless_queue % route.turns;
		return route;
	}
	route.shares = (uint32_t)mq_min(route.keyless, route.turns);
	if (p->status.acknowledged >= route.turns)
		route.shares = (uint32_t)mq_min(route.shares, SHARES_MAX);
	/* The counter is in the control page, so that separate short-lived
	 * producers also take turns over the queues. */
	if (p->mq->store.locks_held == 0)
		mq_store_resume(&p->mq->store);
	if (p->mq->store.view == MQ_VIEW_SHARED)
		route.first =
		    atomic_fetch_add(&control->rotors[mq_topic_bucket(
					 mq_bytes_of(p->options.topic))],
			route.shares < route.turns ?
			    route.shares :
			    (uint32_t)(route.keyless % route.turns)) %
		    route.turns;
	return route;
}

static size_t
staged_count(const struct mq_producer *p)
{
	return MQ_BUF_COUNT(&p->staged, struct mq_staged);
}

static int
encode_batch(const struct sending *s, struct mq_error *e)
{
	struct mq_producer *const p = s->producer;
	const struct mq_producer_input *const input = s->input;

	if (input->shared != NULL)
		mq_batch_encode_lines(&p->encoded, &s->route, input->text,
		    input->delimiter, mq_buf_bytes(&p->records),
		    input->shared->tag);
	else
		mq_batch_encode_records(&p->encoded, &s->route,
		    MQ_BUF_ITEMS(&p->staged, struct mq_staged), staged_count(p),
		    mq_buf_bytes(&p->records), input->large_body);
	return mq_batch_encode_finish(&p->encoded, mq_producer_compresses(p),
	    e);
}

static int
route_and_encode(struct sending *s, struct mq_error *e)
{
	struct mq_producer_input *const input = s->input;

	if (input->shared != NULL)
		input->text = mq_lines_within(input->text, input->delimiter,
		    s->producer->status.max_message);
	s->route = choose_route(s->producer, input);
	return encode_batch(s, e);
}

/* Under the lock, set s->rerouted if the topic has changed in a way that
 * invalidates the encoded batch. */
static int
check_route(struct sending *s, struct mq_error *e)
{
	struct mq_producer *const p = s->producer;
	const uint32_t queues = mq_producer_queues(p);
	const size_t max_message = p->status.max_message;
	const uint32_t replicas = mq_producer_durability(p).replicas;
	const uint64_t placement = p->status.placement;
	int found;

	if (p->view == p->mq->store.views &&
	    p->topics_version == mq_topics_version(p->mq))
		return 0;
	found = mq_producer_load_topic(p, e);
	s->rerouted |= found != 1 || mq_producer_queues(p) != queues ||
	    p->status.placement != placement ||
	    p->status.max_message < max_message ||
	    mq_producer_durability(p).replicas > replicas;
	return found == -1 ? -1 : 0;
}

static int
add_deferred(struct mq_producer *p, const struct mq_deferred *deferred,
    struct mq_encoded_frame *encoded_frame, struct mq_error *e)
{
	encoded_frame->head.first_offset = p->options.delay_us > 0 &&
		p->options.at_us == 0 ?
	    MQ_DEFERRED_RELATIVE :
	    0;
	mq_buf_clear(&p->fields);
	mq_deferred_head_encode(deferred, &p->fields);
	mq_batch_head_encode(&encoded_frame->head, &p->fields);
	if (mq_buf_check(&p->fields, e) == -1)
		return -1;
	return mq_unit_add(&p->mq->store, MQ_FRAME_DEFERRED,
	    mq_buf_bytes(&p->fields), &encoded_frame->body,
	    &encoded_frame->frame, e);
}

/* Returns when the batch's messages are due, or 0 if they are not delayed. */
static int64_t
due_time(const struct mq_producer *p)
{
	const struct mq_producer_options *const options = &p->options;
	int64_t due_us = 0;

	if (options->delay_us > 0)
		due_us = p->mq->store.unit.time_us + options->delay_us;
	if (options->at_us > due_us && options->at_us > mq_clock_wall_us())
		due_us = options->at_us;
	return due_us > 0 ? due_us : 0;
}

static bool
is_deferred(const struct mq_deferred *deferred)
{
	return deferred->transaction != 0 || deferred->due_us != 0;
}

static int
add_planned(struct mq_producer *p, const struct mq_deferred *deferred,
    struct mq_error *e)
{
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&p->encoded.frames, struct mq_encoded_frame);
	     i++) {
		struct mq_encoded_frame *const encoded_frame =
		    &MQ_BUF_ITEMS(&p->encoded.frames,
			struct mq_encoded_frame)[i];

		encoded_frame->head.topic = mq_bytes_of(p->options.topic);
		encoded_frame->head.generation = p->topic.generation;
		if ((is_deferred(deferred) ?
			    add_deferred(p, deferred, encoded_frame, e) :
			    mq_unit_add_batch(&p->mq->store,
				&encoded_frame->head, &encoded_frame->body,
				false, &encoded_frame->frame, e)) == -1)
			return -1;
	}
	return 0;
}

/* Encode the batch again if any message is to be left out, or was left out by
 * an earlier call of the build function. */
static int
encode_without_dropped(struct sending *s, bool skips_dropped,
    struct mq_error *e)
{
	if (!skips_dropped && !s->route.skips_dropped)
		return 0;
	s->route.skips_dropped = skips_dropped;
	return encode_batch(s, e);
}

static int
add_deduplicated(struct sending *s, const struct mq_deferred *deferred,
    struct mq_error *e)
{
	struct mq_producer *const p = s->producer;
	struct mq_dedupe *const d = &p->dedupe;
	const struct mq_dedupe_batch batch = { &p->txn_producer,
		p->options.topic, &p->topic,
		MQ_BUF_ITEMS(&p->staged, struct mq_staged), staged_count(p) };

	if (mq_dedupe_mark(d, &batch, e) == -1 ||
	    encode_without_dropped(s, d->accepted - d->duplicates < batch.count,
		e) == -1 ||
	    add_planned(p, deferred, e) == -1)
		return -1;
	return mq_dedupe_record(d, &batch, &p->encoded, e);
}

static int
add_encoded(struct sending *s, const struct mq_deferred *deferred,
    struct mq_error *e)
{
	struct mq_producer *const p = s->producer;

	s->deduplicated = p->dedupe.probes.size > 0 &&
	    p->topic.settings.value[MQ_SET_UNIQUE_WINDOW] > 0;
	if (s->deduplicated)
		return add_deduplicated(s, deferred, e);
	return encode_without_dropped(s, false, e) == -1 ?
	    -1 :
	    add_planned(p, deferred, e);
}

static size_t
accepted_count(const struct sending *s)
{
	return s->deduplicated ? s->producer->dedupe.accepted :
				 mq_encoded_batch_count(&s->producer->encoded);
}

/* Write the batch's ids into the reserved room at the end of p->ids.  They
 * become part of the buffer when the batch is acknowledged. */
static const struct mq_id *
list_ids(const struct sending *s)
{
	struct mq_producer *const p = s->producer;
	struct mq_id *const ids = MQ_BUF_ITEMS(&p->ids, struct mq_id) +
	    MQ_BUF_COUNT(&p->ids, struct mq_id);

	if (s->deduplicated)
		memcpy(ids, p->dedupe.ids.data,
		    accepted_count(s) * sizeof(*ids));
	else
		mq_encoded_batch_ids(&p->encoded, &p->mq->store.format.store_id,
		    ids);
	return ids;
}

/* Seal the name of a producer whose batch is misplaced.  Its client will send
 * the batch to another broker group, so an earlier connection must never store
 * it here, even if the queue opens again. */
static int
add_refusal(struct mq_producer *p, struct mq_error *e)
{
	return p->txn_producer.id == 0 ?
	    mq_idempotent_add(p, MQ_SEALED, 0, 0, NULL, e) :
	    0;
}

static int
build_send(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct sending *const s = arg;
	struct mq_producer *const p = s->producer;
	const struct mq_deferred deferred = { .transaction = p->txn_producer.id,
		.due_us = due_time(p) };
	struct mq_timers timers = { .first_due_us = MQ_NEVER };
	struct mq_producer_sequence last = { .stage = MQ_PRODUCING };

	if (mq_idempotent_check(p, &last, e) == -1)
		return -1;
	s->misplaced.status = 0;
	if (last.stage == MQ_SEALED && p->txn_producer.id == 0) {
		mq_error_set(e, EX_TEMPFAIL, MQ_MISPLACED,
		    "topic %s: a queue has moved to another broker group; start again",
		    p->options.topic);
		return -1;
	}
	if (last.stage == MQ_SEALED)
		return mq_refuse(e, EX_USAGE, "the producer has been sealed");
	if (check_route(s, e) == -1 ||
	    (deferred.transaction != 0 &&
		mq_txn_producer_check(&p->txn_producer, e) == -1) ||
	    (!is_deferred(&deferred) && !s->released &&
		mq_timers_get(&store->state, p->topic.generation, &timers, e) ==
		    -1))
		return -1;
	s->must_release = timers.first_due_us <= store->unit.time_us;
	if (s->rerouted || s->must_release)
		return 0;
	if (mq_producer_check_placement(p, &s->misplaced) == -1)
		return add_refusal(p, e);
	if (add_encoded(s, &deferred, e) == -1)
		return -1;
	return mq_idempotent_add(p, MQ_PRODUCING, accepted_count(s),
	    s->deduplicated ? p->dedupe.duplicates : 0,
	    p->options.keep_ids ? list_ids(s) : NULL, e);
}

static int
release_due(void *arg, struct mq_error *e)
{
	struct sending *const s = arg;
	int64_t next_us = MQ_NEVER;

	s->released = true;
	return mq_release_due(s->producer->mq, s->producer->topic.generation,
	    false, &next_us, e);
}

static bool
reports_dropped(const struct mq_producer *p)
{
	return p->options.keep_ids && p->options.dropped != NULL;
}

static int
await_replicas(const struct mq_producer *p, struct mq_error *e)
{
	const struct mq_encoded_frame *const frames =
	    MQ_BUF_ITEMS(&p->encoded.frames, struct mq_encoded_frame);
	const uint32_t replicas = mq_producer_durability(p).replicas;
	const struct mq_store *const store = &p->mq->store;
	uint64_t bytes = 0;
	int full = 1;

	if (replicas == 0)
		return 0;
	for (size_t i = 0; i < MQ_BUF_COUNT(&p->encoded.frames, *frames); i++)
		bytes += frames[i].body.parts[0].size +
		    frames[i].body.parts[1].size;
	/* If an earlier batch is still pending, waiting for it will show that
	 * the replicas are attached, so only check that they have room. */
	if (p->ahead.frame.end != 0 && store->view == MQ_VIEW_SHARED)
		full = mq_replicas_without_room(store, bytes, e);
	return full > 0 ? mq_quorum_wait_attached(p->mq, replicas, bytes, e) :
			  full;
}

static int
write_unit(struct sending *s, struct mq_error *e)
{
	struct mq_producer *const p = s->producer;
	struct mq_write write = { build_send, s, .producer = true };
	const struct mq_frame_marker unflushed = p->mq->store.unflushed;

	do {
		if ((s->rerouted && mq_local_producer_refresh(p, e) == -1) ||
		    (s->must_release &&
			mq_broker_read(p->mq, release_due, s, e) == -1))
			return -1;
		s->rerouted = s->must_release = false;
		if (route_and_encode(s, e) == -1 || await_replicas(p, e) == -1)
			return -1;
		/* Reserve the memory for the results first, so that nothing can
		 * fail once the messages are stored. */
		if (p->options.keep_ids &&
		    mq_buf_room(&p->ids,
			mq_encoded_batch_count(&p->encoded) *
			    sizeof(struct mq_id)) == NULL)
			return mq_buf_check(&p->ids, e);
		if (reports_dropped(p) &&
		    mq_buf_room(p->options.dropped,
			mq_encoded_batch_count(&p->encoded) * sizeof(bool)) ==
			NULL)
			return mq_buf_check(p->options.dropped, e);
		write.flush_next = mq_producer_durability(p).flush ==
		    MQ_FLUSH_SYNC;
		if (mq_dedupe_write(&p->dedupe, p->mq, &write, e) == -1)
			return -1;
	} while (s->rerouted || s->must_release);
	if (s->misplaced.status == 0)
		return 0;
	/* The client has no need to wait for the seal to be flushed. */
	p->mq->store.unflushed = unflushed;
	*e = s->misplaced;
	return -1;
}

int
mq_producer_wait_pending(struct mq_producer *p, struct mq_error *e)
{
	const struct mq_written ahead = p->ahead;
	const uint64_t count = p->status.pending;
	int rc;

	if (ahead.frame.end == 0)
		return 0;
	p->ahead.frame.end = 0;
	p->status.pending = 0;
	rc = mq_broker_wait_replicas(p->mq, mq_producer_durability(p), &ahead,
	    e);
	*(rc == 0 ? &p->status.acknowledged : &p->status.uncertain) += count;
	return rc;
}

/* Whether to return without waiting for the replicas, so that they copy this
 * batch of lines while the next is read and written.  An idempotent producer,
 * or one that keeps ids, needs each batch acknowledged before the next. */
static bool
pipelines_batches(const struct sending *s)
{
	const struct mq_producer *const p = s->producer;
	const struct mq_durability durability = mq_producer_durability(p);

	return durability.replicas > 0 && durability.flush != MQ_FLUSH_SYNC &&
	    s->input->shared != NULL &&
	    s->input->text.size >= MQ_FRAME_TARGET / 2 && !p->idempotent &&
	    !p->options.keep_ids;
}

static void
add_dropped(const struct sending *s, size_t count)
{
	const struct mq_staged *const staged =
	    MQ_BUF_ITEMS(&s->producer->staged, struct mq_staged);

	for (size_t i = 0; i < count; i++)
		mq_buf_add(s->producer->options.dropped,
		    &(bool){ s->deduplicated && staged[i].dropped },
		    sizeof(bool));
}

static int
acknowledge(const struct sending *s, struct mq_error *e)
{
	struct mq_producer *const p = s->producer;
	const size_t count = accepted_count(s);
	const struct mq_written written = p->mq->store.written;
	const struct mq_durability durability = mq_producer_durability(p);
	const bool ahead = pipelines_batches(s);

	if (mq_producer_wait_pending(p, e) == -1 ||
	    (ahead ? mq_broker_require_flush(p->mq, durability.flush, e) :
		     mq_broker_make_durable(p->mq, durability, e)) == -1) {
		p->status.uncertain += count;
		return -1;
	}
	if (ahead) {
		p->ahead = written;
		p->status.pending = count;
		return 0;
	}
	p->status.acknowledged += count;
	if (p->options.keep_ids)
		p->ids.size += count * sizeof(struct mq_id);
	if (reports_dropped(p))
		add_dropped(s, count);
	if (!s->deduplicated)
		return 0;
	p->status.duplicates += p->dedupe.duplicates;
	return count < staged_count(p) ? mq_dedupe_refuse(&p->dedupe, e) : 0;
}

static int
check_buffers(const struct mq_producer *p, struct mq_error *e)
{
	if (mq_buf_check(&p->records, e) == -1 ||
	    mq_buf_check(&p->staged, e) == -1 ||
	    mq_buf_check(&p->attributes, e) == -1)
		return -1;
	return mq_buf_check(&p->dedupe.probes, e);
}

static int
send_input(struct mq_producer *p, struct mq_producer_input *input,
    struct mq_error *e)
{
	struct sending s = { p, .input = input };
	struct mq_error later; /* the status counts show a failure */

	if (check_buffers(p, e) == -1)
		return -1;
	if (p->options.atomic)
		return route_and_encode(&s, e) == -1 ? -1 :
						       mq_producer_spool(p, e);
	if (write_unit(&s, e) == 0)
		return acknowledge(&s, e);
	if (e->code == MQ_IN_DOUBT)
		p->status.uncertain += accepted_count(&s);
	(void)mq_producer_wait_pending(p, &later);
	return -1;
}

void
mq_producer_clear(struct mq_producer *p)
{
	mq_buf_clear(&p->records);
	mq_buf_clear(&p->staged);
	mq_buf_clear(&p->dedupe.probes);
	p->keyless = 0;
}

int
mq_producer_write(struct mq_producer *p, struct mq_producer_input *input,
    struct mq_error *e)
{
	const int rc = send_input(p, input, e);

	mq_producer_clear(p);
	return rc;
}

static void
list_results(const struct sending *s, bool deferred,
    struct mq_appended *results)
{
	const struct mq_producer *const p = s->producer;
	const struct mq_encoded_frame *frame = MQ_BUF_ITEMS(&p->encoded.frames,
	    struct mq_encoded_frame);
	const uint32_t *const order = MQ_BUF_ITEMS(&p->encoded.order, uint32_t);
	const size_t count = mq_encoded_batch_count(&p->encoded);

	for (size_t n = 0; n < count; frame++)
		for (uint32_t i = 0; i < frame->head.count; i++, n++) {
			struct mq_appended *const result =
			    &results[p->encoded.order.size > 0 ? order[n] : n];

			*result =
			    (struct mq_appended){ .queue = frame->head.queue,
				    .offset = deferred ?
					MQ_NO_OFFSET :
					frame->head.first_offset + i };
			mq_frame_id(&frame->frame,
			    &p->mq->store.format.store_id, i, &result->id);
		}
	for (size_t i = 0; s->deduplicated && i < staged_count(p); i++)
		if (MQ_BUF_ITEMS(&p->staged, struct mq_staged)[i].dropped)
			results[i] = (struct mq_appended){
				MQ_BUF_ITEMS(&p->dedupe.ids, struct mq_id)[i],
				MQ_NO_OFFSET, .duplicate = true
			};
}

static int
add_input(struct mq_producer *p, struct mq_producer_input *input,
    struct mq_appended *results, struct mq_error *e)
{
	const struct mq_deferred deferred = { .transaction = p->txn_producer.id,
		.due_us = due_time(p) };
	struct sending s = { p, .input = input };

	if (check_buffers(p, e) == -1 || route_and_encode(&s, e) == -1 ||
	    mq_producer_check_placement(p, e) == -1 ||
	    add_encoded(&s, &deferred, e) == -1)
		return -1;
	if (s.deduplicated && p->dedupe.accepted < staged_count(p))
		return mq_dedupe_refuse(&p->dedupe, e);
	if (results != NULL)
		list_results(&s, is_deferred(&deferred), results);
	return 0;
}

int
mq_producer_add_batch(struct mq_producer *p, struct mq_producer_input *input,
    struct mq_appended *results, struct mq_error *e)
{
	const int rc = add_input(p, input, results, e);

	mq_producer_clear(p);
	return rc;
}
