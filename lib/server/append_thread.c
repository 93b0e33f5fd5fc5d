#include "server/append_thread.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "cluster/cluster.h"
#include "log/error_codes.h"
#include "mq_replica.h"
#include "server/handle_pool.h"

/* How often to check whether a topic has replicas, which rule out deferred
 * flushes. */
#define RECHECK_US MQ_SECOND

struct mq_cached_producer {
	struct mq_producer_options options;
	char topic[MQ_NAME_MAX + 1];
	struct mq_producer *producer;
	bool unreplicated; /* its writes wait for no replica */
	int64_t recheck_us;
	struct mq_buf dropped; /* see struct mq_producer_options */
};

static void
close_producer(struct mq_append_thread *appender, size_t index)
{
	const size_t last = --appender->count;

	mq_producer_close(appender->producers[index]->producer);
	mq_buf_free(&appender->producers[index]->dropped);
	free(appender->producers[index]);
	for (; index < last; index++)
		appender->producers[index] = appender->producers[index + 1];
}

/* Record the result of a flush for the holders of tickets.  Returns rc. */
static int
record_flush(struct mq_append_thread *appender, int rc,
    const struct mq_error *e)
{
	if (rc == -1 && appender->flushed < appender->serial) {
		appender->failure = *e;
		appender->failures++;
	}
	appender->flushed = appender->serial;
	return rc;
}

static int
close_store(struct mq_append_thread *appender, struct mq_error *e)
{
	struct mq *const mq = appender->mq;

	while (appender->count > 0)
		close_producer(appender, appender->count - 1);
	appender->mq = NULL;
	return record_flush(appender, mq_close(mq, e), e);
}

int
mq_append_thread_close(struct mq_append_thread *appender, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&appender->lock);
	rc = close_store(appender, e);
	(void)pthread_mutex_unlock(&appender->lock);
	return rc;
}

static void
close_and_report(struct mq_append_thread *appender)
{
	struct mq_error e;

	if (close_store(appender, &e) == -1)
		mq_notice(&appender->store->options.observer, "%s", e.what);
}

static void
flush_store(struct mq_append_thread *appender)
{
	struct mq_error e; /* closing fails too, and reports it */

	if (record_flush(appender, mq_flush(appender->mq, &e), &e) == -1)
		close_and_report(appender);
}

/* The append thread may be busy with another topic, so a ticket that is already
 * flushed does not wait for the lock. */
int
mq_append_thread_flush(const struct mq_flush_ticket *ticket, struct mq_error *e)
{
	struct mq_append_thread *const appender = ticket->append_thread;
	bool failed;

	if (appender->flushed >= ticket->serial &&
	    appender->failures == ticket->failures)
		return 0;
	(void)pthread_mutex_lock(&appender->lock);
	if (appender->flushed < ticket->serial)
		flush_store(appender);
	if ((failed = appender->failures != ticket->failures))
		*e = appender->failure;
	(void)pthread_mutex_unlock(&appender->lock);
	return failed ? -1 : 0;
}

static int64_t
next_due(const struct mq_append_thread *appender)
{
	return appender->mq == NULL ?
	    MQ_NEVER :
	    mq_sooner(mq_flush_due(appender->mq),
		appender->used_us +
		    (appender->confirmed ? MQ_IDLE_CLOSE_US :
					   MQ_IDLE_FLUSH_US));
}

int64_t
mq_append_thread_due(const struct mq_append_thread *appender)
{
	return appender->due_us;
}

void
mq_append_thread_flush_if_due(struct mq_append_thread *appender)
{
	const int64_t now_us = mq_clock_steady_us();

	if (now_us < appender->due_us)
		return;
	(void)pthread_mutex_lock(&appender->lock);
	if (now_us >= next_due(appender)) {
		if (now_us >= appender->used_us + MQ_IDLE_CLOSE_US)
			close_and_report(appender);
		else
			flush_store(appender);
		appender->confirmed = true;
	}
	appender->due_us = next_due(appender);
	(void)pthread_mutex_unlock(&appender->lock);
}

static struct mq_producer_options
options_of(const struct mq_append_request *request)
{
	struct mq_producer_options options = request->options;

	options.keep_ids = request->ids != NULL;
	return options;
}

/* Are the options equal, apart from the flush level? */
static bool
are_alike(const struct mq_producer_options *a,
    const struct mq_producer_options *b)
{
	return a->queue == b->queue && a->compress == b->compress &&
	    a->keep_ids == b->keep_ids && a->delay_us == b->delay_us &&
	    a->at_us == b->at_us && a->replicas == b->replicas &&
	    strcmp(a->topic, b->topic) == 0;
}

static int
add_producer(struct mq_append_thread *appender,
    const struct mq_producer_options *options, struct mq_error *e)
{
	struct mq_cached_producer *cached;

	if (appender->mq == NULL &&
	    mq_gateway_store_open(appender->store, &appender->store->options,
		&appender->mq, e) == -1)
		return -1;
	if (appender->count == MQ_CACHED_PRODUCERS)
		close_producer(appender, appender->count - 1);
	if ((cached = calloc(1, sizeof(*cached))) == NULL)
		return mq_fail(e, errno, "append to %s", options->topic);
	(void)strlcpy(cached->topic, options->topic, sizeof(cached->topic));
	cached->options = *options;
	cached->options.topic = cached->topic;
	cached->options.dropped = &cached->dropped;
	if (mq_producer_open(appender->mq, &cached->options, &cached->producer,
		e) == -1) {
		free(cached);
		return -1;
	}
	appender->producers[appender->count++] = cached;
	return 0;
}

/* Find or open a producer with these options, and move it to the front of the
 * cache. */
static int
choose_producer(struct mq_append_thread *appender,
    const struct mq_producer_options *options, struct mq_error *e)
{
	struct mq_cached_producer *chosen;
	size_t index = 0;

	while (index < appender->count &&
	    (appender->producers[index]->options.flush != options->flush ||
		!are_alike(&appender->producers[index]->options, options)))
		index++;
	if (index == appender->count) {
		if (add_producer(appender, options, e) == -1)
			return -1;
		index = appender->count - 1;
	}
	for (chosen = appender->producers[index]; index > 0; index--)
		appender->producers[index] = appender->producers[index - 1];
	appender->producers[0] = chosen;
	return 0;
}

/* The requests that go through one producer together. */
struct append_batch {
	struct mq_producer_options options;
	size_t count;
	bool deferred; /* the flush may be deferred */
	struct mq_flush_ticket ticket;
	struct mq_producer *producer;
	struct mq_buf *dropped;
	struct mq_append_requests requests;
	uint64_t before; /* the producer's acknowledged count at the start */
};

/* Decide how many of the first requests form a batch.  Requests that differ
 * only in flush level go together, at the highest level.  Otherwise clients
 * that alternate between two levels would each pay for a flush. */
static void
plan_batch(struct append_batch *batch,
    const struct mq_append_requests *requests)
{
	const struct mq_append_request *request;

	batch->options = options_of(STAILQ_FIRST(requests));
	batch->deferred = true;
	STAILQ_FOREACH(request, requests, link)
	{
		const struct mq_producer_options options = options_of(request);

		if (!are_alike(&batch->options, &options))
			break;
		batch->count++;
		if (options.flush > batch->options.flush)
			batch->options.flush = options.flush;
		if (options.flush == MQ_FLUSH_SYNC && !request->defer_flush)
			batch->deferred = false;
	}
	batch->deferred &= batch->options.flush == MQ_FLUSH_SYNC &&
	    batch->options.replicas == 0;
}

/* May a later mq_flush replace a write with MQ_FLUSH_SYNC?  Only if the write
 * waits for no replica, because mq_flush does not wait for the replicas' disks.
 * If that cannot be determined, the answer is no. */
static bool
may_defer(struct mq_append_thread *appender, struct mq_cached_producer *cached)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_description store = { 0 };
	struct mq_settings topic;
	struct mq_error ignored;

	if (now_us >= cached->recheck_us) {
		cached->recheck_us = now_us + RECHECK_US;
		cached->unreplicated = mq_topic_settings(appender->mq,
					   cached->topic, &topic,
					   &ignored) == 0 &&
		    topic.value[MQ_SET_REPLICAS] == 0 &&
		    mq_describe(appender->mq, MQ_OF_ROLE, &store, &ignored) ==
			0 &&
		    store.leadership == MQ_UNELECTED;
		mq_description_free(&store);
	}
	return cached->unreplicated;
}

static int
open_batch(struct mq_append_thread *appender, struct append_batch *batch,
    struct mq_error *e)
{
	struct mq_producer_options async = batch->options;

	async.flush = MQ_FLUSH_ASYNC;
	if (batch->deferred &&
	    !mq_is_cluster_url(appender->store->options.store)) {
		if (choose_producer(appender, &async, e) == -1)
			return -1;
		if (may_defer(appender, appender->producers[0]))
			batch->ticket = (struct mq_flush_ticket){ appender,
				++appender->serial, appender->failures };
	}
	if (batch->ticket.append_thread == NULL &&
	    choose_producer(appender, &batch->options, e) == -1)
		return -1;
	batch->producer = appender->producers[0]->producer;
	batch->dropped = &appender->producers[0]->dropped;
	mq_buf_clear(batch->dropped);
	batch->before = mq_producer_status(batch->producer)->acknowledged;
	return 0;
}

/* Give the batch's messages to the producer and send them.  A refused message
 * ends the batch, so that it does not fail other clients' requests. */
static int
send_batch(struct append_batch *batch, struct mq_append_requests *rest,
    struct mq_error *e)
{
	for (size_t taken = 0; taken < batch->count; taken++) {
		struct mq_append_request *const request = STAILQ_FIRST(rest);

		STAILQ_REMOVE_HEAD(rest, link);
		STAILQ_INSERT_TAIL(&batch->requests, request, link);
		if (request->options.flush == MQ_FLUSH_SYNC)
			request->ticket = batch->ticket;
		for (size_t i = 0; i < request->count; i++)
			if (mq_produce(batch->producer, &request->messages[i],
				e) == -1)
				return -1;
	}
	return mq_producer_send(batch->producer, e);
}

/* Divide the producer's results among the batch's requests, and call done for
 * each.  If a message was refused only when the batch was sent, the requests
 * behind it have not been stored, and go back to be retried. */
static void
complete_requests(struct append_batch *batch, struct mq_append_requests *rest,
    const struct mq_error *failure)
{
	const struct mq_producer_status *const status =
	    mq_producer_status(batch->producer);
	uint64_t stored = status->acknowledged - batch->before;
	uint64_t uncertain = status->uncertain + status->pending;
	const bool *dropped = MQ_BUF_ITEMS(batch->dropped, bool);
	const struct mq_id *ids;
	struct mq_append_request *request;
	struct mq_error doubt;
	size_t known;

	/* With uncertain messages, it is not known whose message was
	 * refused. */
	if (failure != NULL && failure->status == EX_DATAERR && uncertain > 0) {
		mq_error_set(&doubt, EX_TEMPFAIL, 0,
		    "a message of this batch, perhaps another client's, was refused");
		failure = &doubt;
	}
	/* After a failure, a message may be stored without its id being known.
	 * Count it as uncertain. */
	known = mq_min(mq_producer_take_ids(batch->producer, &ids),
	    MQ_BUF_COUNT(batch->dropped, bool));
	if (STAILQ_FIRST(&batch->requests)->ids != NULL && known < stored) {
		uncertain += stored - known;
		stored = known;
	}
	while ((request = STAILQ_FIRST(&batch->requests)) != NULL) {
		bool all_stored;

		STAILQ_REMOVE_HEAD(&batch->requests, link);
		request->stored = (size_t)mq_min(stored, request->count);
		request->uncertain = (size_t)mq_min(uncertain,
		    request->count - request->stored);
		stored -= request->stored;
		uncertain -= request->uncertain;
		if (request->ids != NULL && request->stored > 0) {
			memcpy(request->ids, ids,
			    request->stored * sizeof(*ids));
			ids += request->stored;
			if (request->dropped != NULL)
				memcpy(request->dropped, dropped,
				    request->stored * sizeof(*dropped));
			dropped += request->stored;
		}
		all_stored = request->stored == request->count;
		request->more = all_stored && !STAILQ_EMPTY(&batch->requests) &&
		    STAILQ_FIRST(&batch->requests)->done == request->done;
		request->done(request, all_stored ? NULL : failure);
		if (!all_stored && failure != NULL &&
		    failure->status == EX_DATAERR) {
			STAILQ_CONCAT(&batch->requests, rest);
			STAILQ_CONCAT(rest, &batch->requests);
		}
	}
}

/* Fail the requests after a producer could not be opened.  A usage error fails
 * only the first.  Any other fails them all, since each would meet the same
 * error after a timeout of its own. */
static void
fail_requests(struct mq_append_requests *requests,
    const struct mq_error *failure)
{
	const bool all = failure->status != EX_USAGE;
	struct mq_append_request *request;

	do {
		if ((request = STAILQ_FIRST(requests)) == NULL)
			break;
		STAILQ_REMOVE_HEAD(requests, link);
		request->done(request, failure);
	} while (all);
}

/* Is the request at fault, rather than the store? */
static bool
is_refusal(const struct mq_error *e)
{
	return e->status == EX_USAGE || e->status == EX_DATAERR;
}

/* Did the batch fail, with nothing written, only because the store was replaced
 * after the handle was opened?  Then it can be retried on the new store. */
static bool
met_old_store(const struct append_batch *batch, const struct mq_error *e)
{
	const struct mq_producer_status *status;

	if (e->code != MQ_REPLACED || batch->producer == NULL)
		return e->code == MQ_REPLACED;
	status = mq_producer_status(batch->producer);
	return status->acknowledged == batch->before && status->uncertain == 0;
}

void
mq_append_thread_store(struct mq_append_thread *appender,
    struct mq_append_requests *requests)
{
	struct mq_error e;

	(void)pthread_mutex_lock(&appender->lock);
	while (!STAILQ_EMPTY(requests)) {
		struct append_batch batch = {
			.requests = STAILQ_HEAD_INITIALIZER(batch.requests)
		};
		const bool was_open = appender->mq != NULL;
		int rc;

		plan_batch(&batch, requests);
		if ((rc = open_batch(appender, &batch, &e)) == 0)
			rc = send_batch(&batch, requests, &e);
		if (rc == -1 && was_open && met_old_store(&batch, &e)) {
			STAILQ_CONCAT(&batch.requests, requests);
			STAILQ_CONCAT(requests, &batch.requests);
		} else if (batch.producer == NULL) {
			fail_requests(requests, &e);
		} else {
			complete_requests(&batch, requests,
			    rc == -1 ? &e : NULL);
			if (rc == -1)
				close_producer(appender, 0);
		}
		if (rc == -1 && !is_refusal(&e))
			close_and_report(appender);
	}
	appender->used_us = mq_clock_steady_us();
	appender->confirmed = false;
	appender->due_us = next_due(appender);
	(void)pthread_mutex_unlock(&appender->lock);
}
