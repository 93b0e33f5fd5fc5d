/* A driver that wraps a store and applies one user's rights, by the rules of
 * mq-access(5).  The core gives it to tasks.  Requests do not pass through it,
 * and are checked when they are submitted. */
#ifndef MQ_SERVER_AUTHORIZE_H
#define MQ_SERVER_AUTHORIZE_H

#include "auth/access.h"
#include "mq.h"

/* Create a handle that checks each call and passes it on to inner.  It does not
 * support maintenance or replication.  The user and inner must outlive it. */
int mq_authorized_open(struct mq **opened, struct mq *inner,
    const struct mq_user *user, struct mq_error *e);

/* Free the wrapper and return inner.  Everything opened from the wrapper must
 * be closed first. */
struct mq *mq_authorized_unwrap(struct mq *mq);

#endif
