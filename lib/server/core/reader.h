/* A consumer that reads in order for a client, at the pace at which the client
 * takes its messages. */
#ifndef MQ_SERVER_CORE_READER_H
#define MQ_SERVER_CORE_READER_H

#include "server/core/connection.h"

struct mq_reader;

struct mq_reader_calls {
	/* Call mq_reader_fetch until it returns 0, now or later.  The first
	 * call also means that the consumer is open. */
	void (*ready)(void *arg);

	/* The reader has failed, and can only be closed. */
	void (*failed)(void *arg, const struct mq_error *why);

	/* Optional: a commit is as durable as the options ask. */
	void (*committed)(void *arg);
};

/* Start opening a consumer with the connection's rights, or with the server's
 * if c is NULL.  The options are copied, with all that they point to.  Returns
 * NULL if memory is short. */
struct mq_reader *mq_reader_open(struct mq_server *server,
    struct mq_connection *c, const struct mq_consumer_options *options,
    const struct mq_reader_calls *calls, void *arg, struct mq_error *e);

/* As mq_fetch.  It also returns 0 while the connection has no room, and when
 * the reader has had its share of this turn.  After 0, ready is called again
 * unless the state is MQ_FINISHED.  The batch stays valid until the next call.
 */
int mq_reader_fetch(struct mq_reader *r, struct mq_batch *batch,
    struct mq_error *e);
enum mq_fetch_state mq_reader_state(const struct mq_reader *r);

/* In place of mq_reader_fetch and mq_next: returns 1 with the next message,
 * which is valid until the next call, or 0 as mq_reader_fetch does. */
int mq_reader_next(struct mq_reader *r, struct mq_message *message,
    struct mq_error *e);

/* As mq_pause.  Call it on stopping before a call has returned 0, so that the
 * reader holds no frame meanwhile. */
void mq_reader_pause(struct mq_reader *r);

/* The consumer, for mq_next, mq_done and mq_alive. */
struct mq_consumer *mq_reader_consumer(const struct mq_reader *r);

/* The reader's copy of the options, with the bookmarks and the count of missed
 * messages as the consumer has left them. */
const struct mq_consumer_options *mq_reader_options(const struct mq_reader *r);

/* Store the offsets given to mq_done.  Call it only between batches. */
void mq_reader_commit(struct mq_reader *r);

/* Close the reader, after any commit that was asked for.  No callback follows.
 * It may be called from one, and accepts NULL. */
void mq_reader_close(struct mq_reader *r);

#endif
