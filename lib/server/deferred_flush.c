#include "server/deferred_flush.h"

#include <assert.h>

#include "server/append_thread.h"

/* A porter's ticket covers from the first parcel that it carried to the last:
 * it keeps the earlier count of failures, and takes the later serial. */
void
mq_deferred_flush_add(struct mq_deferred_flush *set,
    const struct mq_parcel *parcel)
{
	const struct mq_flush_ticket *const ticket = &parcel->ticket;

	if (ticket->porter == NULL)
		return;
	for (size_t i = 0; i < set->count; i++)
		if (set->tickets[i].porter == ticket->porter) {
			set->tickets[i].serial = ticket->serial;
			return;
		}
	assert(set->count < MQ_COUNT(set->tickets));
	set->tickets[set->count++] = *ticket;
}

int
mq_deferred_flush_wait(struct mq_deferred_flush *set, struct mq_error *e)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < set->count; i++)
		rc = mq_porter_flush(&set->tickets[i], e);
	set->count = 0;
	return rc;
}
