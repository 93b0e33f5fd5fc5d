/*
 * The header is in the first block, and the buckets follow in order of hash.
 * So a sorted batch of probes visits each bucket once, however large the table
 * is.
 */
#include "store/index/unique_file.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <assert.h>
#include <bsd/stdlib.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/io.h"
#include "store/reserve.h"

#define BLOCK_BYTES (4 * MQ_KIB)
#define BITS_MAX 40

/* The largest table that is grown or cleared under the write lock. */
#define SMALL_BYTES MQ_MIB

/*
 * The lock's holder is considered stalled if the file is unchanged for this
 * long.
 */
#define STALLED_US (5 * MQ_SECOND)
#define PAUSE_MAX_US (20 * MQ_MS)

static_assert(sizeof(struct mq_unique_bucket) == BLOCK_BYTES,
    "a bucket is one page, which a kill cannot tear");

uint32_t
mq_minute_of(int64_t time_us)
{
	return time_us < 0 ?
	    0 :
	    (uint32_t)mq_min((uint64_t)(time_us / (60 * MQ_SECOND)),
		UINT32_MAX);
}

static uint64_t
offset_of(uint64_t bucket)
{
	return (1 + bucket) * BLOCK_BYTES;
}

/*
 * Hash a digest with the file's salt, so that nobody can choose ids that all
 * fall in one bucket.
 */
static uint64_t
hash_of(const struct mq_unique_file *f, const struct mq_digest *digest)
{
	return mq_le_get(digest->bytes, 8) * (f->header.salt[0] | 1) +
	    mq_le_get(digest->bytes + 8, 8) * (f->header.salt[1] | 1);
}

static uint64_t
bucket_of(uint64_t hash, uint32_t bits)
{
	return bits == 0 ? 0 : hash >> (64 - bits);
}

/*
 * The checksum of a header or a bucket, which is stored in its first field.  It
 * also covers the table's identity and size and the block's offset, so that a
 * stale or misplaced block is rejected.
 */
static uint32_t
checksum_of(const struct mq_unique_file *f, uint32_t bits, uint64_t offset,
    const void *block, size_t size)
{
	const uint64_t place[] = { MQ_DERIVED_VERSION, f->generation,
		f->header.salt[0], bits, offset };

	return mq_checksum(mq_checksum(0, mq_bytes_at(place, sizeof(place))),
	    mq_bytes_at((const uint8_t *)block + sizeof(uint32_t),
		size - sizeof(uint32_t)));
}

static int
fail_damaged(const struct mq_unique_file *f, struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_UNIQUES, "%s/%s is damaged",
	    f->store->dir.path, f->name);
}

static int
read_block(const struct mq_unique_file *f, uint64_t offset, void *block,
    size_t size, struct mq_error *e)
{
	const ssize_t n = mq_read_at(f->fd, block, size, offset);
	uint32_t checksum;

	if (f->write_locked)
		f->store->control->heartbeat++;
	if (n == -1)
		return mq_file_fail(e, &f->store->dir, "read", f->name);
	if ((size_t)n < size)
		return fail_damaged(f, e);
	checksum = checksum_of(f, f->header.bits, offset, block, size);
	return memcmp(block, &checksum, sizeof(checksum)) == 0 ?
	    0 :
	    fail_damaged(f, e);
}

static int
write_block(const struct mq_unique_file *f, uint32_t bits, uint64_t offset,
    void *block, size_t size, struct mq_error *e)
{
	const uint32_t checksum = checksum_of(f, bits, offset, block, size);

	memcpy(block, &checksum, sizeof(checksum));
	if (mq_write_at(f->fd, mq_bytes_at(block, size), offset) == -1)
		return mq_file_fail(e, &f->store->dir, "write", f->name);
	return 0;
}

static int
write_header(struct mq_unique_file *f, struct mq_error *e)
{
	return write_block(f, f->header.bits, 0, &f->header, sizeof(f->header),
	    e);
}

static int
write_bucket(struct mq_unique_file *f, struct mq_error *e)
{
	if (!f->changed)
		return 0;
	f->changed = false;
	return write_block(f, f->header.bits, offset_of(f->loaded), &f->bucket,
	    sizeof(f->bucket), e);
}

static int
load_bucket(struct mq_unique_file *f, uint64_t bucket, struct mq_error *e)
{
	if (bucket == f->loaded)
		return 0;
	if (write_bucket(f, e) == -1)
		return -1;
	f->loaded = UINT64_MAX;
	if (read_block(f, offset_of(bucket), &f->bucket, sizeof(f->bucket),
		e) == -1)
		return -1;
	if (f->bucket.count > MQ_BUCKET_SLOTS)
		return fail_damaged(f, e);
	f->loaded = bucket;
	return 0;
}

int
mq_unique_file_open(struct mq_unique_file *f, struct mq_error *e)
{
	f->write_locked = true;
	(void)snprintf(f->name, sizeof(f->name),
	    MQ_UNIQUE_DIR "/%" PRIu64 MQ_UNIQUE_SUFFIX, f->generation);
	f->fd = mq_file_open(&f->store->dir, f->name, O_RDWR | O_CREAT, e);
	return f->fd == -1 ? -1 : 0;
}

static int
try_lock(const struct mq_unique_file *f, struct mq_error *e)
{
	if (flock(f->fd, LOCK_EX | LOCK_NB) == 0)
		return 1;
	return errno == EWOULDBLOCK ?
	    0 :
	    mq_file_fail(e, &f->store->dir, "lock", f->name);
}

/*
 * Wait for the file's lock.  Returns 1, or 0 if the file is removed.  If the
 * holder stalls, we remove the file ourselves, and the next writer makes a new
 * one.
 */
static int
wait_for_lock(const struct mq_unique_file *f, struct mq_error *e)
{
	int64_t deadline_us = 0, pause_us = MQ_MS / 4;
	struct timespec changed = { .tv_nsec = -1 };
	int rc;

	while ((rc = try_lock(f, e)) == 0) {
		const int64_t now_us = mq_clock_steady_us();
		struct stat st;

		if (fstat(f->fd, &st) == -1)
			return mq_file_fail(e, &f->store->dir, "examine",
			    f->name);
		if (st.st_nlink == 0)
			return 0;
		if (st.st_mtim.tv_sec != changed.tv_sec ||
		    st.st_mtim.tv_nsec != changed.tv_nsec)
			deadline_us = now_us + STALLED_US;
		if (now_us >= deadline_us)
			return mq_file_remove(&f->store->dir, f->name, e);
		changed = st.st_mtim;
		(void)mq_poll(NULL, 0, now_us + pause_us);
		pause_us = mq_sooner(2 * pause_us, PAUSE_MAX_US);
	}
	return rc;
}

int
mq_unique_file_lock(struct mq_unique_file *f, struct mq_error *e)
{
	const int rc = f->write_locked ? try_lock(f, e) : wait_for_lock(f, e);

	if (rc != 1)
		return rc == 0 && f->write_locked ? mq_uniques_late(e) : rc;
	f->loaded = UINT64_MAX;
	f->changed = false;
	if (read_block(f, 0, &f->header, sizeof(f->header), e) == -1)
		return -1;
	return f->header.bits > BITS_MAX ? fail_damaged(f, e) : 1;
}

void
mq_unique_file_touch(const struct mq_unique_file *f)
{
	(void)futimens(f->fd, NULL); /* at worst the work is done twice */
}

int
mq_unique_file_clear(struct mq_unique_file *f, struct mq_error *e)
{
	static const struct mq_unique_header invalid;
	const struct mq_dir *const dir = &f->store->dir;
	const off_t size = lseek(f->fd, 0, SEEK_END);

	/*
	 * Invalidate the header first, so that if we stop here the next user
	 * clears the file too.
	 */
	if (size == -1 ||
	    (size > 0 &&
		mq_write_at(f->fd, mq_bytes_at(&invalid, sizeof(invalid)), 0) ==
		    -1))
		return mq_file_fail(e, dir, "write", f->name);
	if (f->write_locked && (uint64_t)size > SMALL_BYTES)
		return mq_uniques_late(e);
	/* Never truncate to 0, or ext4 would write the file out on close. */
	if ((uint64_t)size > offset_of(1) &&
	    ftruncate(f->fd, (off_t)offset_of(1)) == -1)
		return mq_file_fail(e, dir, "truncate", f->name);
	f->header = (struct mq_unique_header){ .coverage = {
						   0, INT64_MIN, MQ_NEVER } };
	arc4random_buf(f->header.salt, sizeof(f->header.salt));
	f->bucket = (struct mq_unique_bucket){ 0 };
	f->loaded = 0;
	f->changed = true;
	return write_bucket(f, e) == -1 ? -1 : write_header(f, e);
}

int
mq_unique_file_cover(struct mq_unique_file *f, struct mq_coverage coverage,
    struct mq_error *e)
{
	f->header.coverage = coverage;
	return write_header(f, e);
}

void
mq_unique_file_close(struct mq_unique_file *f)
{
	mq_close_fd(&f->fd);
}

static int
split_bucket(struct mq_unique_file *f, uint64_t bucket, struct mq_error *e)
{
	const uint32_t bits = f->header.bits + 1;
	struct mq_unique_bucket halves[2] = { 0 };

	if (load_bucket(f, bucket, e) == -1)
		return -1;
	for (uint32_t i = 0; i < f->bucket.count; i++) {
		const struct mq_slot *const slot = &f->bucket.slots[i];
		struct mq_unique_bucket *const half =
		    &halves[bucket_of(hash_of(f, &slot->digest), bits) % 2];

		half->slots[half->count++] = *slot;
	}
	/*
	 * Write a page at a time.  Otherwise the kernel may cache them as one
	 * large page, and every later change to a bucket would dirty all of it.
	 */
	for (size_t i = MQ_COUNT(halves); i-- > 0;)
		if (write_block(f, bits, offset_of(2 * bucket + i), &halves[i],
			sizeof(halves[i]), e) == -1)
			return -1;
	return 0;
}

/* Check that the disk has room to grow the file.  That needs the write lock. */
static int
check_space(struct mq_unique_file *f, uint64_t bytes, struct mq_error *e)
{
	int rc;

	if (f->write_locked && bytes > SMALL_BYTES / 2)
		return mq_uniques_late(e);
	if (!f->write_locked && mq_store_lock(f->store, e) == -1)
		return -1;
	rc = mq_reserve_admit_file(f->store, bytes, f->min_free_bytes, e);
	if (!f->write_locked)
		mq_store_unlock(f->store);
	return rc;
}

/*
 * Double the table in place, working from the last bucket to the first.  If we
 * are killed part way, the overwritten buckets fail their checksums, and the
 * others are still correct.
 */
static int
double_table(struct mq_unique_file *f, struct mq_error *e)
{
	const uint64_t buckets = UINT64_C(1) << f->header.bits;

	if (write_bucket(f, e) == -1 ||
	    check_space(f, buckets * BLOCK_BYTES, e) == -1)
		return -1;
	for (uint64_t bucket = buckets; bucket-- > 0;)
		if (split_bucket(f, bucket, e) == -1)
			return -1;
	f->loaded = UINT64_MAX;
	f->header.bits++;
	return write_header(f, e);
}

static struct mq_slot *
slot_with(struct mq_unique_bucket *bucket, const struct mq_digest *digest)
{
	for (uint32_t i = 0; i < bucket->count; i++)
		if (mq_digest_equal(&bucket->slots[i].digest, digest))
			return &bucket->slots[i];
	return NULL;
}

static struct mq_slot *
free_slot(struct mq_unique_bucket *bucket, uint32_t minute)
{
	if (bucket->count < MQ_BUCKET_SLOTS)
		return &bucket->slots[bucket->count++];
	for (uint32_t i = 0; i < bucket->count; i++)
		if (bucket->slots[i].last_minute < minute)
			return &bucket->slots[i];
	return NULL;
}

static int
add_probe(struct mq_unique_file *f, const struct mq_probe *probe,
    uint32_t minute, struct mq_error *e)
{
	do {
		struct mq_slot *slot;

		if (load_bucket(f, bucket_of(probe->hash, f->header.bits), e) ==
		    -1)
			return -1;
		slot = slot_with(&f->bucket, &probe->slot.digest);
		if (slot != NULL && slot->position >= probe->slot.position)
			return 0;
		if (slot != NULL ||
		    (slot = free_slot(&f->bucket, minute)) != NULL) {
			*slot = probe->slot;
			f->changed = true;
			return 0;
		}
	} while (double_table(f, e) == 0);
	return -1;
}

int
mq_probe_order(const void *left, const void *right)
{
	const struct mq_probe *const a = left, *const b = right;
	int order = mq_order(a->hash, b->hash);

	if (order == 0)
		order = memcmp(&a->slot.digest, &b->slot.digest,
		    sizeof(a->slot.digest));
	return order != 0 ? order : mq_order(a->number, b->number);
}

static void
sort_probes(const struct mq_unique_file *f, struct mq_probe *probes,
    size_t count)
{
	for (size_t i = 0; i < count; i++)
		probes[i].hash = hash_of(f, &probes[i].slot.digest);
	if (count > 1)
		qsort(probes, count, sizeof(*probes), mq_probe_order);
}

int
mq_unique_file_add(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, int64_t now_us, struct mq_error *e)
{
	const uint32_t minute = mq_minute_of(now_us);

	sort_probes(f, probes, count);
	for (size_t i = 0; i < count; i++)
		if (add_probe(f, &probes[i], minute, e) == -1)
			return -1;
	return write_bucket(f, e);
}

int
mq_unique_file_find(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, struct mq_error *e)
{
	sort_probes(f, probes, count);
	for (size_t i = 0; i < count; i++) {
		struct mq_slot *const slot = &probes[i].slot;
		const struct mq_slot *found;

		if (load_bucket(f, bucket_of(probes[i].hash, f->header.bits),
			e) == -1)
			return -1;
		if ((found = slot_with(&f->bucket, &slot->digest)) != NULL)
			*slot = *found;
		else
			slot->position = 0;
	}
	return 0;
}
