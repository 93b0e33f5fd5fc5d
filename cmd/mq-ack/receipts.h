/* Settling leases by their receipts, a batch at a time.  One that is malformed
 * or stale is reported and counted, and holds up no other. */
#ifndef MQ_ACK_RECEIPTS_H
#define MQ_ACK_RECEIPTS_H

#include "cli/cli.h"

struct mq_receipts {
	/* Set by the caller; the rest starts as zeros. */
	const struct mq_cli *cli;
	struct mq_outcome verdict; /* for all; without a lease */
	bool backs_off;		   /* each gets the delay for its attempt */

	struct mq *mq; /* opened for the first receipt; the caller closes it */
	uint64_t refused, buried;
};

/* Settle the operands or, with none, the lines of standard input.  Each is a
 * receipt or an envelope.  On a stop
 * signal it settles the whole lines that it has read, and returns. */
int mq_receipts_settle(struct mq_receipts *receipts, struct mq_error *e);

#endif
