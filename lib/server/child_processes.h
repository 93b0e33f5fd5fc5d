/* A daemon's child processes.  Each gets SIGTERM if the daemon dies.
 *
 * The lobby limits the number of clients that have not been identified yet.
 * The child for such a client has a seat in the lobby: it holds the write end
 * of a pipe, and closes that to give up the seat. */
#ifndef MQ_SERVER_CHILD_PROCESSES_H
#define MQ_SERVER_CHILD_PROCESSES_H

#include <sys/types.h>

#include <poll.h>

#include "base/buf.h"

#define MQ_LOBBY_SEATS 128

enum mq_child_role {
	MQ_SERVING,
	MQ_REFUSING,
	MQ_HOUSEKEEPING,
	MQ_REGISTERING,
	MQ_CHILD_ROLES
};

struct mq_lobby_seat {
	pid_t pid;
	int fd;
};

/* Initialize to zeros. */
struct mq_child_processes {
	struct mq_buf children;
	size_t count[MQ_CHILD_ROLES];
	struct mq_lobby_seat lobby[MQ_LOBBY_SEATS];
	size_t seated;

	/* When a seat was last taken, or the lobby was cleared. */
	int64_t moved_us;
};

struct mq_child_exit {
	pid_t pid;
	enum mq_child_role role;
	int status;
};

/* Fork a child, and return like fork(2).  If seat_fd is not NULL, the child
 * gets a seat in the lobby, which must have one free, and *seat_fd is set in
 * the child to its end of the pipe. */
pid_t mq_child_processes_fork(struct mq_child_processes *b,
    enum mq_child_role role, int *seat_fd, struct mq_error *e);

/* Reap one child without waiting.  Returns false if none has ended. */
bool mq_child_processes_reap(struct mq_child_processes *b,
    struct mq_child_exit *child_exit);

void mq_child_processes_signal(const struct mq_child_processes *b, int number);

/* mq_lobby_watch fills one entry of fds for each occupied seat.  After polling,
 * mq_lobby_update frees the seats that were given up. */
void mq_lobby_watch(const struct mq_child_processes *b, struct pollfd *fds);
void mq_lobby_update(struct mq_child_processes *b, const struct pollfd *fds);

/* Send SIGTERM to every child in the lobby. */
void mq_lobby_clear(struct mq_child_processes *b);

/* End all children, with SIGTERM and after a while SIGKILL, and free the list.
 * SIGCHLD must be blocked.  Returns how many needed SIGKILL. */
size_t mq_child_processes_end(struct mq_child_processes *b);

#endif
