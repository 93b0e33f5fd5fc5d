/* Renewing the leases of printed messages that the reader has not reached.
 *
 * A message that is unwritten, or still in the pipe, is certainly not reached,
 * and is always renewed.  One that has left the pipe may wait in the reader's
 * buffer, or in a later stage of a pipeline.  There the only sign of progress
 * is that leases get settled.  Each time one is, the messages after it are
 * renewed. So all of those run out once the reader has spent a whole lease on
 * one. */
#ifndef MQ_TAIL_RENEWAL_H
#define MQ_TAIL_RENEWAL_H

#include "mq.h"

struct mq_renewal {
	/* Set by the caller; the rest starts as zeros. */
	struct mq *mq;
	int64_t lease_us;
	enum mq_flush flush;

	struct mq_buf leases; /* that may be unreached, in the order printed */
	struct mq_buf outcomes;
	int64_t due_us;
};

/* Keep track of jobs that were leased at the steady time. */
void mq_renewal_add(struct mq_renewal *r, const struct mq_job *jobs,
    size_t count, int64_t taken_us);

/* When mq_renewal_run is next needed; MQ_NEVER if nothing can be unreached.  In
 * both, unread counts the last jobs added that have not left the pipe. */
int64_t mq_renewal_due(const struct mq_renewal *r, size_t unread);
int mq_renewal_run(struct mq_renewal *r, size_t unread, struct mq_error *e);

void mq_renewal_free(struct mq_renewal *r);

#endif
