/*
 * A hash table in one flat run of bytes, so that the same structure can be
 * built in private memory, mapped by many processes, and saved as a snapshot.
 * Records never move.  Each record has a checksum, and an empty slot is not
 * zero, so damage cannot be mistaken for a missing record.  Functions fail with
 * MQ_BAD_TABLE when they find damage.
 */
#ifndef MQ_STORE_STATE_TABLE_H
#define MQ_STORE_STATE_TABLE_H

#include "base/bytes.h"
#include "base/error.h"

/*
 * The format version of all derived files.  Raise it when any of them changes.
 */
#define MQ_DERIVED_VERSION 7

/* A zeroed struct is an empty table with no room. */
struct mq_table {
	uint8_t *base;
	size_t size;
};

struct mq_record {
	struct mq_bytes key;
	struct mq_bytes value;
	bool gone; /* deleted; hides the same key in the shared table */
};

/* An amount of space in a table. */
struct mq_room {
	size_t records;
	size_t bytes;
};

/* Returns 1 with *record, which may be marked gone, or 0 if there is none. */
int mq_table_find(const struct mq_table *table, struct mq_bytes key,
    struct mq_record *record, struct mq_error *e);

/*
 * Iterate over every record ever put, without verifying checksums.  *cursor
 * must start at 0.  A key appears again each time its value changed size.
 * Returns 1, or 0 at the end.
 */
int mq_table_next(const struct mq_table *table, size_t *cursor,
    struct mq_record *record, struct mq_error *e);

/* Verify the checksum of a record from mq_table_next. */
bool mq_record_is_intact(const struct mq_record *record);

/* Add to *room the space that putting this record in the table would use. */
int mq_table_measure(const struct mq_table *table,
    const struct mq_record *record, struct mq_room *room, struct mq_error *e);
bool mq_table_fits(const struct mq_table *table, struct mq_room room);

/* Add or replace a record.  The caller has checked mq_table_fits. */
int mq_table_put(struct mq_table *table, const struct mq_record *record,
    struct mq_error *e);

/*
 * mq_table_allocate allocates size zeroed bytes for a private table, plus
 * MQ_TABLE_TRAILER for a snapshot's checksum.  It returns -1 and sets errno on
 * failure.
 */
#define MQ_TABLE_TRAILER 4
int mq_table_allocate(struct mq_table *table, size_t size);

/*
 * Make a private copy that has the current records and spare room for more.
 * keep_gone keeps deleted records too, which a staged table needs in order to
 * hide their keys in the shared one.
 */
int mq_table_expand(const struct mq_table *table, struct mq_room spare,
    bool keep_gone, struct mq_table *copy, struct mq_error *e);
void mq_table_clear(struct mq_table *table);
void mq_table_free(struct mq_table *table);

/* The position in the log up to which the table has been updated. */
uint64_t mq_table_position(const struct mq_table *table);
void mq_table_set_position(struct mq_table *table, uint64_t position);

/* The bytes of the table that are in use. */
struct mq_bytes mq_table_used(const struct mq_table *table);

/*
 * The size of a table, given its first bytes; 0 unless they are a valid header
 * of this version.
 */
size_t mq_table_size_of(struct mq_bytes start);

#endif
