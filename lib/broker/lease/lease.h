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
	size_t
	    max_bytes; /* unless 0, a call ends once its jobs have this size */
	uint64_t calls;
	bool repeated; /* see mq_leasing_set_call_number */
	uint64_t dead_lettered;
	bool pending;	 /* the last call left messages that we may get later */
	bool more_now;	 /* some of those can be handled at once */
	bool over_limit; /* or they are of a kind that it was not asked for */

	struct mq_inflight_update update;
	/* The reader of the current call: own_reader, or one from the pool. */
	struct mq_offset_reader *reader;
	struct mq_offset_reader own_reader;
	struct mq_buf jobs, bytes;
};

/* The state of one call of mq_lease_jobs. */
struct mq_lease_call {
	struct mq_consumer *c;
	struct mq_leasing *t;
	size_t max_new, max_again;
	bool only_looks; /* for mq_leasing_has_jobs */
	int64_t now_us;

	struct mq_queue_reader *queue_reader;
	size_t skipped; /* the queues tried before that one */
	bool wrote;	/* it added frames to the unit */
	/* Check whether the holder of the queue's lease is alive. */
	bool probing;
	struct mq_run lease; /* the range to record for the leased messages */
	/* Whether the jobs' buffer is full; and whether a message is available
	 * but the caller asked for none of its kind, new or retry. */
	bool full, over_limit;
	size_t copied; /* the jobs whose parts are in the buffer */
	uint64_t dead_lettered, missed;
	struct mq_durability durability;
	/* Why a dead letter did not fit, if status is not 0. */
	struct mq_error no_room;
};

/* Prepare for leasing.  Call this after the consumer's first refresh. */
void mq_leasing_begin(struct mq_consumer *c);
void mq_leasing_free(struct mq_leasing *t);

/* Refresh the consumer, and return 1 if mq_lease_jobs would probably find
 * something, or else 0.  Takes no lock for that. */
int mq_leasing_has_jobs(struct mq_consumer *c, struct mq_error *e);

/* The steps of mq_lease_jobs, for leasing in a unit with other writes.
 * mq_lease_begin returns 1 if there seems to be something to lease, and 0 if
 * the call is over.  mq_lease_stage is a build function for the call.  Once its
 * unit is written, and if call->wrote is set, mq_lease_end returns the call's
 * result. Otherwise make the call again with mq_lease_jobs. */
int mq_lease_begin(struct mq_lease_call *call, struct mq_consumer *c,
    size_t max_new, size_t max_again, struct mq_error *e);
int mq_lease_stage(struct mq_store *store, void *call, struct mq_error *e);
int mq_lease_end(struct mq_lease_call *call, const struct mq_job **jobs,
    struct mq_error *e);

/* Set the number of the next lease call, which goes into its tokens.  If
 * repeated is set, the jobs of an earlier call with this number never reached
 * the client, and are first returned as untried. */
void mq_leasing_set_call_number(struct mq_consumer *c, uint64_t number,
    bool repeated);

/* Return the last call's leases, which could not be made durable, so that they
 * do not use up an attempt. */
void mq_leasing_undo(struct mq_consumer *c);

#endif
