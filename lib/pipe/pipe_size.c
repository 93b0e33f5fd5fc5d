#include "pipe/pipe_size.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"

#define PERMITS 16

/* A permit is a name bound in the abstract socket namespace, because the kernel
 * frees that however its owner ends. Returns the socket, or -1 if none is
 * free. */
static int
request_permit(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const unsigned int user = geteuid();
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	for (int i = 0; fd != -1 && i < PERMITS; i++) {
		(void)snprintf(address.sun_path + 1,
		    sizeof(address.sun_path) - 1, "mq-pipe-size/%u/%02d", user,
		    i);
		if (bind(fd, (const void *)&address, sizeof(address)) == 0)
			return fd;
	}
	mq_close_fd(&fd);
	return -1;
}

void
mq_pipe_enlarge(struct mq_pipe_permit *permit, int fd, size_t bytes)
{
	const int size = fcntl(fd, F_GETPIPE_SZ);

	if (size == -1 || (size_t)size >= bytes)
		return;
	if (!permit->requested)
		*permit = (struct mq_pipe_permit){ true, request_permit() };
	if (permit->fd != -1)
		(void)fcntl(fd, F_SETPIPE_SZ, (int)bytes);
}

void
mq_pipe_permit_release(struct mq_pipe_permit *permit)
{
	if (permit->requested)
		mq_close_fd(&permit->fd);
	permit->requested = false;
}
