#include "direct_append.h"

static void
copy_failure(struct mq_parcel *parcel, const struct mq_error *failure)
{
	if (failure != NULL)
		*(struct mq_error *)parcel->arg = *failure;
}

static void
maintain_and_unlock(struct direct_append *x, int64_t *due_us)
{
	mq_porter_tend(&x->porter);
	*due_us = mq_porter_due(&x->porter);
	(void)pthread_mutex_unlock(&x->lock);
}

int
direct_append_submit(struct direct_append *x, struct mq_courier *courier,
    struct mq_parcel *parcel, int64_t *due_us, struct mq_error *e)
{
	struct mq_parcels parcels = STAILQ_HEAD_INITIALIZER(parcels);

	*due_us = MQ_NEVER;
	if (pthread_mutex_trylock(&x->lock) != 0)
		return mq_courier_deliver(courier, parcel, e);
	parcel->stored = parcel->uncertain = 0;
	parcel->ticket.porter = NULL;
	parcel->done = copy_failure;
	parcel->arg = e;
	STAILQ_INSERT_TAIL(&parcels, parcel, link);
	mq_porter_carry(&x->porter, &parcels);
	maintain_and_unlock(x, due_us);
	return parcel->stored == parcel->count ? 0 : -1;
}

/* If a client holds the lock, that client does the work when it unlocks. */
void
direct_append_maintain(struct direct_append *x, int64_t *due_us)
{
	*due_us = MQ_NEVER;
	if (pthread_mutex_trylock(&x->lock) == 0)
		maintain_and_unlock(x, due_us);
}

int
direct_append_close(struct direct_append *x, struct mq_error *e)
{
	int rc;

	if (pthread_mutex_trylock(&x->lock) != 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "a client is still waiting for the store");
	rc = mq_porter_close(&x->porter, e);
	(void)pthread_mutex_unlock(&x->lock);
	return rc;
}
