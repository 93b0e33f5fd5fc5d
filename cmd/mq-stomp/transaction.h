/* STOMP's transactions.  One is only in memory until its COMMIT, which makes a
 * transaction of the store out of its SENDs, and then gives its answers. */
#ifndef STOMP_TRANSACTION_H
#define STOMP_TRANSACTION_H

#include "subscription.h"

/* Each takes the name from the frame's header. */
int transaction_begin(struct session *s, const struct frame *f,
    struct mq_error *e);
int transaction_add_send(struct session *s, const struct frame *f,
    const struct send *send, struct mq_error *e);
int transaction_add_answer(struct session *s, const struct frame *f,
    const struct answer *answer, struct mq_error *e);
int transaction_end(struct session *s, const struct frame *f, bool commit,
    struct mq_error *e);

void transactions_abort(struct session *s);

/* commit.c: store all of some packed sends, or none. */
int commit_sends(struct mq_gateway *gateway, struct mq_bytes sends,
    struct mq_error *e);

/* The thread that aborts what a gateway that died in a commit has left. */
int sweeper_start(void *arg, struct mq_error *e);
void sweeper_stop(void *arg);

#endif
