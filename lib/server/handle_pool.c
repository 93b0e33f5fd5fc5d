#include "server/handle_pool.h"

#include <errno.h>
#include <stdlib.h>

#include "base/thread.h"
#include "client/dial.h"
#include "cluster/cluster.h"

#define SPARES_MAX 8 /* that are hasty, and as many that are not */

/* For a node that is frozen, until the name servers miss it. */
#define HASTY_TIMEOUT_US MQ_SECOND

struct spare {
	struct mq *mq;
	int64_t due_us; /* for a flush, or if it owes none for closing */
};

struct shelf {
	size_t count;
	struct spare spares[SPARES_MAX]; /* the last used last */
};

struct mq_spares {
	struct mq_gateway_store *store;
	bool remote, cluster;
	pthread_t thread;

	pthread_mutex_t lock; /* of what follows */
	pthread_cond_t change;
	struct shelf plain, hasty;
	int64_t waking_us; /* when the thread looks again */
	bool closing;
};

static struct mq *
remove_spare(struct shelf *shelf, size_t index)
{
	struct mq *const mq = shelf->spares[index].mq;

	for (shelf->count--; index < shelf->count; index++)
		shelf->spares[index] = shelf->spares[index + 1];
	return mq;
}

static void
discard(const struct mq_spares *s, struct mq *mq)
{
	struct mq_error e;

	if (mq_close(mq, &e) == -1)
		mq_notice(&s->store->options.observer, "%s", e.what);
}

static void
shelve(struct mq_spares *s, struct mq *mq, int64_t due_us)
{
	struct shelf *const shelf = s->cluster &&
		mq_cluster_of(mq)->options.hasty ?
	    &s->hasty :
	    &s->plain;

	(void)pthread_mutex_lock(&s->lock);
	if (shelf->count < SPARES_MAX) {
		shelf->spares[shelf->count++] = (struct spare){ mq, due_us };
		mq = NULL;
		if (due_us < s->waking_us)
			(void)pthread_cond_signal(&s->change);
	}
	(void)pthread_mutex_unlock(&s->lock);
	discard(s, mq);
}

static int64_t
local_due_us(const struct mq *mq)
{
	return mq_sooner(mq_flush_due(mq), mq_clock_steady_us() + MQ_REST_US);
}

/* A remote handle holds none of the store's files here, so it is kept. */
static void
tend_spare(struct mq_spares *s, struct mq *mq)
{
	struct mq_error e, again;

	if (!s->remote && mq_flush_due(mq) == MQ_NEVER) {
		discard(s, mq);
	} else if (mq_flush(mq, &e) == 0) {
		shelve(s, mq, s->remote ? MQ_NEVER : local_due_us(mq));
	} else {
		mq_notice(&s->store->options.observer, "%s", e.what);
		(void)mq_close(mq, &again);
	}
}

/* The hasty only read. */
static void *
keep(void *arg)
{
	struct mq_spares *const s = arg;

	(void)pthread_mutex_lock(&s->lock);
	while (!s->closing) {
		size_t first = 0;
		struct mq *mq;

		s->waking_us = MQ_NEVER;
		for (size_t i = 0; i < s->plain.count; i++)
			if (s->plain.spares[i].due_us < s->waking_us) {
				s->waking_us = s->plain.spares[i].due_us;
				first = i;
			}
		if (mq_clock_steady_us() < s->waking_us) {
			(void)mq_thread_wait(&s->change, &s->lock,
			    s->waking_us);
			continue;
		}
		mq = remove_spare(&s->plain, first);
		(void)pthread_mutex_unlock(&s->lock);
		tend_spare(s, mq);
		(void)pthread_mutex_lock(&s->lock);
	}
	(void)pthread_mutex_unlock(&s->lock);
	return NULL;
}

int
mq_spares_open(struct mq_spares **opened, struct mq_gateway_store *store,
    struct mq_error *e)
{
	const struct mq_options *const options = &store->options;
	struct mq_spares *const s = malloc(sizeof(*s));
	int code;

	if (s == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	*s = (struct mq_spares){ store, mq_is_url(options->store),
		mq_is_cluster_url(options->store),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.change = PTHREAD_COND_INITIALIZER };
	if ((code = mq_thread_start(&s->thread, keep, s)) != 0) {
		free(s);
		return mq_fail(e, code, "open store %s", options->store);
	}
	*opened = s;
	return 0;
}

static int
clear_shelf(struct shelf *shelf, struct mq_error *e)
{
	int rc = 0;

	while (shelf->count > 0)
		if (mq_close(remove_spare(shelf, 0), e) == -1)
			rc = -1;
	return rc;
}

int
mq_spares_close(struct mq_spares *s, struct mq_error *e)
{
	int rc;

	if (s == NULL)
		return 0;
	(void)pthread_mutex_lock(&s->lock);
	s->closing = true;
	(void)pthread_cond_signal(&s->change);
	(void)pthread_mutex_unlock(&s->lock);
	(void)pthread_join(s->thread, NULL);
	rc = clear_shelf(&s->hasty, e);
	if (clear_shelf(&s->plain, e) == -1)
		rc = -1;
	free(s);
	return rc;
}

/* A brief loan prefers one that owes, so that the debts gather in few. */
static struct mq *
choose(struct shelf *shelf, bool brief)
{
	for (size_t i = shelf->count; i-- > 0;)
		if ((mq_flush_due(shelf->spares[i].mq) != MQ_NEVER) == brief)
			return remove_spare(shelf, i);
	return brief && shelf->count > 0 ?
	    remove_spare(shelf, shelf->count - 1) :
	    NULL;
}

int
mq_spares_take(struct mq_spares *s, enum mq_loan loan, struct mq **mq,
    struct mq_error *e)
{
	struct mq_options options = s->store->options;

	if (loan == MQ_LOAN_HASTY && s->cluster) {
		options.hasty = true;
		options.timeout_us = mq_sooner(options.timeout_us,
		    HASTY_TIMEOUT_US);
	}
	(void)pthread_mutex_lock(&s->lock);
	*mq = choose(options.hasty ? &s->hasty : &s->plain,
	    loan == MQ_LOAN_BRIEF);
	(void)pthread_mutex_unlock(&s->lock);
	return *mq != NULL ? 0 :
			     mq_gateway_store_open(s->store, &options, mq, e);
}

void
mq_spares_put(struct mq_spares *s, struct mq *mq)
{
	shelve(s, mq,
	    s->remote ? mq_clock_steady_us() + MQ_CONFIRM_US :
			local_due_us(mq));
}

void
mq_spares_clear(struct mq_spares *s)
{
	struct shelf shelves[2];

	(void)pthread_mutex_lock(&s->lock);
	shelves[0] = s->plain;
	shelves[1] = s->hasty;
	s->plain.count = s->hasty.count = 0;
	(void)pthread_mutex_unlock(&s->lock);
	for (size_t i = 0; i < MQ_COUNT(shelves); i++)
		while (shelves[i].count > 0)
			discard(s, remove_spare(&shelves[i], 0));
}
