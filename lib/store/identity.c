#include "store/identity.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/btrfs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/io.h"

#define PATTERN_FILE "run/cached"
#define PATTERN_PAGES 32

/* From Linux 6.8.  Older kernels ignore it and give an id that they reuse. */
#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U
#endif

int
mq_identity_read(struct mq_identity *identity, uint64_t *mount, int format_fd,
    struct mq_error *e)
{
	static const char boot_id[] = "/proc/sys/kernel/random/boot_id";
	int fd = open(boot_id, O_RDONLY | O_CLOEXEC);
	struct statx st;
	ssize_t n = -1;

	*identity = (struct mq_identity){ 0 };
	if (fd != -1)
		n = read(fd, identity->boot, sizeof(identity->boot));
	mq_close_fd(&fd);
	if (n <= 0)
		return mq_refuse(e, EX_OSFILE,
		    "read %s: %s; mq needs it to notice a reboot", boot_id,
		    strerror(errno));
	if (statx(format_fd, "", AT_EMPTY_PATH,
		STATX_INO | STATX_CTIME | STATX_MNT_ID_UNIQUE, &st) == -1)
		return mq_fail(e, errno, "examine the store's format file");
	identity->device = makedev(st.stx_dev_major, st.stx_dev_minor);
	identity->inode = st.stx_ino;
	identity->changed_ns = (uint64_t)st.stx_ctime.tv_sec * 1000000000 +
	    st.stx_ctime.tv_nsec;
	*mount = st.stx_mnt_id;
	return 0;
}

bool
mq_identity_same_file(const struct mq_identity *a, const struct mq_identity *b)
{
	return a->device == b->device && a->inode == b->inode &&
	    a->changed_ns == b->changed_ns;
}

/*
 * Hash a file's inode number and birth time, which change if it is restored
 * from a backup.
 */
static uint32_t
hash_file(int fd)
{
	struct statx st = { 0 };
	uint64_t fields[3];

	(void)statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &st);
	fields[0] = st.stx_ino;
	fields[1] = (uint64_t)st.stx_btime.tv_sec;
	fields[2] = st.stx_btime.tv_nsec;
	return mq_checksum(0, mq_bytes_at(fields, sizeof(fields)));
}

/* Set path to the file system's directory in /sys/fs.  False if it has none. */
static bool
name_in_sysfs(int fd, uint64_t device, uint32_t type, char path[PATH_MAX])
{
	struct btrfs_ioctl_fs_info_args info = { 0 };
	char target[PATH_MAX / 2] = { 0 };
	const char *name;

	if (type == BTRFS_SUPER_MAGIC) {
		char *end = stpcpy(path, "/sys/fs/btrfs/");

		if (ioctl(fd, BTRFS_IOC_FS_INFO, &info) == -1)
			return false;
		for (size_t i = 0; i < sizeof(info.fsid); i++)
			end += snprintf(end, sizeof("-00"), "%s%02x",
			    i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
			    info.fsid[i]);
		return true;
	}
	if (type != EXT4_SUPER_MAGIC && type != XFS_SUPER_MAGIC &&
	    type != F2FS_SUPER_MAGIC)
		return false;
	(void)snprintf(path, PATH_MAX, "/sys/dev/block/%u:%u", major(device),
	    minor(device));
	if (readlink(path, target, sizeof(target) - 1) == -1 ||
	    (name = strrchr(target, '/')) == NULL)
		return false;
	(void)snprintf(path, PATH_MAX, "/sys/fs/%s%s",
	    type == EXT4_SUPER_MAGIC	? "ext4" :
		type == XFS_SUPER_MAGIC ? "xfs" :
					  "f2fs",
	    name);
	return true;
}

/*
 * Read a second id for this boot, since a container may be given the same boot
 * id after every reboot.  From Linux 5.13, the file system behind memfds has a
 * random id that no container can alter.  It is generated too early in the boot
 * to be relied on alone.
 */
static void
read_kernel_id(fsid_t *id)
{
	int fd = memfd_create("mq", MFD_CLOEXEC);
	struct statfs fs;

	if (fd != -1 && fstatfs(fd, &fs) == 0)
		*id = fs.f_fsid;
	mq_close_fd(&fd);
}

uint64_t
mq_cache_id(const struct mq_identity *identity, uint64_t mount, int control_fd)
{
	struct {
		uint64_t sysfs_inode, mount, control;
		fsid_t file_system; /* differs between btrfs snapshots */
	} place = { .control = hash_file(control_fd) };
	struct {
		char id[sizeof(identity->boot)];
		fsid_t kernel;
	} boot = { 0 };
	struct statfs fs = { 0 };
	char path[PATH_MAX];
	struct stat st;
	uint64_t high, low;

	(void)fstatfs(control_fd, &fs);
	place.file_system = fs.f_fsid;
	/* Nothing on a tmpfs outlives its page cache. */
	if ((uint32_t)fs.f_type != TMPFS_MAGIC) {
		memcpy(boot.id, identity->boot, sizeof(boot.id));
		read_kernel_id(&boot.kernel);
		/*
		 * The sysfs entry gets a new inode number when the file system
		 * is mounted afresh, but not for an additional mount of it,
		 * such as a container's.
		 */
		if (name_in_sysfs(control_fd, identity->device,
			(uint32_t)fs.f_type, path) &&
		    stat(path, &st) == 0)
			place.sysfs_inode = st.st_ino;
		else
			place.mount = mount;
	}
	high = mq_checksum(0, mq_bytes_at(&boot, sizeof(boot)));
	low = mq_checksum((uint32_t)high, mq_bytes_at(&place, sizeof(place)));
	return UINT64_C(1) << 63 | high << 32 | low;
}

/*
 * The pages to cache, one bit each.  Page 0 is never included, since anything
 * that reads the file, such as a backup, caches it.  Page 1 always is, so that
 * an empty cache never matches.
 */
static uint32_t
pattern_for(int control_fd)
{
	return (hash_file(control_fd) & ~UINT32_C(1)) | 2;
}

/*
 * systemd's usual seccomp filter for services does not allow mincore, and by
 * default kills a process that calls it.
 */
static bool
may_call_mincore(void)
{
	return getenv("INVOCATION_ID") == NULL || prctl(PR_GET_SECCOMP) == 0;
}

/* A bit for each cached page of the file, or 0 if that cannot be found out. */
static uint32_t
cached_pages(int fd)
{
	const size_t size = PATTERN_PAGES * (size_t)sysconf(_SC_PAGESIZE);
	void *const base = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);
	unsigned char cached[PATTERN_PAGES];
	uint32_t pages = 0;

	if (base == MAP_FAILED)
		return 0;
	if (may_call_mincore() && mincore(base, size, cached) == 0)
		for (uint32_t i = 0; i < PATTERN_PAGES; i++)
			pages |= (cached[i] & 1U) << i;
	(void)munmap(base, size);
	return pages;
}

void
mq_cache_pattern_set(const struct mq_dir *dir, int control_fd)
{
	const uint32_t pattern = pattern_for(control_fd);
	const off_t page = (off_t)sysconf(_SC_PAGESIZE);
	struct mq_error ignored; /* at worst, a needless recovery */
	int fd = mq_file_open(dir, PATTERN_FILE, O_RDWR | O_CREAT, &ignored);
	uint8_t byte;

	/* POSIX_FADV_RANDOM turns off reading ahead. */
	if (fd != -1 && cached_pages(fd) != pattern &&
	    (lseek(fd, 0, SEEK_END) == PATTERN_PAGES * page ||
		ftruncate(fd, PATTERN_PAGES * page) == 0) &&
	    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0 &&
	    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM) == 0)
		for (uint32_t i = 0; i < PATTERN_PAGES; i++)
			if ((pattern >> i & 1) != 0)
				(void)mq_read_at(fd, &byte, 1,
				    (uint64_t)(i * page));
	mq_close_fd(&fd);
}

bool
mq_cache_pattern_holds(const struct mq_dir *dir, int control_fd)
{
	struct mq_error ignored;
	int fd = mq_file_open(dir, PATTERN_FILE, O_RDONLY, &ignored);
	const bool holds = fd != -1 &&
	    cached_pages(fd) == pattern_for(control_fd);

	mq_close_fd(&fd);
	return holds;
}
