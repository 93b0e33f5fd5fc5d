/*
 * One process's handle on a store.
 *
 * The handle reads the state through a view.  Normally that is the shared view:
 * the mapped control page and state table.  When those cannot be trusted, a
 * process with write access recovers them for everyone, and a read-only process
 * replays the log into a private view in its own memory.
 */
#ifndef MQ_STORE_STORE_H
#define MQ_STORE_STORE_H

#include <signal.h>

#include "base/observer.h"
#include "log/format.h"
#include "log/log.h"
#include "store/state/consume_queue.h"

enum mq_view {
	MQ_VIEW_NONE,
	MQ_VIEW_SHARED,
	MQ_VIEW_PRIVATE
};

/* The unit of frames that is being built under the write lock; see write.h. */
struct mq_unit {
	struct mq_tail_state tail;
	uint64_t end;
	int64_t time_us;
	struct mq_buf frames;
	struct mq_buf heads;
	struct mq_buf parts;
	struct mq_buf fields;
	bool synced;  /* its writer will wait for it to be flushed */
	bool fetches; /* some frame's body has a fetcher */

	/* If not NULL, raw frames from a primary, written instead of frames. */
	const struct mq_raw_frames *raw_frames;
};

/* The last frame that this handle wrote, and store->histories at that time. */
struct mq_written {
	struct mq_frame_marker frame;
	uint64_t histories;
};

struct mq_store {
	struct mq_observer observer;
	/* How long to wait for a lock whose holder makes no progress. */
	int64_t timeout_us;

	/*
	 * For an event loop: instead of waiting more than a moment for a lock,
	 * fail with MQ_WOULD_WAIT, or as usual once the timeout has run.
	 */
	bool no_wait;
	struct {
		uint32_t progress; /* the holder's counter */
		int64_t since_us;  /* when it was first seen, or 0 */
		int lock;	   /* enum mq_lock */
	} stall;

	/*
	 * Also for an event loop, which writes very often.  Having seen that
	 * the files are in place, it trusts them until in_place_us; see view.c.
	 * If wakeups is set, its owner must finish them; see wakeups.h.
	 */
	int64_t in_place_us;
	uint64_t checked_end; /* how far the last segment's file then went */
	struct mq_wakeups *wakeups;

	struct mq_dir dir;
	struct mq_format format;
	struct mq_log log;
	struct mq_queues queues;
	struct mq_state state;

	struct mq_mapping control_file, table_file;
	struct mq_control *control; /* NULL while there is none */
	bool control_live;	    /* known to belong to this page cache */
	int64_t pattern_us;	    /* when we set the cache pattern, or 0 */

	/* For noticing that the store has been replaced. */
	char *control_path;
	uint64_t control_device, control_inode;
	uint64_t changed_ns; /* format file's ctime when the view began */
	int64_t recheck_us;  /* when to check that ctime again */
	/* The last end of the log seen in the shared view. */
	uint64_t seen_end;
	bool replaced;

	enum mq_view view;
	/* Counts views; data read in an earlier view is stale. */
	uint64_t views;
	/*
	 * Counts the recoveries seen, each of which may have truncated the log.
	 */
	uint64_t histories;
	uint32_t incarnation;
	uint32_t private_sequence;
	uint64_t private_end;
	/* If its status is set, why a private view ends early. */
	struct mq_error damage;

	pid_t pid;
	bool pid_shown; /* see mq_process_name */
	unsigned int locks_held;
	sigset_t unlocked_signals;
	struct mq_unit unit;
	uint64_t units; /* how many this handle has written */
	/* Producers may write up to here without checking for free space. */
	uint64_t admitted_end;

	struct mq_written written;
	struct mq_frame_marker acknowledged; /* the last frame acknowledged */
	struct mq_frame_marker
	    unflushed; /* the last frame, until it is flushed */
	/* If its status is set, why the unflushed frame will never be durable.
	 * Every later write and flush of this handle fails with it. */
	struct mq_error flush_error;
	uint64_t
	    writeback_end; /* writeback has been started up to this position */
	int checkpoint_fd;
	bool checkpoint_unsynced;
	int64_t next_checkpoint_us; /* when a flush should next call
				       mq_store_checkpoint */
};

/*
 * Open a store; *store must be zeroed apart from its observer and timeout.
 * This touches only the format file.  The view is set up on first use.
 */
int mq_store_open(struct mq_store *store, const char *path, bool create,
    struct mq_error *e);
void mq_store_close(struct mq_store *store);

/*
 * Open a second handle on the same store, for another thread.  Fails with
 * MQ_REPLACED if the path now leads to a different one.
 */
int mq_store_open_again(struct mq_store *store, const struct mq_store *first,
    struct mq_error *e);

/*
 * Make sure that the view is valid and current, before reading.  Takes no lock
 * unless the store needs a recovery.
 */
int mq_store_refresh(struct mq_store *store, struct mq_error *e);

/*
 * Call after being idle: drops the shared view if it is no longer current, as
 * its mappings may not be safe to touch.
 */
void mq_store_resume(struct mq_store *store);

/* The end of the log, as the view sees it. */
uint64_t mq_store_end(const struct mq_store *store);

/*
 * Take the write lock.  On success the shared view is valid, and any unit that
 * a dead writer left half written has been dealt with.
 */
int mq_store_lock(struct mq_store *store, struct mq_error *e);
void mq_store_unlock(struct mq_store *store);

/*
 * Call after a failure.  If *e says that derived files are damaged or have
 * changed, recover or reload them and return true: the caller should then try
 * again.  *tries must start at 0, and limits the number of retries.
 */
bool mq_store_recover_from_error(struct mq_store *store, int *tries,
    struct mq_error *e);

/* Make a consistent private copy of the whole state table in copy->staged. */
int mq_store_copy_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/* Fail unless this process has write access to the store. */
int mq_store_need_write(const struct mq_store *store, struct mq_error *e);

#endif
