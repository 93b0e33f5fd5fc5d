/* The file state/unique/GENERATION.2: a hash table from a digest to where a
 * topic's chain last has it.  It is read and written a bucket at a time, so a
 * process needs no more memory for many ids than for few.
 *
 * It is never flushed, and is removed by any recovery.  Like the control page
 * it is therefore in the machine's own layout.
 *
 * Its user holds a flock(2) on it, so that long work on it needs no write lock.
 * The first release takes no such lock, which is why the name has a suffix. */
#ifndef MQ_STORE_INDEX_UNIQUE_FILE_H
#define MQ_STORE_INDEX_UNIQUE_FILE_H

#include "log/error_codes.h"
#include "store/state/uniques.h"

#define MQ_UNIQUE_DIR "state/unique"
#define MQ_UNIQUE_SUFFIX ".2"
#define MQ_BUCKET_SLOTS 127

/* An error code: the table needs work that is too long for the write lock. */
#define MQ_UNIQUES_LATE (-32)

struct mq_slot {
	struct mq_digest digest;
	uint64_t position;    /* of a uniques frame */
	uint32_t entry;	      /* in that */
	uint32_t last_minute; /* after which the slot may be used again */
};

/* A slot on its way in, or to be filled by a lookup. */
struct mq_probe {
	uint64_t hash;
	struct mq_slot slot;
	uint32_t number; /* the caller's own */
};

struct mq_unique_bucket {
	uint32_t checksum;
	uint32_t count;
	uint8_t unused[24];
	struct mq_slot slots[MQ_BUCKET_SLOTS];
};

/* What the table is known to hold: each id, in frames up to position, that
 * counts at any time from from_us until just before until_us. */
struct mq_coverage {
	uint64_t position;
	int64_t from_us, until_us;
};

struct mq_unique_header {
	uint32_t checksum;
	uint32_t bits; /* so many from the top of a hash number its bucket */
	uint64_t salt[2];
	struct mq_coverage coverage;
};

/* Set the first three. */
struct mq_unique_file {
	struct mq_store *store;
	uint64_t generation;
	uint64_t min_free_bytes;
	bool write_locked; /* long work then fails with MQ_UNIQUES_LATE */
	int fd;
	char name[MQ_PATH_SIZE];
	struct mq_unique_header header;
	uint64_t in_hand; /* the number of bucket; UINT64_MAX for none */
	bool changed;
	struct mq_unique_bucket bucket;
};

uint32_t mq_minute_of(int64_t time_us);

/* Open or create the file, with the write lock held: a recovery that comes
 * later then removes it.  Close it even if this fails. */
int mq_unique_file_open(struct mq_unique_file *f, struct mq_error *e);

/* Take the file's lock and read the header.  Without the write lock it waits,
 * and returns 0 if the file is removed meanwhile; otherwise 1.
 *
 * This and the next two fail with MQ_BAD_UNIQUES if the file is new or damaged.
 */
int mq_unique_file_lock(struct mq_unique_file *f, struct mq_error *e);

/* Show those who wait for the file's lock that its holder is at work. */
void mq_unique_file_touch(const struct mq_unique_file *f);

/* Each sorts the probes by hash, digest and number.  The first keeps the later
 * of two positions for a digest, and may drop slots that have lapsed at now_us.
 * The second gives position 0 to a digest that is not there. */
int mq_unique_file_add(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, int64_t now_us, struct mq_error *e);
int mq_unique_file_find(struct mq_unique_file *f, struct mq_probe *probes,
    size_t count, struct mq_error *e);

/* Put an empty table in place of whatever is there. */
int mq_unique_file_clear(struct mq_unique_file *f, struct mq_error *e);
int mq_unique_file_cover(struct mq_unique_file *f, struct mq_coverage coverage,
    struct mq_error *e);
void mq_unique_file_close(struct mq_unique_file *f);

/* That order, for qsort. */
int mq_probe_order(const void *left, const void *right);

#define mq_uniques_late(e) \
	mq_fault(e, MQ_UNIQUES_LATE, "the table of unique ids is not ready")

#endif
