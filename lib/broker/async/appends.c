#include "broker/async/appends.h"

#include <errno.h>
#include <stdlib.h>

#include "base/lines.h"
#include "broker/async/sequence.h"
#include "store/state/deferred.h"

#define CACHED_TOPICS_MAX 4096

/* A batch's records are located by 32-bit offsets. */
#define APPEND_BYTES_MAX MQ_GIB

/* An allowance for the lengths in a message's record. */
#define RECORD_BYTES 16

/* Buffers that have grown beyond this are freed after the write. */
#define KEPT_BYTES (8 * MQ_MIB)

#define NONE SIZE_MAX

struct mq_cached_topic {
	struct mq_map_entry entry; /* the key is the name */

	/* As in struct mq_topic, in the build that loaded them.  Unless view is
	 * 0, they also hold for as long as view and version are current. */
	uint64_t generation;
	uint64_t value[MQ_SETTINGS];
	struct mq_placement *placement; /* or NULL */
	uint64_t loaded, view;
	uint32_t version;

	uint64_t appended; /* as the acknowledged count of a producer */

	uint64_t no_timers; /* the last build that found no timer due */

	/* a->writes plus 1, as of when its table of unique ids was last not
	 * ready. */
	uint64_t put_off;
	bool index_failed;

	/* The open batch, if open is this build: indexes into taken. */
	uint64_t open;
	size_t first, last;
};

struct taken_append {
	struct mq_op_append *append;
	struct mq_cached_topic *topic;
	size_t next; /* in the same batch, or NONE */
};

static struct taken_append *
taken_at(const struct mq_appends *a, size_t i)
{
	return &MQ_BUF_ITEMS(&a->taken, struct taken_append)[i];
}

static size_t
taken_count(const struct mq_appends *a)
{
	return MQ_BUF_COUNT(&a->taken, struct taken_append);
}

static void
free_retired(struct mq_appends *a)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&a->retired, struct mq_buf); i++)
		mq_buf_free(&MQ_BUF_ITEMS(&a->retired, struct mq_buf)[i]);
	mq_buf_clear(&a->retired);
}

void
mq_appends_begin(struct mq_appends *a)
{
	a->build++;
	a->batched = 0;
	a->creates = a->prepares = a->producer_used = false;
	mq_producer_clear(&a->producer);
	a->producer.dedupe.shares_unit = true;
	mq_dedupe_begin_unit(&a->producer.dedupe);
	mq_buf_clear(&a->taken);
	free_retired(a);
}

static int
fail_not_here(const char *name, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, MQ_MISPLACED,
	    "topic %s was deleted or moved while in use; start again", name);
	return -1;
}

static int
load_topic(struct mq_appends *a, const struct mq_op_append *append,
    struct mq_cached_topic *cached, struct mq_error *e)
{
	struct mq *const mq = a->producer.mq;
	struct mq_topic *const topic = &a->producer.topic;
	const int found = mq_topic_find(mq, append->topic, topic, e);

	if (found == 0 && append->must_exist)
		return fail_not_here(append->topic, e);
	if (found == -1 ||
	    (!found &&
		(mq_topic_add_default(mq, append->topic, e) == -1 ||
		    mq_topic_find(mq, append->topic, topic, e) == -1)))
		return -1;
	a->creates |= !found;
	free(cached->placement);
	cached->placement = NULL;
	cached->view = 0;
	if (topic->settings.placement.version > 0) {
		if ((cached->placement = malloc(sizeof(*cached->placement))) ==
		    NULL)
			return mq_fail(e, errno, "open topic %s",
			    append->topic);
		*cached->placement = topic->settings.placement;
	}
	cached->generation = topic->generation;
	memcpy(cached->value, topic->settings.value, sizeof(cached->value));
	cached->loaded = a->build;
	/* A change that is only staged is lost if the write fails. */
	if (!mq->store.state.topics_changed)
		cached->view = mq->store.views;
	cached->version = mq_topics_version(mq);
	return 0;
}

static struct mq_cached_topic *
find_topic(struct mq_appends *a, const struct mq_op_append *append,
    struct mq_error *e)
{
	const struct mq *const mq = a->producer.mq;
	const struct mq_bytes name = mq_bytes_of(append->topic);
	struct mq_cached_topic *topic = a->last_topic;

	if ((topic == NULL || !mq_bytes_equal(topic->entry.key, name)) &&
	    (topic = mq_map_find(&a->topics, name)) == NULL) {
		if ((topic = mq_map_add(&a->topics, name, sizeof(*topic))) ==
		    NULL) {
			(void)mq_fail(e, ENOMEM, "open topic %s",
			    append->topic);
			return NULL;
		}
		a->topic_count++;
	}
	a->last_topic = topic;
	if (topic->loaded == a->build ||
	    (topic->view == mq->store.views &&
		topic->version == mq_topics_version(mq)))
		return topic;
	return load_topic(a, append, topic, e) == -1 ? NULL : topic;
}

static bool
is_lines(const struct mq_op_append *append)
{
	return append->lines.data != NULL;
}

static bool
is_large(const struct mq_op_append *append)
{
	return !is_lines(append) && append->count == 1 &&
	    append->messages[0].body.size >= MQ_LARGE_BODY;
}

static int
check_sizes(const struct mq_op_append *append, size_t max_message,
    uint64_t *total, struct mq_error *e)
{
	static const struct mq_message too_long = { .body.size = SIZE_MAX };
	uint64_t bytes = 0;

	if (is_lines(append)) {
		*total += append->lines.size;
		return mq_lines_within(append->lines, append->delimiter,
			   max_message)
			    .size == append->lines.size ?
		    0 :
		    mq_message_check(&too_long, max_message, e);
	}
	for (size_t i = 0; i < append->count; i++) {
		const struct mq_message *const m = &append->messages[i];

		if (m->body.size > max_message)
			return mq_message_check(m, max_message, e);
		bytes += RECORD_BYTES + m->body.size + m->key.size +
		    m->tag.size + m->headers.size + m->unique.size;
	}
	*total += bytes;
	return bytes <= APPEND_BYTES_MAX ?
	    0 :
	    mq_refuse(e, EX_DATAERR, "the append is larger than 1 GiB");
}

/* Delayed messages that are due go into their queues before newer ones. */
static int
check_timers(struct mq_appends *a, struct mq_cached_topic *topic,
    struct mq_append_needs *needs, struct mq_error *e)
{
	struct mq_store *const store = &a->producer.mq->store;
	struct mq_timers timers = { .first_due_us = MQ_NEVER };

	if (topic->no_timers == a->build)
		return 0;
	if (mq_timers_get(&store->state, topic->generation, &timers, e) == -1)
		return -1;
	if (timers.first_due_us <= store->unit.time_us)
		needs->release = topic->generation;
	else
		topic->no_timers = a->build;
	return 0;
}

static bool
has_unique_ids(const struct mq_op_append *append)
{
	for (size_t i = 0; !is_lines(append) && i < append->count; i++)
		if (append->messages[i].unique.data != NULL)
			return true;
	return false;
}

static bool
is_unchanged(const struct mq_cached_topic *topic, const struct mq_topic *known)
{
	return topic->generation == known->generation &&
	    memcmp(topic->value, known->settings.value, sizeof(topic->value)) ==
	    0 &&
	    (topic->placement != NULL ? topic->placement->version : 0) ==
	    known->settings.placement.version;
}

static int
check_append(struct mq_appends *a, const struct mq_op_append *append,
    struct mq_append_needs *needs, struct mq_error *e)
{
	struct mq_cached_topic *const topic = find_topic(a, append, e);

	if (topic == NULL)
		return -1;
	/* This comes first because a repeat is accepted despite a refusal. */
	mq_durability_join(&needs->durability,
	    (struct mq_durability){ (enum mq_flush)topic->value[MQ_SET_FLUSH],
		(uint32_t)topic->value[MQ_SET_REPLICAS] });
	if (append->expected != NULL && !is_unchanged(topic, append->expected))
		return fail_not_here(append->topic, e);
	if (append->has_queue && append->queue >= topic->value[MQ_SET_QUEUES])
		return mq_queue_missing(append->topic, append->queue,
		    topic->value[MQ_SET_QUEUES], e);
	if (topic->put_off == a->writes + 1 && has_unique_ids(append)) {
		needs->awaits_index = true;
		if (topic->index_failed) {
			*e = a->index_failure;
			e->status = EX_TEMPFAIL;
			return -1;
		}
	}
	if (check_sizes(append, (size_t)topic->value[MQ_SET_MAX_MESSAGE],
		&needs->bytes, e) == -1)
		return -1;
	return append->delay_us > 0 || append->transaction != NULL ||
		(append->at_us != 0 && append->at_us > mq_clock_wall_us()) ?
	    0 :
	    check_timers(a, topic, needs, e);
}

/* An append that is stored already must not be refused, even if its topic has
 * since changed or moved.  The producer would send it elsewhere. */
int
mq_appends_check(struct mq_appends *a, struct mq_op_append *append,
    struct mq_append_needs *needs, struct mq_error *e)
{
	struct mq_error refusal;
	int repeated;

	if (check_append(a, append, needs, e) == 0)
		return 0;
	if (mq_error_is_fault(e))
		return -1;
	refusal = *e;
	if ((repeated = mq_sequence_repeats(&a->producer.mq->store, append,
		 e)) == 0)
		*e = refusal;
	return repeated == 1 ? 0 : -1;
}

/* Give the producer new buffers in place of those that the unit points into. */
static int
retire_buffers(struct mq_appends *a, struct mq_error *e)
{
	struct mq_producer *const p = &a->producer;
	struct mq_buf *const used[] = { &p->records, &p->encoded.sorted,
		&p->encoded.compressed, &p->dedupe.body };

	if (mq_buf_room(&a->retired, MQ_COUNT(used) * sizeof(struct mq_buf)) ==
	    NULL)
		return mq_buf_check(&a->retired, e);
	for (size_t i = 0; i < MQ_COUNT(used); i++)
		if (used[i]->data != NULL) {
			mq_buf_add(&a->retired, used[i], sizeof(*used[i]));
			*used[i] = (struct mq_buf){ 0 };
		}
	return 0;
}

/* Set the producer up for a batch that starts with this append. */
static int
prepare_producer(struct mq_appends *a, const struct taken_append *first,
    struct mq_error *e)
{
	const struct mq_op_append *const append = first->append;
	const struct mq_cached_topic *const topic = first->topic;
	struct mq_producer *const p = &a->producer;

	if (a->producer_used && retire_buffers(a, e) == -1)
		return -1;
	a->producer_used = true;
	p->options = (struct mq_producer_options){ append->topic,
		is_lines(append) && append->has_queue ? append->queue :
							MQ_ANY_QUEUE,
		.compress = append->compress, .delay_us = append->delay_us,
		.at_us = append->at_us,
		.has_keyless_queue = is_lines(append) &&
		    append->has_keyless_queue,
		.keyless_queue = append->keyless_queue };
	p->txn_producer = (struct mq_txn_producer){ p->mq,
		.name = append->transaction };
	p->topic.generation = topic->generation;
	memcpy(p->topic.settings.value, topic->value, sizeof(topic->value));
	if (topic->placement != NULL)
		p->topic.settings.placement = *topic->placement;
	else
		p->topic.settings.placement.version = 0;
	p->placed = false;
	p->status.max_message = (size_t)topic->value[MQ_SET_MAX_MESSAGE];
	p->status.acknowledged = topic->appended;
	mq_buf_clear(&p->open);
	if (mq_producer_load_placement(p, e) == -1)
		return -1;
	return append->transaction == NULL ?
	    0 :
	    mq_txn_producer_join(&p->txn_producer, e);
}

static void
stage_messages(struct mq_producer *p, const struct mq_op_append *append)
{
	const size_t open = MQ_BUF_COUNT(&p->open, uint32_t);
	const uint32_t keyed = append->has_queue ? append->queue : MQ_ANY_QUEUE;
	uint32_t keyless = keyed;

	if (!append->has_queue && append->has_keyless_queue)
		keyless = open > 0 ?
		    MQ_BUF_ITEMS(&p->open,
			uint32_t)[append->keyless_queue % open] :
		    append->keyless_queue % mq_producer_queues(p);
	for (size_t i = 0; i < append->count; i++)
		mq_producer_stage(p, &append->messages[i],
		    append->messages[i].key.data != NULL ? keyed : keyless,
		    is_large(append));
}

/* Stage a batch, and return its number of messages, or 0 if nobody wants their
 * results.  Lines are counted only in that case. */
static size_t
stage_batch(struct mq_appends *a, const struct taken_append *first,
    struct mq_producer_input *input)
{
	const struct mq_op_append *const append = first->append;
	struct mq_producer *const p = &a->producer;
	bool wanted = false;

	*input = (struct mq_producer_input){ append->lines, append->delimiter,
		is_lines(append) ? append->messages : NULL,
		is_large(append) ? append->messages[0].body : mq_bytes_of("") };
	if (is_lines(append)) {
		mq_producer_stage_shared(p, append->messages);
		return append->results != NULL ? append->count : 0;
	}
	for (const struct taken_append *t = first;; t = taken_at(a, t->next)) {
		stage_messages(p, t->append);
		wanted |= t->append->results != NULL;
		if (t->next == NONE)
			break;
	}
	return wanted || p->dedupe.probes.size > 0 ?
	    MQ_BUF_COUNT(&p->staged, struct mq_staged) :
	    0;
}

static void
share_results(const struct mq_appends *a, const struct taken_append *t,
    const struct mq_appended *results)
{
	for (;; t = taken_at(a, t->next)) {
		struct mq_op_append *const append = t->append;

		for (size_t i = 0; i < append->count; i++)
			append->duplicates += results[i].duplicate;
		if (append->results != NULL)
			memcpy(append->results, results,
			    append->count * sizeof(*results));
		results += append->count;
		if (t->next == NONE)
			break;
	}
}

static int
add_batch(struct mq_appends *a, struct mq_cached_topic *topic,
    struct mq_error *e)
{
	const struct taken_append *const first = taken_at(a, topic->first);
	struct mq_producer *const p = &a->producer;
	struct mq_appended *results = NULL;
	struct mq_producer_input input;
	size_t count;

	topic->open = 0;
	a->batch_topic = topic;
	if (prepare_producer(a, first, e) == -1)
		return -1;
	if ((count = stage_batch(a, first, &input)) > 0) {
		mq_buf_clear(&a->results);
		if (mq_buf_room(&a->results, count * sizeof(*results)) == NULL)
			return mq_buf_check(&a->results, e);
		results = MQ_BUF_ITEMS(&a->results, struct mq_appended);
	}
	if (mq_producer_add_batch(p, &input, results, e) == -1)
		return -1;
	if (results != NULL)
		share_results(a, first, results);
	count = mq_encoded_batch_count(&p->encoded);
	topic->appended += count;
	return p->txn_producer.id == 0 ?
	    0 :
	    mq_txn_producer_seal(&p->txn_producer, count, e);
}

static bool
needs_own_batch(const struct mq_op_append *append)
{
	return is_lines(append) || append->transaction != NULL;
}

static bool
can_merge(const struct mq_op_append *a, const struct mq_op_append *b)
{
	return !needs_own_batch(a) && !needs_own_batch(b) && !is_large(a) &&
	    !is_large(b) && a->compress == b->compress &&
	    a->delay_us == b->delay_us && a->at_us == b->at_us;
}

int
mq_appends_take(struct mq_appends *a, struct mq_op_append *append,
    struct mq_error *e)
{
	const size_t index = taken_count(a);
	const int repeated = mq_sequence_claim(&a->producer.mq->store, append,
	    e);
	struct mq_cached_topic *topic;

	if (repeated != 0)
		return repeated == -1 ? -1 : 0;
	if ((topic = find_topic(a, append, e)) == NULL)
		return -1;
	append->duplicates = 0;
	if (topic->open == a->build &&
	    !can_merge(taken_at(a, topic->first)->append, append) &&
	    add_batch(a, topic, e) == -1)
		return -1;
	mq_buf_add(&a->taken, &(struct taken_append){ append, topic, NONE },
	    sizeof(struct taken_append));
	if (mq_buf_check(&a->taken, e) == -1)
		return -1;
	if (topic->open == a->build)
		taken_at(a, topic->last)->next = index;
	else
		topic->first = index;
	topic->open = a->build;
	topic->last = index;
	a->prepares |= append->transaction != NULL;
	return 0;
}

int
mq_appends_add_batches(struct mq_appends *a, struct mq_error *e)
{
	for (; a->batched < taken_count(a); a->batched++) {
		struct mq_cached_topic *const topic =
		    taken_at(a, a->batched)->topic;

		if (topic->open == a->build && topic->first == a->batched &&
		    add_batch(a, topic, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_appends_end(struct mq_appends *a, struct mq_error *e)
{
	if (mq_appends_add_batches(a, e) == -1)
		return -1;
	for (size_t i = 0; i < taken_count(a); i++)
		if (mq_sequence_record(&a->producer.mq->store,
			taken_at(a, i)->append, &a->body, e) == -1)
			return -1;
	return 0;
}

void
mq_appends_put_off(struct mq_appends *a, const struct mq_error *failure)
{
	a->batch_topic->put_off = a->writes + 1;
	if ((a->batch_topic->index_failed = failure != NULL))
		a->index_failure = *failure;
}

static void
forget_topics(struct mq_appends *a)
{
	struct mq_cached_topic *topic;

	while ((topic = mq_map_first(&a->topics)) != NULL) {
		free(topic->placement);
		mq_map_delete(&a->topics, topic);
	}
	a->topic_count = 0;
	a->last_topic = NULL;
}

static void
free_buffers(struct mq_appends *a)
{
	mq_producer_free(&a->producer);
	mq_buf_free(&a->taken);
	mq_buf_free(&a->results);
	mq_buf_free(&a->body);
}

void
mq_appends_trim(struct mq_appends *a)
{
	const struct mq_producer *const p = &a->producer;

	a->writes++;
	free_retired(a);
	if (a->topic_count > CACHED_TOPICS_MAX)
		forget_topics(a);
	if (p->records.capacity + p->staged.capacity +
		p->encoded.sorted.capacity + p->encoded.compressed.capacity +
		a->results.capacity >
	    KEPT_BYTES)
		free_buffers(a);
}

void
mq_appends_free(struct mq_appends *a)
{
	free_retired(a);
	mq_buf_free(&a->retired);
	forget_topics(a);
	free_buffers(a);
}
