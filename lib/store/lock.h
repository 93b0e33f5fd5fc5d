/*
 * The store's locks.  They are locks on byte ranges of the format file, so the
 * kernel releases them when their holder dies.  Waiting is done on a futex in
 * the control page, so that it can time out without a signal.
 *
 * The write lock covers appending and changes to the state, the snapshot lock
 * covers saving a snapshot, and the flush lock covers syncing the log.  A
 * process that needs several takes them in that order, after the layout lock.
 */
#ifndef MQ_STORE_LOCK_H
#define MQ_STORE_LOCK_H

#include "store/store.h"

enum mq_lock {
	MQ_LOCK_WRITE,
	MQ_LOCK_SNAPSHOT,
	MQ_LOCK_FLUSH
};

/* The state of one wait for a lock.  Initialize with zeros. */
struct mq_lock_waiter {
	uint32_t releases;
	uint32_t heartbeat;
	int64_t deadline_us;
	int64_t give_up_us; /* with no_wait */
	/*
	 * Wait for the next flush: the current one started too early to cover
	 * us.
	 */
	bool next_round;
};

/*
 * Try for a lock without waiting.  Returns 1 if we got it, or 0 if it is held.
 * wait may be NULL if the caller will not call mq_lock_wait.
 */
int mq_lock_try(struct mq_store *store, enum mq_lock lock,
    struct mq_lock_waiter *wait, struct mq_error *e);

/*
 * Sleep until it is worth trying the lock again.  Fails, naming the holder,
 * once the holder has made no progress for the store's timeout.
 */
int mq_lock_wait(struct mq_store *store, enum mq_lock lock,
    struct mq_lock_waiter *wait, struct mq_error *e);

/*
 * After MQ_WOULD_WAIT: fail, naming the holder, if the lock is still held.
 */
int mq_lock_fail_stalled(const struct mq_store *store, int64_t waited_us,
    struct mq_error *e);

/*
 * Call this on finding that the lock is not needed after all.  If we were woken
 * to take it next, this wakes another waiter instead.
 */
void mq_lock_decline(struct mq_store *store, enum mq_lock lock,
    const struct mq_lock_waiter *wait);

int mq_lock_acquire(struct mq_store *store, enum mq_lock lock,
    struct mq_error *e);
void mq_lock_release(struct mq_store *store, enum mq_lock lock);

/* Call this between the writes of a long job.  A writer that has just been
 * woken would otherwise find the write lock taken again every time. */
void mq_lock_yield(const struct mq_store *store);

/* Returns 1 if another handle holds the lock, else 0. */
int mq_lock_is_held(const struct mq_store *store, enum mq_lock lock,
    struct mq_error *e);

/*
 * How to name a lock's holder or a group's member in a message: "process 12",
 * or a longer text if that pid belongs to another pid namespace.
 */
struct mq_process_name {
	char text[80];
};

struct mq_process_name mq_process_name(const struct mq_dir *dir, uint64_t pid);

/*
 * With the write lock held, take or release the snapshot and flush locks too,
 * for work that must have the store to itself.
 */
int mq_lock_acquire_rest(struct mq_store *store, struct mq_error *e);
void mq_lock_release_rest(struct mq_store *store);

/*
 * The layout lock keeps packing from running while another process walks the
 * whole log.  It is taken before the other locks, and may be held for a long
 * time.  These are the ways to take it.
 */
enum mq_layout {
	MQ_LAYOUT_READ,	     /* shared */
	MQ_LAYOUT_EXCLUSIVE, /* exclusive */
	MQ_LAYOUT_TRY,	     /* exclusive, without waiting */
	MQ_LAYOUT_REBUILD    /* shared, but excludes other rebuilds */
};

/* Returns 1 if we got the layout lock.  Only MQ_LAYOUT_TRY can return 0. */
int mq_layout_lock(const struct mq_store *store, enum mq_layout how,
    struct mq_error *e);
void mq_layout_unlock(const struct mq_store *store);

/*
 * A presence is a shared lock on one byte, which a process holds to show that
 * it is alive in some role.  mq_presence_test returns 1 if another handle holds
 * it.
 */
enum {
	MQ_PRESENCE_REPLICA_TARGET,
	MQ_PRESENCE_ELECT,
	MQ_PRESENCE_SLOTS /* plus the number of a replica slot */
};

int mq_presence_show(const struct mq_store *store, uint32_t presence,
    struct mq_error *e);
void mq_presence_hide(const struct mq_store *store, uint32_t presence);
int mq_presence_test(const struct mq_store *store, uint32_t presence,
    struct mq_error *e);

#endif
