/* One process's hold on a store.
 *
 * Its view of the state is normally the shared one.  When that cannot be
 * trusted, a process that may write recovers it for everyone, and one that may
 * not replays the log into a private view. */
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

/* The frames being put together under the write lock. */
struct mq_unit {
	struct mq_tail_state tail;
	uint64_t end;
	int64_t time_us;
	struct mq_buf frames;
	struct mq_buf heads;
	struct mq_buf parts;
	struct mq_buf fields;
	bool synced;  /* its writer will wait for it to be flushed */
	bool fetches; /* some body has a fetcher */

	/* In place of frames, if not NULL. */
	const struct mq_verbatim *verbatim;
};

/* The last frame that a process has written, and in which of its histories. */
struct mq_written {
	struct mq_witness frame;
	uint64_t histories;
};

struct mq_store {
	struct mq_observer observer;
	int64_t timeout_us; /* for a lock whose holder shows no life */
	struct mq_dir dir;
	struct mq_format format;
	struct mq_log log;
	struct mq_queues queues;
	struct mq_state state;

	struct mq_mapping control_file, table_file;
	struct mq_control *control; /* NULL while there is none */
	bool control_live;	    /* seen to be of this page cache */
	int64_t pattern_us;	    /* when we set the cache pattern, or 0 */

	/* For noticing that the store has been replaced. */
	char *control_path;
	uint64_t control_device, control_inode;
	uint64_t changed_ns; /* the format file's ctime, when the view began */
	int64_t recheck_us;  /* when to compare that again */
	uint64_t seen_end;   /* of the log in the shared view */
	bool replaced;

	enum mq_view view;
	uint64_t views;	    /* counts them: what was read in another is stale */
	uint64_t histories; /* counts recoveries seen, which may cut the log */
	uint32_t incarnation;
	uint32_t private_sequence;
	uint64_t private_end;
	struct mq_error damage; /* what ended a private view early, if status */

	pid_t pid;
	bool pid_shown; /* see mq_process_name */
	unsigned int locks_held;
	sigset_t unlocked_signals;
	struct mq_unit unit;
	uint64_t units;	       /* counts those that this process has written */
	uint64_t admitted_end; /* producers may write to here unasked */

	struct mq_written written;
	struct mq_witness promised;  /* the last that it has acknowledged */
	struct mq_witness unflushed; /* the last, until it is durable */
	struct mq_error lost;	     /* why it never will be, if status */
	uint64_t behind; /* the disk has been started on the log up to here */
	int checkpoint_fd;
	bool checkpoint_unsynced;
	int64_t upkeep_us; /* when flush next syncs that and may snapshot */
};

/* Opening touches only the format file; the first use does the rest. */
int mq_store_open(struct mq_store *store, const char *path, bool create,
    struct mq_error *e);
void mq_store_close(struct mq_store *store);

/* Have a good view, for reading.  It takes no lock unless something is amiss.
 */
int mq_store_refresh(struct mq_store *store, struct mq_error *e);

/* After a pause, let go of the view if it is no longer safe to touch. */
void mq_store_resume(struct mq_store *store);

/* The end of the log in the view. */
uint64_t mq_store_end(const struct mq_store *store);

/* Take the write lock, with a good shared view and no unit left half done. */
int mq_store_lock(struct mq_store *store, struct mq_error *e);
void mq_store_unlock(struct mq_store *store);

/* After *e: if it is a fault of the derived files, mend them and return true.
 * *tries starts at 0 and bounds the loop. */
bool mq_store_heal(struct mq_store *store, int *tries, struct mq_error *e);

/* A private copy of the whole state as of one moment, in copy->staged. */
int mq_store_copy_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/* Fail unless this process may write. */
int mq_store_need_write(const struct mq_store *store, struct mq_error *e);

#endif
