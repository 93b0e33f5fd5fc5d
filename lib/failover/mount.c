#include "failover/mount.h"

#include <sys/stat.h>

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

#include <bsd/string.h>

/* Resolve and stat the path or, if it is missing, its nearest existing
 * ancestor. */
static int
find_existing(const char *path, char found[PATH_MAX], struct stat *st)
{
	char copy[PATH_MAX];
	char *rest = copy;

	(void)strlcpy(copy, path, sizeof(copy));
	while (realpath(rest, found) == NULL) {
		if (errno != ENOENT || strcmp(rest, ".") == 0)
			return -1;
		rest = dirname(rest);
	}
	return stat(found, st);
}

/* Other errors are ignored here, since opening the store reports them. */
int
mq_mount_check(struct mq_mount *mount, const char *path, struct mq_error *e)
{
	char found[PATH_MAX];
	struct stat own, above;

	if (find_existing(path, found, &own) == -1)
		return 0;
	for (char *rest = found; !mount->known;) {
		rest = dirname(rest);
		if (stat(rest, &above) == -1)
			return 0;
		mount->outer = above.st_dev;
		mount->nested = above.st_dev != own.st_dev;
		mount->known = mount->nested || strcmp(rest, "/") == 0;
	}
	if (mount->nested && own.st_dev == mount->outer)
		return mq_refuse(e, EX_TEMPFAIL,
		    "open store %s: its disk is no longer mounted", path);
	return 0;
}

bool
mq_mount_is_at_path(const struct mq_dir *dir)
{
	struct stat opened, named;

	return fstat(dir->fd, &opened) == 0 && stat(dir->path, &named) == 0 &&
	    opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}
