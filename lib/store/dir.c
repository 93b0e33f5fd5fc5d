#include <sys/fsuid.h>
#include <sys/stat.h>

#include <bsd/string.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "store/dir.h"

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

/* Have what root creates belong to a user, until act_as_self.  A chown
 * afterwards could be cut off by a kill. */
static void
act_as(uid_t user, gid_t group)
{
	(void)setfsgid(group);
	(void)setfsuid(user);
}

static void
act_as_self(void)
{
	act_as(geteuid(), getegid());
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
		act_as(parent->st_uid, parent->st_gid);
	if ((rc = mkdir(path, S_IRWXU)) == 0 && (rc = stat(path, &st)) == 0 &&
	    (st.st_mode & S_IRWXU) != S_IRWXU)
		rc = chmod(path, S_IRWXU | (st.st_mode & S_ISGID));
	if (for_user)
		act_as_self();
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

	if ((dir->path = strdup(path)) == NULL)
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
	dir->owner = st.st_uid;
	dir->group = st.st_gid;
	dir->mode = st.st_mode & (S_ISGID | 0777);
	dir->ours = st.st_uid == geteuid();
	return 0;
}

void
mq_dir_close(struct mq_dir *dir)
{
	mq_close_fd(&dir->fd);
	free(dir->path);
	dir->path = NULL;
}

/* The umask may have left its owner unable to open it. */
static int
open_new_directory(int parent, const char *leaf, int flags, mode_t mode)
{
	const int fd = openat(parent, leaf, flags | O_NOFOLLOW);

	if (fd != -1 || errno != EACCES ||
	    fchmodat(parent, leaf, mode, AT_SYMLINK_NOFOLLOW) == -1)
		return fd;
	return openat(parent, leaf, flags | O_NOFOLLOW);
}

/* Create a file or, with O_DIRECTORY, a directory; EEXIST if it is there.
 * Root creates as the store's owner. */
static int
create_at(const struct mq_dir *dir, int parent, const char *leaf, int flags)
{
	const bool as_owner = !dir->ours && geteuid() == 0;
	const bool directory = (flags & O_DIRECTORY) != 0;
	const mode_t mode = directory ? dir->mode : dir->mode & 0666;
	int fd = -1;

	if (as_owner)
		act_as(dir->owner, dir->group);
	if (!directory)
		fd = openat(parent, leaf, flags | O_CREAT | O_EXCL, mode);
	else if (mkdirat(parent, leaf, mode) == 0)
		fd = open_new_directory(parent, leaf, flags, mode);
	if (as_owner)
		act_as_self();
	/* EPERM: we are not in the group, or the file system has no modes. */
	if (fd != -1 &&
	    ((fchown(fd, (uid_t)-1, dir->group) == -1 && errno != EPERM &&
		 errno != EINVAL) ||
		(fchmod(fd, mode) == -1 && errno != EPERM)))
		mq_close_fd(&fd);
	return fd;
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
	fd = create_at(dir, parent, leaf, flags);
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
	if (strlcpy(part, name, MQ_PATH_SIZE) >= MQ_PATH_SIZE) {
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

int
mq_file_open(const struct mq_dir *dir, const char *name, int flags,
    struct mq_error *e)
{
	struct place place;
	int fd = -1;

	if (dir->ours)
		fd = open_at(dir, dir->fd, name, flags & ~O_CREAT);
	if (fd == -1 && enter(dir, name, flags & O_CREAT, &place) == 0) {
		fd = open_at(dir, place.fd, place.leaf, flags);
		leave(dir, &place);
	}
	return fd == -1 ? mq_file_fail(e, dir, "open", name) : fd;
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
	fd = mq_file_open(dir, draft, O_RDWR | O_CREAT | O_TRUNC, e);
	if (fd == -1)
		return -1;
	if (mq_write_at(fd, content, 0) == -1 ||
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

int
mq_file_rename(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e)
{
	struct place old, new = { .fd = -1 };
	int rc = 0;

	if (enter(dir, from, 0, &old) == -1 ||
	    enter(dir, to, O_CREAT, &new) == -1 ||
	    renameat(old.fd, old.leaf, new.fd, new.leaf) == -1)
		rc = mq_file_fail(e, dir, "rename", from);
	leave(dir, &old);
	leave(dir, &new);
	return rc;
}

/* Returns 0, or the errno of the failure. */
static int
remove_at(int parent, const char *leaf, int depth) /* NOLINT: bounded */
{
	const struct dirent *entry;
	DIR *stream;
	int fd, code = 0;

	if (unlinkat(parent, leaf, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR || depth == 0)
		return errno;
	fd = openat(parent, leaf,
	    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd == -1 || (stream = fdopendir(fd)) == NULL) {
		mq_close_fd(&fd);
		return errno;
	}
	while (code == 0 && (entry = readdir(stream)) != NULL)
		if (strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			code = remove_at(fd, entry->d_name, depth - 1);
	(void)closedir(stream);
	if (code == 0 && unlinkat(parent, leaf, AT_REMOVEDIR) == -1)
		code = errno;
	return code;
}

int
mq_file_remove(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	enum {
		DEEPEST = 8
	};
	struct place place;

	if (enter(dir, name, 0, &place) == 0)
		errno = remove_at(place.fd, place.leaf, DEEPEST);
	leave(dir, &place);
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
		    strcmp(entry->d_name, "..") != 0)
			mq_buf_add(names, entry->d_name,
			    strlen(entry->d_name) + 1);
	rc = errno != 0 ? mq_file_fail(e, dir, "list", name) :
			  mq_buf_check(names, e);
	(void)closedir(stream);
	return rc;
}
