#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "rewrite.h"

#define RETRY_US (5 * MQ_MS) /* flock has no timeout of its own */
#define ACL "system.posix_acl_access"

static int
lock_directory(struct mq_rewrite *r, int64_t deadline_us, struct mq_error *e)
{
	char copy[PATH_MAX];
	const char *const dir = dirname(memcpy(copy, r->path, sizeof(copy)));

	if ((r->dir_fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) == -1)
		return mq_fail(e, errno, "open %s", dir);
	while (flock(r->dir_fd, LOCK_EX | LOCK_NB) == -1) {
		const int64_t now_us = mq_clock_steady_us();

		if (errno != EWOULDBLOCK || now_us >= deadline_us ||
		    mq_poll(NULL, 0, now_us + RETRY_US) == -1)
			return mq_fail(e, errno, "lock %s", dir);
	}
	return 0;
}

int
mq_rewrite_begin(struct mq_rewrite *r, const char *path, bool create,
    int64_t deadline_us, struct mq_error *e)
{
	struct stat st;

	*r = (struct mq_rewrite){ .dir_fd = -1, .fd = -1 };
	if (realpath(path, r->path) == NULL) {
		if (errno != ENOENT || !create)
			return mq_fail(e, errno, "open %s", path);
		if (strlcpy(r->path, path, PATH_MAX) >= PATH_MAX)
			return mq_fail(e, ENAMETOOLONG, "open %s", path);
	}
	if (lock_directory(r, deadline_us, e) == -1)
		return -1;
	r->fd = open(r->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (r->fd == -1 && errno == ENOENT && create)
		return 0;
	if (r->fd == -1 || fstat(r->fd, &st) == -1)
		return mq_fail(e, errno, "open %s", path);
	if (!S_ISREG(st.st_mode))
		return mq_refuse(e, EX_NOINPUT, "%s: not a regular file", path);
	return 0;
}

/* Copy the ACL.  If the old file has none, remove any that the new file
 * inherited from the directory. */
static int
copy_acl(int from, int to)
{
	char acl[XATTR_SIZE_MAX];
	const ssize_t size = fgetxattr(from, ACL, acl, sizeof(acl));

	if (size != -1)
		return fsetxattr(to, ACL, acl, (size_t)size, 0);
	if (errno == ENODATA && fremovexattr(to, ACL) == 0)
		return 0;
	return errno == ENODATA || errno == ENOTSUP ? 0 : -1;
}

static int
set_permissions(const struct mq_rewrite *r, int fd)
{
	struct stat st;

	if (fstat(r->fd == -1 ? r->dir_fd : r->fd, &st) == -1)
		return -1;
	if (r->fd == -1)
		return fchmod(fd, (st.st_mode & S_ISGID) != 0 ? 0640 : 0600);
	if (fchown(fd, st.st_uid, st.st_gid) == -1 || copy_acl(r->fd, fd) == -1)
		return -1;
	return fchmod(fd, st.st_mode & 07777);
}

int
mq_rewrite_commit(const struct mq_rewrite *r, struct mq_bytes text,
    struct mq_error *e)
{
	char draft[PATH_MAX + sizeof(".XXXXXX")];
	int fd, rc = 0;

	(void)snprintf(draft, sizeof(draft), "%s.XXXXXX", r->path);
	if ((fd = mkostemp(draft, O_CLOEXEC)) == -1)
		return mq_fail(e, errno, "create a file beside %s", r->path);
	if (set_permissions(r, fd) == -1)
		rc = mq_fail(e, errno, "keep the owner and mode of %s",
		    r->path);
	else if (mq_write_at(fd, text, 0) == -1 || fsync(fd) == -1 ||
	    rename(draft, r->path) == -1)
		rc = mq_fail(e, errno, "write %s", r->path);
	mq_close_fd(&fd);
	if (rc == -1)
		(void)unlink(draft);
	else if (fsync(r->dir_fd) == -1)
		rc = mq_fail(e, errno, "sync the directory of %s", r->path);
	return rc;
}

void
mq_rewrite_end(struct mq_rewrite *r)
{
	mq_close_fd(&r->fd);
	mq_close_fd(&r->dir_fd);
}
