/* Keeping local users from bypassing a server's access file by reading the
 * store's files directly. */
#ifndef MQ_SERVER_STORE_PRIVACY_H
#define MQ_SERVER_STORE_PRIVACY_H

#include "base/error.h"

/* Fails with EX_CONFIG if other users can access the store's directory.  A
 * missing directory passes, since mq creates it private. */
int mq_store_privacy_check(const char *directory, struct mq_error *e);

#endif
