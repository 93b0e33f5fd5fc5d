/* What leads a remote store to a node that may change: a broker group's
 * primary.  The layer that knows the routes fills it in. */
#ifndef MQ_CLIENT_PRIMARY_FINDER_H
#define MQ_CLIENT_PRIMARY_FINDER_H

#include "model/replica.h"

/* A node to try, and what it must turn out to be. */
struct mq_lead {
	char address[MQ_LOCATION_SIZE];
	struct mq_id store_id;
	uint64_t term; /* at least */

	/* For its hello, which is otherwise awaited as long as any other. */
	int64_t patience_us;
};

/* None of these waits for anything. */
struct mq_guide {
	/* Returns -1 if there is none to try now.  With hurried, the caller has
	 * other work, and gets few that could keep it from that. */
	int (*next)(struct mq_guide *, bool hurried, struct mq_lead *,
	    struct mq_error *);

	/* How that try ended: in failure, or else at a primary of that term.
	 * Returns true if another node is worth a try with no pause. */
	bool (*tried)(struct mq_guide *, const struct mq_error *failure,
	    uint64_t term);

	/* Fail if another node has taken that one's place; otherwise say when
	 * to look again. */
	int (*look)(struct mq_guide *, int64_t *again_us, struct mq_error *);

	/* Add to the last failure what is known of the group. */
	void (*give_up)(struct mq_guide *, struct mq_error *);

	void (*close)(struct mq_guide *);
};

#endif
