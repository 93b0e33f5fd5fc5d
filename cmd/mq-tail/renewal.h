/*
 * Renew the leases of printed messages that the reader has not reached yet.
 *
 * A message that is unwritten or still in the pipe is certainly not reached,
 * and is always renewed. One that has left the pipe may be waiting in the
 * reader's buffer or in a later stage. There, the only sign of progress is that
 * leases get acknowledged. Each time one is, the messages after it are renewed.
 * So if the reader spends a whole lease period on one message, all of those
 * expire.
 */
#ifndef MQ_TAIL_RENEWAL_H
#define MQ_TAIL_RENEWAL_H

#include "mq.h"

struct mq_renewal {
	/* Set by the caller, who zeroes the other fields. */
	struct mq *mq;
	int64_t lease_us;
	enum mq_flush flush;

	struct mq_buf leases; /* possibly not reached, in the order printed */
	struct mq_buf outcomes;
	int64_t due_us;
};

/* Start tracking jobs that were leased at leased_us, on the steady clock. */
void mq_renewal_add(struct mq_renewal *r, const struct mq_job *jobs,
    size_t count, int64_t leased_us);

/* Return when mq_renewal_run is next needed, or MQ_NEVER if the reader must
 * have reached every job. In both functions, unread is the number of the latest
 * jobs that have not left the pipe. */
int64_t mq_renewal_due(const struct mq_renewal *r, size_t unread);
int mq_renewal_run(struct mq_renewal *r, size_t unread, struct mq_error *e);

void mq_renewal_free(struct mq_renewal *r);

#endif
