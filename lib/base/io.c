#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <fcntl.h>

ssize_t
mq_read_at(int fd, void *to, size_t size, uint64_t offset)
{
	size_t done = 0;

	while (done < size) {
		const ssize_t n = pread(fd, (uint8_t *)to + done, size - done,
		    (off_t)(offset + done));

		if (n == 0)
			break;
		if (n > 0)
			done += (size_t)n;
		else if (errno != EINTR)
			return -1;
	}
	return (ssize_t)done;
}

/* More than was asked for is read, so that a reader of a backlog seldom has to
 * try again. */
void
mq_read_soon(int fd, size_t size, uint64_t offset)
{
	const uint64_t ahead = mq_min((uint64_t)size * 16, 8 * MQ_MIB);

	(void)posix_fadvise(fd, (off_t)offset, (off_t)mq_max(size, ahead),
	    POSIX_FADV_WILLNEED);
}

/* Any other error, and the end of the file, are left for mq_read_at to find,
 * since some kernels return 0 for data that is not cached.  musl has no
 * preadv2, and the kernel takes the offset in two halves. */
ssize_t
mq_read_cached_at(int fd, void *to, size_t size, uint64_t offset)
{
	const int no_wait = 8; /* RWF_NOWAIT */
	size_t done = 0;
	ssize_t n = 1;

	while (n > 0 && done < size) {
		const struct iovec part = { (uint8_t *)to + done, size - done };

		n = syscall(SYS_preadv2, fd, &part, 1L, (long)(offset + done),
		    (long)((offset + done) >> 32), no_wait);
		if (n == -1 && errno == EAGAIN) {
			mq_read_soon(fd, size, offset);
			errno = EAGAIN;
			return -1;
		}
		done += n > 0 ? (size_t)n : 0;
	}
	n = mq_read_at(fd, (uint8_t *)to + done, size - done, offset + done);
	return n == -1 ? -1 : (ssize_t)done + n;
}

int
mq_write_at(int fd, struct mq_bytes bytes, uint64_t offset)
{
	struct iovec part = { mq_unconst(bytes.data), bytes.size };

	return mq_writev_at(fd, &part, 1, offset);
}

int
mq_writev_at(int fd, struct iovec *parts, size_t count, uint64_t offset)
{
	while (count > 0) {
		const ssize_t n = pwritev(fd, parts,
		    (int)mq_min(count, IOV_MAX), (off_t)offset);
		size_t done = n > 0 ? (size_t)n : 0;

		if (n == -1 && errno != EINTR)
			return -1;
		offset += done;
		for (; count > 0 && done >= parts->iov_len; parts++, count--)
			done -= parts->iov_len;
		if (count > 0) {
			parts->iov_base = (uint8_t *)parts->iov_base + done;
			parts->iov_len -= done;
		}
	}
	return 0;
}

int
mq_write_all(int fd, struct mq_bytes bytes)
{
	struct pollfd room = { .fd = fd, .events = POLLOUT };

	while (bytes.size > 0) {
		const ssize_t n = write(fd, bytes.data, bytes.size);

		if (n >= 0) {
			bytes.data += n;
			bytes.size -= (size_t)n;
		} else if (errno == EAGAIN) {
			if (mq_poll(&room, 1, MQ_NEVER) == -1)
				return -1;
		} else if (errno != EINTR) {
			return -1;
		}
	}
	return 0;
}

int
mq_poll(struct pollfd *fds, size_t count, int64_t deadline_us)
{
	const struct timespec left = mq_clock_left(deadline_us);
	const int ready = ppoll(fds, count,
	    deadline_us == MQ_NEVER ? NULL : &left, NULL);

	return ready == -1 && errno == EINTR ? 0 : ready;
}

void
mq_linger(int in, int out, int64_t patience_us)
{
	const int64_t deadline_us = mq_clock_steady_us() + patience_us;
	struct pollfd input = { .fd = in, .events = POLLIN };
	uint8_t unwanted[16 * MQ_KIB];

	if (shutdown(out, SHUT_WR) == -1)
		return;
	while (mq_clock_steady_us() < deadline_us &&
	    mq_poll(&input, 1, deadline_us) == 1 &&
	    read(in, unwanted, sizeof(unwanted)) > 0)
		continue;
}

FILE *
mq_temporary_file(void)
{
	const char *const dir = getenv("TMPDIR");
	int fd = open(dir != NULL && dir[0] != '\0' ? dir : "/var/tmp",
	    O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	FILE *const file = fd == -1 ? NULL : fdopen(fd, "w+");

	if (file == NULL)
		mq_close_fd(&fd);
	return file;
}

void
mq_close_fd(int *fd)
{
	const int saved = errno;

	if (*fd != -1)
		(void)close(*fd);
	*fd = -1;
	errno = saved;
}
