#include "server/gateway_store.h"

#include "client/dial.h"

/* A store that has gone missing may be on an unmounted disk, or about to be
 * renamed into place.  A store created meanwhile would accept messages that are
 * later hidden, or would block the rename. */
int
mq_gateway_store_open(struct mq_gateway_store *store,
    const struct mq_options *options, struct mq **mq, struct mq_error *e)
{
	struct mq_options own = *options;
	const bool found = store->found;
	struct mq_error ignored; /* nothing was written */

	own.create = options->create && !found;
	if (mq_open(mq, &own, e) == -1) {
		/* A client would mistake these errors for faults in its own
		 * request. */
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
