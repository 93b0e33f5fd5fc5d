/*
 * The file state/unique/GENERATION.2: a hash table from a unique id's digest to
 * its latest entry in the topic's uniques frames.  It is read and written one
 * bucket at a time, so memory use does not grow with the number of ids.
 *
 * The file is never synced, and every recovery removes it, so like the control
 * page it is in the machine's native layout.
 *
 * Whoever uses the file holds a flock(2) on it, so that long work on it does
 * not need the write lock.  The first release takes no such lock; the suffix
 * keeps our file apart from that release's.
 */
#ifndef MQ_STORE_INDEX_UNIQUE_FILE_H
#define MQ_STORE_INDEX_UNIQUE_FILE_H

#include "log/error_codes.h"
#include "store/state/uniques.h"

#define MQ_UNIQUE_DIR "state/unique"
#define MQ_UNIQUE_SUFFIX ".2"
#define MQ_BUCKET_SLOTS 127

/*
 * Error code: the table needs work that would take too long under the write
 * lock.
 */
#define MQ_UNIQUES_LATE (-32)

struct mq_slot {
	struct mq_digest digest;
	uint64_t position;    /* of a uniques frame */
	uint32_t entry;	      /* index of the entry in that frame */
	uint32_t last_minute; /* after this, the slot may be reused */
};

/* A slot to be inserted, or to be filled in by a lookup. */
struct mq_probe {
	uint64_t hash;
	struct mq_slot slot;
	uint32_t number; /* for the caller's use */
};

struct mq_unique_bucket {
	uint32_t checksum;
	uint32_t count;
	uint8_t unused[24];
	struct mq_slot slots[MQ_BUCKET_SLOTS];
};

/*
 * What the table is known to contain: every id, from the frames up to position,
 * that is in effect at any time from from_us until just before until_us.
 */
struct mq_coverage {
	uint64_t position;
	int64_t from_us, until_us;
};

struct mq_unique_header {
	uint32_t checksum;
	uint32_t bits; /* how many top bits of a hash select its bucket */
	uint64_t salt[2];
	struct mq_coverage coverage;
};

/* An open table.  The caller sets the first three fields. */
struct mq_unique_file {
	struct mq_store *store;
	uint64_t generation;
	uint64_t min_free_bytes;
	bool write_locked; /* if set, long work fails with MQ_UNIQUES_LATE */
	int fd;
	char name[MQ_PATH_SIZE];
	struct mq_unique_header header;
	uint64_t loaded; /* which bucket is in memory; UINT64_MAX for none */
	bool changed;
	struct mq_unique_bucket bucket;
};

uint32_t mq_minute_of(int64_t time_us);

/*
 * Open or create the file.  The caller holds the write lock, so that any later
 * recovery will remove the file.  Close it even on failure.
 */
int mq_unique_file_open(struct mq_unique_file *f, struct mq_error *e);

/*
 * Lock the file, read its header, and return 1.  Under the write lock, a busy
 * file fails with MQ_UNIQUES_LATE.  Otherwise this waits, and returns 0 if the
 * file is removed meanwhile.  Like add and find below, it fails with
 * MQ_BAD_UNIQUES if the file is new or damaged.
 */
int mq_unique_file_lock(struct mq_unique_file *f, struct mq_error *e);

/*
 * Show the processes that wait for the file's lock that we are making progress.
 */
void mq_unique_file_touch(const struct mq_unique_file *f);

/*
 * Insert or look up digests.  Both functions sort the probes by mq_probe_order.
 * For a digest that is already there, add keeps the later position; it may also
 * reuse slots that have expired by now_us.  find sets position 0 for a digest
 * that is not there.
 */
int mq_unique_file_add(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, int64_t now_us, struct mq_error *e);
int mq_unique_file_find(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, struct mq_error *e);

/* Reset the file to an empty table. */
int mq_unique_file_clear(struct mq_unique_file *f, struct mq_error *e);
int mq_unique_file_cover(struct mq_unique_file *f, struct mq_coverage coverage,
    struct mq_error *e);
void mq_unique_file_close(struct mq_unique_file *f);

/* Compare probes by hash, digest and number, for qsort. */
int mq_probe_order(const void *left, const void *right);

#define mq_uniques_late(e) \
	mq_fault(e, MQ_UNIQUES_LATE, "the table of unique ids is not ready")

#endif
