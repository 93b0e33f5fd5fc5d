/* The operations of mq_submit.h on a remote store, and what lets a program wait
 * for messages without a thread. */
#ifndef MQ_CLIENT_REMOTE_PERFORM_H
#define MQ_CLIENT_REMOTE_PERFORM_H

#include "client/remote.h"

/* What to wait for, while long polls are open.  Start it with due_us at
 * MQ_NEVER. */
struct mq_wait_set {
	struct mq_buf fds; /* struct pollfd */
	int64_t due_us;	   /* look again then, even if none is readable */
};

/* The result of starting to wait. */
enum mq_wait_state {
	MQ_WAITING,
	MQ_READY,      /* there may be messages already */
	MQ_UNREACHABLE /* a server is down, so nothing is known */
};

/* Prepare a handle for its next user, for whom a lost server may be back.  With
 * drain, wait for the pending replies.  Returns false if the handle has failed
 * for good. */
bool mq_remote_settle(struct mq *mq, bool drain);

/* Add the connection to the set. */
void mq_wait_set_add(struct mq_wait_set *set, const struct mq_remote *r);

/* Do an operation, except that an MQ_OP_READ does not wait. */
int mq_remote_perform_now(struct mq *mq, struct mq_op *op, struct mq_error *e);

/* After an MQ_OP_READ has found nothing, open a long poll that ends when it may
 * find more.  Any later request ends the poll too. */
void mq_remote_start_read_wait(struct mq *mq, const struct mq_op *op,
    struct mq_wait_set *set);

/* Do an operation with a driver's two functions above, and wait for messages
 * until its deadline. */
typedef int mq_perform_now_fn(struct mq *, struct mq_op *, struct mq_error *);
typedef void mq_read_wait_fn(struct mq *, const struct mq_op *,
    struct mq_wait_set *);
int mq_perform_waiting(struct mq *mq, struct mq_op *op,
    mq_perform_now_fn *perform, mq_read_wait_fn *start_wait,
    struct mq_error *e);

/* Whether an MQ_OP_READ that has succeeded has a reason to wait. */
static inline bool
mq_read_found_nothing(const struct mq_op *op)
{
	return op->type == MQ_OP_READ && op->queues.message_count == 0;
}

/* Do an operation with the requests of the first release, for a server that
 * does not know PERFORM.  In remote_fallback.c. */
int mq_remote_fall_back(struct mq_remote *r, struct mq_op *op,
    struct mq_error *e);

#endif
