/*
 * mq-tail --lease: lease a consumer's messages, and print each with its
 * receipt.
 *
 * A leased message that sits in a pipe is unavailable to other members. So the
 * next batch is leased only once the last has been read, and batches grow only
 * while the reader is fast. Leases are renewed until the reader reaches them;
 * see renewal.h.
 */
#ifndef MQ_TAIL_LEASE_OUTPUT_H
#define MQ_TAIL_LEASE_OUTPUT_H

#include "cli/output_format.h"
#include "mq.h"

struct mq_lease_output {
	struct mq *mq;
	struct mq_consumer *consumer;
	struct mq_output *output;
	uint64_t max;	 /* messages in all */
	int64_t idle_us; /* MQ_NEVER for no limit */
	enum mq_flush flush;
	int64_t lease_us;
};

/* Lease and print until there are no more messages, a limit is reached or a
 * stop signal arrives. Messages that cannot reach the reader are returned to
 * the group without using up an attempt. Fails with EPIPE if the reader has
 * gone. */
int mq_lease_output_run(const struct mq_lease_output *options,
    struct mq_error *e);

#endif
