/* Enlarging a pipe for bulk data, without using up the user's quota.
 *
 * Once a user's pipes together pass pipe-user-pages-soft, 64 MiB by default,
 * every new pipe of that user gets only 8 KiB.  So a pipe is enlarged only
 * under a permit, of which all of a user's mq programs share 16.  A pipe that
 * stays small is only slower, so no failure is reported. */
#ifndef MQ_PIPE_PIPE_SIZE_H
#define MQ_PIPE_PIPE_SIZE_H

#include <stdbool.h>
#include <stddef.h>

/* All zeros to begin.  One permit is meant for up to 1.5 MiB. */
struct mq_pipe_permit {
	bool requested;
	int fd; /* once requested: -1 if none was free */
};

/* Give the pipe at least that many bytes.  The first call requests the permit.
 */
void mq_pipe_enlarge(struct mq_pipe_permit *permit, int fd, size_t bytes);

/* Return the permit, which may then be requested again. */
void mq_pipe_permit_release(struct mq_pipe_permit *permit);

#endif
