/* A hash table in one flat run of bytes, so that the same thing can be built
 * in private, mapped by many processes, and saved as a snapshot.  Records never
 * move.  Each has a checksum and no slot is zero, so damage is not mistaken for
 * absence.  Functions return MQ_BAD_TABLE when they meet any. */
#ifndef MQ_STORE_STATE_TABLE_H
#define MQ_STORE_STATE_TABLE_H

#include "base/bytes.h"
#include "base/error.h"

/* Covers every derived file: raise it when any of them changes shape. */
#define MQ_DERIVED_VERSION 7

/* All zeros is an empty table with no room. */
struct mq_table {
	uint8_t *base;
	size_t size;
};

struct mq_record {
	struct mq_bytes key;
	struct mq_bytes value;
	bool gone; /* deleted: hides the same key in an older table */
};

/* What some records need of a table. */
struct mq_room {
	size_t records;
	size_t bytes;
};

/* Returns 1 with *record, which may be gone, or 0. */
int mq_table_find(const struct mq_table *table, struct mq_bytes key,
    struct mq_record *record, struct mq_error *e);

/* Walk every record ever put, unverified; start with *cursor 0.  A key comes
 * again if its value changed size.  Returns 1, or 0 at the end. */
int mq_table_next(const struct mq_table *table, size_t *cursor,
    struct mq_record *record, struct mq_error *e);

/* Does the checksum hold of a record that mq_table_next has given? */
bool mq_record_is_intact(const struct mq_record *record);

/* Add to *room what putting the record in the table would use. */
int mq_table_measure(const struct mq_table *table,
    const struct mq_record *record, struct mq_room *room, struct mq_error *e);
bool mq_table_fits(const struct mq_table *table, struct mq_room room);

/* The room must be there. */
int mq_table_put(struct mq_table *table, const struct mq_record *record,
    struct mq_error *e);

/* Private memory for one: zeros, with room after it for a snapshot's checksum.
 * It sets errno. */
#define MQ_TABLE_TRAILER 4
int mq_table_allocate(struct mq_table *table, size_t size);

/* Make a private *copy, with the current records and so much to spare.  Those
 * that are gone are worth keeping only above an older table. */
int mq_table_expand(const struct mq_table *table, struct mq_room spare,
    bool keep_gone, struct mq_table *copy, struct mq_error *e);
void mq_table_clear(struct mq_table *table);
void mq_table_free(struct mq_table *table);

/* The log position that the table describes. */
uint64_t mq_table_position(const struct mq_table *table);
void mq_table_set_position(struct mq_table *table, uint64_t position);

/* The part in use; the rest of size is spare. */
struct mq_bytes mq_table_used(const struct mq_table *table);

/* The size of the table that starts so, or 0 if it is none of this version. */
size_t mq_table_size_of(struct mq_bytes start);

#endif
