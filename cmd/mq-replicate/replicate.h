/* Copying one store's log to another.  Either store may be remote. */
#ifndef MQ_REPLICATE_REPLICATE_H
#define MQ_REPLICATE_REPLICATE_H

#include "mq_replica.h"

struct mq_replication {
	struct mq_options from, to;
	const char *name; /* the replica's name; NULL for HOST:DIR */

	/* Where the replica redirects writers; NULL to derive it from the
	 * source. */
	const char *primary;

	/* Keep copying; otherwise stop at the end that the source had at the
	 * start. */
	bool follow;

	/* Apply only until the replica is first attached. */
	bool demote, reseed;

	uint64_t term; /* as in mq_replica_target_options */
	int stop_fd;   /* when readable, flush and return; or -1 */
};

/* Run the copy.  A lost connection is retried for the source's timeout.  With
 * follow, every temporary failure is reported to the source's observer and
 * retried for ever. */
int mq_replicate(const struct mq_replication *job, struct mq_error *e);

#endif
