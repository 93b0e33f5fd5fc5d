#include "server/deferred_flush.h"

#include <assert.h>

#include "server/append_thread.h"

/* The set has one ticket for each append thread, which covers all of that
 * thread's requests: it keeps the first request's count of failures, and the
 * last one's serial. */
void
mq_deferred_flush_add(struct mq_deferred_flush *set,
    const struct mq_append_request *request)
{
	const struct mq_flush_ticket *const ticket = &request->ticket;

	if (ticket->append_thread == NULL)
		return;
	for (size_t i = 0; i < set->count; i++)
		if (set->tickets[i].append_thread == ticket->append_thread) {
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
		rc = mq_append_thread_flush(&set->tickets[i], e);
	set->count = 0;
	return rc;
}
