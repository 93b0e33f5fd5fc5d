/* The state of a consumer that shares by lease. lease.c leases messages, ack.c
 * acknowledges and renews the leases, and inflight_update.c records both. */
#ifndef MQ_BROKER_LEASE_LEASE_H
#define MQ_BROKER_LEASE_LEASE_H

#include "broker/consume/offset_reader.h"
#include "broker/lease/inflight_update.h"

struct mq_leasing {
	/* Retries that fall due after this are left for a later run. */
	int64_t cutoff_us;
	size_t turn; /* the queue reader to try first */
	size_t
	    extra_turns; /* further calls for which that reader stays first */
	uint64_t calls;
	uint64_t dead_lettered;
	bool pending;  /* the last call left messages that we may get later */
	bool more_now; /* some of those can be handled at once */

	struct mq_inflight_update update;
	struct mq_offset_reader reader;
	struct mq_buf jobs, bytes;
};

/* Prepare for leasing.  Call this after the consumer's first refresh. */
void mq_leasing_begin(struct mq_consumer *c);
void mq_leasing_free(struct mq_leasing *t);

/* Set the number of the next lease call, which goes into its tokens.  If
 * repeated is set, the jobs of an earlier call with this number never reached
 * the client, and are first returned as untried. */
int mq_leasing_set_call_number(struct mq_consumer *c, uint64_t number,
    bool repeated, struct mq_error *e);

#endif
