#include <sched.h>
#include <stdlib.h>

#include "log/error_codes.h"
#include "store/state/state.h"

#define TOPIC_HEAD 20 /* generation, position, queues */

/*
 * How often a reader retries while the table is being changed.  A commit makes
 * no system call, so it is over within a few yields unless its writer is dead
 * or stopped.
 */
#define READ_TRIES 200

struct mq_key
mq_key_of(enum mq_kind kind, struct mq_bytes rest)
{
	struct mq_key key;

	key.data[0] = (uint8_t)kind;
	key.size = 1 + (size_t)mq_min(rest.size, sizeof(key.data) - 1);
	memcpy(key.data + 1, rest.data, key.size - 1);
	return key;
}

struct mq_key
mq_key_at(enum mq_kind kind, uint64_t number)
{
	const uint64_t sortable = htobe64(number);

	return mq_key_of(kind, mq_bytes_at(&sortable, 8));
}

struct mq_key
mq_key_in(enum mq_kind kind, struct mq_queue_id queue, struct mq_bytes group)
{
	const uint16_t number = htobe16((uint16_t)queue.number);
	struct mq_key key = mq_key_at(kind, queue.generation);

	memcpy(key.data + 9, &number, 2);
	key.size = 11 + (size_t)mq_min(group.size, MQ_NAME_MAX);
	memcpy(key.data + 11, group.data, key.size - 11);
	return key;
}

static uint64_t
parse_big_endian(struct mq_bytes *key, size_t width)
{
	struct mq_decoder d = { .rest = *key };
	const uint64_t value = __builtin_bswap64(mq_decode_le(&d, width));

	*key = d.rest;
	return value >> 8 * (8 - width);
}

uint64_t
mq_key_number(struct mq_bytes *key)
{
	return parse_big_endian(key, 8);
}

struct mq_queue_id
mq_key_queue(struct mq_bytes *key)
{
	const uint64_t generation = mq_key_number(key);

	return (struct mq_queue_id){ generation,
		(uint32_t)parse_big_endian(key, 2) };
}

int
mq_queue_order(const void *left, const void *right)
{
	const struct mq_queue_id *const a = left, *const b = right;

	return a->generation != b->generation ?
	    mq_order(a->generation, b->generation) :
	    mq_order(a->number, b->number);
}

static int
fail_lost_record(struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_TABLE, "the state table has lost a record");
}

/* A copy of a record's value, which writers cannot change under us. */
struct value {
	size_t size;
	bool gone;
	uint8_t data[TOPIC_HEAD + MQ_SETTINGS_MAX];
};

static int
copy_out(const struct mq_table *table, struct mq_bytes key, struct value *value,
    struct mq_error *e)
{
	struct mq_record record;
	const int found = mq_table_find(table, key, &record, e);

	if (found == 1) {
		value->gone = record.gone;
		value->size = (size_t)mq_min(record.value.size,
		    sizeof(value->data));
		memcpy(value->data, record.value.data, value->size);
	}
	return found;
}

/*
 * Look a key up in the staged table and then in the shared one, which is read
 * as a seqlock.  Returns 1 if the key has a record, even a deleted one.
 */
static int
find_record(struct mq_state *state, struct mq_bytes key, struct value *value,
    struct mq_error *e)
{
	const struct mq_control *const control = state->control;
	int found = copy_out(&state->staged, key, value, e);

	if (found != 0 || control == NULL)
		return found;
	for (int tries = 0; tries < READ_TRIES; tries++) {
		const uint32_t sequence = control->sequence;

		if (control->table_version != state->table_version)
			break;
		if (sequence % 2 == 0) {
			found = copy_out(&state->shared, key, value, e);
			atomic_thread_fence(memory_order_acquire);
			if (control->sequence == sequence)
				return found;
		}
		(void)sched_yield();
	}
	return mq_fault(e, MQ_MOVED, "the state table keeps changing");
}

static int
get_value(struct mq_state *state, struct mq_key key, struct value *value,
    struct mq_error *e)
{
	const int found = find_record(state, mq_bytes_at(key.data, key.size),
	    value, e);

	return found == 1 && value->gone ? 0 : found;
}

static void
index_free(struct mq_kind_index *index)
{
	for (size_t i = 0; index->walked > 0 && i < MQ_KIND_LETTERS; i++)
		mq_buf_free(&index->places[i]);
	index->base = NULL;
	index->walked = 0;
}

static int
stage_record(struct mq_state *state, const struct mq_record *record,
    struct mq_error *e)
{
	const struct mq_room room = { 1,
		16 + record->key.size + record->value.size };
	struct mq_table larger;

	if (!mq_table_fits(&state->staged, room)) {
		if (mq_table_expand(&state->staged, room,
			state->shared.base != NULL, &larger, e) == -1)
			return -1;
		index_free(&state->staged_index);
		mq_table_free(&state->staged);
		state->staged = larger;
	}
	return mq_table_put(&state->staged, record, e);
}

static int
put_value(struct mq_state *state, struct mq_key key, struct mq_bytes value,
    struct mq_error *e)
{
	const struct mq_record record = { { key.data, key.size }, value,
		value.data == NULL };

	return stage_record(state, &record, e);
}

/* The table is little-endian, so that a snapshot can be read anywhere. */
static void
copy_words(void *to, const void *from, size_t size)
{
	memcpy(to, from, size);
	for (size_t at = 0; htole64(1) != 1 && at < size; at += 8) {
		const uint64_t word = mq_le_get((uint8_t *)to + at, 8);

		memcpy((uint8_t *)to + at, &word, 8);
	}
}

int
mq_state_get(struct mq_state *state, struct mq_key key, void *to, size_t size,
    struct mq_error *e)
{
	struct value value;
	const int found = get_value(state, key, &value, e);
	const size_t have = found == 1 ? (size_t)mq_min(size, value.size) : 0;

	copy_words(to, value.data, have);
	memset((uint8_t *)to + have, 0, size - have);
	return found;
}

int
mq_state_put(struct mq_state *state, struct mq_key key, const void *from,
    size_t size, struct mq_error *e)
{
	struct value value;

	copy_words(value.data, from, size);
	return put_value(state, key, mq_bytes_at(value.data, size), e);
}

int
mq_state_remove(struct mq_state *state, struct mq_key key, size_t size,
    struct mq_error *e)
{
	static const struct value blank;
	const struct mq_record record = { { key.data, key.size },
		{ blank.data, size }, true };

	return stage_record(state, &record, e);
}

int
mq_state_get_tail(struct mq_state *state, struct mq_tail_state *tail,
    struct mq_error *e)
{
	return mq_state_get(state, mq_key_of(MQ_KIND_TAIL, mq_bytes_of("")),
	    tail, sizeof(*tail), e);
}

int
mq_state_put_tail(struct mq_state *state, const struct mq_tail_state *tail,
    struct mq_error *e)
{
	return mq_state_put(state, mq_key_of(MQ_KIND_TAIL, mq_bytes_of("")),
	    tail, sizeof(*tail), e);
}

int
mq_state_get_topic(struct mq_state *state, struct mq_bytes name,
    struct mq_topic_state *topic, struct mq_error *e)
{
	struct value value;
	const int found = get_value(state, mq_key_of(MQ_KIND_TOPIC, name),
	    &value, e);

	topic->generation = topic->position = 0;
	topic->queues = 0;
	topic->settings[0] = '\0';
	if (found == 1 && value.size >= TOPIC_HEAD) {
		topic->queues = (uint32_t)mq_le_get(value.data + 16, 4);
		if (topic->queues == 0)
			return 0;
		topic->generation = mq_le_get(value.data, 8);
		topic->position = mq_le_get(value.data + 8, 8);
		memcpy(topic->settings, value.data + TOPIC_HEAD,
		    value.size - TOPIC_HEAD);
		topic->settings[value.size - TOPIC_HEAD] = '\0';
	}
	return found;
}

int
mq_state_put_topic(struct mq_state *state, struct mq_bytes name,
    const struct mq_topic_state *topic, struct mq_error *e)
{
	const size_t size = strnlen(topic->settings, MQ_SETTINGS_MAX);
	uint8_t value[TOPIC_HEAD + MQ_SETTINGS_MAX];

	mq_le_put(value, topic->generation, 8);
	mq_le_put(value + 8, topic->position, 8);
	mq_le_put(value + 16, topic->queues, 4);
	memcpy(value + TOPIC_HEAD, topic->settings, size);
	state->topics_changed = true;
	mq_buckets_add(&state->touched, mq_topic_bucket(name));
	return put_value(state, mq_key_of(MQ_KIND_TOPIC, name),
	    mq_bytes_at(value, TOPIC_HEAD + size), e);
}

int
mq_state_get_queue(struct mq_state *state, struct mq_queue_id queue,
    struct mq_queue_state *value, struct mq_error *e)
{
	return mq_state_get(state,
	    mq_key_in(MQ_KIND_QUEUE, queue, mq_bytes_of("")), value,
	    sizeof(*value), e);
}

int
mq_state_put_queue(struct mq_state *state, struct mq_queue_id queue,
    const struct mq_queue_state *value, struct mq_error *e)
{
	return mq_state_put(state,
	    mq_key_in(MQ_KIND_QUEUE, queue, mq_bytes_of("")), value,
	    sizeof(*value), e);
}

int
mq_state_get_cursor(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t *offset, struct mq_error *e)
{
	return mq_state_get(state, mq_key_in(MQ_KIND_CURSOR, queue, group),
	    offset, sizeof(*offset), e);
}

int
mq_state_get_cursor_frame(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t *offset, uint64_t *position,
    struct mq_error *e)
{
	uint64_t words[2];
	const int found = mq_state_get(state,
	    mq_key_in(MQ_KIND_CURSOR, queue, group), words, sizeof(words), e);

	*offset = words[0];
	*position = words[1];
	return found;
}

int
mq_state_put_cursor(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, uint64_t offset, uint64_t position,
    struct mq_error *e)
{
	const uint64_t words[] = { offset, position };

	return mq_state_put(state, mq_key_in(MQ_KIND_CURSOR, queue, group),
	    words, sizeof(words), e);
}

/* Drop the cursors of a group or, if group.data is NULL, of a topic. */
static int
drop_cursors(struct mq_state *state, uint64_t generation, struct mq_bytes group,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = mq_state_list_of(state, MQ_KIND_CURSOR, generation, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	while (rc == 0 && mq_decoder_more(&d)) {
		const struct mq_bytes key = mq_decode_string(&d);
		struct mq_bytes rest = key;
		const struct mq_queue_id queue = mq_key_queue(&rest);

		if (group.data != NULL ? mq_bytes_equal(rest, group) :
					 queue.generation == generation)
			rc = put_value(state, mq_key_of(MQ_KIND_CURSOR, key),
			    mq_bytes_of(NULL), e);
	}
	mq_buf_free(&keys);
	return rc;
}

int
mq_state_drop_topic(struct mq_state *state, uint64_t generation,
    uint32_t queues, struct mq_error *e)
{
	if (mq_state_remove(state, mq_key_at(MQ_KIND_UNIQUES, generation),
		sizeof(uint64_t), e) == -1 ||
	    mq_state_remove(state, mq_key_at(MQ_KIND_CLOCK, generation), 0,
		e) == -1)
		return -1;
	for (struct mq_queue_id id = { generation, 0 }; id.number < queues;
	     id.number++) {
		const struct mq_key key = mq_key_in(MQ_KIND_QUEUE, id,
		    mq_bytes_of(""));
		struct value value;
		const int found = get_value(state, key, &value, e);

		if (found == 0)
			continue;
		if (found == -1 ||
		    put_value(state, key, mq_bytes_of(NULL), e) == -1 ||
		    mq_state_remove(state,
			mq_key_in(MQ_KIND_GAPS, id, mq_bytes_of("")),
			sizeof(uint64_t), e) == -1)
			return -1;
	}
	return drop_cursors(state, generation, mq_bytes_of(NULL), e);
}

int
mq_state_drop_group(struct mq_state *state, struct mq_bytes group,
    uint64_t position, struct mq_error *e)
{
	if (drop_cursors(state, 0, group, e) == -1)
		return -1;
	return mq_state_put(state, mq_key_of(MQ_KIND_UNGROUP, group), &position,
	    sizeof(position), e);
}

static uint64_t
pinned_by(const struct mq_record *record)
{
	struct mq_decoder d = { .rest = record->value };

	switch (record->key.data[0]) {
	case MQ_KIND_EPOCH:
		return __builtin_bswap64(mq_le_get(record->key.data + 1, 8));
	case MQ_KIND_TAIL:
		(void)mq_decode_bytes(&d,
		    offsetof(struct mq_tail_state, last_position));
		break;
	case MQ_KIND_QUEUE:
		(void)mq_decode_bytes(&d,
		    offsetof(struct mq_queue_state, expiry_position));
		break;
	case MQ_KIND_TOPIC:
	case MQ_KIND_CURSOR:
		(void)mq_decode_bytes(&d, 8);
		break;
	case MQ_KIND_GAPS:
	case MQ_KIND_UNGROUP:
	case MQ_KIND_UNIQUES:
	case MQ_KIND_WORK:
		break;
	default:
		return 0;
	}
	return mq_decode_le(&d, 8);
}

int
mq_state_pinned(const struct mq_state *state, struct mq_buf *positions,
    struct mq_error *e)
{
	struct mq_record record;
	size_t cursor = 0;
	int rc;

	while ((rc = mq_table_next(&state->staged, &cursor, &record, e)) == 1) {
		uint64_t position;

		if ((rc = mq_table_find(&state->staged, record.key, &record,
			 e)) == 0)
			rc = fail_lost_record(e);
		if (rc == -1)
			return -1;
		position = pinned_by(&record);
		mq_buf_add(positions, &position,
		    record.gone ? 0 : sizeof(position));
	}
	mq_buf_sort_unique(positions);
	return rc == -1 ? -1 : mq_buf_check(positions, e);
}

struct mq_bytes
mq_state_comparable(const struct mq_record *record)
{
	struct mq_bytes value = record->value;

	if (record->gone || record->key.data[0] == MQ_KIND_ROOT ||
	    record->key.data[0] == MQ_KIND_PAGE ||
	    record->key.data[0] == MQ_KIND_REPAIR ||
	    record->key.data[0] == MQ_KIND_PROGRESS)
		return mq_bytes_of(NULL);
	if (record->key.data[0] == MQ_KIND_QUEUE)
		value.size = (size_t)mq_min(value.size,
		    offsetof(struct mq_queue_state, first_entry));
	return value;
}

static int
compare_keys(const void *left, const void *right)
{
	const struct mq_bytes *const a = left, *const b = right;
	const int order = memcmp(a->data, b->data,
	    (size_t)mq_min(a->size, b->size));

	return order != 0 ? order : mq_order(a->size, b->size);
}

/*
 * Add a table's new records to its index.  Keys never change, so this needs no
 * lock.  Each record is verified, because one whose kind was damaged would
 * otherwise just seem to be absent.  A checksum also fails while a writer is
 * changing the value, so a failure is confirmed with find_record.
 */
static int
index_update(struct mq_state *state, const struct mq_table *table,
    struct mq_kind_index *index, struct mq_error *e)
{
	struct mq_record record;
	struct value value;
	int rc;

	if (index->base != table->base ||
	    index->version != state->table_version)
		index_free(index);
	index->base = table->base;
	index->version = state->table_version;
	while ((rc = mq_table_next(table, &index->walked, &record, e)) == 1) {
		const size_t letter = (size_t)(record.key.data[0] - 'A');
		const uint32_t place[] = { (uint32_t)(record.key.data -
					       table->base),
			(uint32_t)record.key.size };

		if (!mq_record_is_intact(&record) &&
		    (rc = find_record(state, record.key, &value, e)) == 0)
			rc = fail_lost_record(e);
		if (rc == 1 && letter < MQ_KIND_LETTERS) {
			mq_buf_add(&index->places[letter], place,
			    sizeof(place));
			rc = mq_buf_check(&index->places[letter], e);
		}
		if (rc == -1)
			break;
	}
	if (rc == -1)
		index_free(index);
	return rc;
}

int
mq_state_index(struct mq_state *state, struct mq_error *e)
{
	return index_update(state, &state->shared, &state->shared_index, e);
}

/*
 * Append to found the table's keys that start with prefix and are not deleted.
 */
static int
collect_keys(struct mq_state *state, const struct mq_table *table,
    struct mq_kind_index *index, const struct mq_key *prefix,
    struct mq_buf *found, struct mq_error *e)
{
	const struct mq_buf *const places =
	    &index->places[prefix->data[0] - 'A'];

	if (table->base == NULL)
		return 0;
	if (index_update(state, table, index, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(places, uint32_t); i += 2) {
		const uint32_t *const place = &MQ_BUF_ITEMS(places,
		    uint32_t)[i];
		const struct mq_bytes key = { table->base + place[0],
			place[1] };
		struct value value;
		int rc;

		if (key.size < prefix->size ||
		    memcmp(key.data, prefix->data, prefix->size) != 0)
			continue;
		if ((rc = find_record(state, key, &value, e)) != 1)
			return rc == 0 ? fail_lost_record(e) : -1;
		if (key.data[0] == MQ_KIND_TOPIC && value.size >= TOPIC_HEAD &&
		    mq_le_get(value.data + 16, 4) == 0)
			continue; /* a deleted topic */
		if (!value.gone)
			mq_buf_add(found, &key, sizeof(key));
	}
	return mq_buf_check(found, e);
}

static int
list_keys(struct mq_state *state, struct mq_kind_index *staged_index,
    struct mq_key prefix, struct mq_buf *keys, struct mq_error *e)
{
	struct mq_buf found = { 0 };
	const struct mq_bytes *key;
	size_t count;

	mq_buf_clear(keys);
	if (collect_keys(state, &state->shared, &state->shared_index, &prefix,
		&found, e) == -1 ||
	    collect_keys(state, &state->staged, staged_index, &prefix, &found,
		e) == -1) {
		mq_buf_free(&found);
		return -1;
	}
	key = MQ_BUF_ITEMS(&found, struct mq_bytes);
	count = MQ_BUF_COUNT(&found, struct mq_bytes);
	if (count > 0)
		qsort(found.data, count, sizeof(*key), compare_keys);
	for (size_t i = 0; i < count; i++)
		if (i == 0 || !mq_bytes_equal(key[i], key[i - 1]))
			mq_buf_add_string(keys,
			    mq_bytes_at(key[i].data + 1, key[i].size - 1));
	mq_buf_free(&found);
	return mq_buf_check(keys, e);
}

/*
 * Use a temporary index: a copy's staged table may have been replaced since the
 * last listing.
 */
int
mq_state_list(struct mq_state *state, enum mq_kind kind, struct mq_buf *keys,
    struct mq_error *e)
{
	struct mq_kind_index staged_index = { 0 };
	const int rc = list_keys(state, &staged_index,
	    mq_key_of(kind, mq_bytes_of("")), keys, e);

	index_free(&staged_index);
	return rc;
}

int
mq_state_list_of(struct mq_state *state, enum mq_kind kind, uint64_t generation,
    struct mq_buf *keys, struct mq_error *e)
{
	return list_keys(state, &state->staged_index,
	    generation == 0 ? mq_key_of(kind, mq_bytes_of("")) :
			      mq_key_at(kind, generation),
	    keys, e);
}

void
mq_state_clear(struct mq_state *state)
{
	index_free(&state->staged_index);
	mq_table_clear(&state->staged);
	mq_buf_clear(&state->entries);
	mq_buf_clear(&state->names);
	state->touched = (struct mq_buckets){ 0 };
	state->topics_changed = false;
}

void
mq_state_free(struct mq_state *state)
{
	index_free(&state->shared_index);
	index_free(&state->staged_index);
	mq_table_free(&state->staged);
	mq_buf_free(&state->entries);
	mq_buf_free(&state->names);
	*state = (struct mq_state){ 0 };
}
