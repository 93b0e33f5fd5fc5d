/* Each topic with parcels has a bin, which one porter at a time empties.  The
 * porter that went idle last is woken first, as its producers are open. */
#include "server/append_batcher.h"

#include <errno.h>
#include <search.h>
#include <semaphore.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "base/thread.h"
#include "server/append_thread.h"

struct bin {
	char topic[MQ_NAME_MAX + 1]; /* first, as it is the key */
	struct mq_parcels parcels;
	STAILQ_ENTRY(bin) link;
};

struct worker {
	struct mq_courier *courier;
	struct mq_porter porter;
	pthread_t thread;
	pthread_cond_t wake;
	bool idle;
	LIST_ENTRY(worker) link;
};

struct mq_courier {
	pthread_mutex_t lock;
	void *bins;		    /* a tree of all, by topic */
	STAILQ_HEAD(, bin) waiting; /* for a porter */
	LIST_HEAD(, worker) idle;
	size_t coming; /* porters that have been called, and have no bin yet */
	size_t count;
	bool closing;
	struct worker workers[MQ_PORTERS_MAX];
};

static int
compare_topics(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void *work(void *);

/* If no thread can be had, those that there are come to it in time. */
static void
call_porter(struct mq_courier *c)
{
	struct worker *w = LIST_FIRST(&c->idle);

	if (c->coming > 0 || STAILQ_EMPTY(&c->waiting))
		return;
	if (w != NULL) {
		LIST_REMOVE(w, link);
		w->idle = false;
		c->coming++;
		(void)pthread_cond_signal(&w->wake);
	} else if (c->count < MQ_PORTERS_MAX && !c->closing) {
		w = &c->workers[c->count];
		if (mq_thread_start(&w->thread, work, w) == 0) {
			c->count++;
			c->coming++;
		}
	}
}

/* With the lock, which it drops meanwhile. */
static void
empty_bin(struct worker *w, struct bin *bin)
{
	struct mq_courier *const c = w->courier;
	struct mq_parcels parcels = STAILQ_HEAD_INITIALIZER(parcels);

	STAILQ_CONCAT(&parcels, &bin->parcels);
	(void)pthread_mutex_unlock(&c->lock);
	mq_porter_carry(&w->porter, &parcels);
	mq_porter_tend(&w->porter);
	(void)pthread_mutex_lock(&c->lock);
	if (!STAILQ_EMPTY(&bin->parcels)) {
		STAILQ_INSERT_TAIL(&c->waiting, bin, link);
		return;
	}
	(void)tdelete(bin, &c->bins, compare_topics);
	free(bin);
}

static void
rest(struct worker *w)
{
	struct mq_courier *const c = w->courier;
	const int64_t due_us = mq_porter_due(&w->porter);
	int code = 0;

	w->idle = true;
	LIST_INSERT_HEAD(&c->idle, w, link);
	while (w->idle && !c->closing && code == 0)
		code = mq_thread_wait(&w->wake, &c->lock, due_us);
	if (!w->idle) {
		c->coming--;
		return;
	}
	LIST_REMOVE(w, link);
	(void)pthread_mutex_unlock(&c->lock);
	mq_porter_tend(&w->porter);
	(void)pthread_mutex_lock(&c->lock);
}

static void *
work(void *arg)
{
	struct worker *const w = arg;
	struct mq_courier *const c = w->courier;
	struct bin *bin;

	(void)pthread_mutex_lock(&c->lock);
	c->coming--;
	while ((bin = STAILQ_FIRST(&c->waiting)) != NULL || !c->closing) {
		if (bin == NULL) {
			rest(w);
			continue;
		}
		STAILQ_REMOVE_HEAD(&c->waiting, link);
		call_porter(c);
		empty_bin(w, bin);
	}
	(void)pthread_mutex_unlock(&c->lock);
	return NULL;
}

int
mq_courier_open(struct mq_courier **opened, struct mq_gateway_store *store,
    struct mq_error *e)
{
	struct mq_courier *const c = malloc(sizeof(*c));
	int code;

	if (c == NULL)
		return mq_fail(e, errno, "start appending");
	*c = (struct mq_courier){ PTHREAD_MUTEX_INITIALIZER, .coming = 1,
		.count = 1 };
	STAILQ_INIT(&c->waiting);
	for (size_t i = 0; i < MQ_PORTERS_MAX; i++)
		c->workers[i] = (struct worker){ c,
			MQ_PORTER_INITIALIZER(store),
			.wake = PTHREAD_COND_INITIALIZER };
	if ((code = mq_thread_start(&c->workers[0].thread, work, c->workers)) !=
	    0) {
		free(c);
		return mq_fail(e, code, "start appending");
	}
	*opened = c;
	return 0;
}

int
mq_courier_close(struct mq_courier *c, struct mq_error *e)
{
	int rc = 0;

	if (c == NULL)
		return 0;
	(void)pthread_mutex_lock(&c->lock);
	c->closing = true;
	for (size_t i = 0; i < c->count; i++)
		(void)pthread_cond_signal(&c->workers[i].wake);
	(void)pthread_mutex_unlock(&c->lock);
	for (size_t i = 0; i < c->count; i++) {
		(void)pthread_join(c->workers[i].thread, NULL);
		if (mq_porter_close(&c->workers[i].porter, e) == -1)
			rc = -1;
	}
	free(c);
	return rc;
}

static struct bin *
find_bin(struct mq_courier *c, const char *topic)
{
	struct bin *const *const found = tfind(topic, &c->bins, compare_topics);
	struct bin *bin;

	if (found != NULL)
		return *found;
	if ((bin = malloc(sizeof(*bin))) == NULL)
		return NULL;
	(void)strlcpy(bin->topic, topic, sizeof(bin->topic));
	STAILQ_INIT(&bin->parcels);
	if (tsearch(bin, &c->bins, compare_topics) == NULL) {
		free(bin);
		return NULL;
	}
	STAILQ_INSERT_TAIL(&c->waiting, bin, link);
	return bin;
}

void
mq_courier_post(struct mq_courier *c, struct mq_parcel *parcel)
{
	struct mq_error e;
	struct bin *bin;

	parcel->stored = parcel->uncertain = 0;
	parcel->more = false;
	parcel->ticket.porter = NULL;
	if (mq_name_check("topic", parcel->options.topic, &e) == -1) {
		parcel->done(parcel, &e);
		return;
	}
	(void)pthread_mutex_lock(&c->lock);
	if ((bin = find_bin(c, parcel->options.topic)) != NULL)
		STAILQ_INSERT_TAIL(&bin->parcels, parcel, link);
	(void)pthread_mutex_unlock(&c->lock);
	if (bin == NULL) {
		(void)mq_fail(&e, ENOMEM, "append to %s",
		    parcel->options.topic);
		parcel->done(parcel, &e);
	}
}

void
mq_courier_dispatch(struct mq_courier *c)
{
	(void)pthread_mutex_lock(&c->lock);
	call_porter(c);
	(void)pthread_mutex_unlock(&c->lock);
}

struct receipt {
	sem_t signed_for;
	struct mq_error *e;
	int rc;
};

static void
sign(struct mq_parcel *parcel, const struct mq_error *failure)
{
	struct receipt *const receipt = parcel->arg;

	if (failure != NULL) {
		*receipt->e = *failure;
		receipt->rc = -1;
	}
	(void)sem_post(&receipt->signed_for);
}

int
mq_courier_deliver(struct mq_courier *c, struct mq_parcel *parcel,
    struct mq_error *e)
{
	struct receipt receipt = { .e = e };

	if (sem_init(&receipt.signed_for, 0, 0) == -1)
		return mq_fail(e, errno, "append to %s", parcel->options.topic);
	parcel->done = sign;
	parcel->arg = &receipt;
	mq_courier_post(c, parcel);
	mq_courier_dispatch(c);
	while (sem_wait(&receipt.signed_for) == -1)
		continue; /* only a signal can fail it */
	(void)sem_destroy(&receipt.signed_for);
	parcel->arg = NULL;
	return receipt.rc;
}
