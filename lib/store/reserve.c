#include "store/reserve.h"

#include <sys/stat.h>
#include <sys/statfs.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "model/settings.h"
#include "store/view.h"

#define CONSUMERS_FILE "run/reserve"
#define CONSUMERS_BYTES (128 * MQ_KIB)
#define CONSUMERS_INODES 20

#define SPARE_DIR "run/spare"
#define PACK_FILE SPARE_DIR "/pack"
#define SPARE_FILES 8
#define SPARE_FILES_KEPT 4	  /* kept for the work that frees space */
#define SPARE_BYTES (16 * MQ_KIB) /* added to the state table's size */
#define SPARE_SHARE 128

/*
 * XFS creates no file unless about 300 KiB are free, so on XFS the consumers'
 * reserve and the spare files are this many times larger.
 */
#define XFS_FACTOR 8

#define MIN_FREE_BYTES (64 * MQ_MIB)

/*
 * On a small file system, min-free, the consumers' reserve and a segment are
 * each limited to 1/DISK_SHARE of its size.
 */
#define DISK_SHARE 16

#define SEGMENT_STEP_MIN (32 * MQ_KIB)

/*
 * With AMPLE_BYTES to spare, the log may grow by UNCHECKED_BYTES before free
 * space is checked again.
 */
#define AMPLE_BYTES MQ_GIB
#define UNCHECKED_BYTES (64 * MQ_KIB)

/* The values of the control page's reserve_spent. */
enum {
	INTACT,
	SPENT,
	PACKING /* spent, and a consumer is using the room to pack the log */
};

/*
 * The file system's size and free space, and the sizes that the reserve's files
 * should have on it.
 */
struct budget {
	uint64_t total; /* 0 if it has no fixed size */
	uint64_t available;
	bool out_of_inodes;
	uint64_t consumers, spare, pack;
};

struct name {
	char text[32];
};

bool
mq_is_disk_full(const struct mq_error *e)
{
	return e->code == ENOSPC || e->code == EDQUOT;
}

static void
mark_spent(struct mq_store *store)
{
	if (store->control != NULL && store->control->reserve_spent == INTACT)
		store->control->reserve_spent = SPENT;
}

static struct name
spare_name(const char *kind, uint32_t number)
{
	struct name name;

	(void)snprintf(name.text, sizeof(name.text), SPARE_DIR "/%s%" PRIu32,
	    kind, number);
	return name;
}

/*
 * Set *bytes to the space that deleting the file would free, not counting
 * holes.  Returns false if the file is missing or has another hard link, as it
 * may in a backup.
 */
static bool
measure_file(const struct mq_dir *dir, const char *name, uint64_t *bytes)
{
	struct mq_error ignored; /* whoever uses the file gets the error */
	int fd = mq_file_open(dir, name, O_PATH | O_NOFOLLOW, &ignored);
	struct stat st;
	const bool found = fd != -1 && fstat(fd, &st) == 0 &&
	    S_ISREG(st.st_mode) && st.st_nlink == 1;

	mq_close_fd(&fd);
	*bytes = found ?
	    mq_min((uint64_t)st.st_size, 512 * (uint64_t)st.st_blocks) :
	    0;
	return found;
}

static uint64_t
allocated_bytes(const struct mq_dir *dir, const char *name)
{
	uint64_t bytes;

	(void)measure_file(dir, name, &bytes);
	return bytes;
}

static uint64_t
missing_bytes(const struct mq_dir *dir, const char *name, uint64_t wanted)
{
	return wanted - mq_min(allocated_bytes(dir, name), wanted);
}

/* Round a segment's length up by at most an eighth.  The reserve is checked
 * only when the result changes, which keeps system calls off the usual path. */
static uint64_t
round_length(uint64_t length)
{
	uint64_t step = SEGMENT_STEP_MIN;

	while (16 * step < length)
		step *= 2;
	return (mq_max(length, 1) + step - 1) / step * step;
}

static int
measure_disk(const struct mq_dir *dir, struct budget *b, struct mq_error *e)
{
	struct statfs fs;
	uint64_t factor;

	if (fstatfs(dir->fd, &fs) == -1)
		return mq_file_fail(e, dir, "measure", ".");
	*b = (struct budget){ .total = (uint64_t)fs.f_blocks *
		    (uint64_t)fs.f_frsize,
		.available = (uint64_t)fs.f_bavail * (uint64_t)fs.f_frsize,
		.out_of_inodes = fs.f_files > 0 && fs.f_ffree == 0 };
	factor = fs.f_type == XFS_SUPER_MAGIC ? XFS_FACTOR : 1;
	b->consumers = mq_min(factor * CONSUMERS_BYTES, b->total / DISK_SHARE);
	b->spare = mq_min(factor * SPARE_BYTES, b->total / SPARE_SHARE);
	return 0;
}

static int
make_budget(const struct mq_store *store, struct budget *b, struct mq_error *e)
{
	if (measure_disk(&store->dir, b, e) == -1)
		return -1;
	b->spare = mq_min(store->state.shared.size + b->spare,
	    b->total / SPARE_SHARE);
	return 0;
}

/*
 * Make the spare for packing large enough for a segment of this length.  A
 * segment worth packing gets smaller, so its own length is enough.
 */
static void
allow_for_segment(struct budget *b, uint64_t length)
{
	b->pack = mq_max(b->pack,
	    mq_min(round_length(length), 2 * b->total / DISK_SHARE));
}

static int
allow_for_log(struct mq_store *store, struct budget *b, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	const int rc = mq_dir_list(&store->dir, "commitlog", &names, e);

	while ((name = mq_names_next(&names, name)) != NULL) {
		char path[MQ_PATH_SIZE];

		(void)snprintf(path, sizeof(path), "commitlog/%s", name);
		allow_for_segment(b, allocated_bytes(&store->dir, path));
		store->control->heartbeat++;
	}
	mq_buf_free(&names);
	return rc;
}

uint64_t
mq_min_free_bytes(uint64_t min_free, uint64_t disk_bytes)
{
	return min_free == MQ_AUTO ?
	    mq_min(MIN_FREE_BYTES, disk_bytes / DISK_SHARE) :
	    min_free;
}

/* The part of min-free that even copies of acknowledged messages must leave. */
static uint64_t
least_free(const struct budget *b, uint64_t min_free)
{
	return mq_min(mq_min_free_bytes(min_free, b->total),
		   mq_min_free_bytes(MQ_AUTO, b->total)) /
	    2;
}

static int
allocate(const struct mq_dir *dir, const char *name, uint64_t bytes,
    struct mq_error *e)
{
	uint64_t allocated;
	const bool exists = measure_file(dir, name, &allocated);
	int fd;

	if (exists && allocated >= bytes)
		return 0;
	if ((!exists && mq_file_remove(dir, name, e) == -1) ||
	    (fd = mq_file_open(dir, name, O_WRONLY | O_CREAT, e)) == -1)
		return -1;
	if (!exists && bytes > 0)
		mq_file_write_in_place(fd);
	errno = bytes == 0 ? 0 : posix_fallocate(fd, 0, (off_t)bytes);
	mq_close_fd(&fd);
	return errno != 0 ? mq_file_fail(e, dir, "allocate", name) : 0;
}

static int
allocate_each(const struct mq_dir *dir, const char *kind, uint32_t count,
    uint64_t bytes, struct mq_error *e)
{
	for (uint32_t i = 0; i < count; i++)
		if (allocate(dir, spare_name(kind, i).text, bytes, e) == -1)
			return -1;
	return 0;
}

static uint64_t
shortfall(const struct mq_dir *dir, const struct budget *b)
{
	uint64_t bytes = missing_bytes(dir, CONSUMERS_FILE, b->consumers) +
	    missing_bytes(dir, PACK_FILE, b->pack);

	for (uint32_t i = 0; i < SPARE_FILES; i++)
		bytes += missing_bytes(dir, spare_name("file", i).text,
		    b->spare);
	return bytes;
}

/*
 * Allocate the whole reserve, most important files first in case space runs
 * out.
 */
static int
refill(struct mq_store *store, const struct budget *b, struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;

	if (allocate_each(dir, "file", SPARE_FILES, b->spare, e) == -1 ||
	    allocate(dir, PACK_FILE, b->pack, e) == -1 ||
	    allocate(dir, CONSUMERS_FILE, b->consumers, e) == -1 ||
	    allocate_each(dir, "inode", CONSUMERS_INODES, 0, e) == -1)
		return -1;
	store->control->reserve_spent = INTACT;
	return 0;
}

/*
 * Fail unless writing bytes would leave min_free and the whole reserve.  On
 * success, refill any part of the reserve that is missing.
 */
static int
check_space(struct mq_store *store, struct budget *b, uint64_t bytes,
    uint64_t min_free, struct mq_error *e)
{
	const bool check = b->pack > 0 || store->control->reserve_spent;
	uint64_t missing = 0;

	if (b->total == 0) {
		store->control->reserve_spent = INTACT;
		return 0;
	}
	if (check) {
		if (allocated_bytes(&store->dir, PACK_FILE) == 0 &&
		    allow_for_log(store, b, e) == -1)
			return -1;
		missing = shortfall(&store->dir, b);
	}
	if (b->available < bytes + missing + min_free) {
		mq_error_set(e, EX_TEMPFAIL, ENOSPC,
		    "write to store %s: No space left on device, but for "
		    "%" PRIu64
		    " bytes kept for consumers and mq-gc; make room, "
		    "or lower min-free",
		    store->dir.path, mq_min(b->available, missing + min_free));
		return -1;
	}
	b->available -= bytes + missing + min_free;
	return check ? refill(store, b, e) : 0;
}

/*
 * A consumer may use all free space, provided that the first SPARE_FILES_KEPT
 * spare files exist.  Otherwise it could use up each spare that is given to the
 * log.
 */
static int
check_consumer_space(struct mq_store *store, struct budget *b, uint64_t bytes,
    const struct mq_write *write, struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;

	if (check_space(store, b, bytes, least_free(b, write->min_free_bytes),
		e) == 0)
		return 0;
	if (store->control->reserve_spent == PACKING && !write->reclaiming)
		return -1;
	mark_spent(store);
	return allocate_each(dir, "file", SPARE_FILES_KEPT,
	    mq_min(b->spare, SPARE_BYTES), e);
}

static bool
is_prechecked(const struct mq_store *store, uint64_t bytes)
{
	return store->control->end + bytes <= store->admitted_end &&
	    !store->control->reserve_spent;
}

static int
check_log_space(struct mq_store *store, struct budget *b, uint64_t bytes,
    uint64_t min_free, struct mq_error *e)
{
	if (check_space(store, b, bytes, min_free, e) == -1)
		return -1;
	if (b->available >= AMPLE_BYTES)
		store->admitted_end = store->control->end + bytes +
		    UNCHECKED_BYTES;
	return 0;
}

int
mq_reserve_admit_write(struct mq_store *store, const struct mq_write *write,
    uint64_t bytes, struct mq_error *e)
{
	const struct mq_control *const control = store->control;
	const uint64_t length = control->end - control->segment;
	const uint64_t min_free = write->min_free_bytes;
	const bool grows = round_length(length + bytes) != round_length(length);
	struct budget b;
	bool splits;
	int rc;

	if (!grows &&
	    (write->producer ? is_prechecked(store, bytes) :
			       !control->reserve_spent))
		return 0;
	if (make_budget(store, &b, e) == -1)
		return -1;
	splits = grows && length > 0 && b.total > 0 &&
	    length + bytes > mq_max(b.total / DISK_SHARE, SEGMENT_STEP_MIN);
	if (grows || control->reserve_spent)
		allow_for_segment(&b, splits ? bytes : length + bytes);
	if (!write->producer)
		rc = check_consumer_space(store, &b, bytes, write, e);
	else if (write->accepted)
		rc = check_space(store, &b, bytes, least_free(&b, min_free), e);
	else
		rc = check_log_space(store, &b, bytes,
		    mq_min_free_bytes(min_free, b.total), e);
	return rc == -1 ? -1 : splits;
}

int
mq_reserve_admit(struct mq_store *store, uint64_t bytes, uint64_t min_free,
    struct mq_error *e)
{
	struct budget b;

	if (is_prechecked(store, bytes))
		return 0;
	if (make_budget(store, &b, e) == -1)
		return -1;
	return check_log_space(store, &b, bytes,
	    mq_min_free_bytes(min_free, b.total), e);
}

int
mq_reserve_admit_file(struct mq_store *store, uint64_t bytes, uint64_t min_free,
    struct mq_error *e)
{
	int rc;

	/*
	 * The allowance for unchecked writes is for the log only: do not use it
	 * for this file, and do not grant a new one.
	 */
	store->admitted_end = 0;
	rc = mq_reserve_admit(store, bytes, min_free, e);
	store->admitted_end = 0;
	return rc;
}

int
mq_reserve_admit_copy(struct mq_store *store, uint64_t bytes, uint64_t min_free,
    struct mq_error *e)
{
	struct budget b;

	if (make_budget(store, &b, e) == -1)
		return -1;
	return check_space(store, &b, bytes, least_free(&b, min_free), e);
}

int
mq_reserve_room(const struct mq_dir *dir, uint64_t min_free, uint64_t *room,
    struct mq_error *e)
{
	struct budget b;
	uint64_t kept;

	if (measure_disk(dir, &b, e) == -1)
		return -1;
	kept = mq_min_free_bytes(min_free, b.total) + shortfall(dir, &b);
	*room = b.out_of_inodes ? 0 : b.available - mq_min(kept, b.available);
	if (b.total == 0)
		*room = UINT64_MAX;
	return 0;
}

bool
mq_reserve_is_low(const struct mq_store *store, uint64_t min_free)
{
	struct mq_error ignored; /* the work that follows reports it */
	struct budget b;

	return make_budget(store, &b, &ignored) == 0 && b.total > 0 &&
	    b.available / 2 < mq_max(mq_min_free_bytes(min_free, b.total),
				  mq_min_free_bytes(MQ_AUTO, b.total));
}

static bool
release_file(const struct mq_dir *dir, const char *name)
{
	struct mq_error ignored; /* the full disk is the error to report */
	uint64_t bytes;

	return measure_file(dir, name, &bytes) &&
	    mq_file_remove(dir, name, &ignored) == 0;
}

static bool
release_consumers(struct mq_store *store)
{
	bool freed = release_file(&store->dir, CONSUMERS_FILE);

	mark_spent(store);
	for (uint32_t i = 0; i < CONSUMERS_INODES; i++)
		freed |= release_file(&store->dir, spare_name("inode", i).text);
	return freed;
}

bool
mq_reserve_spend(struct mq_store *store, const struct mq_error *e)
{
	return mq_is_disk_full(e) && release_consumers(store);
}

static void
release_extra(struct mq_store *store)
{
	(void)release_consumers(store);
	for (uint32_t i = SPARE_FILES_KEPT; i < SPARE_FILES; i++)
		(void)release_file(&store->dir, spare_name("file", i).text);
}

void
mq_reserve_begin_packing(struct mq_store *store)
{
	release_extra(store);
	store->control->reserve_spent = PACKING;
}

void
mq_reserve_release(struct mq_store *store)
{
	release_extra(store);
	(void)release_file(&store->dir, PACK_FILE);
}

static bool
move_spare(const struct mq_dir *dir, const char *from, const char *to)
{
	struct mq_error ignored; /* the full disk is the error to report */

	return allocated_bytes(dir, from) > 0 &&
	    mq_file_rename(dir, from, to, &ignored) == 0;
}

static bool
use_spare(const struct mq_dir *dir, const char *name, uint32_t kept)
{
	for (uint32_t i = SPARE_FILES; i > kept; i--)
		if (move_spare(dir, spare_name("file", i - 1).text, name))
			return true;
	return false;
}

static bool
use_spare_as_draft(const struct mq_dir *dir, const char *name, uint32_t kept)
{
	char draft[MQ_PATH_SIZE];

	(void)snprintf(draft, sizeof(draft), "%s.new", name);
	return allocated_bytes(dir, draft) > 0 || use_spare(dir, draft, kept);
}

bool
mq_reserve_use_spare(const struct mq_dir *dir, const char *name)
{
	return use_spare(dir, name, 0);
}

int
mq_reserve_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, struct mq_error *e)
{
	if (mq_file_replace(dir, name, content, 0, true, e) == 0)
		return 0;
	if (!mq_is_disk_full(e) ||
	    !use_spare_as_draft(dir, name, SPARE_FILES_KEPT))
		return -1;
	return mq_file_replace(dir, name, content, 0, true, e);
}

bool
mq_reserve_release_more(struct mq_store *store, uint32_t *step,
    const struct mq_error *e)
{
	enum {
		TAKE_SPARE,
		RELEASE_CONSUMERS,
		RELEASE_ALL
	};

	if (!mq_is_disk_full(e) || *step > RELEASE_ALL)
		return false;
	mark_spent(store);
	if (*step == RELEASE_CONSUMERS)
		(void)release_consumers(store);
	if (*step == RELEASE_ALL)
		mq_reserve_release(store);
	else
		(void)use_spare_as_draft(&store->dir, MQ_TABLE_FILE, 0);
	++*step;
	return true;
}

bool
mq_reserve_use_pack_spare(struct mq_store *store, const char *name)
{
	mark_spent(store);
	return move_spare(&store->dir, PACK_FILE, name) ||
	    mq_reserve_use_spare(&store->dir, name);
}

void
mq_reserve_recycle(struct mq_store *store, const char *name)
{
	if (allocated_bytes(&store->dir, name) >
	    allocated_bytes(&store->dir, PACK_FILE))
		(void)move_spare(&store->dir, name, PACK_FILE);
}

/*
 * Truncate the spare for packing to at most bytes.  Returns 1 if it is a
 * recycled segment rather than zeros, otherwise 0.
 */
static int
trim_pack(const struct mq_dir *dir, uint64_t bytes, struct mq_error *e)
{
	const uint64_t allocated = allocated_bytes(dir, PACK_FILE);
	uint64_t start = 0;
	int fd, rc = 0;

	if (allocated == 0)
		return 0;
	if ((fd = mq_file_open(dir, PACK_FILE, O_RDWR, e)) == -1)
		return -1;
	if (mq_read_at(fd, &start, sizeof(start), 0) == -1 ||
	    (allocated > bytes && ftruncate(fd, (off_t)bytes) == -1))
		rc = mq_file_fail(e, dir, "trim", PACK_FILE);
	mq_close_fd(&fd);
	return rc == -1 ? -1 : start != 0;
}

int
mq_reserve_renew(struct mq_store *store, const char *scratch,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &store->dir;
	struct budget b, after;
	int rc;

	store->control->reserve_spent = SPENT;
	if (make_budget(store, &b, e) == -1 ||
	    allow_for_log(store, &b, e) == -1)
		return -1;
	if (b.total == 0)
		return 0;
	/*
	 * Replace a recycled segment with a fresh file if there is room: it
	 * holds expired messages, and may have copy-on-write on.
	 */
	rc = trim_pack(dir, b.pack, e);
	if (rc == 1 && b.available >= 2 * b.pack &&
	    (rc = allocate(dir, scratch, b.pack, e)) == 0)
		rc = mq_file_rename(dir, scratch, PACK_FILE, e);
	if ((rc == -1 && !mq_is_disk_full(e)) ||
	    mq_file_remove(dir, scratch, e) == -1 ||
	    mq_file_remove(dir, MQ_TABLE_FILE ".new", e) == -1 ||
	    make_budget(store, &after, e) == -1)
		return -1;
	/*
	 * Refill only the spare files if space is short.  Consumers need some
	 * room to make progress, or nothing more ever becomes garbage.
	 */
	if (after.available >= shortfall(dir, &b))
		rc = refill(store, &b, e);
	else
		rc = allocate_each(dir, "file", SPARE_FILES, b.spare, e);
	return rc == -1 && !mq_is_disk_full(e) ? -1 : 0;
}
