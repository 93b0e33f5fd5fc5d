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

#define DEEPEST 8 /* of the directories that are removed */

/* A name split into the directory that holds it and its last part. */
struct place {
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
		return errno == EACCES ? 0 : -1; /* a drop box: no way to */
	rc = fsync(parent);
	mq_close_fd(&parent);
	return rc;
}

/* Is this root with another user's $HOME, as under sudo -E, and is the parent
 * directory that user's?  A ~/.local of root's would lock the user out of it.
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

/* Mode 0700, even if the umask takes away some of the owner's permissions. */
static int
make_private(const char *path, const struct stat *parent)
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

/* As mkdir -p, but private and durable. */
static int
make_path(char *path, struct mq_error *e)
{
	struct stat parent;

	if (stat(path[0] == '/' ? "/" : ".", &parent) == -1)
		return mq_fail(e, errno, "create %s", path);
	for (char *end = path; *end != '\0';) {
		char held;

		end = strchrnul(end + 1, '/');
		held = *end;
		*end = '\0';
		if ((make_private(path, &parent) == -1 && errno != EEXIST) ||
		    stat(path, &parent) == -1)
			return mq_fail(e, errno, "create %s", path);
		*end = held;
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

/* It leaves errno as it was. */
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
	/* If the path cannot be searched, the directory itself says most. */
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

/* A new store may be in the same directory, and our locks are not on it. */
static int
check_may_change(const struct mq_dir *dir, struct mq_error *e)
{
	if (mq_dir_check_path(dir, NULL, e) == -1)
		return -1;
	return mq_dir_check_mappings(dir, e);
}

/* As mq_file_fail, unless the store's being gone explains it. */
static int
explain(const struct mq_dir *dir, const char *verb, const char *name,
    struct mq_error *e)
{
	if (errno == ENOENT && mq_dir_check_path(dir, NULL, e) == -1)
		return -1;
	return mq_file_fail(e, dir, verb, name);
}

/* Is it directly in a sticky directory? */
static bool
is_pinned(const struct mq_dir *dir, const char *name)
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
leave(const struct mq_dir *dir, struct place *place)
{
	if (place->fd != dir->fd)
		mq_close_fd(&place->fd);
}

/* Walk to the name's directory a step at a time, so each step is vetted. */
static int
enter(const struct mq_dir *dir, const char *name, int create,
    struct place *place)
{
	char *part = place->name, *slash;

	place->fd = dir->fd;
	place->leaf = part;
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
		fd = open_at(dir, place->fd, part,
		    O_RDONLY | O_DIRECTORY | create);
		leave(dir, place);
		if ((place->fd = fd) == -1)
			return -1;
	}
	place->leaf = part;
	return 0;
}

/* Like open. */
static int
open_name(const struct mq_dir *dir, const char *name, int flags)
{
	struct place place;
	int fd;

	if (dir->ours && !dir->sticky && (flags & O_CREAT) == 0)
		return open_at(dir, dir->fd, name, flags);
	if (enter(dir, name, flags & O_CREAT, &place) == -1)
		return -1;
	fd = open_at(dir, place.fd, place.leaf, flags);
	leave(dir, &place);
	return fd;
}

/* After a stall, the name may be of a new store's file in the same directory.
 * Consume queues are opened too often to ask, and are checked when read. */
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
	if (fd != -1 && !create && is_pinned(dir, name) &&
	    fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && st.st_size == 0) {
		mq_close_fd(&fd);
		errno = ENOENT;
	}
	return fd == -1 ? explain(dir, "open", name, e) : fd;
}

/* Returns true with its attributes if the file is on btrfs. */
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

/* If it fails, a full disk is still only an error. */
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
	struct place place;
	int rc = 0;

	if (enter(dir, name, 0, &place) == -1 || fsync(place.fd) == -1)
		rc = mq_file_fail(e, dir, "sync the directory of", name);
	leave(dir, &place);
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
	/* It is cut last, because it may be a spare file of the reserve. */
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

/* For a short file of lines.  One write within a sector changes it, padded with
 * empty lines, so that a crash leaves the old content or the new. */
static int
overwrite(const struct mq_dir *dir, int from_fd, const char *to)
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

/* In place of a rename that the sticky bit forbids. */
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
	else if (overwrite(dir, fd, to) == -1)
		rc = mq_file_fail(e, dir, "write", to);
	mq_close_fd(&fd);
	return rc == -1 ? -1 : mq_file_remove(dir, from, e);
}

int
mq_file_rename(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e)
{
	struct place old, new = { .fd = -1 };
	int rc = 0;

	if (check_may_change(dir, e) == -1)
		return -1;
	if (enter(dir, from, 0, &old) == -1 ||
	    enter(dir, to, O_CREAT, &new) == -1 ||
	    renameat(old.fd, old.leaf, new.fd, new.leaf) == -1)
		rc = errno == EPERM &&
			(is_pinned(dir, from) || is_pinned(dir, to)) ?
		    move_content(dir, from, to, e) :
		    explain(dir, "rename", from, e);
	leave(dir, &old);
	leave(dir, &new);
	return rc;
}

static int remove_at(int parent, const char *leaf, int depth);

/* These three return 0, or the errno of the failure. */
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
	/* Another user's unfinished directory is unreadable, but empty. */
	code = empty_directory(parent, leaf, depth);
	if (code != 0 && code != EACCES)
		return code;
	if (unlinkat(parent, leaf, AT_REMOVEDIR) == 0)
		return 0;
	return code != 0 ? code : errno;
}

/* In place of a removal that the sticky bit forbids. */
static int
remove_content(const struct mq_dir *dir, const char *name)
{
	int fd = open_name(dir, name, O_WRONLY | O_TRUNC), code = 0;

	if (fd == -1 && errno == EISDIR)
		return empty_directory(dir->fd, name, DEEPEST);
	if (fd == -1 || fdatasync(fd) == -1)
		code = errno;
	mq_close_fd(&fd);
	return code;
}

int
mq_file_remove(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	struct place place;

	/* If the mappings only lack room, this is the way to make some. */
	if (check_may_change(dir, e) == -1 && e->code != ENOSPC &&
	    e->code != EDQUOT)
		return -1;
	if (enter(dir, name, 0, &place) == 0)
		errno = remove_at(place.fd, place.leaf, DEEPEST);
	leave(dir, &place);
	if (errno == EPERM && is_pinned(dir, name))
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
