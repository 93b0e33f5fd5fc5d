/*
 * Enlarge a pipe for bulk data, without using up the user's quota.
 *
 * Once a user's pipes together exceed pipe-user-pages-soft (64 MiB by default),
 * each new pipe of that user gets only 8 KiB. So enlarging a pipe needs a
 * permit, and all of a user's mq programs share 16 permits. A pipe that stays
 * small is merely slower, so failures are not reported.
 */
#ifndef MQ_PIPE_PIPE_SIZE_H
#define MQ_PIPE_PIPE_SIZE_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. One permit is meant to cover up to 1.5 MiB. */
struct mq_pipe_permit {
	bool requested;
	int fd; /* once requested: -1 if none was free */
};

/* Try to make the pipe hold at least bytes. Requests the permit if that has not
 * been done yet. */
void mq_pipe_enlarge(struct mq_pipe_permit *permit, int fd, size_t bytes);

/* Release the permit. It may be requested again later. */
void mq_pipe_permit_release(struct mq_pipe_permit *permit);

#endif
