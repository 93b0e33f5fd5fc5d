/* Wrappers for system calls that continue after short counts and signals.  Like
 * the system calls, they return -1 and set errno on failure. */
#ifndef MQ_BASE_IO_H
#define MQ_BASE_IO_H

#include <sys/types.h>
#include <sys/uio.h>

#include <poll.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/compat.h"

/* Returns the number of bytes read, which is less than size only at the end of
 * the file. */
ssize_t mq_read_at(int fd, void *to, size_t size, uint64_t offset);

/* Ask the kernel to bring a range into the page cache. */
void mq_read_soon(int fd, size_t size, uint64_t offset);

/* As mq_read_at, but rather than wait for the disk, calls mq_read_soon and
 * fails with EAGAIN, where the kernel and the file system can tell. */
ssize_t mq_read_cached_at(int fd, void *to, size_t size, uint64_t offset);

/* Write everything at the offset.  mq_writev_at modifies parts. */
int mq_write_at(int fd, struct mq_bytes bytes, uint64_t offset);
int mq_writev_at(int fd, struct iovec *parts, size_t count, uint64_t offset);

/* Write everything, waiting for room even if the descriptor is non-blocking. */
int mq_write_all(int fd, struct mq_bytes bytes);

/* poll(2) with a steady-clock deadline, or MQ_NEVER.  Returns 0 if a signal
 * interrupts the wait. */
int mq_poll(struct pollfd *fds, size_t count, int64_t deadline_us);

/* Call this before closing a socket.  Closing with unread input resets the
 * connection, and the peer could lose our last reply.  So shut down the output,
 * then discard input until it ends or patience_us has passed. */
void mq_linger(int in, int out, int64_t patience_us);

/* Open an unnamed temporary file in $TMPDIR, or else in /var/tmp, which unlike
 * /tmp is seldom kept in memory.  Returns NULL on failure. */
FILE *mq_temporary_file(void);

/* Close *fd unless it is -1, and set it to -1.  errno is preserved.  Errors
 * from close(2) are ignored, because data that must be durable has already been
 * synced and the result checked. */
void mq_close_fd(int *fd);

#endif
