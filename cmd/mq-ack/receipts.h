/* Acknowledge leases by their receipts, in batches. A malformed or stale
 * receipt is reported and counted, and does not stop the others. */
#ifndef MQ_ACK_RECEIPTS_H
#define MQ_ACK_RECEIPTS_H

#include "cli/cli.h"

struct mq_receipts {
	/* Set by the caller, who zeroes the other fields. */
	const struct mq_cli *cli;
	struct mq_outcome verdict; /* for every receipt; no lease set */
	bool backs_off; /* choose each delay from the attempt number */

	struct mq *mq; /* opened for the first receipt; the caller closes it */
	uint64_t refused, dead_lettered;
};

/* Apply the verdict to each operand or, if there are none, to each line of
 * standard input. Each is a receipt or an envelope. On a stop signal, handles
 * the whole lines already read and returns. */
int mq_receipts_ack(struct mq_receipts *receipts, struct mq_error *e);

#endif
