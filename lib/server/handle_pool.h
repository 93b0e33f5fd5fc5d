/* A gateway's handles that nobody is using, and the thread that flushes them in
 * time. */
#ifndef MQ_SERVER_HANDLE_POOL_H
#define MQ_SERVER_HANDLE_POOL_H

#include "server/gateway_store.h"

/* A server flushes by itself, but tells only in its next answer.  A handle that
 * has been idle so long asks, or it would be in doubt if the server died. */
#define MQ_CONFIRM_US MQ_SECOND

/* A handle that has been idle so long is closed.  It may keep deleted files on
 * the disk, or a failed disk from being unmounted. */
#define MQ_REST_US (10 * MQ_SECOND)

enum mq_loan {
	MQ_LOAN_PLAIN, /* it owes no flush, so the borrower may sleep */
	MQ_LOAN_BRIEF, /* it may owe one: give it back without waiting */

	/* Plain, and for figures: in a cluster it does not wait for a broker
	 * group that is down. */
	MQ_LOAN_HASTY
};

struct mq_spares;

/* The store must outlive it.  Closing flushes what is owed. */
int mq_spares_open(struct mq_spares **opened, struct mq_gateway_store *store,
    struct mq_error *e);
int mq_spares_close(struct mq_spares *s, struct mq_error *e);

/* From any thread.  A flush that fails later is told to the observer. */
int mq_spares_take(struct mq_spares *s, enum mq_loan loan, struct mq **mq,
    struct mq_error *e);
void mq_spares_put(struct mq_spares *s, struct mq *mq);

/* Close every handle that is not lent, as when the store has been replaced. */
void mq_spares_clear(struct mq_spares *s);

#endif
