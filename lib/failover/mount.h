/* Noticing that a store's disk has been unmounted, or mounted again. */
#ifndef MQ_FAILOVER_MOUNT_H
#define MQ_FAILOVER_MOUNT_H

#include "log/dir.h"

/* All zeros before the first check. */
struct mq_mount {
	bool known, nested;
	dev_t outer; /* the file system on which the store's is mounted */
};

/* Fail if the path, which need not exist, is now on the file system that held
 * its mount point at the first check. */
int mq_mount_check(struct mq_mount *mount, const char *path,
    struct mq_error *e);

/* Does the directory's path still lead to it? */
bool mq_mount_is_at_path(const struct mq_dir *dir);

#endif
