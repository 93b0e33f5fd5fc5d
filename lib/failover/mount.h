/* Detecting that a store's disk has been unmounted, or mounted again. */
#ifndef MQ_FAILOVER_MOUNT_H
#define MQ_FAILOVER_MOUNT_H

#include "log/dir.h"

/* Initialize to zeros before the first check. */
struct mq_mount {
	bool known, nested;
	dev_t outer; /* the file system that contains the mount point */
};

/* Fail if the store's disk has been unmounted: that is, if the path is now on
 * the file system that held its mount point at the first check.  The path need
 * not exist. */
int mq_mount_check(struct mq_mount *mount, const char *path,
    struct mq_error *e);

/* Does the open directory's path still lead to that same directory? */
bool mq_mount_is_at_path(const struct mq_dir *dir);

#endif
