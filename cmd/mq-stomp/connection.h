/* A client's bytes, both ways, with heart-beats and quotas.  Only the
 * connection's thread touches the stream.  It leaves whatever may be slow to
 * other threads, and keeps the output moving while it waits for them. */
#ifndef STOMP_LINK_H
#define STOMP_LINK_H

#include "server/login.h"

struct link {
	const struct mq_guest *guest;
	struct mq_quota *quota;
	int wake_fd;
	int64_t beat_us;     /* the longest that we are silent; or 0 */
	int64_t patience_us; /* and that the client may be */
	int64_t said_us, heard_us, resume_us;
	struct mq_buf in;
	struct mq_buf sending;
	size_t sent;	/* of that */
	bool beating;	/* it is only a heart-beat */
	size_t replies; /* bytes of out that this thread has added */

	/* It is called with the lock, when output has moved. */
	void (*progress)(void *arg);
	void *arg;

	pthread_mutex_t lock; /* for the rest, and for the subscriptions */
	struct mq_buf out;
	uint64_t queued, written; /* bytes, in all */
	bool deaf;		  /* no more can be written */
	struct mq_error failure;  /* of another thread, if it has a status */
};

int link_open(struct link *l, const struct mq_guest *guest, struct mq_error *e);
void link_close(struct link *l);

/* From any thread, with the lock. */
bool link_has_room(const struct link *l);
void link_queue(struct link *l, const struct mq_buf *frames);
void link_wake(struct link *l);

/* The rest are for the connection's thread, without the lock. */
void link_reply(struct link *l, const struct mq_buf *frames);

/* Fail if another thread has. */
int link_check(struct link *l, struct mq_error *e);

/* Add to the input.  Returns 1, or 0 at its end.  It fails with the code
 * ESHUTDOWN if the gateway is stopping, and ETIMEDOUT at the deadline. */
int link_read(struct link *l, int64_t deadline_us, struct mq_error *e);

/* Until *done, which is set with the lock and then link_wake. */
void link_await(struct link *l, const bool *done);

/* Run a task in a thread of its own, and wait for it. */
int link_run(struct link *l, int (*task)(void *, struct mq_error *), void *arg,
    struct mq_error *e);

/* Give the client a little while to take what has been queued. */
void link_drain(struct link *l);

/* End the output, and give it as long to hang up. */
void link_linger(struct link *l);

/* Empty a buffer, and let go of it if some large frame has stretched it. */
void buffer_reset(struct mq_buf *b);

#endif
