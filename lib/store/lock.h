/* The store's locks: byte ranges of the format file, which the kernel releases
 * when their holder dies.  Waiting is on a futex, so that it can be bounded
 * without a signal.  They are taken in the order listed. */
#ifndef MQ_STORE_LOCK_H
#define MQ_STORE_LOCK_H

#include "store/store.h"

enum mq_lock {
	MQ_LOCK_WRITE,
	MQ_LOCK_SNAPSHOT,
	MQ_LOCK_FLUSH
};

/* The progress of one wait; all zeros to begin. */
struct mq_patience {
	uint32_t releases;
	uint32_t heartbeat;
	int64_t deadline_us;
	bool next_round; /* the present flush began too soon to be of use */
};

/* Returns 1 if the lock is now ours, and 0 if it is another's.  patience may
 * be NULL if no wait is to follow. */
int mq_lock_try(struct mq_store *store, enum mq_lock lock,
    struct mq_patience *patience, struct mq_error *e);

/* Sleep until it is worth trying again.  Fails, naming the holder, once there
 * has been no sign of life for the store's timeout. */
int mq_lock_wait(struct mq_store *store, enum mq_lock lock,
    struct mq_patience *patience, struct mq_error *e);

/* Having waited for the next round, and not needing it after all, pass the
 * turn to one who may. */
void mq_lock_decline(struct mq_store *store, enum mq_lock lock,
    const struct mq_patience *patience);

int mq_lock_take(struct mq_store *store, enum mq_lock lock, struct mq_error *e);
void mq_lock_release(struct mq_store *store, enum mq_lock lock);

/* Call this between the writes of a long job.  A writer that has just been
 * woken would otherwise find the write lock taken again every time. */
void mq_lock_give_way(const struct mq_store *store);

/* Returns 1 if another process holds it. */
int mq_lock_is_held(const struct mq_store *store, enum mq_lock lock,
    struct mq_error *e);

/* How a message names a process that holds a lock or is a member of a group:
 * "process 12", unless that is its pid in another namespace. */
struct mq_process_name {
	char text[80];
};

struct mq_process_name mq_process_name(const struct mq_dir *dir, uint64_t pid);

/* For work that must have the store to itself. */
int mq_lock_take_rest(struct mq_store *store, struct mq_error *e);
void mq_lock_release_rest(struct mq_store *store);

/* The layout lock keeps packing away from whoever walks the whole log.  It is
 * taken before the others, and may be held for long. */
enum mq_layout {
	MQ_LAYOUT_READ,
	MQ_LAYOUT_ALONE,
	MQ_LAYOUT_TRY,
	MQ_LAYOUT_REBUILD /* shared with readers, but with no other rebuild */
};

/* Wait to share it or to have it alone, or try for that.  Returns 1 if it is
 * ours. */
int mq_layout_lock(const struct mq_store *store, enum mq_layout how,
    struct mq_error *e);
void mq_layout_unlock(const struct mq_store *store);

/* A presence is a byte that any number share, to show that they are alive.  The
 * test returns 1 if another handle shows it. */
enum {
	MQ_PRESENCE_MIRROR,
	MQ_PRESENCE_ELECT,
	MQ_PRESENCE_SLOTS /* and one for each slot */
};

int mq_presence_show(const struct mq_store *store, uint32_t presence,
    struct mq_error *e);
void mq_presence_hide(const struct mq_store *store, uint32_t presence);
int mq_presence_test(const struct mq_store *store, uint32_t presence,
    struct mq_error *e);

#endif
