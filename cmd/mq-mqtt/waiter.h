/* A callback that waits in a list for some work to finish. */
#ifndef MQ_MQTT_WAITER_H
#define MQ_MQTT_WAITER_H

#include <bsd/sys/queue.h>

#include "base/error.h"

struct waiter;
typedef void waiter_fn(struct waiter *w, const struct mq_error *failure);

struct waiter {
	waiter_fn *done; /* NULL unless it is waiting */
	LIST_ENTRY(waiter) link;
};

LIST_HEAD(waiters, waiter);

static inline void
waiters_add(struct waiters *list, struct waiter *w, waiter_fn *done)
{
	w->done = done;
	LIST_INSERT_HEAD(list, w, link);
}

static inline void
waiter_cancel(struct waiter *w)
{
	if (w->done != NULL)
		LIST_REMOVE(w, link);
	w->done = NULL;
}

/* Call those that are in the list now.  They may add to it, or cancel any. */
static inline void
waiters_finish(struct waiters *list, const struct mq_error *failure)
{
	struct waiters taken = { NULL };
	struct waiter *w;

	while ((w = LIST_FIRST(list)) != NULL) {
		LIST_REMOVE(w, link);
		LIST_INSERT_HEAD(&taken, w, link);
	}
	while ((w = LIST_FIRST(&taken)) != NULL) {
		waiter_fn *const done = w->done;

		waiter_cancel(w);
		done(w, failure);
	}
}

#endif
