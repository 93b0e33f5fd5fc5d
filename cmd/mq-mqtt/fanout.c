/*
 * The fan-out, which queues each new message for its subscribers.  One reader
 * follows all the subscribed topics, so that one bookmark for each broker group
 * says what all sessions have been offered.
 *
 * When the topics change, the reader is replaced.  Its positions move only as
 * it reads, so they may be far behind the log's end, and the next reader would
 * go through a new topic's history.  A task therefore first moves them up to
 * the earliest message that is unread in the old topics.
 */
#include <errno.h>

#include "server.h"

/* With more topics than this, one glob is cheaper than naming them. */
#define NAMED_TOPICS_MAX 1024

/* Other work gets a turn after so many messages and offers. */
#define WORK_PER_TURN 16384

/* While every turn brings more messages, distributing them is put off up to
 * these limits, so that a subscriber gets several in one write.  A turn without
 * any ends that at once. */
#define YIELD_BATCHES 8
#define YIELD_PACKETS 512

/* How long a topic is still read after its last subscription has ended. */
#define LINGER_US MQ_SECOND

struct topic {
	struct mq_map_entry entry;
	size_t subscriptions;
	bool is_read;
};

#define SERVER_OF(pointer, member) \
	MQ_CONTAINER(pointer, struct mqtt_server, fanout.member)

static struct topic *
find_topic(struct mqtt_server *s, const char *name)
{
	return mq_map_find(&s->fanout.topics, mq_bytes_of(name));
}

const char *
fanout_add(struct mqtt_server *s, const char *name)
{
	struct topic *topic = find_topic(s, name);

	if (topic == NULL &&
	    (topic = mq_map_add(&s->fanout.topics, mq_bytes_of(name),
		 sizeof(*topic))) == NULL)
		return NULL;
	topic->subscriptions++;
	return (const char *)topic->entry.key.data;
}

void
fanout_remove(struct mqtt_server *s, const char *name)
{
	struct fanout *const f = &s->fanout;
	struct topic *const topic = find_topic(s, name);

	if (--topic->subscriptions > 0)
		return;
	f->needs_all = false;
	if (!topic->is_read)
		mq_map_delete(&f->topics, topic);
	if (!f->restart.running && !s->stopping)
		mq_timer_set(s->core, &f->restart,
		    mq_server_now(s->core) + LINGER_US);
}

bool
fanout_reads(struct mqtt_server *s, const char *name)
{
	const struct topic *const topic = find_topic(s, name);

	return s->fanout.reader != NULL &&
	    (s->fanout.reads_all || (topic != NULL && topic->is_read));
}

/* A reader is not replaced before it has had a turn, so that a stream of new
 * subscriptions cannot stop the deliveries. */
void
fanout_await(struct mqtt_server *s, struct waiter *w, waiter_fn *done)
{
	struct fanout *const f = &s->fanout;

	waiters_add(&f->waiters, w, done);
	if (f->reader == NULL || f->is_open)
		mq_timer_set(s->core, &f->restart, 0);
}

/* Queue a message for a session, or record that the session is behind. */
static void
offer(struct mqtt_session *session, const struct message *message)
{
	const bool away = session->client == NULL && !session->is_share;

	if (positions_passed(&session->positions, &message->place) ||
	    (away && session->offer.qos == 0))
		return;
	if (!session->behind &&
	    (away || session_is_full(session) ||
		!session_queue(session, &session->queue, &session->offer))) {
		session_fall_behind(session);
		session->positions_us = mq_sooner(session->positions_us,
		    message->time_us);
	}
	if (session->behind)
		positions_advance_past(&session->missed, &message->place);
	if (!session->behind || session->queue.count == 0)
		session_wake(session);
}

/* Returns the number of sessions that were offered the message. */
static size_t
distribute(struct mqtt_server *s, struct mq_bytes name,
    const struct mq_message *m, const struct mq_bookmark *place)
{
	struct message view;
	size_t count = 0;

	message_view(&view, s, name, m, place);
	for (struct mqtt_session *session = subscriptions_match(s, &view);
	     session != NULL; session = session->next_offered, count++) {
		offer(session, &view);
		session->offer.message = NULL;
	}
	message_unref(&view);
	return count;
}

/* Go on through the batch, until its end or the end of the turn. */
static int
distribute_batch(struct mqtt_server *s, size_t *work, struct mq_error *e)
{
	struct fanout *const f = &s->fanout;
	struct mq_consumer *const consumer = mq_reader_consumer(f->reader);
	struct mq_bookmark place = f->batch.bookmark;
	struct mq_message m;
	int rc;

	if (place.position == 0)
		return mq_refuse(e, EX_PROTOCOL,
		    "the store's server cannot tell a reader's place; upgrade it");
	while ((rc = mq_next(consumer, &m, e)) == 1) {
		struct mq_bytes name;

		if (!f->in_batch && f->reads_all &&
		    (is_state_topic(m.topic) ||
			(find_topic(s, m.topic) == NULL &&
			    find_topic(s, ANY_TOPIC) == NULL)))
			break;
		name = mqtt_name_of(&m, &s->scratch);
		if (name.data == NULL) {
			rc = mq_buf_check(&s->scratch, e);
			break;
		}
		place.offset = m.offset;
		if (!f->in_batch) {
			positions_advance(&f->positions, &place);
			round_soon(s);
		}
		f->in_batch = true;
		*work += 1 + distribute(s, name, &m, &place);
		positions_advance_past(&f->positions, &place);
		f->positions_us = m.time_us + 1;
		memory_trim(s);
		if (*work >= WORK_PER_TURN)
			return 0;
	}
	f->in_batch = false;
	place.offset = f->batch.next_offset;
	if (rc != -1)
		positions_advance(&f->positions, &place);
	return rc == -1 ? -1 : 0;
}

static void
close_reader(struct mqtt_server *s, int64_t restart_us)
{
	struct fanout *const f = &s->fanout;

	mq_reader_close(f->reader);
	f->reader = NULL;
	f->is_open = f->in_batch = false;
	mq_timer_set(s->core, &f->next_turn, MQ_NEVER);
	mq_timer_set(s->core, &f->restart, s->stopping ? MQ_NEVER : restart_us);
}

static void
failed(void *server, const struct mq_error *why)
{
	struct mqtt_server *const s = server;

	s->fanout.needs_all |= why->status == EX_NOPERM;
	if (why->status == EX_CONFIG && !s->fanout.is_open &&
	    s->fanout.positions.size > 0)
		fanout_rewind(s, why);
	round_check_store(s, why);
	close_reader(s, mq_server_now(s->core) + RETRY_US);
}

void
fanout_expect(struct mqtt_server *s, size_t packets)
{
	s->fanout.published_us = mq_server_now(s->core);
	s->fanout.batches++;
	s->fanout.packets += packets;
}

/* The reader is ready in the turn that stored the messages.  Waiting for the
 * next turn lets their acknowledgements go out first, so that publishers
 * prepare more while these are distributed. */
static void
ready(void *server)
{
	struct mqtt_server *const s = server;

	mq_timer_set(s->core, &s->fanout.next_turn, mq_server_now(s->core) + 1);
}

static void
take_turn(struct mq_timer *timer)
{
	struct mqtt_server *const s = SERVER_OF(timer, next_turn);
	struct fanout *const f = &s->fanout;
	struct mq_error e;
	size_t work = 0;
	int rc = 0;

	if (f->published_us == mq_server_now(s->core) &&
	    f->batches < YIELD_BATCHES && f->packets < YIELD_PACKETS) {
		ready(s);
		return;
	}
	f->batches = f->packets = 0;
	if (!f->is_open && !LIST_EMPTY(&f->waiters))
		mq_timer_set(s->core, &f->restart, 0);
	f->is_open = true;
	while (rc == 0 && work < WORK_PER_TURN &&
	    (f->in_batch ||
		(rc = mq_reader_fetch(f->reader, &f->batch, &e)) == 1))
		rc = distribute_batch(s, &work, &e);
	store_check_note(s, &f->positions);
	deliver_all(&s->deliver_timer);
	if (rc == -1)
		failed(s, &e);
	else if (work >= WORK_PER_TURN)
		ready(s);
}

/* With no subscriptions the reader still notices if the store is replaced. */
static void
open_reader(struct mqtt_server *s)
{
	static const struct mq_reader_calls calls = { ready, .failed = failed };
	struct fanout *const f = &s->fanout;
	const char *names[NAMED_TOPICS_MAX] = { NO_TOPIC };
	struct mq_consumer_options options = { names, 0, MQ_ANY_QUEUE,
		.start = MQ_START_TIME,
		.since_us = f->positions_us - MQ_CLOCK_SLACK_US,
		.until_us = MQ_NEVER, .follow = true, .cancel_fd = -1,
		.bookmarks = &f->positions };
	struct topic *topic, *next;
	struct mq_error e;

	f->reads_all = false;
	for (topic = mq_map_first(&f->topics); topic != NULL; topic = next) {
		const char *const name = (const char *)topic->entry.key.data;

		next = mq_map_next(topic);
		if (!(topic->is_read = topic->subscriptions > 0))
			mq_map_delete(&f->topics, topic);
		else if (is_any_topic(name) || f->needs_all ||
		    options.topic_count == NAMED_TOPICS_MAX)
			f->reads_all = true;
		else
			names[options.topic_count++] = name;
	}
	if (f->reads_all)
		names[0] = ANY_TOPIC;
	if (f->reads_all || options.topic_count == 0)
		options.topic_count = 1;
	if ((f->reader = mq_reader_open(s->core, NULL, &options, &calls, s,
		 &e)) == NULL)
		failed(s, &e);
}

static int
note_unread(void *unread, struct mq_consumer *consumer,
    const struct mq_batch *batch, struct mq_error *e)
{
	(void)consumer;
	positions_lower(unread, &batch->bookmark);
	return mq_buf_check(unread, e) == -1 ? -1 :
					       positions_are_single(unread);
}

static int
find_unread(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct fanout *const f = MQ_CONTAINER(task, struct fanout, task);

	return log_probe(mq, NO_TOPIC, &f->unread, e) == -1 ||
		scan_run(&f->scan, mq, note_unread, &f->unread, e) == -1 ?
	    -1 :
	    0;
}

/* After a failure the reader starts from the old positions, and reports the
 * failure if it lasts. */
static void
found_unread(struct mq_task *task, const struct mq_error *failure)
{
	struct mqtt_server *const s = SERVER_OF(task, task);
	struct fanout *const f = &s->fanout;

	if (failure == NULL)
		positions_advance_all(&f->positions, &f->unread);
	scan_free(&f->scan);
	mq_buf_free(&f->unread);
	waiters_finish(&f->waiters, NULL);
	f->skipping = false;
	if (!s->stopping)
		open_reader(s);
}

static void
restart(struct mq_timer *timer)
{
	struct mqtt_server *const s = SERVER_OF(timer, restart);
	struct fanout *const f = &s->fanout;

	if (f->skipping)
		return;
	close_reader(s, MQ_NEVER);
	for (struct topic *topic = mq_map_first(&f->topics); topic != NULL;
	     topic = mq_map_next(topic))
		if (topic->subscriptions > 0)
			scan_add(&f->scan, (const char *)topic->entry.key.data);
	positions_advance_all(&f->scan.positions, &f->positions);
	f->scan.since_us = f->positions_us;
	f->skipping = true;
	mq_task_submit(s->core, &f->task);
}

void
fanout_start(struct mqtt_server *s)
{
	s->fanout.next_turn.expired = take_turn;
	s->fanout.restart.expired = restart;
	s->fanout.task = (struct mq_task){ find_unread, found_unread,
		.store = MQ_TASK_FAIL_FAST };
	open_reader(s);
}

void
fanout_stop(struct mqtt_server *s)
{
	close_reader(s, MQ_NEVER);
}

void
fanout_rewind(struct mqtt_server *s, const struct mq_error *why)
{
	struct mq_map *const maps[] = { &s->sessions, &s->shares };

	close_reader(s, 0);
	state_log_invalidate(s, why);
	store_check_note(s, NULL);
	mq_buf_clear(&s->fanout.positions);
	for (size_t i = 0; i < MQ_COUNT(maps); i++)
		for (struct mqtt_session *session = mq_map_first(maps[i]);
		     session != NULL; session = mq_map_next(session))
			session_rewind(session);
}
