#include "cli/gateway_store.h"

#include "cluster/cluster.h"
#include "mq_replica.h"
#include "net/dial.h"
#include "store/fault.h"

static int
read_id(struct mq *mq, struct mq_id *id, struct mq_error *e)
{
	struct mq_description description = { 0 };
	const int rc = mq_describe(mq, MQ_OF_ROLE, &description, e);

	*id = description.store_id;
	mq_description_free(&description);
	return rc;
}

int
mq_gateway_store_replaced(const struct mq_gateway_store *store,
    struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, MQ_REPLACED,
	    "store %s was replaced while in use; start again",
	    store->options.store);
	return -1;
}

static int
check_pin(const struct mq_gateway_store *store, struct mq *mq,
    struct mq_error *e)
{
	struct mq_id id;

	if (read_id(mq, &id, e) == -1)
		return -1;
	if (memcmp(&id, &store->id, sizeof(id)) != 0)
		return mq_gateway_store_replaced(store, e);
	return 0;
}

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
	if (!store->pinned || check_pin(store, *mq, e) == 0)
		return 0;
	(void)mq_close(*mq, &ignored);
	*mq = NULL;
	return -1;
}

int
mq_gateway_store_pin(struct mq_gateway_store *store, struct mq *mq,
    struct mq_error *e)
{
	if (mq_is_cluster_url(store->options.store))
		return 0;
	if (read_id(mq, &store->id, e) == -1)
		return -1;
	store->pinned = true;
	return 0;
}
