/* A daemon's child processes.  Each gets SIGTERM if the daemon dies.
 *
 * One whose client has yet to be identified has a seat in the lobby: it holds
 * the far end of a pipe, which it closes to give the seat up. */
#ifndef MQ_SERVER_CHILD_PROCESSES_H
#define MQ_SERVER_CHILD_PROCESSES_H

#include <sys/types.h>

#include <poll.h>

#include "base/buf.h"

#define MQ_LOBBY_SEATS 128

enum mq_duty {
	MQ_SERVING,
	MQ_REFUSING,
	MQ_HOUSEKEEPING,
	MQ_REGISTERING,
	MQ_DUTIES
};

struct mq_lobby_seat {
	pid_t pid;
	int fd;
};

/* All zeros to begin. */
struct mq_brood {
	struct mq_buf children;
	size_t count[MQ_DUTIES];
	struct mq_lobby_seat lobby[MQ_LOBBY_SEATS];
	size_t seated;
	int64_t moved_us; /* when a seat was last taken, or all were cleared */
};

struct mq_death {
	pid_t pid;
	enum mq_duty duty;
	int status;
};

/* Returns as fork(2) does.  With seat_fd, which needs a seat to be free, that
 * is set in the child to its end of the pipe. */
pid_t mq_brood_fork(struct mq_brood *b, enum mq_duty duty, int *seat_fd,
    struct mq_error *e);

/* Without waiting; false if no more have ended. */
bool mq_brood_reap(struct mq_brood *b, struct mq_death *death);

void mq_brood_signal(const struct mq_brood *b, int number);

/* Fill one entry for each seat taken; and after polling, free those left. */
void mq_lobby_watch(const struct mq_brood *b, struct pollfd *fds);
void mq_lobby_update(struct mq_brood *b, const struct pollfd *fds);

/* End all who are in it. */
void mq_lobby_clear(struct mq_brood *b);

/* End them all, by force after a while, and free the rest.  SIGCHLD must be
 * blocked.  Returns how many needed force. */
size_t mq_brood_end(struct mq_brood *b);

#endif
