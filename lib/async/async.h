/* The part of mq_submit.h that is the same for every kind of store, and the
 * engine that does the rest.
 *
 * mq_submit checks an operation and the rights to it, and queues it.  The
 * engine takes it from the queue, carries it out, and calls mq_op_finish.
 * Meanwhile the operation's link and state are the engine's.  It may finish
 * operations in any order: those of a channel are put back in order here. */
#ifndef MQ_ASYNC_ASYNC_H
#define MQ_ASYNC_ASYNC_H

#include <stdatomic.h>

#include "mq_submit.h"

TAILQ_HEAD(mq_ops, mq_op);

/* These are called in the caller's thread.  Only close may block. */
struct mq_engine {
	/* Set async->state.  The store is opened only when it is needed. */
	int (*open)(struct mq_async *async, struct mq_error *e);

	/* Take submitted operations, including all the reads, do what can be
	 * done without waiting, and set async->due_us.  It is called at least
	 * twice in each turn of a server's loop, so with nothing to do it makes
	 * no system call. */
	void (*run)(struct mq_async *async);

	/* An operation that the engine has taken and not finished should stop
	 * waiting for messages.  mq_op_deadline is 0 already. */
	void (*cancel)(struct mq_async *async, struct mq_op *op);

	int (*close)(struct mq_async *async, struct mq_error *e);
};

struct mq_async {
	const struct mq_engine *engine;
	void *state;		   /* the engine's */
	struct mq_options options; /* owns its copy of the store's name */

	/* For a directory.  Once a store has been found, none is created, and a
	 * missing one is EX_UNAVAILABLE. */
	bool found;

	/* Submitted and valid, and not yet taken by the engine; oldest first.
	 * The writes include MQ_OP_FLUSH. */
	struct mq_ops writes, reads;
	struct mq_ops finished;
	uint64_t serial; /* of the last submitted */
	uint64_t taken;	 /* serial, as of the last run */

	unsigned int forks; /* see fork_guard.h */
	int64_t due_us;	    /* when run must be called again, or MQ_NEVER */

	/* An eventfd, which is also poll_fd unless the engine's open replaces
	 * that with an epoll descriptor of its own that includes it. */
	int wake_fd, poll_fd;
	atomic_bool woken; /* wake_fd is readable, or is about to be */
};

/* The engines for a directory, and for a server or a cluster. */
extern const struct mq_engine mq_local_engine, mq_network_engine;

int mq_async_create(struct mq_async **opened, const struct mq_engine *engine,
    const struct mq_options *options, struct mq_error *e);

/* In place of mq_submit: fail the operation, in its channel's order. */
void mq_submit_refused(struct mq_async *async, struct mq_op *op,
    const struct mq_error *why);

/* Have run called soon.  Any thread may call this. */
void mq_async_wake(struct mq_async *async);

/* Remove and return the first operation, or return NULL. */
struct mq_op *mq_ops_take(struct mq_ops *ops);

/* Give the result of an operation that is in no list: NULL, or an error, which
 * is copied.  For a unit, op is its first write. */
void mq_op_finish(struct mq_async *async, struct mq_op *op,
    const struct mq_error *failure);

/* Whether a write is behind one that failed, in a channel that stops on
 * failure. The second call also finishes such a write with ECANCELED; it must
 * be in no list.  The engine checks this just before it stores a write. */
bool mq_op_is_stopped(const struct mq_op *op);
bool mq_op_skip_if_stopped(struct mq_async *async, struct mq_op *op);

/* How long the operation may still wait for messages. */
static inline int64_t
mq_op_deadline(const struct mq_op *op)
{
	return op->internal.cancelled ? 0 : op->deadline_us;
}

static inline bool
mq_op_is_write(const struct mq_op *op)
{
	return op->type <= MQ_OP_FLUSH;
}

/* Check all that needs no store: the operation's form, its names and messages,
 * and the rights to what it names.  In check.c. */
int mq_op_check(const struct mq_op *op, struct mq_error *e);

#endif
