#include <sys/mman.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "log/error_codes.h"
#include "store/state/table.h"

#define MAGIC 0x5453514dU /* "MQST" */
#define EMPTY_SLOT UINT32_MAX
#define SPARSE_RATIO 1024 /* slots per record */
#define TABLE_MAX (2 * MQ_GIB - 1)

/*
 * A table of at least this size is allocated with mmap.  malloc would keep the
 * memory after free, so every consumer that had once saved a snapshot would
 * stay larger by a whole table.
 */
#define MAPPED_BYTES (16 * MQ_KIB)

/* Layout of the header.  The slots follow it, and the records follow them. */
enum {
	AT_MAGIC = 0,
	AT_VERSION = 4,
	AT_SIZE = 8,
	AT_SLOTS = 12,
	AT_RECORDS = 16,
	AT_USED = 20,
	AT_POSITION = 24,
	HEADER_SIZE = 32
};

/* Layout of a record.  The key and the value follow. */
enum {
	AT_CHECKSUM = 0,
	AT_KEY_SIZE = 4,
	AT_VALUE_SIZE = 6,
	AT_GONE = 8,
	RECORD_HEAD = 9
};

static size_t
get_u32(const struct mq_table *table, size_t at)
{
	return table->base == NULL ? 0 : (size_t)mq_le_get(table->base + at, 4);
}

static size_t
records_start(const struct mq_table *table)
{
	return HEADER_SIZE + 4 * get_u32(table, AT_SLOTS);
}

static size_t
record_size(const struct mq_record *record)
{
	return RECORD_HEAD + record->key.size + record->value.size;
}

static uint32_t
record_checksum(const uint8_t *at, const struct mq_record *record)
{
	return mq_checksum(0,
	    mq_bytes_at(at + AT_KEY_SIZE, record_size(record) - AT_KEY_SIZE));
}

bool
mq_record_is_intact(const struct mq_record *record)
{
	const uint8_t *const at = record->key.data - RECORD_HEAD;

	return mq_le_get(at + AT_CHECKSUM, 4) == record_checksum(at, record);
}

static int
fail_damaged(struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_TABLE, "the state table is damaged");
}

static bool
read_record(const struct mq_table *table, size_t offset,
    struct mq_record *record)
{
	const uint8_t *at;

	if (offset < HEADER_SIZE || offset > table->size - RECORD_HEAD)
		return false;
	at = table->base + offset;
	record->key.data = at + RECORD_HEAD;
	record->key.size = (size_t)mq_le_get(at + AT_KEY_SIZE, 2);
	record->value.size = (size_t)mq_le_get(at + AT_VALUE_SIZE, 2);
	record->gone = at[AT_GONE] != 0;
	if (record->key.size == 0 || record_size(record) > table->size - offset)
		return false;
	record->value.data = record->key.data + record->key.size;
	return true;
}

/* Look a key up.  Sets *slot to the slot that has, or would get, its offset. */
static int
probe(const struct mq_table *table, struct mq_bytes key, size_t *slot,
    struct mq_record *record, struct mq_error *e)
{
	const size_t slots = get_u32(table, AT_SLOTS);
	const size_t hash = mq_checksum(0, key);

	if (slots > (table->size - HEADER_SIZE) / 4)
		return fail_damaged(e);
	for (size_t i = 0; i < slots; i++) {
		size_t offset;

		*slot = HEADER_SIZE + 4 * ((hash + i) & (slots - 1));
		if ((offset = get_u32(table, *slot)) == EMPTY_SLOT)
			return 0;
		if (!read_record(table, offset, record) ||
		    get_u32(table, offset + AT_CHECKSUM) !=
			record_checksum(table->base + offset, record))
			break;
		if (mq_bytes_equal(record->key, key))
			return 1;
	}
	return fail_damaged(e);
}

int
mq_table_find(const struct mq_table *table, struct mq_bytes key,
    struct mq_record *record, struct mq_error *e)
{
	size_t slot;

	return table->base == NULL ? 0 : probe(table, key, &slot, record, e);
}

int
mq_table_next(const struct mq_table *table, size_t *cursor,
    struct mq_record *record, struct mq_error *e)
{
	if (*cursor == 0)
		*cursor = records_start(table);
	if (*cursor >= get_u32(table, AT_USED))
		return 0;
	atomic_thread_fence(memory_order_acquire);
	if (!read_record(table, *cursor, record))
		return fail_damaged(e);
	*cursor += record_size(record);
	return 1;
}

int
mq_table_measure(const struct mq_table *table, const struct mq_record *record,
    struct mq_room *room, struct mq_error *e)
{
	struct mq_record old;
	const int found = mq_table_find(table, record->key, &old, e);

	if (found == 0)
		room->records++;
	if (found == 0 || (found == 1 && old.value.size != record->value.size))
		room->bytes += record_size(record);
	return found == -1 ? -1 : 0;
}

bool
mq_table_fits(const struct mq_table *table, struct mq_room room)
{
	return table->base != NULL &&
	    get_u32(table, AT_RECORDS) + room.records <=
	    get_u32(table, AT_SLOTS) / 2 &&
	    get_u32(table, AT_USED) + room.bytes <= table->size;
}

static void
write_record(uint8_t *at, const struct mq_record *record)
{
	mq_le_put(at + AT_KEY_SIZE, record->key.size, 2);
	mq_le_put(at + AT_VALUE_SIZE, record->value.size, 2);
	at[AT_GONE] = record->gone;
	memcpy(at + RECORD_HEAD, record->key.data, record->key.size);
	if (record->value.size > 0)
		memcpy(at + RECORD_HEAD + record->key.size, record->value.data,
		    record->value.size);
	mq_le_put(at + AT_CHECKSUM, record_checksum(at, record), 4);
}

int
mq_table_put(struct mq_table *table, const struct mq_record *record,
    struct mq_error *e)
{
	const size_t used = get_u32(table, AT_USED);
	struct mq_record old;
	size_t slot;
	const int found = probe(table, record->key, &slot, &old, e);

	if (found == -1)
		return -1;
	if (found && old.value.size == record->value.size) {
		write_record(table->base + get_u32(table, slot), record);
		return 0;
	}
	if (used < records_start(table) ||
	    used + record_size(record) > table->size)
		return fail_damaged(e);
	write_record(table->base + used, record);
	/*
	 * mq_table_next takes no lock, so write the record before moving
	 * AT_USED.
	 */
	atomic_thread_fence(memory_order_release);
	mq_le_put(table->base + slot, used, 4);
	mq_le_put(table->base + AT_USED, used + record_size(record), 4);
	mq_le_put(table->base + AT_RECORDS, get_u32(table, AT_RECORDS) + !found,
	    4);
	return 0;
}

static void
reset_table(struct mq_table *table)
{
	memset(table->base + HEADER_SIZE, 0xff, 4 * get_u32(table, AT_SLOTS));
	mq_le_put(table->base + AT_RECORDS, 0, 4);
	mq_le_put(table->base + AT_USED, records_start(table), 4);
}

int
mq_table_allocate(struct mq_table *table, size_t size)
{
	const size_t bytes = size + MQ_TABLE_TRAILER;
	void *base;

	if (size < MAPPED_BYTES)
		base = calloc(1, bytes);
	else if ((base = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED)
		base = NULL;
	if (base == NULL)
		return -1;
	*table = (struct mq_table){ base, size };
	return 0;
}

static int
create_table(struct mq_table *table, struct mq_room room, struct mq_error *e)
{
	size_t size, slots = 64;

	while (slots < 3 * room.records)
		slots *= 2;
	size = HEADER_SIZE + 4 * slots + room.bytes + room.bytes / 2 +
	    2 * MQ_KIB;
	if (size > TABLE_MAX)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the state of topics, groups and timers has reached its limit of "
		    "2 GiB; delete some");
	if (mq_table_allocate(table, size) == -1)
		return mq_fail(e, errno, "make a state table");
	mq_le_put(table->base + AT_MAGIC, MAGIC, 4);
	mq_le_put(table->base + AT_VERSION, MQ_DERIVED_VERSION, 4);
	mq_le_put(table->base + AT_SIZE, table->size, 4);
	mq_le_put(table->base + AT_SLOTS, slots, 4);
	reset_table(table);
	return 0;
}

/* Returns 1 with the next record that is its key's current one, or 0. */
static int
next_current(const struct mq_table *table, bool keep_gone, size_t *cursor,
    struct mq_record *record, struct mq_error *e)
{
	struct mq_record current;
	int rc;

	while ((rc = mq_table_next(table, cursor, record, e)) == 1) {
		if ((rc = mq_table_find(table, record->key, &current, e)) != 1)
			return rc == 0 ? fail_damaged(e) : -1;
		if (current.key.data == record->key.data &&
		    (keep_gone || !record->gone))
			break;
	}
	return rc;
}

int
mq_table_expand(const struct mq_table *table, struct mq_room spare,
    bool keep_gone, struct mq_table *copy, struct mq_error *e)
{
	struct mq_record record;
	size_t cursor = 0;
	int rc;

	while ((rc = next_current(table, keep_gone, &cursor, &record, e)) ==
	    1) {
		spare.records++;
		spare.bytes += record_size(&record);
	}
	if (rc == -1 || create_table(copy, spare, e) == -1)
		return -1;
	mq_table_set_position(copy, mq_table_position(table));
	for (cursor = 0; rc != -1 &&
	     (rc = next_current(table, keep_gone, &cursor, &record, e)) == 1;)
		rc = mq_table_put(copy, &record, e);
	if (rc == -1)
		mq_table_free(copy);
	return rc;
}

void
mq_table_clear(struct mq_table *table)
{
	const size_t records = get_u32(table, AT_RECORDS);

	if (records == 0)
		return;
	/*
	 * Free a sparse table, or after one large unit every later one would
	 * pay to clear all its slots.
	 */
	if (get_u32(table, AT_SLOTS) > SPARSE_RATIO * records)
		mq_table_free(table);
	else
		reset_table(table);
}

void
mq_table_free(struct mq_table *table)
{
	if (table->size < MAPPED_BYTES)
		free(table->base);
	else
		(void)munmap(table->base, table->size + MQ_TABLE_TRAILER);
	*table = (struct mq_table){ 0 };
}

uint64_t
mq_table_position(const struct mq_table *table)
{
	return table->base == NULL ? 0 :
				     mq_le_get(table->base + AT_POSITION, 8);
}

void
mq_table_set_position(struct mq_table *table, uint64_t position)
{
	mq_le_put(table->base + AT_POSITION, position, 8);
}

struct mq_bytes
mq_table_used(const struct mq_table *table)
{
	return mq_bytes_at(table->base,
	    (size_t)mq_min(get_u32(table, AT_USED), table->size));
}

size_t
mq_table_size_of(struct mq_bytes start)
{
	const struct mq_table table = { mq_unconst(start.data), start.size };

	if (start.size < HEADER_SIZE || get_u32(&table, AT_MAGIC) != MAGIC ||
	    get_u32(&table, AT_VERSION) != MQ_DERIVED_VERSION ||
	    records_start(&table) > get_u32(&table, AT_USED) ||
	    get_u32(&table, AT_USED) > get_u32(&table, AT_SIZE) ||
	    get_u32(&table, AT_SIZE) > TABLE_MAX)
		return 0;
	return get_u32(&table, AT_SIZE);
}
