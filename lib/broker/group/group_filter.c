/* Checking that every member uses the group's stored filter.  A cursor also
 * moves past the messages that the filter rejects, so a member with a different
 * filter would never get those. */
#include <inttypes.h>

#include "broker/consume/consumer.h"
#include "broker/consume/filter.h"
#include "store/state/cursor_filter.h"

/* The error for a different filter says how many messages the stored one
 * skipped.  Counting them stops after about this many bytes. */
#define COUNT_BYTES_MAX (256 * MQ_MIB)

/* The prefix of the name of mq-mqtt's group, and of the one topic that it
 * reads. */
#define MQTT_PREFIX "mq-mqtt."

/* The queues whose stored filter differs from the consumer's. */
struct conflict {
	const struct mq_queue_reader *first, *last;
	uint64_t from; /* where the filter began in the first queue */
	char filter[400];
	struct mq_buf other_topics; /* names, for the error message */

	struct mq_offset_reader reader;
	uint64_t passed_over, bytes_read;
	/* The count hit its limit, or other stores may have more. */
	bool partial;
};

/* mq-mqtt joins its group with a random key as the filter, so that a second
 * gateway is rejected while it runs.  It reads nothing through that filter,
 * which is therefore not stored. */
static bool
uses_filter_as_lock(const struct mq_consumer_options *options)
{
	return strncmp(options->group, MQTT_PREFIX, strlen(MQTT_PREFIX)) == 0 &&
	    options->topic_count == 1 &&
	    strcmp(options->topics[0], options->group) == 0;
}

int
mq_group_filter_begin(struct mq_consumer *c, struct mq_error *e)
{
	if (!mq_consumer_commits(c) || uses_filter_as_lock(&c->options))
		return 0;
	if (mq_filter_encode(&c->options.filter, &c->terms, e) == -1)
		return -1;
	if (c->terms.size > MQ_GROUP_FILTER_MAX)
		return mq_refuse(e, EX_USAGE,
		    "group %s: its filter takes %zu bytes, and at most %d can be stored",
		    c->options.group, c->terms.size, MQ_GROUP_FILTER_MAX);
	return 0;
}

static struct mq_filter
filter_of(const struct mq_cursor_filter *stored)
{
	return (struct mq_filter){ stored->key, stored->tags, stored->headers };
}

/* Count the messages that the stored filter skipped in one queue.  A group that
 * shares by lease has also skipped some beyond its cursor. */
static int
count_passed_over(struct mq_consumer *c,
    const struct mq_queue_reader *queue_reader,
    const struct mq_filtered_cursor *cursor, struct conflict *conflict,
    struct mq_error *e)
{
	const struct mq_filter filter = filter_of(&cursor->filter);
	struct mq_offset_reader *const reader = &conflict->reader;
	uint64_t offset = cursor->filter.from, end;
	struct mq_message message;
	struct mq_inflight inflight;

	if (mq_inflight_get(&c->store->state, queue_reader->queue.id,
		mq_bytes_of(c->options.group), &inflight, e) == -1 ||
	    mq_offset_reader_select(reader, queue_reader->queue, e) == -1)
		return -1;
	end = mq_max(cursor->offset, inflight.next_offset);
	while (offset < end && conflict->bytes_read < COUNT_BYTES_MAX) {
		const int rc = mq_offset_reader_next(reader, &offset, end,
		    &message, e);

		if (rc == -1)
			return -1;
		conflict->passed_over += rc == 1 &&
		    !mq_filter_passes(&filter, &message);
		conflict->bytes_read += reader->effort;
		reader->effort = 0;
	}
	conflict->partial |= offset < end;
	return 0;
}

static int
add_conflict(struct mq_consumer *c, const struct mq_queue_reader *queue_reader,
    const struct mq_filtered_cursor *cursor, struct conflict *conflict,
    struct mq_error *e)
{
	if (conflict->first == NULL) {
		conflict->first = queue_reader;
		conflict->from = cursor->filter.from;
		mq_filter_describe(&cursor->filter, conflict->filter,
		    sizeof(conflict->filter));
	} else if (queue_reader->queue.topic != conflict->last->queue.topic) {
		mq_buf_printf(&conflict->other_topics, "%s%s",
		    conflict->other_topics.size == 0 ? ", and the same for " :
						       ", ",
		    queue_reader->queue.topic);
	}
	conflict->last = queue_reader;
	return count_passed_over(c, queue_reader, cursor, conflict, e);
}

static bool
reads_spread_topic(const struct mq_consumer *c)
{
	const struct mq_subscription *const topics =
	    MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription);

	for (size_t i = 0; i < MQ_BUF_COUNT(&c->subscriptions, *topics); i++)
		if (topics[i].spread)
			return true;
	return false;
}

/* Append to the error the seek command that clears the filter.  An offset is
 * exact, so it is suggested when only one queue is involved. */
static void
advise_seek(const struct mq_consumer *c, const struct conflict *conflict,
    struct mq_error *e)
{
	const struct mq_queue_reader *const queue_reader = conflict->first;
	const bool any = conflict->passed_over > 0 || conflict->partial;
	const bool by_offset = any && queue_reader == conflict->last &&
	    !reads_spread_topic(c) &&
	    conflict->from > queue_reader->state.first_offset;

	mq_error_suffix(e, "; to clear it%s, run mq-group seek",
	    any ? " and get them" : "");
	if (c->options.queue != MQ_ANY_QUEUE ||
	    (by_offset && mq_consumer_reader_count(c) > 1))
		mq_error_suffix(e, " -q %" PRIu32,
		    queue_reader->queue.id.number);
	mq_error_suffix(e, " %s %s ", c->options.group,
	    queue_reader->queue.topic);
	if (by_offset)
		mq_error_suffix(e, "%" PRIu64, conflict->from);
	else
		mq_error_suffix(e, "%s", any ? "earliest" : "current");
	mq_error_suffix(e, "%.*s",
	    MQ_BYTES_ARG(mq_buf_bytes(&conflict->other_topics)));
}

static int
fail_conflict(const struct mq_consumer *c, const struct conflict *conflict,
    struct mq_error *e)
{
	/* If a running member has a different filter, name it, since it has to
	 * be stopped first. */
	if (mq_member_check_peers(c, e) == 0)
		mq_error_set(e, EX_CONFIG, 0,
		    "join group %s: it was read with %s filter; give the same, or use another group",
		    c->options.group, c->terms.size > 0 ? "a different" : "a");
	if (e->status != EX_CONFIG)
		return -1;
	mq_error_suffix(e,
	    "; the stored filter (%s) passed over %s%" PRIu64 " message%s",
	    conflict->filter, conflict->partial ? "at least " : "",
	    conflict->passed_over, conflict->passed_over == 1 ? "" : "s");
	advise_seek(c, conflict, e);
	return -1;
}

int
mq_group_filter_check(struct mq_consumer *c, size_t first_reader,
    struct mq_error *e)
{
	struct conflict conflict = { 0 };
	struct mq_filtered_cursor cursor;
	bool unstored = false;
	int rc = 0;

	if (!mq_consumer_commits(c) ||
	    first_reader == mq_consumer_reader_count(c))
		return 0;
	cursor.position = 0;
	mq_offset_reader_init(&conflict.reader, c->store, c->options.group);
	for (size_t i = first_reader;
	     rc != -1 && i < mq_consumer_reader_count(c); i++) {
		const struct mq_queue_reader *const queue_reader =
		    mq_consumer_reader(c, i);

		rc = mq_filtered_cursor_load(c->store, queue_reader->queue.id,
		    mq_bytes_of(c->options.group), &cursor, e);
		if (rc == -1 || cursor.filter.terms.size == 0)
			unstored = c->terms.size > 0;
		else if (!mq_bytes_equal(cursor.filter.terms,
			     mq_buf_bytes(&c->terms)))
			rc = add_conflict(c, queue_reader, &cursor, &conflict,
			    e);
	}
	if (rc != -1 && conflict.first != NULL) {
		conflict.partial |= reads_spread_topic(c);
		rc = fail_conflict(c, &conflict, e);
	}
	mq_offset_reader_free(&conflict.reader);
	mq_buf_free(&conflict.other_topics);
	return rc == -1 ? -1 : unstored;
}
