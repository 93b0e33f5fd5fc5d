/* A member file holds an 8-byte heartbeat, a 4-byte checksum, and the packed
 * string that the checksum covers.  The string holds the varints that
 * encode_member writes.  Any bytes after it are left over from a longer
 * record. */
#include "broker/group/members.h"

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/io.h"

#define BEAT_BYTES 8
#define CHECKSUM_BYTES 4
#define ID_DIGITS (MQ_MEMBER_ID_BITS / 4)
#define QUEUES_MAX 65536
#define READ_BYTES (4 * MQ_KIB)
#define FILE_BYTES_MAX (64 * MQ_MIB)

/* A reader without the lock may see a half-written record, so it tries this
 * many times. */
#define UNLOCKED_TRIES 3

struct path {
	char text[MQ_PATH_SIZE];
};

static struct path
group_path(const char *group)
{
	struct path path;

	(void)snprintf(path.text, sizeof(path.text), "run/groups/%s", group);
	return path;
}

static struct path
member_path(const char *group, uint64_t id)
{
	struct path path;

	(void)snprintf(path.text, sizeof(path.text), "run/groups/%s/%0*" PRIx64,
	    group, ID_DIGITS, id);
	return path;
}

static int
order_spans(const void *left, const void *right)
{
	const struct mq_span *const a = left, *const b = right;
	const int order = mq_order(a->generation, b->generation);

	return order != 0 ? order : mq_order(a->first, b->first);
}

void
mq_spans_add(struct mq_buf *spans, struct mq_queue_id queue)
{
	const size_t count = MQ_BUF_COUNT(spans, struct mq_span);
	const struct mq_span span = { queue.generation, queue.number, 1 };
	struct mq_span *const last = count == 0 ?
	    NULL :
	    &MQ_BUF_ITEMS(spans, struct mq_span)[count - 1];

	if (last != NULL && last->generation == span.generation &&
	    last->first + last->count == span.first)
		last->count++;
	else
		mq_buf_add(spans, &span, sizeof(span));
}

int
mq_spans_sort(struct mq_buf *spans, struct mq_error *e)
{
	mq_buf_sort(spans, sizeof(struct mq_span), order_spans);
	return mq_buf_check(spans, e);
}

/* Comparison function for bsearch, in which overlapping ranges are equal. */
static int
overlap_order(const void *left, const void *right)
{
	const struct mq_span *const a = left, *const b = right;

	if (a->generation == b->generation && a->first < b->first + b->count &&
	    b->first < a->first + a->count)
		return 0;
	return order_spans(a, b);
}

bool
mq_spans_meet(const struct mq_buf *spans, struct mq_span span)
{
	return mq_buf_find(spans, sizeof(span), overlap_order, &span) != NULL;
}

bool
mq_spans_hold(const struct mq_buf *spans, struct mq_queue_id queue)
{
	return mq_spans_meet(spans,
	    (struct mq_span){ queue.generation, queue.number, 1 });
}

static void
encode_spans(const struct mq_buf *spans, struct mq_buf *to)
{
	const size_t count = MQ_BUF_COUNT(spans, struct mq_span);

	mq_buf_add_varint(to, count);
	for (size_t i = 0; i < count; i++) {
		const struct mq_span span = MQ_BUF_ITEMS(spans,
		    struct mq_span)[i];

		mq_buf_add_varint(to, span.generation);
		mq_buf_add_varint(to, span.first);
		mq_buf_add_varint(to, span.count);
	}
}

static void
encode_member(const struct mq_member *member, struct mq_buf *record)
{
	const uint64_t words[] = { member->order, member->pid, member->way,
		member->filter.key, member->filter.tags, member->filter.headers,
		(uint64_t)member->stuck_us };
	const struct mq_deal *const deals = MQ_BUF_ITEMS(&member->deals,
	    struct mq_deal);
	struct mq_buf body = { 0 };

	for (size_t i = 0; i < MQ_COUNT(words); i++)
		mq_buf_add_varint(&body, words[i]);
	encode_spans(&member->wants, &body);
	encode_spans(&member->owns, &body);
	for (size_t i = 0; i < MQ_BUF_COUNT(&member->deals, *deals); i++) {
		mq_buf_add_varint(&body, deals[i].generation);
		mq_buf_add_varint(&body, deals[i].turn);
	}
	mq_buf_add_le(record, mq_checksum(0, mq_buf_bytes(&body)),
	    CHECKSUM_BYTES);
	mq_buf_add_string(record, mq_buf_bytes(&body));
	record->failed |= body.failed;
	mq_buf_free(&body);
}

static void
decode_spans(struct mq_decoder *d, struct mq_buf *spans)
{
	mq_buf_clear(spans);
	for (uint64_t left = mq_take_varint(d); left > 0 && !d->bad; left--) {
		struct mq_span span = { .generation = mq_take_varint(d) };

		span.first = (uint32_t)mq_take_up_to(d, QUEUES_MAX);
		span.count = (uint32_t)mq_take_up_to(d,
		    QUEUES_MAX - span.first);
		mq_buf_add(spans, &span, sizeof(span));
	}
}

/* Returns false if the file is corrupt. */
static bool
decode_member(struct mq_bytes file, struct mq_member *member)
{
	struct mq_decoder d = { .rest = file };
	uint64_t checksum;

	member->beat = mq_take_le(&d, BEAT_BYTES);
	checksum = mq_take_le(&d, CHECKSUM_BYTES);
	d.rest = mq_take_string(&d);
	if (checksum != mq_checksum(0, d.rest))
		return false;
	member->order = mq_take_varint(&d);
	member->pid = mq_take_varint(&d);
	member->way = (enum mq_way)mq_take_up_to(&d, MQ_IN_ORDER);
	member->filter.key = mq_take_varint(&d);
	member->filter.tags = mq_take_varint(&d);
	member->filter.headers = mq_take_varint(&d);
	member->stuck_us = (int64_t)mq_take_up_to(&d, INT64_MAX);
	decode_spans(&d, &member->wants);
	decode_spans(&d, &member->owns);
	mq_buf_clear(&member->deals);
	while (mq_decoder_more(&d)) {
		struct mq_deal deal = { .generation = mq_take_varint(&d) };

		deal.turn = mq_take_up_to(&d, UINT32_MAX);
		mq_buf_add(&member->deals, &deal, sizeof(deal));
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
read_whole(int fd, struct mq_buf *file)
{
	mq_buf_clear(file);
	for (size_t more = READ_BYTES; more < FILE_BYTES_MAX; more *= 2) {
		uint8_t *const room = mq_buf_room(file, more);
		ssize_t n;

		if (room == NULL) {
			errno = ENOMEM;
			return -1;
		}
		if ((n = mq_read_at(fd, room, more, file->size)) == -1)
			return -1;
		file->size += (size_t)n;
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
	mq_buf_free(&member->deals);
}

/* Read a member's file into the list.  Returns 1, or 0 if the member is dead or
 * its file is corrupt. */
static int
add_member(struct mq_roster *roster, uint64_t id, int tries, struct mq_error *e)
{
	const struct path path = member_path(roster->group, id);
	struct mq_member member = { .id = id };
	struct mq_buf file = { 0 };
	int fd, rc;

	if ((rc = open_live(roster->dir, path.text, &fd, e)) != 1)
		return rc;
	do
		rc = read_whole(fd, &file) == -1 ?
		    mq_file_fail(e, roster->dir, "read", path.text) :
		    decode_member(mq_buf_bytes(&file), &member);
	while (rc == 0 && --tries > 0);
	mq_close_fd(&fd);
	mq_buf_free(&file);
	if (rc == 1 &&
	    (member.wants.failed || member.owns.failed || member.deals.failed ||
		mq_buf_room(&roster->members, sizeof(member)) == NULL))
		rc = mq_fail(e, ENOMEM, "read the members of group %s",
		    roster->group);
	if (rc == 1)
		mq_buf_add(&roster->members, &member, sizeof(member));
	else
		free_member(&member);
	return rc;
}

/* Fill ids with a uint64_t for each member that has a file. */
static int
list_ids(const struct mq_dir *dir, const char *group, struct mq_buf *ids,
    struct mq_error *e)
{
	const struct path path = group_path(group);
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

static int
load_members(struct mq_roster *roster, bool locked, struct mq_error *e)
{
	struct mq_buf ids = { 0 };
	int rc = list_ids(roster->dir, roster->group, &ids, e);

	mq_roster_free(roster);
	roster->swept = false;
	for (size_t i = 0; rc != -1 && i < MQ_BUF_COUNT(&ids, uint64_t); i++) {
		const uint64_t id = MQ_BUF_ITEMS(&ids, uint64_t)[i];

		rc = add_member(roster, id, locked ? 1 : UNLOCKED_TRIES, e);
		if (rc == 0 && locked) {
			roster->swept = true;
			rc = mq_member_remove(roster->dir, roster->group, id,
			    e);
		}
	}
	mq_buf_free(&ids);
	mq_buf_sort(&roster->members, sizeof(struct mq_member), join_order);
	return rc == -1 ? -1 : 0;
}

int
mq_roster_read(struct mq_roster *roster, struct mq_error *e)
{
	return load_members(roster, false, e);
}

int
mq_roster_sweep(struct mq_roster *roster, struct mq_error *e)
{
	return load_members(roster, true, e);
}

void
mq_roster_free(struct mq_roster *roster)
{
	for (size_t i = 0; i < mq_roster_size(roster); i++)
		free_member(mq_roster_member(roster, i));
	mq_buf_free(&roster->members);
}

int
mq_member_lives(const struct mq_dir *dir, const char *group, uint64_t id,
    uint64_t *beat, struct mq_error *e)
{
	const struct path path = member_path(group, id);
	uint8_t bytes[BEAT_BYTES] = { 0 };
	int fd, rc = open_live(dir, path.text, &fd, e);

	if (rc == 1 && beat != NULL) {
		if (mq_read_at(fd, bytes, sizeof(bytes), 0) == -1)
			rc = mq_file_fail(e, dir, "read", path.text);
		*beat = mq_le_get(bytes, sizeof(bytes));
	}
	mq_close_fd(&fd);
	return rc;
}

int
mq_group_lives(const struct mq_dir *dir, const char *group, struct mq_error *e)
{
	struct mq_buf ids = { 0 };
	int rc = list_ids(dir, group, &ids, e);

	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&ids, uint64_t); i++)
		rc = mq_member_lives(dir, group,
		    MQ_BUF_ITEMS(&ids, uint64_t)[i], NULL, e);
	mq_buf_free(&ids);
	return rc;
}

int
mq_member_remove(const struct mq_dir *dir, const char *group, uint64_t id,
    struct mq_error *e)
{
	const struct path path = member_path(group, id);

	return mq_file_remove(dir, path.text, e);
}

int
mq_roster_remove(const struct mq_roster *roster, struct mq_error *e)
{
	const struct path path = group_path(roster->group);

	return mq_file_remove(roster->dir, path.text, e);
}

int
mq_seat_take(struct mq_seat *seat, const struct mq_roster *roster,
    struct mq_error *e)
{
	const struct path path = member_path(roster->group, seat->id);
	struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };

	mq_close_fd(&seat->fd);
	mq_buf_clear(&seat->record);
	seat->fd = mq_file_open(roster->dir, path.text, O_RDWR | O_CREAT, e);
	if (seat->fd == -1)
		return -1;
	if (fcntl(seat->fd, F_OFD_SETLK, &lock) == 0)
		return 0;
	mq_close_fd(&seat->fd);
	return mq_file_fail(e, roster->dir, "lock", path.text);
}

int
mq_seat_write(struct mq_seat *seat, const struct mq_roster *roster,
    const struct mq_member *member, struct mq_error *e)
{
	const struct path path = member_path(roster->group, seat->id);
	struct mq_buf record = { 0 };
	int rc;

	encode_member(member, &record);
	if ((rc = mq_buf_check(&record, e)) == 0 &&
	    !mq_bytes_equal(mq_buf_bytes(&record), mq_buf_bytes(&seat->record)))
		rc = mq_write_at(seat->fd, mq_buf_bytes(&record), BEAT_BYTES) ==
			-1 ?
		    mq_file_fail(e, roster->dir, "write", path.text) :
		    1;
	mq_buf_free(&seat->record);
	if (rc == -1)
		mq_buf_free(&record);
	else
		seat->record = record;
	return rc;
}

/* Errors are ignored.  A member that cannot write its heartbeat is evicted, and
 * finds out then. */
void
mq_seat_beat(const struct mq_seat *seat, uint64_t beat)
{
	uint8_t bytes[BEAT_BYTES];

	mq_le_put(bytes, beat, sizeof(bytes));
	(void)mq_write_at(seat->fd, mq_bytes_at(bytes, sizeof(bytes)), 0);
}

bool
mq_seat_is_held(const struct mq_seat *seat)
{
	struct statx st;

	return seat->fd != -1 &&
	    statx(seat->fd, "", AT_EMPTY_PATH, STATX_NLINK, &st) == 0 &&
	    st.stx_nlink > 0;
}

void
mq_seat_leave(struct mq_seat *seat, const struct mq_roster *roster)
{
	/* Once the file is unlocked, the next member removes it. */
	struct mq_error ignored;

	if (mq_seat_is_held(seat))
		(void)mq_member_remove(roster->dir, roster->group, seat->id,
		    &ignored);
	mq_close_fd(&seat->fd);
	mq_buf_free(&seat->record);
}
