/*
 * Refusing stores on network file systems.  The processes that use a store
 * coordinate through shared memory, which such a file system does not share
 * between machines.
 */
#ifndef MQ_LOG_NETWORK_FS_H
#define MQ_LOG_NETWORK_FS_H

#include "base/error.h"

/* Fails with EX_CONFIG if the path is on a network file system, or would be
 * created on one, unless $MQ_ALLOW_NETWORK_FS allows it. */
int mq_network_fs_check(const char *path, struct mq_error *e);

#endif
