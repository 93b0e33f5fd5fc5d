/* A connection's output.  Protocols add bytes to the tail.  Shared bytes, parts
 * of files, and a tail that the stream did not take whole, wait as pieces. */
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "base/io.h"
#include "server/core/internal.h"

/* A connection has room while less than its share is unsent.  The share shrinks
 * with the free memory, so that it takes very many stalled clients to spend
 * that.  It is also the connection's share of a turn. */
#define ROOM_MAX (256 * MQ_KIB)
#define ROOM_MIN (2 * MQ_KIB)
#define ROOM_SHARES 256

/* Fewer bytes than these are cheaper to copy than to send by reference. */
#define SHARE_MIN (4 * MQ_KIB)
#define SENDFILE_MIN (16 * MQ_KIB)

#define FILES_MAX 4  /* descriptors in one connection's pieces */
#define PARTS_MAX 64 /* in one write */

struct mq_output_piece {
	TAILQ_ENTRY(mq_output_piece) link;
	size_t size; /* still to be sent */

	/* The bytes are at data, in own or shared; or else in the file. */
	const uint8_t *data;
	struct mq_buf own;
	struct mq_shared *shared;
	int fd;
	off_t offset;
};

void
mq_output_open(struct mq_connection *c)
{
	TAILQ_INIT(&c->output.pieces);
	TAILQ_INIT(&c->output.waiters);
}

static void
abort_with(struct mq_connection *c, int code, const char *action)
{
	struct mq_error why;

	(void)mq_fail(&why, code, "%s", action);
	mq_connection_abort(c, &why);
}

static void
count_tail(struct mq_connection *c)
{
	struct mq_output_state *const out = &c->output;

	c->server->memory.used += out->tail.capacity - out->tail_counted;
	out->tail_counted = out->tail.capacity;
}

/* Count what has been added against the memory and the user's quota. */
static void
count_additions(struct mq_connection *c)
{
	struct mq_output_state *const out = &c->output;
	const uint64_t added = mq_connection_counts(c).added;

	count_tail(c);
	if (added > out->charged)
		mq_login_charge(c, added - out->charged);
	out->charged = added;
	if (out->tail.failed)
		abort_with(c, ENOMEM, "send to the client");
}

struct mq_output_counts
mq_connection_counts(const struct mq_connection *c)
{
	return (struct mq_output_counts){
		c->output.written + mq_output_unsent(c), c->output.written
	};
}

uint64_t
mq_connection_unconfirmed(const struct mq_connection *c)
{
	struct pollfd reset = { .fd = c->transport.stream.out };
	int bytes;

	if (!mq_client_stream_is_socket(&c->transport))
		return 0;
	/* For a socket, TIOCOUTQ is SIOCOUTQ. */
	if (ioctl(c->transport.stream.out, TIOCOUTQ, &bytes) == -1 ||
	    poll(&reset, 1, 0) == -1 || (reset.revents & POLLERR))
		return c->output.written;
	return mq_min((uint64_t)bytes, c->output.written);
}

/* Adding. */

struct mq_buf *
mq_connection_output(struct mq_connection *c)
{
	/* Other connections must see a large reply within this turn. */
	count_tail(c);
	mq_connection_touch(c);
	if (c->stage > MQ_OPEN)
		mq_buf_clear(&c->output.tail);
	return &c->output.tail;
}

static struct mq_output_piece *
add_piece(struct mq_connection *c, size_t size)
{
	struct mq_output_piece *const piece = calloc(1, sizeof(*piece));

	if (piece == NULL) {
		abort_with(c, ENOMEM, "send to the client");
		return NULL;
	}
	piece->size = size;
	piece->fd = -1;
	TAILQ_INSERT_TAIL(&c->output.pieces, piece, link);
	c->output.before_tail += size;
	c->server->memory.used += sizeof(*piece);
	mq_connection_touch(c);
	return piece;
}

static void
add_own_piece(struct mq_connection *c, struct mq_buf *buf)
{
	struct mq_output_piece *piece;

	if (c->stage > MQ_OPEN || buf->size == 0 ||
	    (piece = add_piece(c, buf->size)) == NULL)
		return;
	piece->own = *buf;
	piece->data = buf->data;
	c->server->memory.used += buf->capacity;
	*buf = (struct mq_buf){ 0 };
}

/* Seal the tail, for a piece of this size to follow. */
static void
seal_before(struct mq_connection *c, size_t size)
{
	mq_websocket_frame(c, size);
	count_additions(c);
	add_own_piece(c, &c->output.tail);
	count_additions(c);
}

void
mq_output_seal(struct mq_connection *c)
{
	seal_before(c, 0);
}

void
mq_output_take(struct mq_connection *c, struct mq_buf *buf)
{
	if (buf->failed)
		abort_with(c, ENOMEM, "send to the client");
	seal_before(c, buf->size);
	add_own_piece(c, buf);
	mq_buf_clear(buf);
}

void
mq_connection_send_shared(struct mq_connection *c, struct mq_shared *shared,
    struct mq_bytes bytes)
{
	struct mq_output_piece *piece;

	if (bytes.size < SHARE_MIN) {
		mq_buf_add_bytes(mq_connection_output(c), bytes);
		return;
	}
	seal_before(c, bytes.size);
	if (c->stage > MQ_OPEN || (piece = add_piece(c, bytes.size)) == NULL)
		return;
	piece->shared = mq_shared_hold(shared);
	piece->data = bytes.data;
}

static void
copy_from_file(struct mq_connection *c, int fd, uint64_t offset, size_t size)
{
	struct mq_buf *const tail = mq_connection_output(c);
	uint8_t *const room = mq_buf_room(tail, size);
	const ssize_t n = room == NULL ? 0 : mq_read_at(fd, room, size, offset);

	if (n == (ssize_t)size)
		tail->size += size;
	else if (room != NULL)
		abort_with(c, n == -1 ? errno : EIO, "read a file to send");
}

void
mq_connection_send_file(struct mq_connection *c, int fd, uint64_t offset,
    size_t size)
{
	struct mq_output_piece *piece;
	int copy;

	if (c->stage > MQ_OPEN)
		return;
	if (size < SENDFILE_MIN || c->output.files == FILES_MAX ||
	    c->transport.stream.layer != NULL ||
	    !mq_client_stream_is_socket(&c->transport) ||
	    (copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) == -1) {
		copy_from_file(c, fd, offset, size);
		return;
	}
	seal_before(c, size);
	if (c->stage > MQ_OPEN || (piece = add_piece(c, size)) == NULL) {
		mq_close_fd(&copy);
		return;
	}
	piece->fd = copy;
	piece->offset = (off_t)offset;
	c->output.files++;
}

/* Sending. */

static void
free_piece(struct mq_connection *c, struct mq_output_piece *piece)
{
	TAILQ_REMOVE(&c->output.pieces, piece, link);
	c->server->memory.used -= sizeof(*piece) + piece->own.capacity;
	c->output.files -= piece->fd != -1;
	mq_buf_free(&piece->own);
	mq_shared_release(piece->shared);
	mq_close_fd(&piece->fd);
	free(piece);
}

static void
free_tail(struct mq_connection *c)
{
	mq_buf_free(&c->output.tail);
	c->server->memory.used -= c->output.tail_counted;
	c->output.tail_counted = 0;
}

static void
remove_sent(struct mq_connection *c, size_t size)
{
	struct mq_output_piece *piece = TAILQ_FIRST(&c->output.pieces), *next;

	for (; piece != NULL && size >= piece->size; piece = next) {
		next = TAILQ_NEXT(piece, link);
		size -= piece->size;
		free_piece(c, piece);
	}
	if (piece != NULL) {
		piece->size -= size;
		if (piece->fd == -1)
			piece->data += size;
	}
}

/* This and write_pieces return as write(2) does. */
static ssize_t
write_parts(struct mq_connection *c, struct iovec *parts, size_t count,
    bool more)
{
	ssize_t n;

	if (!c->output.was_reset) {
		n = mq_client_stream_write(&c->transport, parts, count, more);
		if (n != -1 || (errno != EPIPE && errno != ECONNRESET) ||
		    !c->server->protocol->reads_after_reset)
			return n;
		c->output.was_reset = true;
	}
	for (n = 0; count > 0; count--)
		n += (ssize_t)parts[count - 1].iov_len;
	return n;
}

static ssize_t
write_pieces(struct mq_connection *c)
{
	struct mq_output_piece *piece = TAILQ_FIRST(&c->output.pieces);
	struct iovec parts[PARTS_MAX];
	size_t count = 0;
	ssize_t n;

	if (piece->fd != -1) {
		n = sendfile(c->transport.stream.out, piece->fd, &piece->offset,
		    piece->size);
		if (n == 0) /* the file has shrunk */
			errno = EIO;
		return n == 0 ? -1 : n;
	}
	for (; piece != NULL && piece->fd == -1 && count < PARTS_MAX;
	     piece = TAILQ_NEXT(piece, link))
		parts[count++] = (struct iovec){ mq_unconst(piece->data),
			piece->size };
	return write_parts(c, parts, count, piece != NULL);
}

/* Returns how many bytes a write has sent. */
static size_t
note_write(struct mq_connection *c, ssize_t n)
{
	struct mq_error why;

	if (n >= 0) {
		c->output.written += (size_t)n;
		c->moved += (size_t)n;
		c->write_us = c->server->now_us;
		return (size_t)n;
	}
	if (errno == EAGAIN) {
		c->output.blocked = true;
	} else if (errno != EINTR) {
		mq_client_stream_explain(&c->transport, "send to", &why);
		mq_connection_abort(c, &why);
	}
	return 0;
}

/* The usual case, which needs no piece. */
static void
send_tail(struct mq_connection *c)
{
	struct mq_output_state *const out = &c->output;
	struct iovec part = { out->tail.data, out->tail.size };
	size_t sent;

	c->write_us = c->server->now_us;
	sent = note_write(c, write_parts(c, &part, 1, false));
	if (sent == out->tail.size) {
		out->before_tail += sent;
		free_tail(c);
	} else {
		mq_output_seal(c);
		remove_sent(c, sent);
	}
}

static size_t
room_bytes(const struct mq_connection *c)
{
	const struct mq_memory *const m = &c->server->memory;
	const size_t spare = m->limit - mq_min(m->used, m->limit);

	return mq_min(mq_max(spare / ROOM_SHARES, ROOM_MIN), ROOM_MAX);
}

void
mq_output_send(struct mq_connection *c)
{
	struct mq_output_state *const out = &c->output;
	bool is_full;

	mq_websocket_frame(c, 0);
	count_additions(c);
	if (!out->blocked && !c->broken && !c->lent) {
		if (!TAILQ_EMPTY(&out->pieces))
			mq_output_seal(c);
		else if (c->stage == MQ_OPEN && out->tail.size > 0)
			send_tail(c);
		else
			free_tail(c);
		while (!TAILQ_EMPTY(&out->pieces) && !out->blocked &&
		    !c->broken)
			remove_sent(c, note_write(c, write_pieces(c)));
	}
	is_full = mq_output_unsent(c) >= room_bytes(c);
	if (!is_full || !out->was_full)
		out->reply_start = mq_connection_counts(c).added;
	out->was_full = is_full;
}

/* Messages stop when the connection has no room, so what is added after that is
 * replies.  Counting only those lets a client acknowledge while a large message
 * is on its way to it. */
bool
mq_output_has_replies_unread(const struct mq_connection *c)
{
	return mq_connection_counts(c).added - c->output.reply_start >=
	    room_bytes(c);
}

/* Room. */

static bool
has_room(struct mq_connection *c)
{
	if (c->stage != MQ_OPEN || c->output.was_reset)
		return false;
	count_additions(c);
	if (mq_output_unsent(c) >= room_bytes(c) ||
	    c->login.resume_us > c->server->now_us)
		return false;
	if (!mq_memory_is_spent(c->server))
		return c->stage == MQ_OPEN;
	/* The latest to wait is served first.  So a client that reads what it
	 * is sent stays ahead of any number that have waited since they
	 * stalled. */
	mq_list_add_first(c, MQ_LIST_AWAITS_MEMORY);
	return false;
}

bool
mq_connection_has_room(struct mq_connection *c)
{
	if (has_room(c))
		return true;
	c->output.wants_room = true;
	mq_connection_touch(c);
	return false;
}

void
mq_connection_await_room(struct mq_connection *c, struct mq_room_waiter *waiter,
    bool waiting)
{
	if (waiter->waiting == waiting)
		return;
	waiter->waiting = waiting;
	if (waiting) {
		TAILQ_INSERT_TAIL(&c->output.waiters, waiter, link);
		mq_connection_touch(c);
	} else {
		TAILQ_REMOVE(&c->output.waiters, waiter, link);
	}
}

bool
mq_output_is_ready(struct mq_connection *c)
{
	return (c->output.wants_room || !TAILQ_EMPTY(&c->output.waiters)) &&
	    has_room(c);
}

/* A waiter that waits again goes to the back, so they take turns. */
void
mq_output_notify(struct mq_connection *c)
{
	struct mq_output_state *const out = &c->output;
	struct mq_room_waiter *waiter;
	size_t count = 0;

	if (out->wants_room) {
		out->wants_room = false;
		if (c->server->protocol->writable != NULL)
			c->server->protocol->writable(c);
	}
	TAILQ_FOREACH (waiter, &out->waiters, link)
		count++;
	while (count-- > 0 && (waiter = TAILQ_FIRST(&out->waiters)) != NULL &&
	    has_room(c)) {
		mq_connection_await_room(c, waiter, false);
		waiter->writable(waiter);
	}
}

void
mq_output_discard(struct mq_connection *c)
{
	remove_sent(c, SIZE_MAX);
	free_tail(c);
	c->output.blocked = false;
	mq_list_remove(c, MQ_LIST_AWAITS_MEMORY);
}
