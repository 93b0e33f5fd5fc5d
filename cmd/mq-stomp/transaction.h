/*
 * STOMP transactions.  A transaction exists only in memory until COMMIT, which
 * stores its SENDs as one transaction of the store and then submits its acks.
 */
#ifndef STOMP_TRANSACTION_H
#define STOMP_TRANSACTION_H

#include "subscription.h"

/* Each of these finds the transaction's name in the frame's header. */
int transaction_begin(struct stomp_session *s, const struct frame *f,
    struct mq_error *e);
int transaction_add_send(struct stomp_session *s, const struct frame *f,
    const struct send *send, struct mq_error *e);
int transaction_add_ack(struct stomp_session *s, const struct frame *f,
    const struct ack *ack, struct mq_error *e);
int transaction_end(struct stomp_session *s, const struct frame *f, bool commit,
    struct mq_error *e);

void transactions_abort(struct stomp_session *s);

/* commit.c.  Store packed sends atomically: all of them or none. */
int commit_sends(struct mq_gateway *gateway, struct mq_bytes sends,
    struct mq_error *e);

/* Start and stop the thread that aborts transactions left open by a gateway
 * that died during a commit. */
int sweeper_start(void *arg, struct mq_error *e);
void sweeper_stop(void *arg);

#endif
