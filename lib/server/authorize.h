/* A store as one user of a gateway may use it, by the rules of mq-access(5). */
#ifndef MQ_SERVER_AUTHORIZE_H
#define MQ_SERVER_AUTHORIZE_H

#include "auth/access.h"
#include "mq.h"

/* Make a handle that checks each call and passes it on to inner.  It has no
 * upkeep and no replication.  The user and inner must outlive it. */
int mq_guarded_open(struct mq **opened, struct mq *inner,
    const struct mq_user *user, struct mq_error *e);

/* Free it, once all that was opened from it is closed, and give inner back. */
struct mq *mq_guarded_unwrap(struct mq *mq);

#endif
