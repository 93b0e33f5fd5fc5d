/* Statistics of a local store's topics and groups.  They come from the state
 * table and a few entries of each consume queue.  The log is read only for the
 * groups' filters. */
#include <errno.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/text.h"
#include "broker/broker.h"
#include "broker/consume/queue_reader.h"
#include "broker/group/cursors.h"
#include "broker/group/members.h"
#include "broker/lease/dead_letters.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/state/gaps.h"

struct collector {
	struct mq *mq;
	const struct mq_stats_options *options;
	struct mq_stats *stats;
	struct mq_cursors cursors;
	struct mq_state *copy; /* made only if in-flight ranges must be read */
	struct mq_filtered_cursor *cursor; /* the last one loaded */
	struct mq_map *deferred;	   /* struct deferred_bytes */
};

/* The size of a topic's deferred frames.  The key is its generation. */
struct deferred_bytes {
	struct mq_map_entry entry;
	uint64_t bytes;
};

static void
forget_deferred(struct mq_map *sizes)
{
	struct deferred_bytes *size;

	while ((size = mq_map_first(sizes)) != NULL)
		mq_map_delete(sizes, size);
}

static int
measure_deferred(const struct collector *s, struct mq_error *e)
{
	struct mq_items walk;
	struct mq_deferred frame;
	int rc;

	forget_deferred(s->deferred);
	if (mq_store_copy_state(&s->mq->store, s->copy, e) == -1)
		return -1;
	walk = mq_deferred_walk(s->copy, 0, 0);
	while ((rc = mq_deferred_next(&walk, &frame, e)) == 1) {
		const struct mq_bytes key = mq_bytes_at(&frame.generation,
		    sizeof(frame.generation));
		struct deferred_bytes *size = mq_map_find(s->deferred, key);

		if (size == NULL &&
		    (size = mq_map_add(s->deferred, key, sizeof(*size))) ==
			NULL)
			return mq_fail(e, errno, "measure the topics");
		size->bytes += frame.size;
	}
	return rc;
}

/* Returns 1 with the entry of the first message at or after offset.  Returns 0
 * if there is none, for example because a repair lost the messages. */
static int
entry_at(struct mq_store *store, const struct mq_queue_reader *reader,
    uint64_t offset, uint64_t *index, struct mq_entry *entry,
    struct mq_error *e)
{
	if (mq_queue_reader_find_offset(store, reader, offset, index, e) == -1)
		return -1;
	if (*index >= reader->state.next_entry)
		return 0;
	return mq_queue_reader_entry(store, reader, *index, entry, e) == -1 ?
	    -1 :
	    1;
}

/* Set *bytes to the size of the queue's unexpired frames.  After a replay, the
 * state's total may still include expired entries. */
static int
live_bytes(struct mq_store *store, const struct mq_queue_reader *reader,
    uint64_t first_live, uint64_t *bytes, struct mq_error *e)
{
	struct mq_entries dead = { &store->queues, &store->state,
		&reader->queue, reader->state.first_entry, .end = first_live };
	const struct mq_entry *entry;
	int rc;

	*bytes = reader->state.bytes;
	while ((rc = mq_entries_next(&dead, &entry, e)) == 1)
		*bytes -= mq_min(entry->size, *bytes);
	return rc;
}

static int
add_queue(const struct collector *s, const struct mq_queue_reader *reader,
    struct mq_topic_stats *topic, struct mq_error *e)
{
	struct mq_store *const store = &s->mq->store;
	const struct mq_queue_state *const state = &reader->state;
	const int64_t since_us = s->stats->time_us - MQ_RECENT_US;
	uint64_t index, bytes, recent = state->next_offset;
	uint64_t start, gap_messages, gap_bytes;
	struct mq_entry first;
	int rc;

	topic->appended += state->next_offset;
	if (state->first_offset >= state->next_offset)
		return 0;
	if ((rc = entry_at(store, reader, 0, &index, &first, e)) != 1)
		return rc;
	start = mq_max(state->first_offset, first.first_offset);
	if (live_bytes(store, reader, index, &bytes, e) == -1 ||
	    mq_queue_reader_measure_gaps(store, reader, start, &gap_messages,
		&gap_bytes, e) == -1 ||
	    (state->last_time_us >= since_us &&
		mq_queue_reader_find_time(store, reader, since_us, &recent,
		    e) == -1))
		return -1;
	topic->messages += state->next_offset -
	    mq_min(start + gap_messages, state->next_offset);
	topic->bytes += bytes - mq_min(gap_bytes, bytes);
	topic->recent += state->next_offset - recent;
	topic->oldest_us = mq_sooner(topic->oldest_us, first.time_us);
	if (topic->newest_us == MQ_NEVER ||
	    topic->newest_us < state->last_time_us)
		topic->newest_us = state->last_time_us;
	return 0;
}

/* Count the leases that have run out.  They are reported as retries that nobody
 * has leased yet. */
static int
count_expired_leases(const struct collector *s, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t *lapsed, struct mq_error *e)
{
	struct mq_inflight inflight;
	struct mq_items walk;
	struct mq_run run;
	int rc;

	if ((s->copy->staged.base == NULL &&
		mq_store_copy_state(&s->mq->store, s->copy, e) == -1) ||
	    (rc = mq_inflight_get(s->copy, queue, group, &inflight, e)) == -1)
		return -1;
	walk = mq_inflight_walk(s->copy, &inflight, 0);
	while (rc == 1 && (rc = mq_inflight_next_due(&walk, &run, e)) == 1 &&
	    run.until_us <= s->stats->time_us)
		if (run.status == MQ_RUN_LEASED)
			*lapsed += run.end - run.first;
	return rc == -1 ? -1 : 0;
}

/* Add the group's in-flight messages to the lag, and raise *unoffered to the
 * first offset that has never been leased. */
static int
add_inflight(const struct collector *s, struct mq_queue_id queue,
    struct mq_lag *lag, uint64_t *unoffered, struct mq_error *e)
{
	const struct mq_bytes group = mq_bytes_of(lag->group);
	struct mq_inflight inflight;
	uint64_t lapsed = 0;

	if (mq_inflight_get(&s->mq->store.state, queue, group, &inflight, e) ==
		-1 ||
	    (inflight.leased > 0 &&
		inflight.first_due_us <= s->stats->time_us &&
		count_expired_leases(s, queue, group, &lapsed, e) == -1))
		return -1;
	lapsed = mq_min(lapsed, inflight.leased);
	lag->leases += inflight.leased - lapsed;
	lag->retries += inflight.waiting + lapsed;
	lag->messages += inflight.leased + inflight.waiting;
	*unoffered = mq_max(*unoffered, inflight.next_offset);
	return 0;
}

/* Set the lag's filter.  A sum over queues shows the filter of the first queue
 * that has one.  Damage to the log is left for readers and mq-check to report,
 * because the numbers do not depend on it. */
static int
add_filter(const struct collector *s, struct mq_queue_id queue,
    struct mq_lag *lag, struct mq_error *e)
{
	if (lag->filter[0] != '\0')
		return 0;
	if (mq_filtered_cursor_load(&s->mq->store, queue,
		mq_bytes_of(lag->group), s->cursor, e) == -1)
		return e->code == MQ_BAD_LOG ? 0 : -1;
	if (s->cursor->filter.terms.size > 0)
		mq_filter_describe(&s->cursor->filter, lag->filter,
		    sizeof(lag->filter));
	return 0;
}

static int
add_lag(const struct collector *s, const struct mq_queue_reader *reader,
    struct mq_lag *lag, struct mq_error *e)
{
	struct mq_store *const store = &s->mq->store;
	const uint64_t end = reader->state.next_offset;
	uint64_t cursor, index;
	struct mq_entry oldest;
	struct mq_gaps gaps;
	int rc = mq_state_get_cursor(&store->state, reader->queue.id,
	    mq_bytes_of(lag->group), &cursor, e);

	if (rc == -1 || add_filter(s, reader->queue.id, lag, e) == -1)
		return -1;
	if (rc == 1 && s->options->by_queue)
		lag->cursor = cursor;
	/* The cursor was read later than the end, and may be past it. */
	lag->end += mq_max(end, cursor);
	cursor = mq_max(cursor, reader->state.first_offset);
	if (cursor >= end)
		return 0;
	if ((rc = entry_at(store, reader, cursor, &index, &oldest, e)) != 1)
		return rc;
	cursor = mq_max(cursor, oldest.first_offset);
	if (add_inflight(s, reader->queue.id, lag, &cursor, e) == -1 ||
	    mq_gaps_get(store, &store->state, reader->queue.id, &gaps, e) == -1)
		return -1;
	lag->messages += end - mq_min(cursor, end) -
	    mq_gaps_overlap(&gaps, cursor, end);
	if (s->stats->time_us - oldest.time_us > lag->age_us)
		lag->age_us = s->stats->time_us - oldest.time_us;
	return 0;
}

/* Add an empty lag for each requested group that reads the topic. */
static int
begin_lags(const struct collector *s, const struct mq_queue *queue,
    struct mq_error *e)
{
	const char *const only = s->options->group;
	struct mq_group_cursors group_cursors = { 0 };

	while (mq_cursors_next(&s->cursors, queue->id.generation,
	    &group_cursors)) {
		const struct mq_lag lag = { group_cursors.cursors->group,
			queue->topic,
			s->options->by_queue ? queue->id.number : MQ_ANY_QUEUE,
			MQ_NO_CURSOR, .generation = queue->id.generation };

		if ((only == NULL || strcmp(only, lag.group) == 0) &&
		    mq_rights_allow(&s->mq->rights_check, MQ_READ, MQ_OF_GROUP,
			lag.group))
			mq_buf_add(&s->stats->lags, &lag, sizeof(lag));
	}
	return mq_buf_check(&s->stats->lags, e);
}

/* Go queue by queue, so that each consume queue is opened once for all
 * groups. */
static int
collect_topic(const struct collector *s, const char *name, struct mq_error *e)
{
	const struct mq_buf *const lags = &s->stats->lags;
	const bool with_topics = s->options->group == NULL;
	struct mq_topic_stats topic = { name, .oldest_us = MQ_NEVER,
		.newest_us = MQ_NEVER };
	struct mq_queue_reader reader = { .queue.topic = name };
	struct mq_queue_id *const id = &reader.queue.id;
	struct mq_topic_state state;
	struct mq_timers timers;
	const struct deferred_bytes *deferred;
	size_t first = 0;
	const int found = mq_state_get_topic(&s->mq->store.state,
	    mq_bytes_of(name), &state, e);

	if (found != 1)
		return found;
	if (mq_timers_get(&s->mq->store.state, state.generation, &timers, e) ==
	    -1)
		return -1;
	if ((deferred = mq_map_find(s->deferred,
		 mq_bytes_at(&state.generation, sizeof(state.generation)))) !=
	    NULL)
		topic.bytes = deferred->bytes;
	topic.delayed = timers.messages;
	topic.queues = state.queues;
	for (id->generation = state.generation; id->number < state.queues;
	     id->number++) {
		if (id->number == 0 || s->options->by_queue) {
			first = MQ_BUF_COUNT(lags, struct mq_lag);
			if (begin_lags(s, &reader.queue, e) == -1)
				return -1;
		}
		if (mq_queue_reader_load(&s->mq->store, &reader, e) == -1 ||
		    (with_topics && add_queue(s, &reader, &topic, e) == -1))
			return -1;
		for (size_t i = first; i < MQ_BUF_COUNT(lags, struct mq_lag);
		     i++)
			if (add_lag(s, &reader,
				&MQ_BUF_ITEMS(lags, struct mq_lag)[i], e) == -1)
				return -1;
	}
	if (with_topics)
		mq_buf_add(&s->stats->topics, &topic, sizeof(topic));
	return mq_buf_check(&s->stats->topics, e);
}

static int
count_dead(struct mq_state *state, const char *group, uint64_t *dead,
    struct mq_error *e)
{
	char name[MQ_NAME_MAX + 1];
	struct mq_topic_state topic;
	struct mq_queue_state queue;

	*dead = 0;
	if (mq_dead_letter_topic(group, name, e) == -1)
		return 0; /* the name is too long to have dead letters */
	if (mq_state_get_topic(state, mq_bytes_of(name), &topic, e) == -1)
		return -1;
	for (uint32_t i = 0; i < topic.queues; i++) {
		if (mq_state_get_queue(state,
			(struct mq_queue_id){ topic.generation, i }, &queue,
			e) == -1)
			return -1;
		*dead += queue.next_offset - queue.first_offset;
	}
	return 0;
}

/* Sort the lags, and count the dead letters once for each group. */
static int
finish_lags(const struct collector *s, struct mq_error *e)
{
	struct mq_lag *const lags = MQ_BUF_ITEMS(&s->stats->lags,
	    struct mq_lag);
	const size_t count = MQ_BUF_COUNT(&s->stats->lags, struct mq_lag);

	if (count > 0)
		qsort(lags, count, sizeof(*lags), mq_lag_order);
	for (size_t i = 0; i < count; i++)
		if (i > 0 && strcmp(lags[i].group, lags[i - 1].group) == 0)
			lags[i].dead = lags[i - 1].dead;
		else if (count_dead(&s->mq->store.state, lags[i].group,
			     &lags[i].dead, e) == -1)
			return -1;
	return 0;
}

static bool
is_wanted(const struct mq_stats_options *options, const char *name)
{
	for (size_t i = 0; i < options->topic_count; i++)
		if (mq_glob_matches(options->topics[i], name))
			return true;
	return options->topic_count == 0;
}

static int
check_present(const struct collector *s, struct mq_error *e)
{
	for (size_t i = 0; i < s->options->topic_count; i++) {
		const char *const pattern = s->options->topics[i];
		const char *name = NULL;

		do
			name = mq_names_next(&s->stats->topic_names, name);
		while (name != NULL && !mq_glob_matches(pattern, name));
		if (name == NULL)
			return mq_topic_missing(s->mq, pattern, e);
	}
	return 0;
}

static int
collect_topics(void *arg, struct mq_error *e)
{
	struct collector *const s = arg;
	struct mq_stats *const stats = s->stats;
	const char *name = NULL;

	/* Fail on damage, or statistics of part of the log would look like
	 * those of the whole. */
	if (s->mq->store.damage.status != 0) {
		*e = s->mq->store.damage;
		return -1;
	}
	stats->time_us = mq_clock_wall_us();
	mq_state_free(s->copy);
	s->cursor->position = 0;
	mq_buf_clear(&stats->topics);
	mq_buf_clear(&stats->lags);
	if (mq_topic_names(s->mq, MQ_ANY_RIGHT, &stats->topic_names, e) == -1 ||
	    (!s->options->may_be_missing && check_present(s, e) == -1) ||
	    (s->options->sizes ?
		    measure_deferred(s, e) :
		    mq_cursors_load(&s->cursors, &s->mq->store.state, e)) == -1)
		return -1;
	while ((name = mq_names_next(&stats->topic_names, name)) != NULL)
		if (is_wanted(s->options, name) &&
		    collect_topic(s, name, e) == -1)
			return -1;
	return finish_lags(s, e);
}

int
mq_topic_order(const void *left, const void *right)
{
	const struct mq_topic_stats *const a = left, *const b = right;

	return strcmp(a->name, b->name);
}

int
mq_lag_order(const void *left, const void *right)
{
	const struct mq_lag *const a = left, *const b = right;
	int order = strcmp(a->group, b->group);

	if (order == 0)
		order = strcmp(a->topic, b->topic);
	return order != 0 ? order : mq_order(a->queue, b->queue);
}

static bool
counts_in(const struct mq_member *member, const struct mq_lag *lag)
{
	if (lag->queue == MQ_ANY_QUEUE)
		return mq_queue_ranges_overlap(&member->wants,
		    (struct mq_queue_range){ lag->generation, 0, UINT32_MAX });
	return mq_queue_ranges_contain(&member->owns,
	    (struct mq_queue_id){ lag->generation, lag->queue });
}

/* The lags are sorted, so each group's member list is read only once. */
static int
count_members(const struct mq_dir *dir, struct mq_lag *lags, size_t count,
    struct mq_error *e)
{
	struct mq_members member_list = { dir, .group = "" };
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < count; i++) {
		struct mq_lag *const lag = &lags[i];

		if (strcmp(member_list.group, lag->group) != 0) {
			member_list.group = lag->group;
			rc = mq_members_read(&member_list, e);
		}
		for (size_t j = 0; j < mq_members_count(&member_list); j++)
			lag->members +=
			    counts_in(mq_members_at(&member_list, j), lag);
		/* A queue that changed owners meanwhile may have been seen in
		 * both members' files. */
		if (lag->queue != MQ_ANY_QUEUE && lag->members > 1)
			lag->members = 1;
	}
	mq_members_free(&member_list);
	return rc;
}

int
mq_local_stats(struct mq *mq, const struct mq_stats_options *options,
    struct mq_stats *stats, struct mq_error *e)
{
	struct mq_state copy = { 0 };
	struct mq_filtered_cursor cursor;
	struct mq_map deferred = { 0 };
	struct collector s = { mq, options, stats, .copy = &copy,
		.cursor = &cursor, .deferred = &deferred };
	const char *const group = options->group;
	size_t count;
	int rc;

	if ((group != NULL && mq_name_check("group", group, e) == -1) ||
	    (mq->store.format.writable && mq_release_all(mq, e) == -1))
		return -1;
	s.cursors.names = stats->group_names; /* the lags point into these */
	rc = mq_broker_read(mq, collect_topics, &s, e);
	stats->group_names = s.cursors.names;
	mq_buf_free(&s.cursors.list);
	forget_deferred(&deferred);
	mq_state_free(&copy);
	if (rc == -1)
		return -1;
	if ((count = MQ_BUF_COUNT(&stats->lags, struct mq_lag)) == 0)
		return group == NULL ?
		    0 :
		    mq_group_missing(&mq->store.dir, group, e);
	return count_members(&mq->store.dir,
	    MQ_BUF_ITEMS(&stats->lags, struct mq_lag), count, e);
}

void
mq_stats_free(struct mq_stats *stats)
{
	mq_buf_free(&stats->topics);
	mq_buf_free(&stats->lags);
	mq_buf_free(&stats->topic_names);
	mq_buf_free(&stats->group_names);
}
