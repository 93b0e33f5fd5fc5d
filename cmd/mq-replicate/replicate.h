/* Copying one store's log to another, either of which may be remote. */
#ifndef MQ_REPLICATE_REPLICATE_H
#define MQ_REPLICATE_REPLICATE_H

#include "mq_replica.h"

struct mq_replication {
	struct mq_options from, to;
	const char *name; /* of the replica; NULL for its host and directory */

	/* Where writers are sent; NULL to work it out from the source. */
	const char *primary;

	bool follow;	     /* otherwise up to the end as it stands at first */
	bool demote, reseed; /* these count until the replica has been begun */
	uint64_t term;	     /* as in mq_mirror_options */
	int stop_fd;	     /* once it is readable, flush and end; or -1 */
};

/* A lost link is tried again for the source's timeout.  With follow, all that
 * may pass is tried again for ever, and its observer is told. */
int mq_replicate(const struct mq_replication *job, struct mq_error *e);

#endif
