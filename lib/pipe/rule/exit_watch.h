/*
 * Get the exit status of processes that are not our children.
 *
 * Linux 6.15 and later keep the status for whoever holds a pidfd. On an older
 * kernel we trace the process instead, and pass its signals on. If tracing is
 * forbidden too, the status can only be read from /proc between the exit and
 * the parent's wait, and may be missed.
 */
#ifndef MQ_PIPE_RULE_EXIT_WATCH_H
#define MQ_PIPE_RULE_EXIT_WATCH_H

#include "pipe/rule/proc.h"

#define MQ_STATUS_UNKNOWN (-1)

struct mq_watched {
	struct mq_proc proc; /* as it was when it was added */
	uint64_t tag;	     /* for the caller's use */
	bool ended;
	int status; /* once ended: as from wait(2), or MQ_STATUS_UNKNOWN */

	int pidfd, lock_fd;
	bool traced, stopped;
};

/* A set of watched processes. A zeroed struct is an empty set. */
struct mq_exit_watch {
	struct mq_buf watched; /* struct mq_watched */
	bool any_ended;
	bool begun;
	bool pidfd_has_status;
	bool must_spin; /* some status can only be caught in /proc */
	int event_fd;	/* once begun: readable when an update is due, or -1 */
	int signal_fd;
};

/* Start watching a process. Adding it again only updates its proc and tag. */
int mq_exit_watch_add(struct mq_exit_watch *watch, const struct mq_proc *proc,
    uint64_t tag, struct mq_error *e);

/* Record which processes have ended. Call this often: a traced process that
 * gets a signal stays stopped until the next call, or until we exit. */
void mq_exit_watch_update(struct mq_exit_watch *watch);

void mq_exit_watch_free(struct mq_exit_watch *watch);

#endif
