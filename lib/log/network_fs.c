#include "log/network_fs.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <bsd/string.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/bytes.h"

#define ALLOW_VARIABLE "MQ_ALLOW_NETWORK_FS"
#define FUSE_MAGIC 0x65735546

/*
 * statfs magic numbers of network file systems.  Cluster file systems and a
 * virtual machine's shared folders count too, since another kernel can write
 * their files.
 */
static const struct {
	uint32_t magic;
	const char *name;
} kernel_types[] = {
	{ 0x00006969, "NFS" },
	{ 0x0000517b, "SMB" },
	{ 0xfe534d42, "SMB" },
	{ 0xff534d42, "SMB" },
	{ 0x00c36400, "Ceph" },
	{ 0x01021997, "9p" },
	{ 0x5346414f, "AFS" },
	{ 0x6b414653, "AFS" },
	{ 0x73757245, "Coda" },
	{ 0x0000564c, "NCP" },
	{ 0x0bd00bd0, "Lustre" },
	{ 0x47504653, "GPFS" },
	{ 0x19830326, "BeeGFS" },
	{ 0x20030528, "OrangeFS" },
	{ 0xaad7aaea, "PanFS" },
	{ 0x01161970, "GFS2" },
	{ 0x7461636f, "OCFS2" },
	{ 0x786f4256, "vboxsf" },
	{ 0xbacbacbc, "vmhgfs" },
	{ 0x7c7c6673, "prl_fs" },
};

/*
 * FUSE network file systems.  statfs gives all of FUSE one magic number, so
 * these are recognized by their names in the mount table.
 */
static const char *const fuse_types[] = { "sshfs", "ceph", "ceph-fuse",
	"glusterfs", "mfs", "moosefs", "lizardfs", "juicefs", "seaweedfs",
	"nfs", "fuse-nfs", "smbnetfs", "gvfsd-fuse", "kio-fuse", "curlftpfs",
	"davfs", "rclone", "s3fs", "goofys", "geesefs", "mountpoint-s3",
	"gcsfuse", "blobfuse", "blobfuse2", "virtiofs", "grpcfuse", "osxfs",
	"vmhgfs-fuse" };

static bool
is_allowed(void)
{
	static const char *const words[] = { "1", "yes", "true", "on" };
	const char *const value = getenv(ALLOW_VARIABLE);

	for (size_t i = 0; value != NULL && i < MQ_COUNT(words); i++)
		if (strcasecmp(value, words[i]) == 0)
			return true;
	return false;
}

static const char *
find_fuse_type(const char *name, size_t size)
{
	for (size_t i = 0; i < MQ_COUNT(fuse_types); i++)
		if (strlen(fuse_types[i]) == size &&
		    strncasecmp(name, fuse_types[i], size) == 0)
			return fuse_types[i];
	return NULL;
}

/*
 * Return the type of a FUSE network mount, or NULL for any other mount.  fields
 * is the end of a line of mountinfo, such as "fuse.sshfs db1:/srv rw".  A mount
 * without a subtype is recognized by its source: "sshfs#db1:/srv", "ceph-fuse"
 * or "https://host/dav".  The kernel may write the # as \043.
 */
static const char *
classify_mount(const char *fields)
{
	const char *const type = fields +
	    (strncmp(fields, "fuse.", strlen("fuse.")) == 0 ? strlen("fuse.") :
							      0);
	const char *source, *known;

	if (strncmp(fields, "fuse ", strlen("fuse ")) != 0)
		return find_fuse_type(type, strcspn(type, " "));
	source = fields + strlen("fuse ");
	if ((known = find_fuse_type(source, strcspn(source, "#\\: "))) != NULL)
		return known;
	return source[strcspn(source, ":/ ")] == ':' ? "FUSE" : NULL;
}

/*
 * The type of the FUSE network file system that holds path.  NULL if there is
 * none, or if the mount table cannot be read.
 */
static const char *
fuse_network_type(const char *path)
{
	const char *type = NULL;
	char device[sizeof(" 4294967295:4294967295 /")], *line = NULL;
	size_t room = 0;
	struct stat st;
	FILE *mounts;

	if (stat(path, &st) == -1 ||
	    (mounts = fopen("/proc/self/mountinfo", "re")) == NULL)
		return NULL;
	(void)snprintf(device, sizeof(device), " %u:%u /", major(st.st_dev),
	    minor(st.st_dev));
	while (type == NULL && getline(&line, &room, mounts) != -1) {
		const char *const fields = strstr(line, " - ");
		const char *const found = strstr(line, device);

		if (fields != NULL && found != NULL && found < fields)
			type = classify_mount(fields + strlen(" - "));
	}
	free(line);
	(void)fclose(mounts);
	return type;
}

/*
 * The type of the network file system that holds path, or its nearest existing
 * parent.  NULL if it is local, and also if statfs fails: opening the store
 * will then report the error.
 */
static const char *
network_type(const char *path)
{
	char copy[PATH_MAX], *nearest = copy;
	struct statfs fs;

	if (strlcpy(copy, path, sizeof(copy)) >= sizeof(copy))
		return NULL;
	while (statfs(nearest, &fs) == -1) {
		if (errno != ENOENT || strcmp(nearest, ".") == 0 ||
		    strcmp(nearest, "/") == 0)
			return NULL;
		nearest = dirname(nearest);
	}
	for (size_t i = 0; i < MQ_COUNT(kernel_types); i++)
		if ((uint32_t)fs.f_type == kernel_types[i].magic)
			return kernel_types[i].name;
	return (uint32_t)fs.f_type == FUSE_MAGIC ? fuse_network_type(nearest) :
						   NULL;
}

int
mq_network_fs_check(const char *path, struct mq_error *e)
{
	const char *const type = network_type(path);

	if (type == NULL || is_allowed())
		return 0;
	return mq_refuse(e, EX_CONFIG,
	    "open store %s: it is on a network file system (%s), where a second machine would corrupt it; "
	    "use a local disk and mq-serve, or set " ALLOW_VARIABLE
	    "=1 if only this machine will ever open it",
	    path, type);
}
