#include <sys/resource.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/search.h"
#include "log/error_codes.h"
#include "store/state/consume_queue.h"

#define FILE_ENTRIES 65536
#define PROBES 8  /* places in which an open file may be kept */
#define BURST 256 /* entries in one read or write */

/* By default a handle keeps open at most one in so many of the files allowed.
 */
#define DESCRIPTOR_SHARES 16

/*
 * Creating and opening a file for each of thousands of queues costs more than
 * storing their messages.  So from FIRST_SHARED_QUEUE on, each QUEUES_PER_FILE
 * queues of a topic share files, in which their blocks are interleaved.  More
 * queues in a file would gain little, and leave more holes around a busy queue.
 */
#define FIRST_SHARED_QUEUE 64
#define QUEUES_PER_FILE 16
#define BLOCK 4096
#define BLOCK_ENTRIES (BLOCK / ENTRY_SIZE)

/* A file's last page is mapped after this many small writes to it. */
#define WRITES_BEFORE_MAPPING 3
#define SMALL_WRITE 1024

struct mq_queue_tail {
	struct mq_mapping page;
	uint32_t writes;
};

static const uint8_t blank[BLOCK];

enum {
	AT_FIRST_OFFSET = 0,
	AT_POSITION = 8,
	AT_TIME = 16,
	AT_TAGS = 24,
	AT_SIZE = 32,
	AT_COUNT = 36,
	AT_PRIVATE = 39,
	AT_RISING = 40,
	AT_CHECKSUM = 44,
	ENTRY_SIZE = 48
};

/*
 * A server has several handles on its store, each with its own open files, so
 * one handle takes only a share of the process's descriptors.
 */
static size_t
default_file_count(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == -1)
		return MQ_QUEUE_FILES;
	return (size_t)mq_min(mq_max(files.rlim_cur / DESCRIPTOR_SHARES, 1),
	    MQ_QUEUE_FILES);
}

void
mq_queues_init(struct mq_queues *queues, const struct mq_dir *dir,
    const char *root, bool writable)
{
	*queues = (struct mq_queues){ dir, root, .writable = writable,
		.file_count = default_file_count() };
	for (size_t i = 0; i < MQ_QUEUE_FILES; i++)
		queues->own_files[i].fd = -1;
}

static struct mq_queue_file *
files_of(struct mq_queues *queues)
{
	return queues->more_files != NULL ? queues->more_files :
					    queues->own_files;
}

static void
close_file(struct mq_queues *queues, struct mq_queue_file *file)
{
	if (file->fd != -1 && queues->tails != NULL) {
		struct mq_queue_tail *const tail =
		    &queues->tails[file - queues->more_files];

		mq_mapping_close(&tail->page);
		tail->writes = 0;
	}
	mq_close_fd(&file->fd);
}

void
mq_queues_close(struct mq_queues *queues)
{
	for (size_t i = 0; i < queues->file_count; i++)
		close_file(queues, &files_of(queues)[i]);
	for (size_t i = 0; i < MQ_QUEUE_FILES; i++) {
		mq_buf_free(&queues->gaps[i].list);
		queues->gaps[i].position = 0;
	}
}

void
mq_queues_free(struct mq_queues *queues)
{
	mq_queues_close(queues);
	free(queues->more_files);
	free(queues->tails);
	queues->more_files = NULL;
	queues->tails = NULL;
	queues->file_count = default_file_count();
}

void
mq_queues_enlarge(struct mq_queues *queues, size_t count)
{
	mq_queues_free(queues);
	if (count <= queues->file_count ||
	    (queues->more_files = calloc(count, sizeof(*queues->more_files))) ==
		NULL)
		return;
	queues->tails = calloc(count, sizeof(*queues->tails));
	queues->file_count = count;
	for (size_t i = 0; i < count; i++)
		queues->more_files[i].fd = -1;
}

uint64_t
mq_tag_bits(uint32_t tag_hash)
{
	/* Similar tags have related checksums, so multiply to mix the bits. */
	uint64_t mixed = (tag_hash + 1) * UINT64_C(0x9e3779b97f4a7c15);
	uint64_t bits = 0;

	for (int i = 0; i < 5; i++, mixed <<= 6)
		bits |= UINT64_C(1) << (mixed >> 58);
	return bits;
}

/*
 * The checksum covers the entry's queue and index, to catch a misplaced entry.
 */
static uint32_t
entry_checksum(const uint8_t *at, struct mq_queue_id queue, uint64_t index)
{
	const uint64_t place[] = { htole64(queue.generation),
		htole64(queue.number), htole64(index) };

	return mq_checksum(mq_checksum(MQ_DERIVED_VERSION,
			       mq_bytes_at(place, sizeof(place))),
	    mq_bytes_at(at, AT_CHECKSUM));
}

static void
encode_entry(uint8_t *at, const struct mq_pending *pending)
{
	const struct mq_entry *const entry = &pending->entry;

	mq_le_put(at + AT_FIRST_OFFSET, entry->first_offset, 8);
	mq_le_put(at + AT_POSITION, entry->position, 8);
	mq_le_put(at + AT_TIME, (uint64_t)entry->time_us, 8);
	mq_le_put(at + AT_TAGS, entry->tags, 8);
	mq_le_put(at + AT_SIZE, entry->size, 4);
	mq_le_put(at + AT_COUNT, entry->count, 3);
	at[AT_PRIVATE] = entry->is_private;
	mq_le_put(at + AT_RISING, entry->rising, 4);
	mq_le_put(at + AT_CHECKSUM,
	    entry_checksum(at, pending->queue, pending->index), 4);
}

static bool
decode_entry(const uint8_t *at, struct mq_queue_id queue, uint64_t index,
    struct mq_entry *entry)
{
	entry->first_offset = mq_le_get(at + AT_FIRST_OFFSET, 8);
	entry->position = mq_le_get(at + AT_POSITION, 8);
	entry->time_us = (int64_t)mq_le_get(at + AT_TIME, 8);
	entry->tags = mq_le_get(at + AT_TAGS, 8);
	entry->size = (uint32_t)mq_le_get(at + AT_SIZE, 4);
	entry->count = (uint32_t)mq_le_get(at + AT_COUNT, 3);
	entry->is_private = at[AT_PRIVATE] != 0;
	entry->rising = (uint32_t)mq_le_get(at + AT_RISING, 4);
	return mq_le_get(at + AT_CHECKSUM, 4) ==
	    entry_checksum(at, queue, index);
}

static uint64_t
file_start(uint64_t index)
{
	return index - index % FILE_ENTRIES;
}

static bool
shares_files(struct mq_queue_id queue)
{
	return queue.number >= FIRST_SHARED_QUEUE;
}

/*
 * The first of the queues that share files with this one; it names the files.
 */
static struct mq_queue_id
file_owner(struct mq_queue_id queue)
{
	if (shares_files(queue))
		queue.number -= queue.number % QUEUES_PER_FILE;
	return queue;
}

/*
 * An entry's offset in its file, and how many entries one read or write may
 * cover from there.
 */
struct extent {
	uint64_t offset;
	size_t entries;
};

static struct extent
extent_at(struct mq_queue_id queue, uint64_t index)
{
	const size_t at = index % FILE_ENTRIES, within = at % BLOCK_ENTRIES;
	const size_t block = at / BLOCK_ENTRIES * QUEUES_PER_FILE +
	    queue.number % QUEUES_PER_FILE;

	if (!shares_files(queue))
		return (struct extent){ at * ENTRY_SIZE,
			(size_t)mq_min(BURST, FILE_ENTRIES - at) };
	return (struct extent){ block * BLOCK + within * ENTRY_SIZE,
		(size_t)mq_min(BLOCK_ENTRIES - within, FILE_ENTRIES - at) };
}

static void
file_name(const struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t index, char name[MQ_PATH_SIZE])
{
	(void)snprintf(name, MQ_PATH_SIZE, "%s/%s/%" PRIu32 "%c%020" PRIu64,
	    queues->root, queue->topic, file_owner(queue->id).number,
	    shares_files(queue->id) ? '+' : '/', file_start(index));
}

static int
file_fail(const struct mq_queues *queues, const char *verb,
    const struct mq_queue *queue, uint64_t index, struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	file_name(queues, queue, index, name);
	return mq_file_fail(e, queues->dir, verb, name);
}

static bool
same_queue(struct mq_queue_id a, struct mq_queue_id b)
{
	return a.generation == b.generation && a.number == b.number;
}

/* The place that has this queue's file, or else the one to keep it in. */
static struct mq_queue_file *
find_place(struct mq_queues *queues, struct mq_queue_id owner)
{
	const uint32_t hash =
	    (uint32_t)(owner.generation * UINT64_C(0x9e3779b97f4a7c15) >> 32) +
	    (shares_files(owner) ? owner.number / QUEUES_PER_FILE :
				   owner.number);
	struct mq_queue_file *const files = files_of(queues);
	struct mq_queue_file *place = &files[hash % queues->file_count];

	for (uint32_t i = 0; i < PROBES; i++) {
		struct mq_queue_file *const file =
		    &files[(hash + i) % queues->file_count];

		if (file->fd != -1 && same_queue(file->queue, owner))
			return file;
		if (file->fd == -1 && place->fd != -1)
			place = file;
	}
	return place;
}

/*
 * A descriptor for the file that holds the entry at index.  The descriptor is
 * cached, so the caller must not close it.
 */
static int
open_file(struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t index, int flags, struct mq_error *e)
{
	const struct mq_queue_id owner = file_owner(queue->id);
	struct mq_queue_file *const file = find_place(queues, owner);
	char name[MQ_PATH_SIZE];

	if (file->fd != -1 && same_queue(file->queue, owner) &&
	    file->first == file_start(index))
		return file->fd;
	close_file(queues, file);
	file_name(queues, queue, index, name);
	file->fd = mq_file_open(queues->dir, name,
	    flags | (queues->writable ? O_RDWR : O_RDONLY), e);
	file->queue = owner;
	file->first = file_start(index);
	return file->fd;
}

static int
compare_pending(const void *left, const void *right)
{
	const struct mq_pending *const a = left, *const b = right;

	if (a->queue.generation != b->queue.generation)
		return mq_order(a->queue.generation, b->queue.generation);
	if (a->queue.number != b->queue.number)
		return mq_order(a->queue.number, b->queue.number);
	return mq_order(a->index, b->index);
}

void
mq_pending_sort(struct mq_state *state)
{
	mq_buf_sort(&state->entries, sizeof(struct mq_pending),
	    compare_pending);
}

/*
 * Map the page in which the next entry starts.  The file must cover all of it,
 * and what follows the last entry is ignored.  After a failure, writes just
 * stay system calls.
 */
static void
map_tail(struct mq_queue_tail *tail, int fd, uint64_t end)
{
	tail->writes = 0;
	if (sysconf(_SC_PAGESIZE) == BLOCK &&
	    end < FILE_ENTRIES * (uint64_t)ENTRY_SIZE &&
	    mq_write_at(fd, mq_bytes_at(blank, BLOCK - end % BLOCK), end) == 0)
		(void)mq_mapping_of_part(&tail->page, fd, end - end % BLOCK,
		    BLOCK);
}

/* Write a queue's last entries to its open file.  Returns as mq_write_at. */
static int
write_entries(struct mq_queues *queues, struct mq_queue_id queue, int fd,
    struct mq_bytes bytes, uint64_t offset)
{
	struct mq_queue_tail *tail;
	struct mq_mapping *page;

	if (queues->tails == NULL || shares_files(queue))
		return mq_write_at(fd, bytes, offset);
	tail = &queues->tails[find_place(queues, queue) - queues->more_files];
	page = &tail->page;
	if (page->base != NULL && offset >= page->offset &&
	    offset + bytes.size <= page->offset + page->size) {
		memcpy((uint8_t *)page->base + (offset - page->offset),
		    bytes.data, bytes.size);
		atomic_signal_fence(memory_order_seq_cst);
		if (page->failure == 0)
			return 0;
	}
	mq_mapping_close(page);
	if (mq_write_at(fd, bytes, offset) == -1)
		return -1;
	if (bytes.size <= SMALL_WRITE &&
	    ++tail->writes >= WRITES_BEFORE_MAPPING)
		map_tail(tail, fd, offset + bytes.size);
	return 0;
}

int
mq_queues_write(struct mq_queues *queues, struct mq_state *state,
    struct mq_error *e)
{
	const struct mq_pending *const pending = MQ_BUF_ITEMS(&state->entries,
	    struct mq_pending);
	const size_t count = MQ_BUF_COUNT(&state->entries, struct mq_pending);
	uint8_t bytes[BURST * ENTRY_SIZE];

	mq_pending_sort(state);
	for (size_t i = 0, n; i < count; i += n) {
		const uint64_t index = pending[i].index;
		const struct mq_queue queue = {
			(const char *)state->names.data + pending[i].name,
			pending[i].queue
		};
		const struct extent extent = extent_at(queue.id, index);
		const int fd = open_file(queues, &queue, index, O_CREAT, e);

		if (fd == -1)
			return -1;
		for (n = 0; n < extent.entries && i + n < count &&
		     same_queue(pending[i + n].queue, queue.id);
		     n++)
			encode_entry(bytes + n * ENTRY_SIZE, &pending[i + n]);
		if (write_entries(queues, queue.id, fd,
			mq_bytes_at(bytes, n * ENTRY_SIZE),
			extent.offset) == -1)
			return file_fail(queues, "write", &queue, index, e);
	}
	mq_buf_clear(&state->entries);
	mq_buf_clear(&state->names);
	return 0;
}

static int
read_file(struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t index, size_t count, struct mq_entry *entries, struct mq_error *e)
{
	const struct extent extent = extent_at(queue->id, index);
	const int fd = open_file(queues, queue, index, 0, e);
	uint8_t bytes[BURST * ENTRY_SIZE];
	ssize_t size = 0;
	size_t n = 0;

	count = (size_t)mq_min(count, extent.entries);
	if (fd == -1 && e->code != ENOENT)
		return -1;
	if (fd != -1 &&
	    (size = mq_read_at(fd, bytes, count * ENTRY_SIZE, extent.offset)) ==
		-1)
		return file_fail(queues, "read", queue, index, e);
	while (n < (size_t)size / ENTRY_SIZE &&
	    decode_entry(bytes + n * ENTRY_SIZE, queue->id, index + n,
		&entries[n]))
		n++;
	if (n == 0)
		return mq_fault(e, MQ_BAD_QUEUE,
		    "the consume queue %s/%s/%s/%" PRIu32 " is damaged",
		    queues->dir->path, queues->root, queue->topic,
		    queue->id.number);
	return (int)n;
}

int
mq_queue_read(struct mq_queues *queues, const struct mq_state *state,
    const struct mq_queue *queue, uint64_t index, size_t count,
    struct mq_entry *entries, struct mq_error *e)
{
	const struct mq_pending wanted = { .queue = queue->id, .index = index };
	const size_t total = MQ_BUF_COUNT(&state->entries, struct mq_pending);
	const struct mq_pending *const first = MQ_BUF_ITEMS(&state->entries,
	    struct mq_pending);
	const size_t low = mq_lower_bound(first, total, sizeof(*first),
	    compare_pending, &wanted);
	size_t n = 0;

	/* From the first pending entry on, the file is out of date. */
	if (low < total && same_queue(first[low].queue, queue->id) &&
	    first[low].index > index)
		count = (size_t)mq_min(count, first[low].index - index);
	for (; n < count && low + n < total &&
	     same_queue(first[low + n].queue, queue->id) &&
	     first[low + n].index == index + n;
	     n++)
		entries[n] = first[low + n].entry;
	return n > 0 ? (int)n :
		       read_file(queues, queue, index, count, entries, e);
}

int
mq_entries_next(struct mq_entries *entries, const struct mq_entry **entry,
    struct mq_error *e)
{
	if (entries->at == entries->have) {
		int count;

		if (entries->index >= entries->end)
			return 0;
		count = mq_queue_read(entries->queues, entries->state,
		    entries->queue, entries->index,
		    (size_t)mq_min(entries->end - entries->index,
			MQ_COUNT(entries->burst)),
		    entries->burst, e);
		if (count == -1)
			return -1;
		entries->at = 0;
		entries->have = (size_t)count;
		entries->index += entries->have;
	}
	*entry = &entries->burst[entries->at++];
	return 1;
}

/*
 * For a shared file: the number of bytes from this entry to the end of its
 * block, or 0 if they are all zeros.
 */
static ssize_t
written_from(struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t index, struct mq_error *e)
{
	const struct extent extent = extent_at(queue->id, index);
	const int fd = open_file(queues, queue, index, 0, e);
	uint8_t bytes[BLOCK];
	ssize_t size;

	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	if ((size = mq_read_at(fd, bytes, extent.entries * ENTRY_SIZE,
		 extent.offset)) == -1)
		return file_fail(queues, "read", queue, index, e);
	return memcmp(bytes, blank, (size_t)size) == 0 ? 0 : size;
}

static uint64_t
block_start(uint64_t index)
{
	return index - index % FILE_ENTRIES % BLOCK_ENTRIES;
}

/* Free a range of a file.  It is not an error if the file system cannot. */
static int
punch_hole(int fd, uint64_t offset, uint64_t size)
{
	const int rc = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
	    (off_t)offset, (off_t)size);

	return rc == -1 && errno != EOPNOTSUPP && errno != ENOSPC ? -1 : 0;
}

/*
 * mq_queue_drop_head for a queue in shared files.  A file with no entries left
 * is truncated but not removed: a slower queue may still be written to it,
 * through a descriptor that some writer has cached.
 */
static int
drop_shared_head(struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t first, struct mq_error *e)
{
	const uint64_t end = block_start(first);
	uint64_t index = end;
	ssize_t written = 0;

	/*
	 * Free the oldest first, so that this search finds what a crash leaves.
	 */
	while (index > 0 &&
	    (written = written_from(queues, queue, block_start(index - 1), e)) >
		0)
		index = block_start(index - 1);
	if (written == -1)
		return -1;
	while (index < end) {
		const struct extent extent = extent_at(queue->id, index);
		const uint64_t next = index + extent.entries;
		const int fd = open_file(queues, queue, index, 0, e);

		if (fd == -1)
			return -1;
		if (punch_hole(fd, extent.offset, BLOCK) == -1 ||
		    (next == file_start(next) &&
			lseek(fd, 0, SEEK_DATA) == -1 && errno == ENXIO &&
			ftruncate(fd, 0) == -1))
			return file_fail(queues, "free a block of", queue,
			    index, e);
		index = next;
	}
	return 0;
}

int
mq_queue_drop_head(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	const uint64_t first = state->first_entry;
	const uint64_t dead = first % FILE_ENTRIES * ENTRY_SIZE / BLOCK * BLOCK;
	uint64_t index = file_start(first);
	char name[MQ_PATH_SIZE];
	int fd;

	if (shares_files(queue->id))
		return drop_shared_head(queues, queue, first, e);

	/*
	 * Remove the oldest first, so that this search finds what a crash
	 * leaves.
	 */
	while (index > 0 && open_file(queues, queue, index - 1, 0, e) != -1)
		index -= FILE_ENTRIES;
	if (index > 0 && e->code != ENOENT)
		return -1;
	for (; index < file_start(first); index += FILE_ENTRIES) {
		file_name(queues, queue, index, name);
		if (mq_file_remove(queues->dir, name, e) == -1)
			return -1;
	}
	if (dead == 0)
		return 0;
	if ((fd = open_file(queues, queue, first, 0, e)) == -1)
		return e->code == ENOENT ? 0 : -1;
	if (punch_hole(fd, 0, dead) == -1)
		return file_fail(queues, "free the start of", queue, first, e);
	return 0;
}

int
mq_queue_sync(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, uint64_t position, struct mq_error *e)
{
	uint64_t index = state->next_entry;
	char name[MQ_PATH_SIZE], *slash;
	struct mq_entry first;

	do {
		index = mq_max(file_start(index - 1), state->first_entry);
		file_name(queues, queue, index, name);
		if (read_file(queues, queue, index, 1, &first, e) == -1 ||
		    mq_file_sync(queues->dir, name, e) == -1)
			return -1;
		if (first.position < position && index == state->first_entry &&
		    file_start(state->next_entry - 1) == file_start(index))
			return 0; /* no new file, so no directory to sync */
	} while (first.position >= position && index > state->first_entry);
	while ((slash = strrchr(name, '/')) != NULL) {
		*slash = '\0';
		if (mq_file_sync(queues->dir, name, e) == -1)
			return -1;
	}
	return 0;
}

static int
trim_shared(struct mq_queues *queues, const struct mq_queue *queue,
    uint64_t index, struct mq_error *e)
{
	ssize_t size;

	while ((size = written_from(queues, queue, index, e)) > 0) {
		const struct extent extent = extent_at(queue->id, index);
		const int fd = open_file(queues, queue, index, 0, e);

		if (fd == -1)
			return -1;
		if (mq_write_at(fd, mq_bytes_at(blank, (size_t)size),
			extent.offset) == -1)
			return file_fail(queues, "write", queue, index, e);
		index += extent.entries;
	}
	return size == -1 ? -1 : 0;
}

int
mq_queue_trim(struct mq_queues *queues, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	const uint64_t index = state->next_entry;
	const off_t size = (off_t)(index % FILE_ENTRIES * ENTRY_SIZE);
	char name[MQ_PATH_SIZE];
	int fd;

	if (shares_files(queue->id))
		return trim_shared(queues, queue, index, e);
	if (size == 0) {
		file_name(queues, queue, index, name);
		mq_queues_close(queues);
		return mq_file_remove(queues->dir, name, e);
	}
	/* The file will no longer cover its mapped page. */
	if (queues->tails != NULL)
		close_file(queues, find_place(queues, queue->id));
	if ((fd = open_file(queues, queue, index, 0, e)) == -1)
		return e->code == ENOENT ? 0 : -1;
	if (lseek(fd, 0, SEEK_END) > size && ftruncate(fd, size) == -1)
		return file_fail(queues, "truncate", queue, index, e);
	return 0;
}

int
mq_queues_visit(struct mq_state *state, mq_queue_visit *visit, void *arg,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	int rc = mq_state_list(state, MQ_KIND_TOPIC, &names, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&names) };

	while (rc != -1 && mq_decoder_more(&d)) {
		const struct mq_bytes name = mq_decode_string(&d);
		char text[MQ_NAME_MAX + 1];
		struct mq_topic_state topic;
		struct mq_queue_state value;
		struct mq_queue queue = { .topic = text };

		(void)snprintf(text, sizeof(text), "%.*s", MQ_BYTES_ARG(name));
		rc = mq_state_get_topic(state, name, &topic, e);
		queue.id.generation = topic.generation;
		for (; rc != -1 && name.size > 0 &&
		     queue.id.number < topic.queues;
		     queue.id.number++) {
			rc = mq_state_get_queue(state, queue.id, &value, e);
			if (rc != -1)
				rc = visit(arg, &queue, &value, e);
		}
	}
	mq_buf_free(&names);
	return rc == -1 ? -1 : 0;
}
