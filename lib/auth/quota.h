/* Enforcing a user's quotas of connections and bytes per second.  Their state
 * is kept with the store, so they apply across all the processes that serve the
 * user, however those were started. */
#ifndef MQ_AUTH_QUOTA_H
#define MQ_AUTH_QUOTA_H

#include "auth/access.h"
#include "log/dir.h"

struct mq_quota;

/* Count a new connection, or fail with EX_TEMPFAIL if the user has too many.
 * For a user with no limits *quota is NULL, which the other functions accept.
 * dir must outlive the quota. */
int mq_quota_open(struct mq_quota **quota, const struct mq_dir *dir,
    const struct mq_user *user, struct mq_error *e);

/* Charge the user for some bytes, and set *resume_us to the steady time when
 * the client may continue.  If earlier charges already delay the user past the
 * deadline, charge nothing and fail with EX_TEMPFAIL. */
int mq_quota_charge(struct mq_quota *q, uint64_t bytes, int64_t deadline_us,
    int64_t *resume_us, struct mq_error *e);

void mq_quota_close(struct mq_quota *q);

#endif
