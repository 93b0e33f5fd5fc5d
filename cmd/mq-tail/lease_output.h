/* Leasing a consumer's messages, and printing each with its receipt.
 *
 * No other member can have a message that lies in a pipe.  So the next batch is
 * taken only once the last has been read, and batches grow only while that is
 * quick.  Leases are renewed until the reader reaches them; see renewal.h. */
#ifndef MQ_TAIL_LEASE_OUTPUT_H
#define MQ_TAIL_LEASE_OUTPUT_H

#include "cli/output_format.h"
#include "mq.h"

struct mq_handout {
	struct mq *mq;
	struct mq_consumer *consumer;
	struct mq_output *output;
	uint64_t max;	 /* messages in all */
	int64_t idle_us; /* MQ_NEVER for no limit */
	enum mq_flush flush;
	int64_t lease_us;
};

/* What cannot reach the reader is given back, at the cost of no attempt.  If
 * the reader has gone it fails with the code EPIPE. */
int mq_hand_out(const struct mq_handout *h, struct mq_error *e);

#endif
