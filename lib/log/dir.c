#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "log/create.h"
#include "log/dir.h"
#include "log/error_codes.h"
#include "log/mapping.h"

#define REMOVE_DEPTH_MAX 8 /* directory levels that a removal descends */

/* A name split into the directory that holds it and its last part. */
struct parent_dir {
	int fd;
	char name[MQ_PATH_SIZE];
	const char *leaf;
};

static int
sync_parent(const char *path)
{
	int fd, parent, rc;

	if ((fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) == -1)
		return -1;
	parent = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	mq_close_fd(&fd);
	if (parent == -1)
		return errno == EACCES ? 0 : -1; /* not readable */
	rc = fsync(parent);
	mq_close_fd(&parent);
	return rc;
}

/*
 * Whether we are root with another user's $HOME, as under sudo -E, and the
 * parent directory belongs to that user.  The new directory must then be the
 * user's too: a ~/.local owned by root would lock them out.
 */
static bool
is_in_users_home(const struct stat *parent)
{
	const char *const home = getenv("HOME");
	struct stat st;

	return geteuid() == 0 && parent->st_uid != 0 && home != NULL &&
	    (parent->st_mode & S_ISVTX) == 0 && stat(home, &st) == 0 &&
	    st.st_uid == parent->st_uid;
}

/*
 * Create a directory with mode 0700, whatever the umask, and sync its parent.
 */
static int
make_private_dir(const char *path, const struct stat *parent)
{
	const bool for_user = is_in_users_home(parent);
	struct stat st;
	int rc;

	if (for_user)
		mq_act_as(parent->st_uid, parent->st_gid);
	if ((rc = mkdir(path, S_IRWXU)) == 0 && (rc = stat(path, &st)) == 0 &&
	    (st.st_mode & S_IRWXU) != S_IRWXU)
		rc = chmod(path, S_IRWXU | (st.st_mode & S_ISGID));
	if (for_user)
		mq_act_as_self();
	return rc == 0 ? sync_parent(path) : -1;
}

/* Like mkdir -p, but each new directory has mode 0700 and is synced. */
static int
make_path(char *path, struct mq_error *e)
{
	struct stat parent;

	if (stat(path[0] == '/' ? "/" : ".", &parent) == -1)
		return mq_fail(e, errno, "create %s", path);
	for (char *end = path; *end != '\0';) {
		char saved;

		end = strchrnul(end + 1, '/');
		saved = *end;
		*end = '\0';
		if ((make_private_dir(path, &parent) == -1 &&
			errno != EEXIST) ||
		    stat(path, &parent) == -1)
			return mq_fail(e, errno, "create %s", path);
		*end = saved;
	}
	return 0;
}

int
mq_dir_open(struct mq_dir *dir, const char *path, bool create,
    struct mq_error *e)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	struct stat st;

	*dir = (struct mq_dir){ .fd = -1, .path = strdup(path), .origin = -1 };
	if (dir->path == NULL ||
	    (path[0] != '/' &&
		(dir->origin = open(".", O_PATH | O_CLOEXEC)) == -1))
		return mq_fail(e, errno, "open store %s", path);
	dir->fd = open(path, flags);
	if (dir->fd == -1 && errno == ENOENT && create) {
		if (make_path(dir->path, e) == -1)
			return -1;
		dir->fd = open(path, flags);
	}
	if (dir->fd == -1 && errno == ENOTDIR && stat(path, &st) == 0 &&
	    S_ISSOCK(st.st_mode))
		return mq_refuse(e, EX_USAGE,
		    "store \"%s\" is a socket; did you mean unix:%s", path,
		    path);
	if (dir->fd == -1 || fstat(dir->fd, &st) == -1)
		return mq_fail(e, errno, "open store %s", path);
	dir->sticky = (st.st_mode & S_ISVTX) != 0;
	dir->ours = st.st_uid == geteuid();
	return 0;
}

void
mq_dir_close(struct mq_dir *dir)
{
	mq_close_fd(&dir->fd);
	if (dir->path != NULL)
		mq_close_fd(&dir->origin);
	free(dir->path);
	dir->path = NULL;
}

int
mq_dir_fail_replaced(const struct mq_dir *dir, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, MQ_REPLACED,
	    "store %s was deleted or replaced while in use; start again",
	    dir->path);
	return -1;
}

int
mq_dir_check_path(const struct mq_dir *dir, uint64_t *changed_ns,
    struct mq_error *e)
{
	const unsigned int mask = STATX_INO | STATX_CTIME;
	const int saved = errno;
	char path[PATH_MAX + sizeof("/format")];
	struct statx st;
	bool found, gone;

	if (dir->format_inode == 0)
		return 0;
	(void)snprintf(path, sizeof(path), "%s/format", dir->path);
	/*
	 * If we may no longer search the path, ask our open directory instead.
	 */
	found = statx(dir->origin, path, 0, mask, &st) == 0 ||
	    (errno != ENOENT && errno != ENOTDIR &&
		statx(dir->fd, "format", 0, mask, &st) == 0);
	gone = found ? st.stx_ino != dir->format_inode ||
		makedev(st.stx_dev_major, st.stx_dev_minor) !=
		    dir->format_device :
		       errno == ENOENT || errno == ENOTDIR;
	if (found && changed_ns != NULL)
		*changed_ns = (uint64_t)st.stx_ctime.tv_sec * 1000000000 +
		    st.stx_ctime.tv_nsec;
	errno = saved;
	return gone ? mq_dir_fail_replaced(dir, e) : 0;
}

int
mq_dir_check_mappings(const struct mq_dir *dir, struct mq_error *e)
{
	return dir->control == NULL ? 0 :
				      mq_mapping_check(dir->control, dir, e);
}

/*
 * Check that it is safe to change files.  If the store has been replaced by a
 * new one in the same directory, the locks that we hold do not protect it.
 */
static int
check_may_change(const struct mq_dir *dir, struct mq_error *e)
{
	if (mq_dir_check_path(dir, NULL, e) == -1)
		return -1;
	return mq_dir_check_mappings(dir, e);
}

/* Like mq_file_fail, but report a deleted or replaced store as such. */
static int
fail_file_op(const struct mq_dir *dir, const char *verb, const char *name,
    struct mq_error *e)
{
	if (errno == ENOENT && mq_dir_check_path(dir, NULL, e) == -1)
		return -1;
	return mq_file_fail(e, dir, verb, name);
}

/* Whether name is at the top level of a store whose directory is sticky. */
static bool
is_in_sticky_dir(const struct mq_dir *dir, const char *name)
{
	return dir->sticky && strchr(name, '/') == NULL;
}

static bool
is_draft(const char *name)
{
	const char *const dot = strrchr(name, '.');

	return dot != NULL &&
	    (strcmp(dot, ".new") == 0 || strcmp(dot, ".old") == 0);
}

static int
open_at(const struct mq_dir *dir, int parent, const char *leaf, int flags)
{
	const bool create = (flags & O_CREAT) != 0;
	int fd;

	/* O_NONBLOCK, so that a FIFO left in a file's place cannot hang us. */
	flags = (flags & ~O_CREAT) | O_CLOEXEC | O_NONBLOCK |
	    (dir->ours ? 0 : O_NOFOLLOW);
	fd = openat(parent, leaf, flags);
	if (fd != -1 || errno != ENOENT || !create)
		return fd;
	fd = mq_create_like(dir->fd, parent, leaf, flags);
	return fd == -1 && errno == EEXIST ? openat(parent, leaf, flags) : fd;
}

static void
close_parent(const struct mq_dir *dir, struct parent_dir *parent_dir)
{
	if (parent_dir->fd != dir->fd)
		mq_close_fd(&parent_dir->fd);
}

/*
 * Open the directory that holds name, one component at a time so that
 * O_NOFOLLOW applies to each.  create is O_CREAT or 0.  Returns -1 and sets
 * errno on failure.  Release the result with close_parent.
 */
static int
open_parent(const struct mq_dir *dir, const char *name, int create,
    struct parent_dir *parent_dir)
{
	char *part = parent_dir->name, *slash;

	parent_dir->fd = dir->fd;
	parent_dir->leaf = part;
	(void)snprintf(part, MQ_PATH_SIZE, "%.*s", (int)strcspn(name, "/"),
	    name);
	if (snprintf(part, MQ_PATH_SIZE, "%s%s",
		dir->sticky && is_draft(part) ? "run/" : "",
		name) >= MQ_PATH_SIZE) {
		errno = ENAMETOOLONG;
		return -1;
	}
	for (; (slash = strchr(part, '/')) != NULL; part = slash + 1) {
		int fd;

		*slash = '\0';
		fd = open_at(dir, parent_dir->fd, part,
		    O_RDONLY | O_DIRECTORY | create);
		close_parent(dir, parent_dir);
		if ((parent_dir->fd = fd) == -1)
			return -1;
	}
	parent_dir->leaf = part;
	return 0;
}

/* Like open(2), for a name in the store. */
static int
open_name(const struct mq_dir *dir, const char *name, int flags)
{
	struct parent_dir parent_dir;
	int fd;

	if (dir->ours && !dir->sticky && (flags & O_CREAT) == 0)
		return open_at(dir, dir->fd, name, flags);
	if (open_parent(dir, name, flags & O_CREAT, &parent_dir) == -1)
		return -1;
	fd = open_at(dir, parent_dir.fd, parent_dir.leaf, flags);
	close_parent(dir, &parent_dir);
	return fd;
}

/*
 * Whether to check, after opening a file, that the store was not replaced.  A
 * process that has been stalled could otherwise write to a new store's file of
 * the same name.  Consume queues are exempt: they are opened too often, and
 * their entries are verified when read.
 */
static bool
needs_path_check(const char *name, int flags)
{
	return (flags & O_ACCMODE) != O_RDONLY &&
	    strncmp(name, "queues/", strlen("queues/")) != 0;
}

int
mq_file_open(const struct mq_dir *dir, const char *name, int flags,
    struct mq_error *e)
{
	const bool create = (flags & O_CREAT) != 0;
	struct stat st;
	int fd;

	if ((flags & O_TRUNC) != 0 && check_may_change(dir, e) == -1)
		return -1;
	fd = open_name(dir, name, flags & ~O_CREAT);
	if (fd == -1 && errno == ENOENT && create) {
		if (check_may_change(dir, e) == -1)
			return -1;
		fd = open_name(dir, name, flags);
	} else if (fd != -1 && needs_path_check(name, flags) &&
	    mq_dir_check_path(dir, NULL, e) == -1) {
		mq_close_fd(&fd);
		return -1;
	}
	if (fd != -1 && !create && is_in_sticky_dir(dir, name) &&
	    fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && st.st_size == 0) {
		mq_close_fd(&fd);
		errno = ENOENT;
	}
	return fd == -1 ? fail_file_op(dir, "open", name, e) : fd;
}

/* If the file is on btrfs, get its inode flags and return true. */
static bool
get_btrfs_flags(int fd, int *flags)
{
	struct statfs fs;

	return fstatfs(fd, &fs) == 0 &&
	    (uint32_t)fs.f_type == BTRFS_SUPER_MAGIC &&
	    ioctl(fd, FS_IOC_GETFLAGS, flags) == 0;
}

bool
mq_file_is_copied_on_write(int fd)
{
	int flags;

	return get_btrfs_flags(fd, &flags) && (flags & FS_NOCOW_FL) == 0;
}

/*
 * Errors are ignored: with copy-on-write left on, a full disk still causes only
 * an error, not damage.
 */
void
mq_file_write_in_place(int fd)
{
	int flags;

	if (!get_btrfs_flags(fd, &flags) || (flags & FS_NOCOW_FL) != 0)
		return;
	flags = (flags & ~FS_COMPR_FL) | FS_NOCOW_FL;
	(void)ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

static int
sync_directory_of(const struct mq_dir *dir, const char *name,
    struct mq_error *e)
{
	struct parent_dir parent_dir;
	int rc = 0;

	if (open_parent(dir, name, 0, &parent_dir) == -1 ||
	    fsync(parent_dir.fd) == -1)
		rc = mq_file_fail(e, dir, "sync the directory of", name);
	close_parent(dir, &parent_dir);
	return rc;
}

int
mq_file_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, size_t spare, bool durable, struct mq_error *e)
{
	char draft[MQ_PATH_SIZE];
	struct mq_error ignored;
	int fd, rc = -1;

	(void)snprintf(draft, sizeof(draft), "%s.new", name);
	fd = mq_file_open(dir, draft, O_RDWR | O_CREAT, e);
	if (fd == -1)
		return -1;
	if (!durable)
		mq_file_write_in_place(fd);
	/*
	 * Truncate after writing, not before: the draft may be a spare file
	 * from the reserve, whose blocks we need.
	 */
	if (mq_write_at(fd, content, 0) == -1 ||
	    ftruncate(fd, (off_t)(content.size + spare)) == -1 ||
	    (spare > 0 &&
		(errno = posix_fallocate(fd, (off_t)content.size,
		     (off_t)spare)) != 0) ||
	    (durable && fdatasync(fd) == -1))
		mq_error_set_errno(e, errno, "write %s/%s", dir->path, draft);
	else if (mq_file_rename(dir, draft, name, e) == 0)
		rc = durable ? sync_directory_of(dir, name, e) : 0;
	mq_close_fd(&fd);
	if (rc == -1)
		(void)mq_file_remove(dir, draft, &ignored);
	return rc;
}

/*
 * Copy a short text file over the file "to", in place.  The text is padded with
 * newlines to the old length and written in one write within a sector, so that
 * a crash leaves either the old content or the new.
 */
static int
overwrite_small_file(const struct mq_dir *dir, int from_fd, const char *to)
{
	char text[4 * MQ_KIB];
	int fd = open_name(dir, to, O_RDWR | O_CREAT), rc = -1;
	struct stat st;
	ssize_t size;

	memset(text, '\n', sizeof(text));
	if (fd != -1 && fstat(fd, &st) == 0 &&
	    (size = mq_read_at(from_fd, text, sizeof(text), 0)) != -1) {
		const size_t padded = (size_t)mq_max((uint64_t)size,
		    mq_min((uint64_t)st.st_size, sizeof(text)));

		errno = EPERM;
		if ((size_t)size < sizeof(text) &&
		    mq_write_at(fd, mq_bytes_at(text, padded), 0) == 0 &&
		    ftruncate(fd, size) == 0)
			rc = fdatasync(fd);
	}
	mq_close_fd(&fd);
	return rc;
}

static int
move_entries(const struct mq_dir *dir, int from_fd, const char *from,
    const char *to, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int fd = mq_file_open(dir, to, O_RDONLY | O_DIRECTORY | O_CREAT, e);
	int rc = fd == -1 ? -1 : mq_dir_list(dir, from, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL)
		if (renameat(from_fd, name, fd, name) == -1)
			rc = mq_file_fail(e, dir, "rename", from);
	if (rc == 0 && (fsync(fd) == -1 || fsync(from_fd) == -1))
		rc = mq_file_fail(e, dir, "sync", to);
	mq_buf_free(&names);
	mq_close_fd(&fd);
	return rc;
}

/* Emulate a rename that the sticky bit forbids, by moving the content. */
static int
move_content(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e)
{
	int fd = mq_file_open(dir, from, O_RDONLY, e), rc = 0;
	struct stat st;

	if (fd == -1)
		return -1;
	if (fstat(fd, &st) == 0 && S_ISDIR(st.st_mode))
		rc = move_entries(dir, fd, from, to, e);
	else if (overwrite_small_file(dir, fd, to) == -1)
		rc = mq_file_fail(e, dir, "write", to);
	mq_close_fd(&fd);
	return rc == -1 ? -1 : mq_file_remove(dir, from, e);
}

int
mq_file_rename(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e)
{
	struct parent_dir old, new = { .fd = -1 };
	int rc = 0;

	if (check_may_change(dir, e) == -1)
		return -1;
	if (open_parent(dir, from, 0, &old) == -1 ||
	    open_parent(dir, to, O_CREAT, &new) == -1 ||
	    renameat(old.fd, old.leaf, new.fd, new.leaf) == -1)
		rc = errno == EPERM &&
			(is_in_sticky_dir(dir, from) ||
			    is_in_sticky_dir(dir, to)) ?
		    move_content(dir, from, to, e) :
		    fail_file_op(dir, "rename", from, e);
	close_parent(dir, &old);
	close_parent(dir, &new);
	return rc;
}

static int remove_at(int parent, const char *leaf, int depth);

/* empty_directory, remove_at and remove_content return 0 or an errno value. */
static int
empty_directory(int parent, const char *leaf, int depth) /* NOLINT: bounded */
{
	int fd = openat(parent, leaf,
	    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	const struct dirent *entry;
	DIR *stream;
	int code = 0;

	if (fd == -1 || (stream = fdopendir(fd)) == NULL) {
		mq_close_fd(&fd);
		return errno;
	}
	while (code == 0 && (entry = readdir(stream)) != NULL)
		if (strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			code = remove_at(fd, entry->d_name, depth - 1);
	(void)closedir(stream);
	return code;
}

static int
remove_at(int parent, const char *leaf, int depth) /* NOLINT: bounded */
{
	int code;

	if (unlinkat(parent, leaf, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR || depth == 0)
		return errno;
	/*
	 * A directory that another user had not finished creating is unreadable
	 * to us, but it is empty, so try to remove it anyway.
	 */
	code = empty_directory(parent, leaf, depth);
	if (code != 0 && code != EACCES)
		return code;
	if (unlinkat(parent, leaf, AT_REMOVEDIR) == 0)
		return 0;
	return code != 0 ? code : errno;
}

/* Emulate a removal that the sticky bit forbids, by emptying the file. */
static int
remove_content(const struct mq_dir *dir, const char *name)
{
	int fd = open_name(dir, name, O_WRONLY | O_TRUNC), code = 0;

	if (fd == -1 && errno == EISDIR)
		return empty_directory(dir->fd, name, REMOVE_DEPTH_MAX);
	if (fd == -1 || fdatasync(fd) == -1)
		code = errno;
	mq_close_fd(&fd);
	return code;
}

int
mq_file_remove(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	struct parent_dir parent_dir;

	/* Go on if a mapping failed for lack of space: removing frees space. */
	if (check_may_change(dir, e) == -1 && e->code != ENOSPC &&
	    e->code != EDQUOT)
		return -1;
	if (open_parent(dir, name, 0, &parent_dir) == 0)
		errno = remove_at(parent_dir.fd, parent_dir.leaf,
		    REMOVE_DEPTH_MAX);
	close_parent(dir, &parent_dir);
	if (errno == EPERM && is_in_sticky_dir(dir, name))
		errno = remove_content(dir, name);
	if (errno != 0 && errno != ENOENT)
		return mq_file_fail(e, dir, "remove", name);
	return 0;
}

int
mq_file_sync(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	int fd, rc = 0;

	if ((fd = mq_file_open(dir, name, O_RDONLY, e)) == -1)
		return -1;
	if (fsync(fd) == -1)
		rc = mq_file_fail(e, dir, "sync", name);
	mq_close_fd(&fd);
	return rc;
}

int
mq_dir_list(const struct mq_dir *dir, const char *name, struct mq_buf *names,
    struct mq_error *e)
{
	const struct dirent *entry;
	DIR *stream;
	int fd, rc;

	if ((fd = mq_file_open(dir, name, O_RDONLY | O_DIRECTORY, e)) == -1)
		return -1;
	if ((stream = fdopendir(fd)) == NULL) {
		mq_close_fd(&fd);
		return mq_file_fail(e, dir, "list", name);
	}
	while (errno = 0, (entry = readdir(stream)) != NULL)
		if (strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0 &&
		    strncmp(entry->d_name, MQ_CREATING_PREFIX,
			strlen(MQ_CREATING_PREFIX)) != 0)
			mq_buf_add(names, entry->d_name,
			    strlen(entry->d_name) + 1);
	rc = errno != 0 ? mq_file_fail(e, dir, "list", name) :
			  mq_buf_check(names, e);
	(void)closedir(stream);
	return rc;
}
