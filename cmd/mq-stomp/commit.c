/*
 * Committing SENDs as a transaction of the store, for a COMMIT that the store
 * does not accept as one atomic unit.  The client does not choose that
 * transaction's name, which is random, so it runs with the gateway's own
 * rights.  The user's right to each topic was checked at SEND.
 */
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "session.h"

#define PREFIX "stomp-commit."
#define SWEEP_US (60 * MQ_SECOND)
#define ORPHAN_US (300 * MQ_SECOND)

static int
compare_producers(const struct send *a, const struct send *b)
{
	const int order = strcmp(a->topic, b->topic);

	return order != 0 ?
	    order :
	    mq_order((uint64_t)a->delay_us, (uint64_t)b->delay_us);
}

/* Sort by producer, and then in the order sent.  All sends point into one
 * buffer, so their addresses give that order. */
static int
compare_sends(const void *left, const void *right)
{
	const struct send *const a = left, *const b = right;
	const int order = compare_producers(a, b);

	return order != 0 ? order :
			    mq_order((uintptr_t)a->topic, (uintptr_t)b->topic);
}

/* Write sends that have the same topic and delay through one producer.  The
 * first producer is left open in *first, to be sealed after all the others.
 * That way, a store that loses any part, as in a failover, refuses to commit
 * the rest. */
static int
prepare_batch(struct mq *mq, const char *name, const struct send *sends,
    size_t count, struct mq_producer **first, struct mq_error *e)
{
	const struct mq_producer_options options = { sends->topic, MQ_ANY_QUEUE,
		.delay_us = sends->delay_us, .transaction = name };
	struct mq_producer *producer;
	int rc = 0;

	if (mq_producer_open(mq, &options, &producer, e) == -1)
		return -1;
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = mq_produce(producer, &sends[i].message, e);
	if (rc == 0 && *first == NULL) {
		*first = producer;
		return mq_producer_send(producer, e);
	}
	if (rc == 0)
		rc = mq_producer_seal(producer, e);
	mq_producer_close(producer);
	return rc;
}

static int
prepare(struct mq *mq, const char *name, struct mq_bytes packed,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = packed };
	struct mq_buf all = { 0 };
	struct mq_producer *first = NULL;
	struct send send, *sends;
	size_t count, end;
	int rc;

	while (send_unpack(&d, &send))
		mq_buf_add(&all, &send, sizeof(send));
	sends = MQ_BUF_ITEMS(&all, struct send);
	count = MQ_BUF_COUNT(&all, send);
	if ((rc = mq_buf_check(&all, e)) == 0 && count > 0)
		qsort(sends, count, sizeof(send), compare_sends);
	for (size_t i = 0; rc == 0 && i < count; i = end) {
		for (end = i + 1; end < count &&
		     compare_producers(&sends[i], &sends[end]) == 0;)
			end++;
		rc = prepare_batch(mq, name, &sends[i], end - i, &first, e);
	}
	if (first != NULL) {
		if (rc == 0)
			rc = mq_producer_seal(first, e);
		mq_producer_close(first);
	}
	mq_buf_free(&all);
	return rc;
}

int
commit_sends(struct mq *mq, struct mq_bytes sends, struct mq_error *e)
{
	char name[sizeof(PREFIX) + MQ_ID_TEXT_SIZE] = PREFIX;
	struct mq_error ignored; /* the sweeper will abort it later */
	struct mq_id random;
	bool prepared;
	int rc;

	arc4random_buf(&random, sizeof(random));
	mq_id_format(&random, name + strlen(PREFIX));
	prepared = prepare(mq, name, sends, e) == 0;
	if ((rc = prepared ? mq_txn_decide(mq, name, true, e) : -1) == -1)
		mq_error_suffix(e, "; the transaction %s",
		    mq_txn_decide(mq, name, false, &ignored) == 0 || !prepared ?
			"is aborted" :
			"may have been committed all the same");
	return rc;
}

/* Abort old transactions that any mq-stomp left open.  If one belongs to a
 * gateway that is only slow, its client gets an ERROR. */
static int
abort_orphans(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	struct mq_buf open = { 0 };
	int rc = mq_txn_list(mq, &open, e);
	const struct mq_transaction *const all = MQ_BUF_ITEMS(&open,
	    struct mq_transaction);

	(void)task;
	for (size_t i = 0; i < MQ_BUF_COUNT(&open, *all); i++)
		if (strncmp(all[i].name, PREFIX, strlen(PREFIX)) == 0 &&
		    (all[i].opened_us < now_us - ORPHAN_US ||
			mq_is_future(all[i].opened_us, now_us)) &&
		    mq_txn_decide(mq, all[i].name, false, e) == -1)
			rc = -1;
	mq_buf_free(&open);
	return rc;
}

static void
swept(struct mq_task *task, const struct mq_error *failure)
{
	struct sweeper *const s = MQ_CONTAINER(task, struct sweeper, task);

	if (failure != NULL && !s->failed)
		mq_server_log(s->server, "look for unfinished commits",
		    failure->what);
	s->failed = failure != NULL;
	if (!s->stopped)
		mq_timer_set(s->server, &s->timer,
		    mq_server_now(s->server) + SWEEP_US);
}

static void
sweep(struct mq_timer *timer)
{
	struct sweeper *const s = MQ_CONTAINER(timer, struct sweeper, timer);

	mq_task_submit(s->server, &s->task);
}

int
sweeper_start(struct mq_server *server, struct mq *mq,
    const struct mq_listener *first, struct mq_error *e)
{
	struct sweeper *const s = &gateway_of(server)->sweeper;

	(void)mq, (void)first, (void)e;
	*s = (struct sweeper){ server, { .expired = sweep },
		.task = { abort_orphans, swept, .store = MQ_TASK_UNCHECKED } };
	mq_timer_set(server, &s->timer, 0);
	return 0;
}

void
sweeper_stop(struct mq_server *server)
{
	struct sweeper *const s = &gateway_of(server)->sweeper;

	s->stopped = true;
	mq_timer_set(server, &s->timer, MQ_NEVER);
}
