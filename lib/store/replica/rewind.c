#include "store/replica/rewind.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "log/pack_write.h"
#include "store/check/damage.h"
#include "store/check/truncate.h"
#include "store/checkpoint.h"
#include "store/gc/min_end.h"
#include "store/index/index_log.h"
#include "store/lock.h"
#include "store/recover.h"
#include "store/state/snapshot.h"
#include "store/view.h"

#define DRAFT "lost/new"
#define WIPED "commitlog.old"

/* How many bytes of the store's id are in each message id. */
#define ID_PREFIX 4

/*
 * Create an empty store under lost/.  Its id shares only the prefix with ours,
 * so its messages keep their ids but it can never be mistaken for this store.
 */
static int
create_store(const struct mq_store *store, const char *name, struct mq_dir *dir,
    struct mq_error *e)
{
	struct mq_id id = store->format.store_id;
	char path[2 * MQ_PATH_SIZE];
	int fd, rc;

	*dir = store->dir;
	dir->fd = -1;
	arc4random_buf(id.bytes + ID_PREFIX, sizeof(id.bytes) - ID_PREFIX);
	(void)snprintf(path, sizeof(path), "%s/format", name);
	if ((fd = mq_file_open(&store->dir, path, O_WRONLY | O_CREAT, e)) == -1)
		return -1;
	rc = mq_format_write(fd, &id);
	mq_close_fd(&fd);
	if (rc == -1)
		return mq_file_fail(e, &store->dir, "write", path);
	dir->fd = mq_file_open(&store->dir, name, O_RDONLY | O_DIRECTORY, e);
	return dir->fd == -1 ? -1 : 0;
}

/*
 * Set *plain to the end of the last packed segment, or to from if that is
 * later.
 */
static int
find_plain(struct mq_log *log, uint64_t from, uint64_t *plain,
    struct mq_error *e)
{
	*plain = from;
	if (mq_log_list(log, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&log->bases, uint64_t); i++) {
		if (mq_log_read_segment(log,
			MQ_BUF_ITEMS(&log->bases, uint64_t)[i], e) == -1)
			return -1;
		if (log->reading.packed)
			*plain = mq_max(*plain, log->pack.end);
	}
	return 0;
}

/* Set *start to the start of the frame that contains position. */
static int
find_start(struct mq_store *store, uint64_t position, uint64_t *start,
    struct mq_error *e)
{
	struct mq_index_log in;
	struct mq_frame frame = { 0 };
	int rc = mq_index_log_open(&in, store, e);

	if (rc == 0)
		rc = mq_index_log_around(&in, position, &frame, e);
	mq_index_log_close(&in);
	*start = frame.position;
	return rc;
}

/*
 * Write one packed segment: padding up to from, and then the frames up to
 * plain.
 */
static int
pack_start(struct mq_log *log, const struct mq_dir *dir, uint64_t from,
    uint64_t plain, struct mq_error *e)
{
	struct mq_scan scan = { log, from, .after_damage = true };
	struct mq_packer packer;
	struct mq_frame frame;
	int rc = mq_packer_begin(&packer, dir, 0, e);

	while (rc == 0 && scan.position < plain)
		if ((rc = mq_scan_next(&scan, &frame, e)) == 0 &&
		    frame.type != MQ_FRAME_PADDING)
			rc = mq_packer_keep(&packer, &frame, e);
	if (rc == 0 && (rc = mq_packer_pad(&packer, plain, e)) == 0)
		rc = mq_packer_commit(&packer, e);
	mq_packer_close(&packer);
	return rc;
}

static int
copy_segment(struct mq_log *log, const struct mq_dir *dir, uint64_t from,
    uint64_t to, struct mq_error *e)
{
	char name[MQ_PATH_SIZE];
	int fd, rc;

	mq_segment_name(from, false, name);
	if ((fd = mq_file_open(dir, name, O_WRONLY | O_CREAT, e)) == -1)
		return -1;
	if ((rc = mq_log_copy(log, from, to, from, fd, name, e)) == 0 &&
	    fsync(fd) == -1)
		rc = mq_file_fail(e, dir, "sync", name);
	mq_close_fd(&fd);
	return rc;
}

static int
copy_tail(struct mq_store *store, const struct mq_dir *dir, uint64_t from,
    uint64_t end, struct mq_error *e)
{
	struct mq_log *const log = &store->log;
	uint64_t start, position, next;

	if (find_plain(log, from, &position, e) == -1 ||
	    find_start(store, from, &start, e) == -1)
		return -1;
	/* A plain segment cannot be copied from the middle of padding. */
	if (start < from && position == from)
		position = mq_min(end, mq_log_next_base(log, from));
	if (position > 0 && pack_start(log, dir, start, position, e) == -1)
		return -1;
	for (; position < end; position = next) {
		next = mq_min(end, mq_log_next_base(log, position));
		if (copy_segment(log, dir, position, next, e) == -1)
			return -1;
	}
	return mq_file_sync(dir, "commitlog", e) == -1 ?
	    -1 :
	    mq_file_sync(dir, ".", e);
}

static int
sync_lost(const struct mq_dir *dir, struct mq_error *e)
{
	return mq_file_sync(dir, "lost", e) == -1 ? -1 :
						    mq_file_sync(dir, ".", e);
}

/*
 * The name is derived from the content, so a retry after a crash leaves one
 * copy.
 */
int
mq_store_save_to_lost(struct mq_store *store, uint64_t from,
    char name[MQ_PATH_SIZE], struct mq_error *e)
{
	const uint64_t end = mq_store_end(store);
	struct mq_dir draft = { .fd = -1 };
	struct mq_tail_state tail;
	struct mq_error ignored;
	int rc = -1;

	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	(void)snprintf(name, MQ_PATH_SIZE,
	    "lost/%" PRIu64 "-%" PRIu64 ".%08" PRIx64, from, end,
	    tail.last_checksum);
	if (mq_file_remove(&store->dir, DRAFT, e) == 0 &&
	    create_store(store, DRAFT, &draft, e) == 0 &&
	    copy_tail(store, &draft, from, end, e) == 0 &&
	    (mq_file_rename(&store->dir, DRAFT, name, e) == 0 ||
		e->code == ENOTEMPTY || e->code == EEXIST))
		rc = sync_lost(&store->dir, e);
	mq_close_fd(&draft.fd);
	(void)mq_file_remove(&store->dir, DRAFT, &ignored);
	mq_log_close(&store->log);
	return rc;
}

/*
 * Lower the checkpoint to end, and mark the control page invalid.  After this,
 * a crash leads to a recovery that accepts a log that stops at end.
 */
static int
lower_checkpoint(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	uint64_t flushed;
	const int found = mq_checkpoint_read(&store->dir, &flushed, e);

	if (found == -1)
		return -1;
	store->control->ready = 0;
	mq_view_detach(store);
	if (found && flushed <= end)
		return mq_file_sync(&store->dir, "checkpoint", e);
	return mq_checkpoint_write(store, found ? end : 0, e) == -1 ?
	    -1 :
	    mq_checkpoint_sync(store, e);
}

/*
 * Truncate, and sync before anything new is written.  That sync may be the
 * first for frames that stay, so a failure has to count as a failed flush.
 */
static int
rewind_locked(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	const struct mq_scan scan = { &store->log, end, .broken = UINT64_MAX };
	uint64_t segment;
	uint32_t flushing;

	if (lower_checkpoint(store, end, e) == -1 ||
	    mq_log_truncate_at_scan(store, &scan, &segment, e) == -1)
		return -1;
	flushing = atomic_exchange(&store->control->flushing, 1);
	if (mq_log_sync(&store->log, end, UINT64_MAX, e) == -1)
		return -1;
	store->control->flushing = flushing;
	return mq_recover_locked(store, MQ_FROM_SNAPSHOT, e);
}

int
mq_store_rewind(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	int rc;

	if (mq_lock_acquire_rest(store, e) == -1)
		return -1;
	rc = rewind_locked(store, end, e);
	mq_lock_release_rest(store);
	return rc;
}

static int
move_log(struct mq_store *store, const char *name, struct mq_error *e)
{
	char path[2 * MQ_PATH_SIZE];
	struct mq_dir kept;
	int rc;

	(void)snprintf(path, sizeof(path), "%s/commitlog", name);
	if ((rc = create_store(store, name, &kept, e)) == 0 &&
	    (rc = sync_lost(&store->dir, e)) == 0 &&
	    ((rc = mq_file_rename(&store->dir, "commitlog", path, e)) == 0 ||
		e->code == ENOENT))
		rc = mq_file_sync(&kept, ".", e);
	mq_close_fd(&kept.fd);
	return rc == -1 ? -1 : mq_file_sync(&store->dir, ".", e);
}

/*
 * The whole log is moved by one rename, so a crash leaves all of it or none.  A
 * log that is to be kept is moved before the checkpoint is lowered, or a
 * recovery would truncate it at any damage.  One that is not kept is deleted
 * before our recovery, which needs the space.
 */
static int
wipe_locked(struct mq_store *store, const char *name, struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;

	store->control->ready = 0;
	if (mq_file_remove(dir, WIPED, e) == -1 ||
	    (name != NULL && move_log(store, name, e) == -1) ||
	    lower_checkpoint(store, 0, e) == -1 ||
	    mq_file_remove(dir, MQ_SNAPSHOT_FILE, e) == -1 ||
	    (name == NULL &&
		(mq_file_rename(dir, "commitlog", WIPED, e) == -1 ||
		    mq_file_sync(dir, ".", e) == -1 ||
		    mq_file_remove(dir, WIPED, e) == -1)))
		return -1;
	return mq_recover_locked(store, MQ_FROM_START, e);
}

int
mq_store_wipe(struct mq_store *store, const char *name, struct mq_error *e)
{
	int rc;

	if (mq_lock_acquire_rest(store, e) == -1)
		return -1;
	rc = wipe_locked(store, name, e);
	mq_lock_release_rest(store);
	return rc;
}

/*
 * This also removes what a wipe leaves behind.  The format file is rewritten in
 * place, because the store's locks are on it.
 */
int
mq_store_set_id(struct mq_store *store, const struct mq_id *id,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;

	if (mq_file_remove(dir, WIPED, e) == -1 ||
	    mq_file_remove(dir, "index", e) == -1 ||
	    mq_min_end_remove(dir, e) == -1 || mq_damage_clear(dir, e) == -1)
		return -1;
	if (memcmp(id, &store->format.store_id, sizeof(*id)) == 0)
		return 0;
	store->control->ready = 0;
	if (mq_format_write(store->format.fd, id) == -1)
		return mq_file_fail(e, dir, "write", "format");
	return mq_recover(store, MQ_FROM_START, e);
}
