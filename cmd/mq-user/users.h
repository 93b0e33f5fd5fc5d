/* What mq-user prints. */
#ifndef MQ_USER_USERS_H
#define MQ_USER_USERS_H

#include "auth/access.h"

/* List the users in the order of the file, without their hashes. */
int mq_print_users(const struct mq_access *access, bool json,
    struct mq_error *e);

/* Print a credentials file, with a section for url unless that is NULL.  If
 * standard output is a file that everyone can read, it is first made
 * private. */
int mq_print_credentials(const char *url, const char *user, const char *secret,
    struct mq_error *e);

#endif
