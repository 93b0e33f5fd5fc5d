/* The part of the interface that copies one store's log to another.
 *
 * A handle ships to one replica, and mirrors one source, until it is closed.
 * Neither mends a lost link.  The code MQ_START_OVER means that a log has
 * changed: describe the source again, and begin again. */
#ifndef MQ_REPLICA_H
#define MQ_REPLICA_H

#include "mq.h"

/* With a term, the replica reports at least so often. */
#define MQ_ELECTED_IDLE_US MQ_SECOND

int mq_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e);

/* Make it a primary of a new term, which is at least the one given. */
int mq_promote(struct mq *mq, uint64_t term, struct mq_error *e);

int mq_forget_replica(struct mq *mq, const char *name, struct mq_error *e);

struct mq_mirror_options {
	const struct mq_description *source; /* with its history */
	const char *source_name;	     /* for messages */
	const char *primary;		     /* as seen from primary_host */
	const char *primary_host;
	uint64_t token; /* the same in each try of one program */
	bool demote;	/* in doubt, the source is right */
	bool reseed;
	bool automatic;	    /* nobody has asked for that reseed */
	bool skips_expired; /* it may go on past what the source has dropped */

	/* For mq-elect, and a local store: the source must be the primary of
	 * this term, and is then right in any doubt.  Otherwise 0. */
	uint64_t term;
};

/* Make the store a replica whose log is a part of the source's, setting aside
 * any other.  If that needs someone's decision, it is EX_CONFIG. */
int mq_mirror_begin(struct mq *mq, const struct mq_mirror_options *options,
    struct mq_holding *holding, struct mq_error *e);

/* The first may return before the shipment is stored, and leave its failure to
 * a later call.  The second waits for that, and flushes if asked to. */
int mq_mirror_write(struct mq *mq, const struct mq_shipment *shipment,
    struct mq_error *e);
int mq_mirror_holding(struct mq *mq, bool flush, struct mq_holding *holding,
    struct mq_error *e);

struct mq_ship_options {
	const char *name; /* of the replica */
	struct mq_holding holding;
	bool follows;

	/* The source is neither to count it nor to keep data for it. */
	bool anonymous;

	int cancel_fd; /* ends a wait while it is readable; or -1 */
};

/* It comes after the description of the history, on the same handle. */
int mq_ship_begin(struct mq *mq, const struct mq_ship_options *options,
    struct mq_error *e);

/* Say what the replica holds now, and ask for about so many bytes more, which
 * may be none.  Then take each shipment, which is good until the next call,
 * until that returns 0.  If there is nothing to ship, it waits so long. */
int mq_ship_ask(struct mq *mq, const struct mq_holding *holding, size_t bytes,
    int64_t wait_us, struct mq_error *e);
int mq_ship_next(struct mq *mq, struct mq_shipment *shipment,
    struct mq_error *e);

/* Fill frames with those named, up to the first that the store does not have,
 * and return how many, which may be fewer if they are large. */
#define MQ_REFERENCES_MAX 1024
int mq_read_frames(struct mq *mq, const struct mq_reference *references,
    size_t count, struct mq_buf *frames, struct mq_error *e);

#endif
