#include "store/replica/replica_read.h"

#include <sys/stat.h>

#include <errno.h>
#include <inttypes.h>

#include "log/error_codes.h"
#include "store/gc/min_end.h"
#include "store/index/index_log.h"

#define SMALL_FRAME (32 * MQ_KIB)

/*
 * The most log, including padding, that one chunk covers.  This lets a replica
 * bound the size of its files.
 */
#define SPAN_MAX (UINT64_C(64) * MQ_GIB)

struct chunk_builder {
	struct mq_replica_reader *s;
	uint64_t start, limit;
	uint64_t segment;
	bool copies; /* the bytes so far are in s->copy */
	bool padded, repaired, sealed;
};

void
mq_replica_reader_begin(struct mq_replica_reader *s, struct mq_store *store,
    uint64_t position)
{
	*s = (struct mq_replica_reader){ store, .position = position,
		.frame_end = position };
	mq_log_init(&s->log, &store->dir);
}

void
mq_replica_reader_end(struct mq_replica_reader *s)
{
	mq_log_close(&s->log);
	mq_buf_free(&s->copy);
}

static size_t
chunk_size(const struct chunk_builder *l)
{
	return l->copies ? l->s->copy.size :
			   (size_t)(l->s->position - l->start);
}

static int
read_exactly(struct mq_replica_reader *s, uint64_t position, size_t size,
    struct mq_bytes *bytes, struct mq_error *e)
{
	if (mq_log_read(&s->log, position, size, 0, bytes, e) == -1)
		return -1;
	if (bytes->size < size)
		return mq_log_damaged(&s->log, position,
		    "the segment is cut short", e);
	bytes->size = size;
	return 0;
}

static int
copy_bytes(struct mq_replica_reader *s, uint64_t position, size_t size,
    struct mq_error *e)
{
	struct mq_bytes bytes;

	if (size == 0)
		return 0;
	if (read_exactly(s, position, size, &bytes, e) == -1)
		return -1;
	mq_buf_add_bytes(&s->copy, bytes);
	return 0;
}

/*
 * The replica's log ends inside what has since become padding here, so make up
 * a padding frame that starts at the replica's end.  If that leaves no room for
 * a head, it covers the next padding frame too.
 */
static int
pad_from(struct mq_replica_reader *s, struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_index_log in;
	uint64_t end = s->position;
	int rc = mq_index_log_open(&in, s->store, e);

	while (rc == 0 && end < s->position + MQ_FRAME_MIN &&
	    (rc = mq_index_log_around(&in, end, frame, e)) == 0) {
		if (frame->type != MQ_FRAME_PADDING)
			rc = mq_refuse(e, EX_CONFIG,
			    "%s has no frame at position %" PRIu64
			    ", where the replica ends; start it afresh with --reseed",
			    s->store->dir.path, s->position);
		end = frame->position + frame->size;
	}
	mq_index_log_close(&in);
	if (rc == -1)
		return -1;
	*frame = mq_frame_padding(s->position, end, s->in_unit,
	    frame->flags & MQ_FRAME_MORE);
	return 0;
}

static int
read_head(struct chunk_builder *l, struct mq_frame *frame, struct mq_error *e)
{
	struct mq_replica_reader *const s = l->s;
	const size_t ahead = (size_t)mq_min(mq_max(s->ahead, MQ_HEAD_MAX),
	    l->limit - s->position);

	if (mq_log_read_head(&s->log, s->position, ahead, frame, e) == -1)
		return e->code == MQ_BAD_LOG ? pad_from(s, frame, e) : -1;
	s->ahead = frame->size < SMALL_FRAME ?
	    MQ_REPLICATION_CHUNK_TARGET + SMALL_FRAME :
	    0;
	return 0;
}

static int
start_copying(struct chunk_builder *l, struct mq_error *e)
{
	const size_t size = chunk_size(l);

	if (l->copies)
		return 0;
	l->copies = true;
	return copy_bytes(l->s, l->start, size, e);
}

/*
 * Start on the next frame and return 1, or return 0 if it is in another
 * segment.
 */
static int
enter_frame(struct chunk_builder *l, struct mq_error *e)
{
	struct mq_replica_reader *const s = l->s;
	struct mq_frame frame;
	uint8_t head[MQ_FRAME_MIN];

	if (read_head(l, &frame, e) == -1)
		return -1;
	if (s->position == l->start)
		l->segment = s->log.reading.base;
	else if (s->log.reading.base != l->segment && !s->in_unit)
		return 0;
	/* Copy from a packed segment, to avoid decompressing it twice. */
	if ((frame.type == MQ_FRAME_PADDING || s->log.reading.packed) &&
	    start_copying(l, e) == -1)
		return -1;
	s->frame_end = s->position + frame.size;
	s->in_unit = frame.flags & MQ_FRAME_MORE;
	l->sealed = frame.type == MQ_FRAME_SEAL;
	if (frame.type != MQ_FRAME_PADDING)
		return 1;
	l->padded = true;
	l->repaired |= (frame.flags & MQ_FRAME_LOST) != 0;
	frame.fields = mq_bytes_of("");
	mq_frame_encode(&frame, head);
	mq_buf_add(&s->copy, head, sizeof(head));
	s->position = s->frame_end;
	return 1;
}

static bool
is_between_units(const struct mq_replica_reader *s)
{
	return s->position == s->frame_end && !s->in_unit;
}

/*
 * Whether to end the chunk here.  A chunk that began inside a unit ends with
 * that unit, because the replica has to spool it.
 */
static bool
is_chunk_full(const struct chunk_builder *l, bool began_in_unit)
{
	const struct mq_replica_reader *const s = l->s;

	if (chunk_size(l) + MQ_FRAME_MIN > MQ_REPLICATION_CHUNK_MAX)
		return true;
	return is_between_units(s) &&
	    (began_in_unit || l->sealed || s->position >= l->limit ||
		chunk_size(l) >= MQ_REPLICATION_CHUNK_TARGET - SMALL_FRAME ||
		s->position - l->start >= SPAN_MAX);
}

static int
gather_chunk(struct chunk_builder *l, struct mq_error *e)
{
	struct mq_replica_reader *const s = l->s;
	const bool began_in_unit = !is_between_units(s);

	do {
		size_t size;
		int rc;

		if (s->position == s->frame_end &&
		    (rc = enter_frame(l, e)) != 1)
			return rc;
		size = (size_t)mq_min(s->frame_end - s->position,
		    MQ_REPLICATION_CHUNK_MAX - chunk_size(l));
		if (l->copies && copy_bytes(s, s->position, size, e) == -1)
			return -1;
		s->position += size;
	} while (!is_chunk_full(l, began_in_unit));
	return 0;
}

/*
 * Find the minimum end for a chunk that has padding.  The file is raised before
 * any packing, so reading it after the padding gives a value that is high
 * enough.  The frames that make up for a repair may be anywhere after its
 * padding, so in that case, or if there is no file, use the end of the log.
 */
static int
find_min_end(const struct chunk_builder *l, struct mq_log_point *min_end,
    struct mq_error *e)
{
	struct mq_store *const store = l->s->store;
	const int found = mq_min_end_read(&store->dir, min_end, e);
	struct mq_tail_state tail;
	uint64_t end;

	if (found == -1 || (found && !l->repaired))
		return found;
	do {
		end = mq_store_end(store);
		if (mq_state_get_tail(&store->state, &tail, e) == -1)
			return -1;
	} while (tail.last_position >= end);
	if (end > min_end->position)
		*min_end = (struct mq_log_point){ end,
			(uint32_t)tail.epoch_mark };
	return 0;
}

int
mq_replica_reader_next(struct mq_replica_reader *s, uint64_t limit,
    struct mq_replication_chunk *chunk, struct mq_error *e)
{
	struct chunk_builder l = { s, s->position, limit,
		.segment = UINT64_MAX };
	const bool between_units = is_between_units(s);
	size_t size;

	/*
	 * The window may hold bytes that were uncommitted when it was filled.
	 */
	mq_buf_clear(&s->log.window);
	mq_buf_clear(&s->copy);
	if (gather_chunk(&l, e) == -1 || mq_buf_check(&s->copy, e) == -1)
		return -1;
	size = chunk_size(&l);
	*chunk = (struct mq_replication_chunk){ l.start, mq_buf_bytes(&s->copy),
		.more = !is_between_units(s),
		.starts_segment = between_units && l.segment == l.start };
	if (l.copies)
		return l.padded && find_min_end(&l, &chunk->min_end, e) == -1 ?
		    -1 :
		    0;
	if (s->leaves_bytes && size >= SMALL_FRAME && s->log.reading.fd != -1 &&
	    s->log.reading.base == l.segment) {
		chunk->bytes = mq_bytes_at(NULL, size);
		return 0;
	}
	return read_exactly(s, l.start, size, &chunk->bytes, e);
}

static int
measure_segment(struct mq_log *log, uint64_t base, struct mq_log_size *size,
    struct mq_error *e)
{
	struct stat st;
	uint64_t bytes;

	/* mq-gc may have merged it with another since it was listed. */
	if (mq_log_read_segment(log, base, e) == -1)
		return e->code == ENOENT ? 0 : -1;
	if (fstat(log->reading.fd, &st) == -1)
		return mq_file_fail(e, log->dir, "examine", "commitlog");
	/* A replica's plain segments have holes. */
	bytes = mq_min((uint64_t)st.st_size, 512 * (uint64_t)st.st_blocks);
	size->disk_bytes += bytes;
	size->copy_bytes += log->reading.packed ? log->pack.frame_bytes : bytes;
	return 0;
}

int
mq_log_measure(const struct mq_dir *dir, struct mq_log_size *size,
    struct mq_error *e)
{
	struct mq_log log;
	int rc;

	*size = (struct mq_log_size){ 0 };
	mq_log_init(&log, dir);
	rc = mq_log_list(&log, e);
	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&log.bases, uint64_t);
	     i++)
		rc = measure_segment(&log,
		    MQ_BUF_ITEMS(&log.bases, uint64_t)[i], size, e);
	mq_log_close(&log);
	return rc;
}
