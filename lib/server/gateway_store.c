#include "server/gateway_store.h"

#include "client/dial.h"

/* A store that has gone missing may be on a disk that is not mounted, or be
 * about to be renamed into place.  One created meanwhile would take messages
 * that are then hidden, or would be in the way. */
int
mq_gateway_store_open(struct mq_gateway_store *store,
    const struct mq_options *options, struct mq **mq, struct mq_error *e)
{
	struct mq_options own = *options;
	const bool found = store->found;
	struct mq_error ignored; /* nothing was written */

	own.create = options->create && !found;
	if (mq_open(mq, &own, e) == -1) {
		/* A client would take these for faults of its own request. */
		if (found &&
		    (e->status == EX_NOINPUT ||
			(e->status == EX_NOPERM && !mq_is_url(own.store))))
			e->status = EX_UNAVAILABLE;
		return -1;
	}
	store->found = true;
	if (store->check == NULL || store->check(store->arg, *mq, e) == 0)
		return 0;
	(void)mq_close(*mq, &ignored);
	*mq = NULL;
	return -1;
}
