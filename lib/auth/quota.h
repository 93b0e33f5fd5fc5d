/* A user's quotas.  They are kept with the store, so that they hold across
 * all the processes that serve the user, however those were started. */
#ifndef MQ_AUTH_QUOTA_H
#define MQ_AUTH_QUOTA_H

#include "auth/access.h"
#include "log/dir.h"

struct mq_quota;

/* Count a connection, or fail with EX_TEMPFAIL.  It is NULL, which the others
 * accept, for a user with no limits.  The directory must outlive it. */
int mq_quota_open(struct mq_quota **quota, const struct mq_dir *dir,
    const struct mq_user *user, struct mq_error *e);

/* Pay for some bytes, and set when the client may go on, on the steady clock.
 * If the user's debt already reaches past the deadline, nothing is paid and it
 * fails with EX_TEMPFAIL. */
int mq_quota_charge(struct mq_quota *q, uint64_t bytes, int64_t deadline_us,
    int64_t *resume_us, struct mq_error *e);

void mq_quota_close(struct mq_quota *q);

#endif
