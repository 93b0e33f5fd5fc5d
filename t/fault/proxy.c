/* Run a command whose link to a server fails at a chosen packet.
 *
 * proxy FAULT N SOCKET COMMAND...
 *
 * The command's MQ_STORE leads through the proxy to the server at SOCKET.  The
 * Nth packet, counting both directions, is held back, and then by FAULT:
 *
 * cut	  both sides are closed
 * sever  so they are, and no other connection is taken
 * stall  both stay open, and hear nothing more
 * late	  only the client's is closed.  The old session gets the packet, if it
 *	  is a request, once the client has a new one and has opened a handle
 * later  the same, after one more request
 *
 * It exits as the command does.  Descriptor 4 gets a line with the number of
 * packets seen and the type of the one held back, or 0. */
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <err.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "wire/address.h"
#include "wire/packet.h"

#define REPORT_FD 4

/* A request that is delivered late may be one that waits for news. */
#define ANSWER_US MQ_SECOND

struct proxy {
	const char *fault;
	long long victim, seen;
	struct mq_address upstream;
	int listener;
	struct mq_wire client, server;

	uint8_t held_type;
	struct mq_wire old; /* to the session that was left, with its packet */
	int answers_left;   /* before that is delivered */
};

static struct mq_wire
wire_of(int fd)
{
	return (struct mq_wire){ { .in = fd, .out = fd },
		.patience_us = MQ_NEVER };
}

static void
shut(struct mq_wire *wire)
{
	mq_close_fd(&wire->stream.in);
	mq_wire_free(wire);
}

static void
abandon(struct mq_wire *wire)
{
	mq_wire_free(wire);
	*wire = wire_of(-1);
}

static bool
fault_is(const struct proxy *p, const char *name)
{
	return strcmp(p->fault, name) == 0;
}

static void
strike(struct proxy *p, const struct mq_packet *packet)
{
	p->held_type = packet->type;
	if (fault_is(p, "late") || fault_is(p, "later")) {
		p->old = wire_of(p->server.stream.in);
		if (packet->type < MQ_END) {
			mq_wire_put(&p->old, packet->type, packet->fields, 0);
			p->answers_left = fault_is(p, "late") ? 2 : 3;
		}
		abandon(&p->server);
	} else if (fault_is(p, "stall")) {
		abandon(&p->client);
		abandon(&p->server);
	} else if (fault_is(p, "sever")) {
		mq_close_fd(&p->listener);
	} else if (!fault_is(p, "cut")) {
		errx(EX_USAGE, "no such fault: %s", p->fault);
	}
}

static void
deliver_late(struct mq_wire *old)
{
	const int64_t deadline_us = mq_clock_steady_us() + ANSWER_US;
	struct mq_packet packet;
	struct mq_error e;

	/* The session answers all that it has been sent, and then ends. */
	if (mq_wire_write(old, mq_bytes_of(""), &e) == 0 &&
	    shutdown(old->stream.out, SHUT_WR) == 0)
		while (mq_wire_read(old, -1, deadline_us, &e) == 1)
			while (mq_wire_next_packet(old, &packet))
				continue;
	shut(old);
}

/* Returns false when this connection is over. */
static bool
relay(struct proxy *p, struct mq_wire *from, struct mq_wire *to)
{
	struct mq_packet packet;
	struct mq_error e;

	if (mq_wire_read(from, -1, 0, &e) == -1)
		return false;
	while (mq_wire_next_packet(from, &packet)) {
		if (packet.type < MQ_PING && ++p->seen == p->victim) {
			strike(p, &packet);
			return false;
		}
		if (packet.type == MQ_END && p->answers_left > 0 &&
		    --p->answers_left == 0)
			deliver_late(&p->old);
		mq_wire_put(to, packet.type, packet.fields, 0);
		if (mq_wire_write(to, mq_bytes_of(""), &e) == -1)
			return false;
	}
	return true;
}

static void
hang_up(struct proxy *p)
{
	shut(&p->client);
	shut(&p->server);
}

static void
admit(struct proxy *p)
{
	hang_up(p);
	p->client = wire_of(accept(p->listener, NULL, NULL));
	p->server = wire_of(socket(AF_UNIX, SOCK_STREAM, 0));
	if (p->client.stream.in == -1 ||
	    connect(p->server.stream.in, &p->upstream.any, p->upstream.size) ==
		-1)
		err(EX_UNAVAILABLE, "connect");
}

static void
serve_until_exit(struct proxy *p, pid_t pid)
{
	const int pid_fd = pidfd_open(pid, 0);

	for (;;) {
		struct pollfd fds[] = { { .fd = pid_fd, .events = POLLIN },
			{ .fd = p->listener, .events = POLLIN },
			{ .fd = p->client.stream.in, .events = POLLIN },
			{ .fd = p->server.stream.in, .events = POLLIN } };

		if (pid_fd == -1 || mq_poll(fds, MQ_COUNT(fds), MQ_NEVER) == -1)
			err(EX_OSERR, "wait");
		if (fds[0].revents != 0)
			return;
		if (fds[1].revents != 0)
			admit(p);
		else if ((fds[2].revents != 0 &&
			     !relay(p, &p->client, &p->server)) ||
		    (fds[3].revents != 0 && !relay(p, &p->server, &p->client)))
			hang_up(p);
	}
}

int
main(int argc, char **argv)
{
	struct proxy p = {
		.client = wire_of(-1), .server = wire_of(-1), .old = wire_of(-1)
	};
	struct mq_address own;
	struct mq_error e;
	char url[64], *const path = url + strlen("unix:");
	int status;
	pid_t pid;

	if (argc < 5)
		errx(EX_USAGE, "usage: proxy FAULT N SOCKET COMMAND...");
	p.fault = argv[1];
	p.victim = strtonum(argv[2], 0, INT32_MAX, NULL);
	(void)snprintf(url, sizeof(url), "unix:proxy.%d", (int)getpid());
	if (mq_address_of_path(&p.upstream, argv[3], &e) == -1 ||
	    mq_address_of_path(&own, path, &e) == -1)
		errx(e.status, "%s", e.what);
	if ((p.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) ==
		-1 ||
	    bind(p.listener, &own.any, own.size) == -1 ||
	    listen(p.listener, 1) == -1 || setenv("MQ_STORE", url, 1) == -1)
		err(EX_OSERR, "listen on %s", path);
	if (posix_spawnp(&pid, argv[4], NULL, NULL, argv + 4, environ) != 0)
		errx(EX_OSERR, "cannot run %s", argv[4]);
	serve_until_exit(&p, pid);
	hang_up(&p);
	shut(&p.old);
	if (waitpid(pid, &status, 0) == -1 || unlink(path) == -1 ||
	    dprintf(REPORT_FD, "%lld %d\n", p.seen, p.held_type) < 0)
		err(EX_OSERR, "finish");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
