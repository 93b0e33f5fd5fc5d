#include "wire/connect.h"

#include <errno.h>

#include "base/clock.h"
#include "base/io.h"

/* The least time that each address gets, even if that passes the deadline. */
#define ATTEMPT_MIN_US (250 * MQ_MS)

/* Wait for a connect in progress.  Returns 0, or an errno value. */
static int
wait_connected(int fd, int64_t deadline_us)
{
	struct pollfd done = { .fd = fd, .events = POLLOUT };
	socklen_t size = sizeof(int);
	int code = 0, ready;

	while ((ready = mq_poll(&done, 1, deadline_us)) == 0)
		if (mq_clock_steady_us() >= deadline_us)
			return ETIMEDOUT;
	if (ready == -1 ||
	    getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size) == -1)
		return errno;
	return code;
}

/* Connect the socket.  Returns 0, or an errno value. */
static int
establish(int fd, const struct mq_address *to, int64_t deadline_us)
{
	struct mq_address own;
	int code = connect(fd, &to->any, to->size) == 0 ? 0 : errno;

	if (code == EINPROGRESS)
		code = wait_connected(fd, deadline_us);
	if (code != 0 || to->any.sa_family == AF_UNIX)
		return code;
	if (mq_tcp_tune(fd) == -1 || mq_address_of_socket(&own, fd) == -1)
		return errno;
	/* If nothing listens on a local port and the kernel picks that port as
	 * our own, TCP connects the socket to itself. */
	return memcmp(&own.local, &to->local, to->size) == 0 ? ECONNREFUSED : 0;
}

static int
connect_to(const struct mq_address *to, int64_t deadline_us, struct mq_error *e)
{
	int fd = socket(to->any.sa_family,
	    SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	const int code = fd == -1 ? errno : establish(fd, to, deadline_us);

	if (code == 0)
		return fd;
	mq_close_fd(&fd);
	return mq_refuse(e, code == EACCES ? EX_NOPERM : EX_UNAVAILABLE, "%s",
	    strerror(code));
}

int
mq_connect_unix(const char *path, int64_t deadline_us, struct mq_error *e)
{
	struct mq_address address;

	if (mq_address_of_path(&address, path, e) == -1)
		return -1;
	return connect_to(&address, deadline_us, e);
}

/* The deadline for one address.  The time left is divided among the remaining
 * addresses, so that one that drops packets cannot use it all. */
static int64_t
share_of_time(const struct addrinfo *info, int64_t deadline_us)
{
	const int64_t now_us = mq_clock_steady_us();
	int64_t count = 1, share_us;

	while ((info = info->ai_next) != NULL)
		count++;
	share_us = (deadline_us - now_us) / count;
	return now_us + (share_us > ATTEMPT_MIN_US ? share_us : ATTEMPT_MIN_US);
}

int
mq_connect_tcp(const struct mq_endpoint *endpoint, int64_t deadline_us,
    struct mq_error *e)
{
	struct addrinfo *list;
	int fd = -1;

	if (mq_endpoint_resolve(endpoint, &list, e) == -1)
		return -1;
	for (const struct addrinfo *i = list; i != NULL && fd == -1;
	     i = i->ai_next) {
		struct mq_address address;

		mq_address_of_info(&address, i);
		fd = connect_to(&address, share_of_time(i, deadline_us), e);
	}
	freeaddrinfo(list);
	return fd;
}
