/* System calls carried through to the end, across short counts and signals.
 * Like the calls themselves they return -1 and set errno. */
#ifndef MQ_BASE_IO_H
#define MQ_BASE_IO_H

#include <sys/types.h>
#include <sys/uio.h>

#include <poll.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/compat.h"

/* Fewer bytes than asked for means the end of the file. */
ssize_t mq_read_at(int fd, void *to, size_t size, uint64_t offset);

int mq_write_at(int fd, struct mq_bytes bytes, uint64_t offset);
int mq_writev_at(int fd, struct iovec *parts, size_t count, uint64_t offset);

/* Waits even if someone has made the descriptor non-blocking. */
int mq_write_all(int fd, struct mq_bytes bytes);

/* Wait until a steady deadline.  A signal counts as nothing ready. */
int mq_poll(struct pollfd *fds, size_t count, int64_t deadline_us);

/* To close a socket with input unread resets it, which could cost the peer our
 * last words.  So end the output, and for so long drop input until its end. */
void mq_linger(int in, int out, int64_t patience_us);

/* A nameless file in $TMPDIR, or else in /var/tmp, which is seldom memory. */
FILE *mq_temporary_file(void);

/* Close *fd unless it is -1, and make it -1.  close(2) has nothing to add:
 * whatever must last has been judged by a sync. */
void mq_close_fd(int *fd);

#endif
