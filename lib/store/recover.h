/* Bringing the derived files back in step with the log.  mq-store(5) has the
 * table of what a crash can leave and what is done about each. */
#ifndef MQ_STORE_RECOVER_H
#define MQ_STORE_RECOVER_H

#include "log/scan.h"
#include "store/store.h"

/* Where a rebuild writes consume queues without the write lock. */
#define MQ_REBUILD_QUEUES "queues.rebuild"

/* A replay writes its entries to the consume queues at this many bytes. */
#define MQ_REPLAY_PENDING_MAX (2 * MQ_MIB)

enum mq_depth {
	MQ_IF_NEEDED,	  /* nothing is known to be wrong */
	MQ_FROM_SNAPSHOT, /* make the table again */
	MQ_FROM_START,	  /* and the consume queues */
	MQ_VERIFYING	  /* and read every body on the way */
};

/* With the write lock held.  It ends with the shared view, or with none. */
int mq_recover(struct mq_store *store, enum mq_depth depth, struct mq_error *e);

/* Like mq_recover with MQ_VERIFYING, but go on from a replay of the start of
 * the log, whose entries are in MQ_REBUILD_QUEUES.  It takes over *draft, and
 * leaves the old queues under that name for the caller to remove. */
int mq_recover_from(struct mq_store *store, struct mq_state *draft,
    struct mq_error *e);

/* Like mq_recover, for a caller that holds all the locks. */
int mq_recover_locked(struct mq_store *store, enum mq_depth depth,
    struct mq_error *e);

/* With the write lock held, undo the unit that a dead writer left unpublished.
 * Returns 1, or 0 if it takes a recovery. */
int mq_recover_drop_unit(struct mq_store *store, struct mq_error *e);

/* Replay into memory and change no file.  Damage ends the view early. */
int mq_recover_privately(struct mq_store *store, enum mq_depth depth,
    struct mq_error *e);

/* Sets *floor to where the log is known to have been whole up to.  Returns 1
 * if that is from a control page that can be trusted, otherwise 0. */
int mq_recover_floor(struct mq_store *store, uint64_t *floor,
    struct mq_error *e);

/* Returns 1 if a crash explains why the scan has stopped, and 0 if that is
 * damage.  sealed tells whether the frame before was a seal. */
int mq_recover_is_tear(const struct mq_scan *scan, uint64_t floor, bool sealed,
    struct mq_error *e);

#endif
