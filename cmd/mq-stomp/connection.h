/*
 * A client's connection: buffered input and output, heart-beats and quotas.
 * Only the connection's thread touches the stream.  It gives slow work to other
 * threads, and keeps sending output while it waits for them.
 */
#ifndef STOMP_CONNECTION_H
#define STOMP_CONNECTION_H

#include "server/login.h"

struct stomp_connection {
	const struct mq_daemon_client *guest;
	struct mq_quota *quota;
	int wake_fd;
	/* Send a heart-beat after this long; 0 for never. */
	int64_t heartbeat_us;
	/* Drop a client silent for this long; 0 for never. */
	int64_t timeout_us;
	int64_t last_write_us, last_read_us, resume_us;
	struct mq_buf in;
	struct mq_buf sending;
	size_t sent;	   /* bytes of sending that have been written */
	bool is_heartbeat; /* sending holds only a heart-beat */
	size_t replies;	   /* bytes of out that the connection's thread added */

	/* Called with the lock held whenever output has made progress. */
	void (*progress)(void *arg);
	void *arg;

	pthread_mutex_t lock; /* protects the rest, and the subscriptions */
	struct mq_buf out;
	uint64_t queued, written; /* total bytes so far */
	bool write_closed;	  /* nothing more can be written */
	struct mq_error failure;  /* another thread's error, if status is set */
};

int connection_open(struct stomp_connection *conn,
    const struct mq_daemon_client *guest, struct mq_error *e);
void connection_close(struct stomp_connection *conn);

/* Any thread may call these, with the lock held. */
bool connection_has_room(const struct stomp_connection *conn);
void connection_queue(struct stomp_connection *conn,
    const struct mq_buf *frames);
void connection_wake(struct stomp_connection *conn);

/* Only the connection's thread may call the rest, without the lock. */
void connection_reply(struct stomp_connection *conn,
    const struct mq_buf *frames);

/* Fail if another thread has recorded a failure. */
int connection_check(struct stomp_connection *conn, struct mq_error *e);

/* Read more into the input buffer.  Returns 1, or 0 at end of input.  Fails
 * with the code ESHUTDOWN if the gateway is stopping, and with ETIMEDOUT at the
 * deadline or when the client's heart-beats stop. */
int connection_read(struct stomp_connection *conn, int64_t deadline_us,
    struct mq_error *e);

/* Keep sending output until *done is true.  The other thread sets *done under
 * the lock, and then calls connection_wake. */
void connection_await(struct stomp_connection *conn, const bool *done);

/* Run a task in a new thread, and keep sending output until it ends. */
int connection_run(struct stomp_connection *conn,
    int (*task)(void *arg, struct mq_error *e), void *arg, struct mq_error *e);

/* Send the queued output, waiting a short time at most. */
void connection_drain(struct stomp_connection *conn);

/* Shut down the output, and wait a short time for the client to close. */
void connection_linger(struct stomp_connection *conn);

/* Empty a buffer, freeing its memory if a large frame has made it grow. */
void buffer_reset(struct mq_buf *b);

#endif
