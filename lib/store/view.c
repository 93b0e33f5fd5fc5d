#include "store/view.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"

/*
 * How often a busy process checks the format file's ctime.  Copying a backup
 * over the store's files keeps their inodes, so only the ctime reveals it.
 */
#define CTIME_CHECK_US (10 * MQ_MS)

/*
 * How long an event loop's handle trusts that its files are in place.  Looking
 * takes a quarter of a small write.  A store can be replaced just after any
 * such look, so this only widens a gap that is there anyway.
 */
#define IN_PLACE_US 200

/*
 * After this long, set the cache pattern again on closing: the kernel may have
 * evicted its pages.
 */
#define PATTERN_AGE_US (60 * MQ_SECOND)

/*
 * The byte of the control file that every process with a shared view
 * read-locks.  A holder proves that the page cache is still the one the page
 * was written in.
 */
static struct flock
in_use_lock(short type)
{
	return (struct flock){
		.l_type = type, .l_whence = SEEK_SET, .l_len = 1
	};
}

int
mq_view_begin(struct mq_store *store, struct mq_error *e)
{
	struct mq_dir *const dir = &store->dir;
	struct stat st;

	if (fstat(store->format.fd, &st) == -1)
		return mq_file_fail(e, dir, "examine", "format");
	if (asprintf(&store->control_path, "%s/" MQ_CONTROL_FILE, dir->path) ==
	    -1) {
		store->control_path = NULL;
		return mq_fail(e, ENOMEM, "open store %s", dir->path);
	}
	dir->format_device = st.st_dev;
	dir->format_inode = st.st_ino;
	dir->control = &store->control_file;
	store->control_file.partner = &store->table_file;
	store->table_file.partner = &store->control_file;
	return 0;
}

void
mq_view_end(struct mq_store *store)
{
	if (store->pattern_us != 0 &&
	    mq_clock_steady_us() > store->pattern_us + PATTERN_AGE_US &&
	    mq_mapping_intact(&store->control_file))
		mq_cache_pattern_set(&store->dir, store->control_file.fd);
	mq_view_detach(store);
	mq_mapping_close(&store->control_file);
	store->control = NULL;
	free(store->control_path);
	store->control_path = NULL;
}

/* Like mq_dir_check_path, but once it has failed it always fails. */
static int
check_path(struct mq_store *store, uint64_t *changed_ns, struct mq_error *e)
{
	if (!store->replaced &&
	    mq_dir_check_path(&store->dir, changed_ns, e) == 0)
		return 0;
	store->replaced = true;
	store->dir.format_device = UINT64_MAX;
	return mq_dir_fail_replaced(&store->dir, e);
}

/* Map the control page.  Returns as mq_mapping_open does. */
static int
open_control(struct mq_store *store, struct mq_error *e)
{
	struct mq_mapping *const file = &store->control_file;
	const int mapped = mq_mapping_open(file, &store->dir, MQ_CONTROL_FILE,
	    MQ_CONTROL_LEAST, store->format.writable, e);
	struct statx st = { 0 };

	store->control = file->base;
	store->seen_end = 0;
	store->pattern_us = 0;
	if (mapped != 1)
		return mapped;
	/* A failure of statx or ftruncate only makes later checks slower. */
	(void)statx(file->fd, "", AT_EMPTY_PATH, STATX_INO, &st);
	store->control_device = makedev(st.stx_dev_major, st.stx_dev_minor);
	store->control_inode = st.stx_ino;
	if (file->writable && file->size < sizeof(struct mq_control))
		(void)!ftruncate(file->fd, sizeof(struct mq_control));
	return 1;
}

/*
 * Whether the mapped control page is still the store's.  Looking it up by its
 * full path checks the store's path too, in the same system call.
 */
static bool
control_is_in_place(struct mq_store *store)
{
	const struct mq_mapping *const file = &store->control_file;
	/* The next attempt to map it reports the error. */
	struct mq_error ignored;
	struct statx st;

	if (file->base == NULL || file->failure != 0 || store->replaced)
		return false;
	if (statx(store->dir.origin, store->control_path, 0,
		STATX_INO | STATX_SIZE, &st) == 0 &&
	    st.stx_ino == store->control_inode &&
	    makedev(st.stx_dev_major, st.stx_dev_minor) ==
		store->control_device)
		return st.stx_size >= file->size;
	return check_path(store, NULL, &ignored) == 0 &&
	    mq_mapping_intact(file);
}

int
mq_view_map_control(struct mq_store *store, struct mq_error *e)
{
	if (control_is_in_place(store))
		return 1;
	mq_view_detach(store);
	if (check_path(store, NULL, e) == -1)
		return -1;
	store->log.heartbeat = NULL;
	store->control_live = false;
	store->histories++;
	return open_control(store, e);
}

/*
 * Whether an older control page, or another store's, has been copied over the
 * one that we were using.
 */
static bool
is_overwritten(const struct mq_store *store, const struct mq_identity *identity)
{
	const struct mq_control *const control = store->control;

	return store->seen_end > 0 &&
	    control->identity.changed_ns != identity->changed_ns &&
	    (control->identity.inode != identity->inode ||
		(control->end < store->seen_end &&
		    control->incarnation <= store->incarnation));
}

/*
 * Returns 1 if the control page was written in the page cache that we are
 * using, and 0 if the machine may have rebooted, or the file system been
 * mounted afresh.  identity.h explains the three proofs.
 */
static int
is_in_current_page_cache(struct mq_store *store, uint64_t id,
    struct mq_error *e)
{
	const int fd = store->control_file.fd;
	struct flock others = in_use_lock(F_WRLCK);

	if (store->control->cache_ids[id % MQ_CACHE_IDS] == id)
		return 1;
	if (fcntl(fd, F_OFD_GETLK, &others) == -1)
		return mq_file_fail(e, &store->dir, "lock", MQ_CONTROL_FILE);
	if (others.l_type == F_UNLCK &&
	    !mq_cache_pattern_holds(&store->dir, fd))
		return 0;
	/*
	 * Record our id for next time.  Use pwrite, not the mapping, so that a
	 * full disk cannot make a reader fail.
	 */
	if (store->format.writable)
		(void)!pwrite(fd, &id, sizeof(id),
		    (off_t)(offsetof(struct mq_control, cache_ids) +
			id % MQ_CACHE_IDS * sizeof(id)));
	return 1;
}

int
mq_view_trusts_control(struct mq_store *store, struct mq_error *e)
{
	const struct mq_control *const control = store->control;
	struct mq_identity identity;
	uint64_t mount;

	if (check_path(store, &store->changed_ns, e) == -1)
		return -1;
	store->recheck_us = mq_clock_steady_us() + CTIME_CHECK_US;
	if (control == NULL || control->ready != MQ_CONTROL_READY)
		return 0;
	if (mq_identity_read(&identity, &mount, store->format.fd, e) == -1)
		return -1;
	if (is_overwritten(store, &identity)) {
		store->replaced = true;
		return check_path(store, NULL, e);
	}
	store->seen_end = 0;
	if (control->flush_failed ||
	    !mq_identity_same_file(&identity, &control->identity))
		return 0;
	if (store->control_live)
		return 1;
	return is_in_current_page_cache(store,
	    mq_cache_id(&identity, mount, store->control_file.fd), e);
}

int
mq_view_claim_control(struct mq_store *store, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	struct mq_identity identity;
	uint64_t mount, id;

	if (mq_identity_read(&identity, &mount, store->format.fd, e) == -1)
		return -1;
	if (identity.inode != control->identity.inode ||
	    identity.changed_ns != control->identity.changed_ns)
		control->flush_all = 1;
	control->identity = identity;
	control->mount = mount;
	id = mq_cache_id(&identity, mount, store->control_file.fd);
	for (size_t i = 0; i < MQ_CACHE_IDS; i++)
		control->cache_ids[i] = i == id % MQ_CACHE_IDS ? id : 0;
	return 0;
}

int
mq_view_map_table(struct mq_store *store, struct mq_error *e)
{
	const struct mq_mapping *const file = &store->table_file;
	struct mq_state *const state = &store->state;
	int mapped;

	state->control = NULL;
	state->shared = (struct mq_table){ 0 };
	state->table_version = store->control->table_version;
	mapped = mq_mapping_open(&store->table_file, &store->dir, MQ_TABLE_FILE,
	    1, store->format.writable, e);
	if (mapped != 1)
		return mapped;
	if (mq_table_size_of(mq_bytes_at(file->base, file->size)) != file->size)
		return 0;
	state->control = store->control;
	state->shared = (struct mq_table){ file->base, file->size };
	return 1;
}

int
mq_view_attach(struct mq_store *store, struct mq_error *e)
{
	struct flock ours = in_use_lock(F_RDLCK);
	uint32_t incarnation;
	int rc;

	mq_view_detach(store);
	if ((rc = mq_view_map_control(store, e)) != 1)
		return rc;
	incarnation = store->control->incarnation;
	rc = mq_view_trusts_control(store, e);
	store->histories += incarnation != store->incarnation;
	store->incarnation = incarnation;
	if (rc != 1 || (rc = mq_view_map_table(store, e)) != 1)
		return rc;
	if (mq_format_read(&store->format, &store->dir, e) == -1)
		return -1;
	if (fcntl(store->control_file.fd, F_OFD_SETLK, &ours) == -1)
		return mq_file_fail(e, &store->dir, "lock", MQ_CONTROL_FILE);
	if (store->pattern_us == 0 && store->format.writable) {
		mq_cache_pattern_set(&store->dir, store->control_file.fd);
		store->pattern_us = mq_clock_steady_us();
	}
	store->control_live = true;
	store->seen_end = store->control->end;
	store->view = MQ_VIEW_SHARED;
	return 1;
}

void
mq_view_detach(struct mq_store *store)
{
	mq_log_close(&store->log);
	mq_queues_close(&store->queues);
	mq_state_free(&store->state);
	mq_mapping_close(&store->table_file);
	mq_close_fd(&store->checkpoint_fd);
	store->damage.status = 0;
	store->in_place_us = 0;
	store->checked_end = 0;
	store->view = MQ_VIEW_NONE;
	store->views++;
}

/*
 * Whether the log is unchanged since the private view was built.  Every writer
 * creates or changes the control page, so checking that page is enough.
 */
static bool
private_is_current(struct mq_store *store)
{
	const bool had_control = store->control != NULL;
	struct mq_error ignored; /* the next refresh reports the error */

	if (had_control && !control_is_in_place(store))
		return false;
	if (!had_control) {
		(void)open_control(store, &ignored);
		return store->control == NULL;
	}
	if (store->control->incarnation == store->incarnation &&
	    store->control->sequence == store->private_sequence)
		return true;
	store->control_live = true;
	return false;
}

static bool
format_is_unchanged(struct mq_store *store, int64_t now_us)
{
	uint64_t changed_ns = store->changed_ns;
	struct mq_error ignored; /* the next refresh reports the error */

	if (now_us < store->recheck_us)
		return true;
	if (check_path(store, &changed_ns, &ignored) == -1 ||
	    changed_ns != store->changed_ns)
		return false;
	store->recheck_us = now_us + CTIME_CHECK_US;
	return true;
}

static bool
files_are_in_place(struct mq_store *store, int64_t now_us)
{
	if (now_us < store->in_place_us)
		return store->control_file.failure == 0 &&
		    store->table_file.failure == 0;
	store->checked_end = 0;
	if (!control_is_in_place(store) ||
	    !mq_mapping_intact(&store->table_file))
		return false;
	if (store->no_wait)
		store->in_place_us = now_us + IN_PLACE_US;
	return true;
}

bool
mq_view_is_current(struct mq_store *store)
{
	const struct mq_control *const control = store->control;
	const int64_t now_us = mq_clock_steady_us();

	if (store->view == MQ_VIEW_NONE || !format_is_unchanged(store, now_us))
		return false;
	if (store->view == MQ_VIEW_PRIVATE)
		return private_is_current(store);
	if (!files_are_in_place(store, now_us) ||
	    control->ready != MQ_CONTROL_READY || control->flush_failed ||
	    control->incarnation != store->incarnation ||
	    control->table_version != store->state.table_version ||
	    control->identity.changed_ns != store->changed_ns ||
	    control->end < store->seen_end)
		return false;
	store->seen_end = control->end;
	return true;
}

int
mq_view_agrees(struct mq_store *store, struct mq_error *e)
{
	static const uint8_t zeros[MQ_FRAME_MIN];
	const uint64_t flushed = store->control->flushed;
	const uint64_t base = store->control->segment;
	const uint64_t end = store->control->end;
	/* 1 to read the log's last byte too. */
	const size_t before = end > base;
	uint8_t bytes[1 + MQ_FRAME_MIN];
	ssize_t n;

	if (end < base || end < flushed ||
	    mq_table_position(&store->state.shared) != end)
		return 0;
	if (mq_log_read_last(&store->log, base, e) == -1)
		return e->code == ENOENT ? 0 : -1;
	n = mq_read_at(store->log.reading.fd, bytes, sizeof(zeros) + before,
	    end - base - before);
	if (n == -1)
		return mq_file_fail(e, &store->dir, "read", "commitlog");
	return (size_t)n >= before &&
	    memcmp(bytes + before, zeros, (size_t)n - before) == 0;
}
