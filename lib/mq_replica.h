/* The replication interface, which copies the log of a source store to a target
 * store.  The conventions of mq.h apply.
 *
 * The caller opens both stores and carries the log between them in chunks:
 *
 *   1.  mq_describe the source, with MQ_OF_HISTORY.
 *   2.  mq_replica_target_begin on the target, and mq_replica_source_begin on
 * the source.
 *   3.  mq_replica_source_ask, then mq_replica_source_next and
 * mq_replica_target_write for each chunk.
 *   4.  mq_replica_target_progress, and repeat from 3.
 *
 * A handle is the source for one replica, or the target of one source, until it
 * is closed.  These calls do not reconnect after a lost connection.  The error
 * code MQ_START_OVER means that one of the logs has changed, and the caller
 * must start again from step 1. */
#ifndef MQ_REPLICA_H
#define MQ_REPLICA_H

#include "mq.h"

/* Under mq-elect, a replica reports its progress at least this often. */
#define MQ_ELECTED_IDLE_US MQ_SECOND

/* Describe the store's role and, depending on detail, its replicas or its
 * history.  Free the result with mq_description_free. */
int mq_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e);

/* Make the store a primary, in a new term that is at least the one given. */
int mq_promote(struct mq *mq, uint64_t term, struct mq_error *e);

/* Forget a replica, so that mq-gc no longer keeps data for it.  An unknown name
 * is EX_NOINPUT. */
int mq_forget_replica(struct mq *mq, const char *name, struct mq_error *e);

struct mq_replica_target_options {
	const struct mq_description *source; /* described with MQ_OF_HISTORY */
	const char *source_name;	     /* for error messages */

	/* The primary's location, as seen from primary_host. */
	const char *primary;
	const char *primary_host;
	uint64_t token; /* identifies the program across its reconnections */
	bool demote;	/* if the histories conflict, keep the source's */

	/* Discard the target's log and copy the source's from the start. */
	bool reseed;
	bool automatic; /* the reseed was not requested by a user */

	/* Continue even if the source has dropped frames that the target
	 * lacks. */
	bool skips_expired;

	/* For mq-elect, with a local target: the source must be the primary of
	 * this term, and then wins any conflict of histories.  Otherwise 0. */
	uint64_t term;
};

/* Make the store a replica whose log is a prefix of the source's, setting aside
 * whatever differs, and fill *holding with how much it has.  Fails with
 * EX_CONFIG if an administrator must decide which history to keep. */
int mq_replica_target_begin(struct mq *mq,
    const struct mq_replica_target_options *options,
    struct mq_replica_progress *holding, struct mq_error *e);

/* Append a chunk to the replica's log.  The call may return before the chunk is
 * stored, in which case a later call reports any failure. */
int mq_replica_target_write(struct mq *mq,
    const struct mq_replication_chunk *chunk, struct mq_error *e);

/* Wait until the chunks written so far are stored, flush them if asked to, and
 * fill *holding with how much of the log the replica has. */
int mq_replica_target_progress(struct mq *mq, bool flush,
    struct mq_replica_progress *holding, struct mq_error *e);

struct mq_replica_source_options {
	const char *name; /* of the replica */
	struct mq_replica_progress holding;
	bool follows;

	/* The source neither counts this replica towards a write's required
	 * replicas nor keeps data for it. */
	bool anonymous;

	int cancel_fd; /* ends a wait while it is readable; -1 for none */
};

/* Start sending the log to a replica.  The store's history must have been
 * described on this same handle. */
int mq_replica_source_begin(struct mq *mq,
    const struct mq_replica_source_options *options, struct mq_error *e);

/* Report how much the replica has, and request about this many more bytes,
 * which may be 0.  If there is nothing to send, the source waits up to wait_us
 * for it. */
int mq_replica_source_ask(struct mq *mq,
    const struct mq_replica_progress *holding, size_t bytes, int64_t wait_us,
    struct mq_error *e);

/* Returns 1 with the next requested chunk, valid until the next call, or 0
 * after the last.  Call it until it returns 0. */
int mq_replica_source_next(struct mq *mq, struct mq_replication_chunk *chunk,
    struct mq_error *e);

/* Fill frames with the frames that the references name, stopping at the first
 * that this store does not have.  Returns their number, which may also be less
 * than count if they are large. */
#define MQ_REFERENCES_MAX 1024
int mq_read_frames(struct mq *mq, const struct mq_frame_reference *references,
    size_t count, struct mq_buf *frames, struct mq_error *e);

#endif
