/* The routes on disk, one file for each cluster under ~/.cache/mq.  A file
 * holds fields encoded as in a packet, followed by a checksum.  It is replaced
 * by rename and never flushed, because a lost or torn file is only a cache
 * miss. */
#include <sys/stat.h>

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/string.h>

#include "base/checksum.h"
#include "base/io.h"
#include "cluster/route/routes_internal.h"

#define CACHE_VERSION 1
#define CACHE_MAX (64 * MQ_MIB)
#define CHECKSUM_SIZE 4

static bool
find_path(const struct mq_routes *r, char path[PATH_MAX], const char *suffix)
{
	const char *base = getenv("XDG_CACHE_HOME"), *below = "";

	if (base == NULL || base[0] != '/') {
		base = getenv("HOME");
		below = "/.cache";
	}
	return base != NULL && base[0] != '\0' &&
	    snprintf(path, PATH_MAX, "%s%s/mq/routes-%016" PRIx64 "%s", base,
		below, mq_list_digest(mq_bytes_of(r->servers.cluster)),
		suffix) < PATH_MAX;
}

static void
code_client_fields(struct mq_codec *c, struct mq_route_entry *entry)
{
	struct mq_bytes matched;

	entry->confirmed_us = mq_code_time(c, entry->confirmed_us);
	matched = mq_code_bytes(c, mq_buf_bytes(&entry->matched));
	if (c->out != NULL || matched.size == 0)
		return;
	c->in.bad |= matched.data[matched.size - 1] != '\0';
	mq_buf_add_bytes(&entry->matched, matched);
}

static void
code_cache(struct mq_codec *c, struct mq_routes *r)
{
	const struct mq_name_servers *const servers = &r->servers;
	bool local = false;

	for (size_t i = 0; i < servers->count; i++)
		local |= mq_is_local_url(servers->urls[i]);
	c->in.bad |= mq_code_u64(c, CACHE_VERSION) != CACHE_VERSION;
	c->in.bad |= strcmp(mq_code_name(c, servers->cluster),
			 servers->cluster) != 0;
	r->preferred = (size_t)mq_code_up_to(c, r->preferred,
	    servers->count - 1);
	mq_code_route_table(c, &r->known, local);
	for (size_t i = 0; i < mq_route_table_count(&r->known); i++)
		code_client_fields(c, mq_route_table_at(&r->known, i));
}

/* Read and verify the file.  It must belong to us and not be writable by
 * others, since whoever can write the routes can have our secret sent to any
 * host. */
static bool
read_cache(int fd, struct mq_buf *bytes, int64_t *age_us)
{
	struct stat st;

	if (fstat(fd, &st) == -1 || !S_ISREG(st.st_mode) ||
	    st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH)) != 0 ||
	    st.st_size < CHECKSUM_SIZE || st.st_size > (off_t)CACHE_MAX ||
	    mq_buf_room(bytes, (size_t)st.st_size) == NULL ||
	    mq_read_at(fd, bytes->data, (size_t)st.st_size, 0) != st.st_size)
		return false;
	*age_us = mq_clock_wall_us() -
	    (st.st_mtim.tv_sec * MQ_SECOND + st.st_mtim.tv_nsec / 1000);
	bytes->size = (size_t)st.st_size - CHECKSUM_SIZE;
	return mq_checksum(0, mq_buf_bytes(bytes)) ==
	    mq_le_get(bytes->data + bytes->size, CHECKSUM_SIZE);
}

int64_t
mq_route_cache_load(struct mq_routes *r)
{
	struct mq_buf bytes = { 0 };
	struct mq_error ignored;
	char path[PATH_MAX];
	int64_t age_us = MQ_NEVER;
	int fd;

	if (!find_path(r, path, "") ||
	    (fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) == -1)
		return MQ_NEVER;
	if (read_cache(fd, &bytes, &age_us)) {
		struct mq_codec in = mq_decoder_of(mq_buf_bytes(&bytes));

		code_cache(&in, r);
		if (in.in.bad ||
		    mq_route_table_check(&r->known, &ignored) == -1)
			mq_route_table_free(&r->known);
	}
	mq_close_fd(&fd);
	mq_buf_free(&bytes);
	return r->known.complete && age_us >= 0 ? age_us : MQ_NEVER;
}

void
mq_route_cache_renew(const struct mq_routes *r)
{
	char path[PATH_MAX];

	if (find_path(r, path, ""))
		(void)utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
}

/* May we create files in this directory?  The check keeps root, when run with
 * another user's environment, from leaving files in that user's home. */
static bool
is_ours(const char *directory)
{
	struct stat st;

	return stat(directory, &st) == 0 &&
	    (st.st_uid == geteuid() || (st.st_mode & S_ISVTX) != 0);
}

/* Create the file's directory (~/.cache/mq) and its parent, if necessary. */
static bool
make_directories(const char *file)
{
	char own[PATH_MAX], cache[PATH_MAX], home[PATH_MAX];

	(void)strlcpy(own, file, sizeof(own));
	if (is_ours(dirname(own)))
		return true;
	(void)strlcpy(cache, own, sizeof(cache));
	(void)strlcpy(home, dirname(cache), sizeof(home));
	/* mkdir may fail or lose a race.  The check after it decides. */
	if (is_ours(dirname(home)))
		(void)mkdir(cache, 0700);
	if (is_ours(cache))
		(void)mkdir(own, 0700);
	return is_ours(own);
}

void
mq_route_cache_save(struct mq_routes *r)
{
	char path[PATH_MAX], fresh[PATH_MAX];
	struct mq_buf bytes = { 0 };
	struct mq_codec out = mq_encoder(&bytes);
	int fd;

	r->unsaved = false;
	if (!find_path(r, path, "") || !find_path(r, fresh, ".XXXXXX") ||
	    !make_directories(path) || (fd = mkostemp(fresh, O_CLOEXEC)) == -1)
		return;
	code_cache(&out, r);
	mq_buf_add_le(&bytes, mq_checksum(0, mq_buf_bytes(&bytes)),
	    CHECKSUM_SIZE);
	if (bytes.failed || mq_write_all(fd, mq_buf_bytes(&bytes)) == -1 ||
	    rename(fresh, path) == -1)
		(void)unlink(fresh);
	mq_close_fd(&fd);
	mq_buf_free(&bytes);
}
