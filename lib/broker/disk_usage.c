/* mq_disk_usage for a local store: its disk usage, as du(1) counts it, and the
 * free space. */
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "broker/broker.h"

/* A store's own directories, with the stores in lost/, go less deep than this.
 */
#define DEPTH_MAX 16

/* Add the bytes allocated to a directory and everything below it.  Skips what
 * mq-gc has just removed, and what this user may not read.  On failure, returns
 * -1 and sets errno. */
static int /* NOLINTNEXTLINE: the depth is bounded */
add_usage(int parent_fd, const char *name, int depth, uint64_t *bytes)
{
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *const list = fd == -1 ? NULL : fdopendir(fd);
	const struct dirent *entry;
	struct stat st;
	int code;

	if (list == NULL) {
		mq_close_fd(&fd);
		return errno == ENOENT || errno == EACCES ? 0 : -1;
	}
	for (errno = 0; (entry = readdir(list)) != NULL; errno = 0) {
		if (strcmp(entry->d_name, "..") == 0 ||
		    fstatat(fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == -1)
			continue;
		if (S_ISREG(st.st_mode) || strcmp(entry->d_name, ".") == 0)
			*bytes += 512 * (uint64_t)st.st_blocks;
		else if (S_ISDIR(st.st_mode) && depth < DEPTH_MAX &&
		    add_usage(fd, entry->d_name, depth + 1, bytes) == -1)
			break;
	}
	code = errno;
	(void)closedir(list);
	errno = code;
	return code == 0 ? 0 : -1;
}

int
mq_local_disk_usage(struct mq *mq, struct mq_disk_usage *space,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &mq->store.dir;
	uint64_t used_bytes = 0;
	struct statvfs fs;

	if (fstatvfs(dir->fd, &fs) == -1 ||
	    add_usage(dir->fd, ".", 0, &used_bytes) == -1)
		return mq_fail(e, errno, "measure %s", dir->path);
	*space = (struct mq_disk_usage){ used_bytes,
		(uint64_t)fs.f_bavail * fs.f_frsize };
	return 0;
}
