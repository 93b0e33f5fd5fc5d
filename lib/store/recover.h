/*
 * Recovery: bringing the derived files back in step with the log.  mq-store(5)
 * has a table of the states that a crash can leave, and what is done about
 * each.
 */
#ifndef MQ_STORE_RECOVER_H
#define MQ_STORE_RECOVER_H

#include "log/scan.h"
#include "store/store.h"

/* Where a rebuild writes consume queues without the write lock. */
#define MQ_REBUILD_QUEUES "queues.rebuild"

/* A replay writes out its pending consume queue entries at this many bytes. */
#define MQ_REPLAY_PENDING_MAX (2 * MQ_MIB)

enum mq_recovery_depth {
	MQ_IF_NEEDED,	  /* nothing is known to be wrong */
	MQ_FROM_SNAPSHOT, /* rebuild the state table */
	MQ_FROM_START,	  /* rebuild the consume queues too */
	MQ_VERIFYING	  /* also verify every frame's body */
};

/*
 * Recover the store.  The caller holds the write lock.  Leaves the handle with
 * the shared view on success, and with no view on failure.
 */
int mq_recover(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e);

/*
 * Like mq_recover with MQ_VERIFYING, but continue from a replay of the start of
 * the log, whose entries are in MQ_REBUILD_QUEUES.  This takes over *draft, and
 * leaves the old queues under that name for the caller to remove.
 */
int mq_recover_from(struct mq_store *store, struct mq_state *draft,
    struct mq_error *e);

/*
 * Like mq_recover, for a caller that also holds the snapshot and flush locks.
 */
int mq_recover_locked(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e);

/*
 * Undo the uncommitted unit that a dead writer left.  The caller holds the
 * write lock.  Returns 1, or 0 if a full recovery is needed.
 */
int mq_recover_drop_unit(struct mq_store *store, struct mq_error *e);

/*
 * Build a private view by replaying the log into memory; no file is changed.
 * If the log is damaged, the view ends there and store->damage is set.
 */
int mq_recover_privately(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e);

/*
 * Set *floor to a position up to which the log is known to have been intact.
 * Returns 1 if that comes from a trusted control page, otherwise 0.
 */
int mq_recover_floor(struct mq_store *store, uint64_t *floor,
    struct mq_error *e);

/*
 * Returns 1 if the scan stopped at the end of the log or at a tail torn by a
 * crash, and 0 if it stopped at damage.  sealed says whether the last frame was
 * a seal.
 */
int mq_recover_is_tear(const struct mq_scan *scan, uint64_t floor, bool sealed,
    struct mq_error *e);

#endif
