#include "pipe/rule/handover.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/io.h"

/* How long to wait for the earlier mq-tail to answer, or to commit and exit. */
#define TIMEOUT_US (3 * MQ_SECOND)

struct printed {
	char topic[MQ_NAME_MAX + 1];
	uint32_t queue;
	uint64_t offset;
};

static uint32_t
add_name(uint32_t checksum, const char *name)
{
	return mq_checksum(checksum, mq_bytes_at(name, strlen(name) + 1));
}

/* Build the socket's name from the user, store, group, topics and queue. It
 * includes the size of struct printed, because both sides must agree on that
 * layout. */
static void
choose_address(struct sockaddr_un *address, const char *store,
    const struct mq_id *store_id, const struct mq_consumer_options *options)
{
	char path[PATH_MAX];
	uint32_t place = add_name(0,
	    realpath(store, path) != NULL ? path : store);
	uint32_t topics = 0;

	if (store_id != NULL)
		place = mq_checksum(place,
		    mq_bytes_at(store_id, sizeof(*store_id)));
	for (size_t i = 0; i < options->topic_count; i++)
		topics = add_name(topics, options->topics[i]);
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	(void)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
	    "mq-tail/%zu/%u/%08" PRIx32 "/%08" PRIx32 "/%08" PRIx32 "/%" PRIu32,
	    sizeof(struct printed), (unsigned int)geteuid(), place,
	    add_name(0, options->group), topics, options->queue);
}

/* Return the pid at the other end, or 0 if that is another user's process. */
static pid_t
find_peer(int connection)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) ==
		    0 &&
		peer.uid == geteuid() ?
	    peer.pid :
	    0;
}

/* Read the earlier mq-tail's offsets into printed. Returns true if the
 * connection ended, which means that it is exiting. An incomplete list only
 * causes messages to be repeated. */
static bool
receive_answer(int connection, struct mq_buf *printed)
{
	const int64_t deadline_us = mq_clock_steady_us() + TIMEOUT_US;
	struct pollfd input = { .fd = connection, .events = POLLIN };
	struct printed record;

	while (mq_poll(&input, 1, deadline_us) == 1) {
		const ssize_t n = recv(connection, &record, sizeof(record), 0);

		if (n != (ssize_t)sizeof(record))
			return n <= 0;
		record.topic[MQ_NAME_MAX] = '\0';
		mq_buf_add(printed, &record, sizeof(record));
	}
	return false;
}

/* Wait for the earlier mq-tail to exit. The end of the connection is not
 * enough: it may still hold its listener, whose name we need, and the processes
 * that it traces. */
static void
await_exit(pid_t pid)
{
	struct pollfd exited = { .fd = pidfd_open(pid, 0), .events = POLLIN };

	if (exited.fd != -1)
		(void)mq_poll(&exited, 1, mq_clock_steady_us() + TIMEOUT_US);
	mq_close_fd(&exited.fd);
}

int
mq_handover_begin(struct mq_handover *handover, const char *store,
    const struct mq_id *store_id, const struct mq_consumer_options *options,
    struct mq_error *e)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK,
	    0);
	const uint8_t may_take_over = mq_options_commit(options) &&
	    options->sharing == MQ_BY_QUEUE;
	pid_t peer = 0;

	*handover = (struct mq_handover){ .listener = -1 };
	choose_address(&handover->address, store, store_id, options);
	/* Nearly always, nobody is listening. */
	if (fd != -1 &&
	    connect(fd, (const void *)&handover->address,
		sizeof(handover->address)) == 0 &&
	    (peer = find_peer(fd)) != 0 &&
	    send(fd, &may_take_over, 1, MSG_NOSIGNAL) == 1 &&
	    receive_answer(fd, &handover->printed))
		await_exit(peer);
	mq_close_fd(&fd);
	return mq_buf_check(&handover->printed, e);
}

uint64_t *
mq_handover_offset(const struct mq_handover *handover, uint32_t source)
{
	const size_t number = source <
		MQ_BUF_COUNT(&handover->by_source, size_t) ?
	    MQ_BUF_ITEMS(&handover->by_source, size_t)[source] :
	    0;

	return number == 0 ?
	    NULL :
	    &MQ_BUF_ITEMS(&handover->printed, struct printed)[number - 1]
		 .offset;
}

int
mq_handover_identify(struct mq_handover *handover, uint32_t source,
    const struct mq_message *message, struct mq_error *e)
{
	const struct printed *const all = MQ_BUF_ITEMS(&handover->printed,
	    struct printed);
	const size_t count = MQ_BUF_COUNT(&handover->printed, *all), none = 0;
	struct printed added;
	size_t index = 0;

	while (index < count &&
	    (all[index].queue != message->queue ||
		strcmp(all[index].topic, message->topic) != 0))
		index++;
	if (index == count) {
		memset(&added, 0, sizeof(added)); /* the padding is sent too */
		(void)snprintf(added.topic, sizeof(added.topic), "%s",
		    message->topic);
		added.queue = message->queue;
		mq_buf_add(&handover->printed, &added, sizeof(added));
	}
	while (MQ_BUF_COUNT(&handover->by_source, size_t) <= source &&
	    !handover->by_source.failed)
		mq_buf_add(&handover->by_source, &none, sizeof(none));
	if (mq_buf_check(&handover->printed, e) == -1 ||
	    mq_buf_check(&handover->by_source, e) == -1)
		return -1;
	MQ_BUF_ITEMS(&handover->by_source, size_t)[source] = index + 1;
	return 0;
}

void
mq_handover_listen(struct mq_handover *handover)
{
	if (handover->listener != -1)
		return;
	handover->listener = socket(AF_UNIX,
	    SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* Failure is harmless: a later mq-tail then finds the queues taken, and
	 * says so. */
	if (handover->listener != -1 &&
	    (bind(handover->listener, (const void *)&handover->address,
		 sizeof(handover->address)) == -1 ||
		listen(handover->listener, SOMAXCONN) == -1))
		mq_close_fd(&handover->listener);
}

bool
mq_handover_accept(const struct mq_handover *handover,
    struct mq_handover_call *call)
{
	uint8_t may_take_over = 0;

	call->connection = accept4(handover->listener, NULL, NULL,
	    SOCK_CLOEXEC);
	if (call->connection == -1 ||
	    (call->pid = find_peer(call->connection)) == 0 ||
	    recv(call->connection, &may_take_over, 1, 0) != 1) {
		mq_close_fd(&call->connection);
		return false;
	}
	call->may_take_over = may_take_over != 0;
	return true;
}

void
mq_handover_decline(struct mq_handover_call *call)
{
	/* Any answer shorter than a record means no. If it cannot be sent, the
	 * other mq-tail has gone. */
	(void)send(call->connection, "", 1, MSG_NOSIGNAL);
	mq_close_fd(&call->connection);
}

void
mq_handover_send(const struct mq_handover *handover,
    const struct mq_handover_call *call)
{
	const struct printed *const all = MQ_BUF_ITEMS(&handover->printed,
	    struct printed);

	for (size_t i = 0; i < MQ_BUF_COUNT(&handover->printed, *all); i++)
		if (send(call->connection, &all[i], sizeof(*all),
			MSG_NOSIGNAL) == -1)
			return;
}

void
mq_handover_free(struct mq_handover *handover)
{
	mq_buf_free(&handover->printed);
	mq_buf_free(&handover->by_source);
}
