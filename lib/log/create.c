#include "log/create.h"

#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <bsd/stdlib.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/io.h"

/*
 * The extended attribute that holds a POSIX ACL: a version, followed by entries
 * of tag, permissions and id, sorted by tag and then id.
 */
#define ACL_ATTRIBUTE "system.posix_acl_access"
#define ACL_VERSION 2
#define ACL_BYTES_MAX 4096
#define NO_ID UINT32_MAX

#define SHARED (S_IRWXG | S_IRWXO)

struct acl_entry {
	uint32_t tag, permissions, id;
};

void
mq_act_as(uid_t user, gid_t group)
{
	(void)setfsgid(group);
	(void)setfsuid(user);
}

void
mq_act_as_self(void)
{
	mq_act_as(geteuid(), getegid());
}

static int
compare_entries(const void *left, const void *right)
{
	const struct acl_entry *const a = left, *const b = right;

	return a->tag != b->tag ? mq_order(a->tag, b->tag) :
				  mq_order(a->id, b->id);
}

/* Add an entry to the ACL, merging it with any for the same tag and id. */
static void
acl_add(struct mq_buf *acl, struct acl_entry entry)
{
	struct acl_entry *const all = MQ_BUF_ITEMS(acl, struct acl_entry);

	for (size_t i = 0; i < MQ_BUF_COUNT(acl, entry); i++)
		if (compare_entries(&all[i], &entry) == 0) {
			all[i].permissions |= entry.permissions;
			return;
		}
	mq_buf_add(acl, &entry, sizeof(entry));
}

/*
 * Copy the named users and groups from the ACL of model_fd into acl.  Returns
 * the permissions of that directory's owning group.
 */
static uint32_t
copy_named_entries(struct mq_buf *acl, int model_fd, mode_t mode)
{
	uint8_t bytes[ACL_BYTES_MAX];
	const ssize_t size = fgetxattr(model_fd, ACL_ATTRIBUTE, bytes,
	    sizeof(bytes));
	const uint32_t mask = mode >> 3 & 7;
	uint32_t group = mask;

	for (ssize_t at = 4; at + 8 <= size; at += 8) {
		const struct acl_entry entry = { (uint32_t)mq_le_get(bytes + at,
						     2),
			(uint32_t)mq_le_get(bytes + at + 2, 2) & mask,
			(uint32_t)mq_le_get(bytes + at + 4, 4) };

		if (entry.tag == ACL_GROUP_OBJ)
			group = entry.permissions;
		else if (entry.tag == ACL_USER || entry.tag == ACL_GROUP)
			acl_add(acl, entry);
	}
	return group;
}

/*
 * Fill acl with the entries that the new file needs in addition to its mode;
 * leave it empty if the mode is enough.  An ordinary user cannot chown a file
 * to another user, or to a group they are not in, so the directory's owner and
 * group may need ACL entries of their own.
 */
static void
build_acl(struct mq_buf *acl, int model_fd, const struct stat *model,
    const struct stat *file, mode_t mode)
{
	const uint32_t owner = mode >> 6 & 7, other = mode & 7;
	uint32_t group = copy_named_entries(acl, model_fd, mode), mask = 0;

	if (file->st_uid != model->st_uid && model->st_uid != 0 &&
	    (owner & ~(group & other)) != 0)
		acl_add(acl,
		    (struct acl_entry){ ACL_USER, owner, model->st_uid });
	if (file->st_gid != model->st_gid && group != other) {
		acl_add(acl,
		    (struct acl_entry){ ACL_GROUP, group, model->st_gid });
		group = other;
	}
	if (acl->size == 0)
		return;
	acl_add(acl, (struct acl_entry){ ACL_GROUP_OBJ, group, NO_ID });
	for (size_t i = 0; i < MQ_BUF_COUNT(acl, struct acl_entry); i++)
		mask |= MQ_BUF_ITEMS(acl, struct acl_entry)[i].permissions;
	acl_add(acl, (struct acl_entry){ ACL_MASK, mask, NO_ID });
	acl_add(acl, (struct acl_entry){ ACL_USER_OBJ, owner, NO_ID });
	acl_add(acl, (struct acl_entry){ ACL_OTHER, other, NO_ID });
	mq_buf_sort(acl, sizeof(struct acl_entry), compare_entries);
}

static int
set_acl(int fd, int model_fd, const struct stat *model, mode_t mode)
{
	struct mq_buf acl = { 0 }, bytes = { 0 };
	struct stat file;
	int rc = 0;

	if (fstat(fd, &file) == -1)
		return -1;
	build_acl(&acl, model_fd, model, &file, mode);
	mq_buf_add_le(&bytes, ACL_VERSION, 4);
	for (size_t i = 0; i < MQ_BUF_COUNT(&acl, struct acl_entry); i++) {
		const struct acl_entry entry = MQ_BUF_ITEMS(&acl,
		    struct acl_entry)[i];

		mq_buf_add_le(&bytes, entry.tag, 2);
		mq_buf_add_le(&bytes, entry.permissions, 2);
		mq_buf_add_le(&bytes, entry.id, 4);
	}
	errno = ENOMEM;
	if (acl.failed || bytes.failed)
		rc = -1;
	else if (acl.size > 0)
		rc = fsetxattr(fd, ACL_ATTRIBUTE, bytes.data, bytes.size, 0);
	mq_buf_free(&acl);
	mq_buf_free(&bytes);
	return rc;
}

/*
 * Whether a failure to set access can be ignored: we are not in the group, an
 * id is not mapped in our user namespace, or the file system does not support
 * modes or ACLs.
 */
static bool
errno_is_ignorable(void)
{
	return errno == EPERM || errno == EINVAL || errno == EOPNOTSUPP;
}

static int
set_access(int fd, int model_fd, const struct stat *model, mode_t mode)
{
	if ((fchown(fd, (uid_t)-1, model->st_gid) == -1 &&
		!errno_is_ignorable()) ||
	    (fchmod(fd, mode) == -1 && !errno_is_ignorable()) ||
	    ((mode & SHARED) != 0 && set_acl(fd, model_fd, model, mode) == -1 &&
		!errno_is_ignorable()))
		return -1;
	return 0;
}

static int
create_plain(int parent, const char *leaf, int flags, mode_t mode)
{
	int fd;

	if ((flags & O_DIRECTORY) == 0)
		return openat(parent, leaf, flags | O_CREAT | O_EXCL, mode);
	if (mkdirat(parent, leaf, mode) == -1)
		return -1;
	/*
	 * The umask may have removed the owner's right to open the directory.
	 */
	fd = openat(parent, leaf, flags | O_NOFOLLOW);
	if (fd != -1 || errno != EACCES ||
	    fchmodat(parent, leaf, mode, AT_SYMLINK_NOFOLLOW) == -1)
		return fd;
	return openat(parent, leaf, flags | O_NOFOLLOW);
}

/*
 * Create a file.  Root does so as the owner of the store, and falls back to
 * itself if the owner is refused in a directory that others can write.
 */
static int
create_as_owner(const struct stat *model, int parent, const char *leaf,
    int flags, mode_t mode)
{
	if (model->st_uid != 0 && geteuid() == 0) {
		int fd;

		mq_act_as(model->st_uid, model->st_gid);
		fd = create_plain(parent, leaf, flags, mode);
		mq_act_as_self();
		if (fd != -1 || errno != EACCES ||
		    (model->st_mode & (S_IWGRP | S_IWOTH)) == 0)
			return fd;
	}
	return create_plain(parent, leaf, flags, mode);
}

int
mq_rename_exclusive(int parent, const char *from, const char *to)
{
	struct stat st;

	if (renameat2(parent, from, parent, to, RENAME_NOREPLACE) == 0)
		return 0;
	/* NFS, most FUSE file systems and OpenZFS before 2.2 lack the flag. */
	if (errno != EINVAL && errno != ENOSYS)
		return -1;
	if (linkat(parent, from, parent, to, 0) == 0)
		return unlinkat(parent, from, 0);
	/*
	 * A directory cannot be hard-linked.  A plain rename will do, because
	 * it can replace only an empty directory.
	 */
	if (errno == EPERM && fstatat(parent, from, &st, 0) == 0 &&
	    S_ISDIR(st.st_mode) && renameat(parent, from, parent, to) == 0)
		return 0;
	if (errno == ENOTEMPTY)
		errno = EEXIST;
	return -1;
}

/*
 * In a store shared between users, the file is created under a temporary name
 * and renamed once its access is set.  If it had its real name from the start,
 * a kill in between would leave a file that other users could never open.
 */
int
mq_create_like(int model_fd, int parent, const char *leaf, int flags)
{
	const bool directory = (flags & O_DIRECTORY) != 0;
	char draft[sizeof(MQ_CREATING_PREFIX) + 16];
	const char *name = leaf;
	struct stat model;
	mode_t mode;
	int fd, code;

	if (fstat(model_fd, &model) == -1)
		return -1;
	mode = model.st_mode & (directory ? S_ISGID | 0777 : 0666);
	if ((mode & SHARED) != 0) {
		(void)snprintf(draft, sizeof(draft),
		    MQ_CREATING_PREFIX "%08x%08x", arc4random(), arc4random());
		name = draft;
	}
	if ((fd = create_as_owner(&model, parent, name, flags, mode)) == -1)
		return -1;
	if (set_access(fd, model_fd, &model, mode) == 0 &&
	    (name == leaf || mq_rename_exclusive(parent, name, leaf) == 0))
		return fd;
	code = errno;
	if (name != leaf)
		(void)unlinkat(parent, name, directory ? AT_REMOVEDIR : 0);
	mq_close_fd(&fd);
	errno = code;
	return -1;
}
