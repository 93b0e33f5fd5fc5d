/* Keeping the users of a machine from reading around a server's access file. */
#ifndef MQ_SERVER_STORE_PRIVACY_H
#define MQ_SERVER_STORE_PRIVACY_H

#include "base/error.h"

/* Fails with EX_CONFIG if the store's directory is open to other users.  One
 * that does not exist passes, as mq creates it private. */
int mq_store_privacy_check(const char *directory, struct mq_error *e);

#endif
