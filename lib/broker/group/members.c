/* A member file holds an 8-byte heartbeat, a 4-byte checksum, and the packed
 * string that the checksum covers.  The string holds the varints that
 * encode_member writes.  Any bytes after it are left over from a longer
 * record. */
#include "broker/group/members.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/io.h"

#define HEARTBEAT_BYTES 8
#define CHECKSUM_BYTES 4
#define ID_DIGITS (MQ_MEMBER_ID_BITS / 4)
#define QUEUES_MAX 65536
#define READ_BYTES (4 * MQ_KIB)
#define FILE_BYTES_MAX (64 * MQ_MIB)

/* A reader without the lock may see a half-written record, so it tries this
 * many times. */
#define SAMPLE 32
#define UNLOCKED_TRIES 3

struct members_path {
	char text[MQ_PATH_SIZE];
};

static struct members_path
group_path(const char *group)
{
	struct members_path path;

	(void)snprintf(path.text, sizeof(path.text), "run/groups/%s", group);
	return path;
}

static struct members_path
member_path(const char *group, uint64_t id)
{
	struct members_path path;

	(void)snprintf(path.text, sizeof(path.text), "run/groups/%s/%0*" PRIx64,
	    group, ID_DIGITS, id);
	return path;
}

static int
order_ranges(const void *left, const void *right)
{
	const struct mq_queue_range *const a = left, *const b = right;
	const int order = mq_order(a->generation, b->generation);

	return order != 0 ? order : mq_order(a->first, b->first);
}

void
mq_queue_ranges_add(struct mq_buf *ranges, struct mq_queue_id queue)
{
	const size_t count = MQ_BUF_COUNT(ranges, struct mq_queue_range);
	const struct mq_queue_range range = { queue.generation, queue.number,
		1 };
	struct mq_queue_range *const last = count == 0 ?
	    NULL :
	    &MQ_BUF_ITEMS(ranges, struct mq_queue_range)[count - 1];

	if (last != NULL && last->generation == range.generation &&
	    last->first + last->count == range.first)
		last->count++;
	else
		mq_buf_add(ranges, &range, sizeof(range));
}

int
mq_queue_ranges_sort(struct mq_buf *ranges, struct mq_error *e)
{
	mq_buf_sort(ranges, sizeof(struct mq_queue_range), order_ranges);
	return mq_buf_check(ranges, e);
}

/* Comparison function for bsearch, in which overlapping ranges are equal. */
static int
overlap_order(const void *left, const void *right)
{
	const struct mq_queue_range *const a = left, *const b = right;

	if (a->generation == b->generation && a->first < b->first + b->count &&
	    b->first < a->first + a->count)
		return 0;
	return order_ranges(a, b);
}

bool
mq_queue_ranges_overlap(const struct mq_buf *ranges,
    struct mq_queue_range range)
{
	return mq_buf_find(ranges, sizeof(range), overlap_order, &range) !=
	    NULL;
}

bool
mq_queue_ranges_contain(const struct mq_buf *ranges, struct mq_queue_id queue)
{
	return mq_queue_ranges_overlap(ranges,
	    (struct mq_queue_range){ queue.generation, queue.number, 1 });
}

static void
encode_ranges(const struct mq_buf *ranges, struct mq_buf *to)
{
	const size_t count = MQ_BUF_COUNT(ranges, struct mq_queue_range);

	mq_buf_add_varint(to, count);
	for (size_t i = 0; i < count; i++) {
		const struct mq_queue_range range = MQ_BUF_ITEMS(ranges,
		    struct mq_queue_range)[i];

		mq_buf_add_varint(to, range.generation);
		mq_buf_add_varint(to, range.first);
		mq_buf_add_varint(to, range.count);
	}
}

static void
encode_member(const struct mq_member *member, struct mq_buf *record)
{
	const uint64_t words[] = { member->order, member->pid, member->sharing,
		member->filter.key, member->filter.tags, member->filter.headers,
		(uint64_t)member->stuck_us };
	const struct mq_spread_topic *const spread_topics =
	    MQ_BUF_ITEMS(&member->spread_topics, struct mq_spread_topic);
	struct mq_buf body = { 0 };

	for (size_t i = 0; i < MQ_COUNT(words); i++)
		mq_buf_add_varint(&body, words[i]);
	encode_ranges(&member->wants, &body);
	encode_ranges(&member->owns, &body);
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&member->spread_topics, *spread_topics); i++) {
		mq_buf_add_varint(&body, spread_topics[i].generation);
		mq_buf_add_varint(&body, spread_topics[i].turn);
	}
	mq_buf_add_le(record, mq_checksum(0, mq_buf_bytes(&body)),
	    CHECKSUM_BYTES);
	mq_buf_add_string(record, mq_buf_bytes(&body));
	record->failed |= body.failed;
	mq_buf_free(&body);
}

static void
decode_ranges(struct mq_decoder *d, struct mq_buf *ranges)
{
	mq_buf_clear(ranges);
	for (uint64_t left = mq_decode_varint(d); left > 0 && !d->bad; left--) {
		struct mq_queue_range range = { .generation =
						    mq_decode_varint(d) };

		range.first = (uint32_t)mq_decode_up_to(d, QUEUES_MAX);
		range.count = (uint32_t)mq_decode_up_to(d,
		    QUEUES_MAX - range.first);
		mq_buf_add(ranges, &range, sizeof(range));
	}
}

/* Returns false if the file is corrupt. */
static bool
decode_member(struct mq_bytes contents, struct mq_member *member)
{
	struct mq_decoder d = { .rest = contents };
	uint64_t checksum;

	member->heartbeat = mq_decode_le(&d, HEARTBEAT_BYTES);
	checksum = mq_decode_le(&d, CHECKSUM_BYTES);
	d.rest = mq_decode_string(&d);
	if (checksum != mq_checksum(0, d.rest))
		return false;
	member->order = mq_decode_varint(&d);
	member->pid = mq_decode_varint(&d);
	member->sharing = (enum mq_sharing)mq_decode_up_to(&d, MQ_IN_ORDER);
	member->filter.key = mq_decode_varint(&d);
	member->filter.tags = mq_decode_varint(&d);
	member->filter.headers = mq_decode_varint(&d);
	member->stuck_us = (int64_t)mq_decode_up_to(&d, INT64_MAX);
	decode_ranges(&d, &member->wants);
	decode_ranges(&d, &member->owns);
	mq_buf_clear(&member->spread_topics);
	while (mq_decoder_more(&d)) {
		struct mq_spread_topic topic = { .generation =
						     mq_decode_varint(&d) };

		topic.turn = mq_decode_up_to(&d, UINT32_MAX);
		mq_buf_add(&member->spread_topics, &topic, sizeof(topic));
	}
	return !d.bad;
}

/* Returns 1 with *fd open if the file exists and its member is alive, or else
 * 0. */
static int
open_live(const struct mq_dir *dir, const char *name, int *fd,
    struct mq_error *e)
{
	struct flock lock = { .l_type = F_RDLCK, .l_whence = SEEK_SET };
	int rc;

	if ((*fd = mq_file_open(dir, name, O_RDONLY, e)) == -1)
		return e->code == ENOENT ? 0 : -1;
	rc = fcntl(*fd, F_OFD_GETLK, &lock) == -1 ?
	    mq_file_fail(e, dir, "lock", name) :
	    lock.l_type != F_UNLCK;
	if (rc != 1)
		mq_close_fd(fd);
	return rc;
}

/* Read a whole file.  On failure, returns -1 and sets errno. */
static int
read_whole(int fd, struct mq_buf *contents)
{
	mq_buf_clear(contents);
	for (size_t more = READ_BYTES; more < FILE_BYTES_MAX; more *= 2) {
		uint8_t *const room = mq_buf_room(contents, more);
		ssize_t n;

		if (room == NULL) {
			errno = ENOMEM;
			return -1;
		}
		if ((n = mq_read_at(fd, room, more, contents->size)) == -1)
			return -1;
		contents->size += (size_t)n;
		if ((size_t)n < more)
			break;
	}
	return 0;
}

static void
free_member(struct mq_member *member)
{
	mq_buf_free(&member->wants);
	mq_buf_free(&member->owns);
	mq_buf_free(&member->spread_topics);
}

/* Read a member's file into the list.  Returns 1, or 0 if the member is dead or
 * its file is corrupt. */
static int
add_member(struct mq_members *member_list, uint64_t id, int tries,
    struct mq_error *e)
{
	const struct members_path path = member_path(member_list->group, id);
	struct mq_member member = { .id = id };
	struct mq_buf contents = { 0 };
	int fd, rc;

	if ((rc = open_live(member_list->dir, path.text, &fd, e)) != 1)
		return rc;
	do
		rc = read_whole(fd, &contents) == -1 ?
		    mq_file_fail(e, member_list->dir, "read", path.text) :
		    decode_member(mq_buf_bytes(&contents), &member);
	while (rc == 0 && --tries > 0);
	mq_close_fd(&fd);
	mq_buf_free(&contents);
	if (rc == 1 &&
	    (member.wants.failed || member.owns.failed ||
		member.spread_topics.failed ||
		mq_buf_room(&member_list->members, sizeof(member)) == NULL))
		rc = mq_fail(e, ENOMEM, "read the members of group %s",
		    member_list->group);
	if (rc == 1)
		mq_buf_add(&member_list->members, &member, sizeof(member));
	else
		free_member(&member);
	return rc;
}

/* Fill ids with a uint64_t for each member that has a file. */
static int
list_ids(const struct mq_dir *dir, const char *group, struct mq_buf *ids,
    struct mq_error *e)
{
	const struct members_path path = group_path(group);
	struct mq_buf names = { 0 };
	const char *name = NULL;
	const int rc = mq_dir_list(dir, path.text, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL) {
		const uint64_t id = strtoull(name, NULL, 16);

		if (strspn(name, "0123456789abcdef") == ID_DIGITS &&
		    name[ID_DIGITS] == '\0')
			mq_buf_add(ids, &id, sizeof(id));
	}
	mq_buf_free(&names);
	return rc == -1 && e->code != ENOENT ? -1 : mq_buf_check(ids, e);
}

static int
join_order(const void *left, const void *right)
{
	const struct mq_member *const a = left, *const b = right;
	const int order = mq_order(a->order, b->order);

	return order != 0 ? order : mq_order(a->id, b->id);
}

/* Unless joiner is 0, read its file and a sample of the others.  The id is
 * random, so starting from it samples every file in time. */
static int
load_members(struct mq_members *member_list, bool locked, uint64_t joiner,
    struct mq_error *e)
{
	struct mq_buf ids = { 0 };
	int rc = list_ids(member_list->dir, member_list->group, &ids, e);
	const size_t count = MQ_BUF_COUNT(&ids, uint64_t);

	mq_members_free(member_list);
	member_list->swept = false;
	for (size_t i = 0; rc != -1 && i < count; i++) {
		const uint64_t id = MQ_BUF_ITEMS(&ids,
		    uint64_t)[(joiner + i) % count];

		if (joiner != 0 && id != joiner &&
		    mq_members_count(member_list) >= SAMPLE)
			continue;
		rc = add_member(member_list, id, locked ? 1 : UNLOCKED_TRIES,
		    e);
		if (rc == 0 && locked) {
			member_list->swept = true;
			rc = mq_member_remove(member_list->dir,
			    member_list->group, id, e);
		}
	}
	mq_buf_free(&ids);
	mq_buf_sort(&member_list->members, sizeof(struct mq_member),
	    join_order);
	return rc == -1 ? -1 : 0;
}

int
mq_members_read(struct mq_members *member_list, struct mq_error *e)
{
	return load_members(member_list, false, 0, e);
}

int
mq_members_sweep(struct mq_members *member_list, struct mq_error *e)
{
	return load_members(member_list, true, 0, e);
}

int
mq_members_sweep_sample(struct mq_members *member_list, uint64_t joiner,
    struct mq_error *e)
{
	return load_members(member_list, true, joiner, e);
}

void
mq_members_free(struct mq_members *member_list)
{
	for (size_t i = 0; i < mq_members_count(member_list); i++)
		free_member(mq_members_at(member_list, i));
	mq_buf_free(&member_list->members);
}

int
mq_member_is_alive(const struct mq_dir *dir, const char *group, uint64_t id,
    uint64_t *heartbeat, struct mq_error *e)
{
	const struct members_path path = member_path(group, id);
	uint8_t bytes[HEARTBEAT_BYTES] = { 0 };
	int fd, rc = open_live(dir, path.text, &fd, e);

	if (rc == 1 && heartbeat != NULL) {
		if (mq_read_at(fd, bytes, sizeof(bytes), 0) == -1)
			rc = mq_file_fail(e, dir, "read", path.text);
		*heartbeat = mq_le_get(bytes, sizeof(bytes));
	}
	mq_close_fd(&fd);
	return rc;
}

int
mq_group_is_running(const struct mq_dir *dir, const char *group,
    struct mq_error *e)
{
	struct mq_buf ids = { 0 };
	int rc = list_ids(dir, group, &ids, e);

	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&ids, uint64_t); i++)
		rc = mq_member_is_alive(dir, group,
		    MQ_BUF_ITEMS(&ids, uint64_t)[i], NULL, e);
	mq_buf_free(&ids);
	return rc;
}

int
mq_member_remove(const struct mq_dir *dir, const char *group, uint64_t id,
    struct mq_error *e)
{
	const struct members_path path = member_path(group, id);

	return mq_file_remove(dir, path.text, e);
}

int
mq_members_remove_all(const struct mq_members *member_list, struct mq_error *e)
{
	const struct members_path path = group_path(member_list->group);

	return mq_file_remove(member_list->dir, path.text, e);
}

/* A process may have 65,530 mappings by default, and malloc needs some. */
#define MAPPINGS_MAX 32768
static atomic_uint mappings;

static void
unlock_file(struct mq_member_file *file)
{
	mq_close_fd(&file->fd);
	if (file->mapping != NULL) {
		(void)munmap(file->mapping, 1);
		mappings--;
	}
	file->mapping = NULL;
	file->dir = NULL;
}

/* A lock lasts as long as its open file description, which a mapping keeps
 * alive as a descriptor does.  A stacked file system maps another file than it
 * locks, so the caller must check that the lock is still there.  Returns
 * whether the descriptor was closed. */
static bool
replace_with_mapping(struct mq_member_file *file)
{
	struct stat st;
	void *mapping;

	if (mappings >= MAPPINGS_MAX || fstat(file->fd, &st) == -1 ||
	    (mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file->fd, 0)) ==
		MAP_FAILED)
		return false;
	/* Like a descriptor that is closed on exec, it must not keep the member
	 * alive in a child. */
	(void)madvise(mapping, 1, MADV_DONTFORK);
	mappings++;
	file->mapping = mapping;
	file->inode = st.st_ino;
	mq_close_fd(&file->fd);
	return true;
}

static int
lock_file(struct mq_member_file *file, const struct mq_members *member_list,
    struct mq_error *e)
{
	const struct mq_dir *const dir = member_list->dir;
	const struct members_path path = member_path(member_list->group,
	    file->id);
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };

	unlock_file(file);
	mq_buf_clear(&file->record);
	if ((file->fd = mq_file_open(dir, path.text, O_RDWR | O_CREAT, e)) ==
	    -1)
		return -1;
	if (fcntl(file->fd, F_OFD_SETLK, &lock) == -1) {
		mq_close_fd(&file->fd);
		return mq_file_fail(e, dir, "lock", path.text);
	}
	file->dir = dir;
	file->group = member_list->group;
	return 0;
}

int
mq_member_file_create(struct mq_member_file *file,
    const struct mq_members *member_list, bool spare_descriptor,
    struct mq_error *e)
{
	if (lock_file(file, member_list, e) == -1)
		return -1;
	if (spare_descriptor && replace_with_mapping(file) &&
	    mq_member_is_alive(file->dir, file->group, file->id, NULL, e) != 1)
		return lock_file(file, member_list, e);
	return 0;
}

/* Write to the member's file.  As with a file that is open and unlinked, this
 * has no effect if the name is gone or has become another process's. */
static int
write_file(const struct mq_member_file *file, struct mq_bytes bytes,
    uint64_t offset, struct mq_error *e)
{
	const struct members_path path = member_path(file->group, file->id);
	struct stat st;
	int fd, rc;

	if (file->fd != -1) {
		rc = mq_write_at(file->fd, bytes, offset);
	} else if ((fd = mq_file_open(file->dir, path.text, O_WRONLY, e)) ==
	    -1) {
		return e->code == ENOENT ? 0 : -1;
	} else {
		if ((rc = fstat(fd, &st)) == 0 && st.st_ino == file->inode)
			rc = mq_write_at(fd, bytes, offset);
		mq_close_fd(&fd);
	}
	return rc == -1 ? mq_file_fail(e, file->dir, "write", path.text) : 0;
}

int
mq_member_file_write(struct mq_member_file *file,
    const struct mq_member *member, struct mq_error *e)
{
	struct mq_buf record = { 0 };
	int rc;

	encode_member(member, &record);
	if ((rc = mq_buf_check(&record, e)) == 0 &&
	    !mq_bytes_equal(mq_buf_bytes(&record), mq_buf_bytes(&file->record)))
		rc = write_file(file, mq_buf_bytes(&record), HEARTBEAT_BYTES,
			 e) == -1 ?
		    -1 :
		    1;
	mq_buf_free(&file->record);
	if (rc == -1)
		mq_buf_free(&record);
	else
		file->record = record;
	return rc;
}

/* Errors are ignored.  A member that cannot write its heartbeat is evicted, and
 * finds out then. */
void
mq_member_file_heartbeat(const struct mq_member_file *file, uint64_t heartbeat)
{
	uint8_t bytes[HEARTBEAT_BYTES];
	struct mq_error ignored;

	mq_le_put(bytes, heartbeat, sizeof(bytes));
	(void)write_file(file, mq_bytes_at(bytes, sizeof(bytes)), 0, &ignored);
}

/* The mapping keeps the file's inode number from being reused. */
bool
mq_member_file_exists(const struct mq_member_file *file)
{
	struct members_path path;
	struct statx st;

	if (file->dir == NULL)
		return false;
	if (file->fd != -1)
		return statx(file->fd, "", AT_EMPTY_PATH, STATX_NLINK, &st) ==
		    0 &&
		    st.stx_nlink > 0;
	path = member_path(file->group, file->id);
	return statx(file->dir->fd, path.text, AT_SYMLINK_NOFOLLOW, STATX_INO,
		   &st) == 0 &&
	    st.stx_ino == file->inode;
}

void
mq_member_file_close(struct mq_member_file *file)
{
	/* Once the file is unlocked, the next member removes it. */
	struct mq_error ignored;

	if (mq_member_file_exists(file))
		(void)mq_member_remove(file->dir, file->group, file->id,
		    &ignored);
	unlock_file(file);
	mq_buf_free(&file->record);
}
