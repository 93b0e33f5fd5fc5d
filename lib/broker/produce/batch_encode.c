#include "broker/produce/batch_encode.h"

#include <errno.h>
#include <zstd.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "mq.h"

#define ZSTD_LEVEL 1

/* A huge message is stored uncompressed unless it shrinks to this size, so that
 * nobody needs the memory for two huge copies. */
#define PACKED_MAX (6 * MQ_MIB)

static void
clear_batch(struct mq_encoded_batch *encoded)
{
	mq_buf_clear(&encoded->frames);
	mq_buf_clear(&encoded->tags);
	mq_buf_clear(&encoded->order);
}

static uint32_t
queue_of_share(const struct mq_routing *route, uint32_t share)
{
	const uint32_t turn = (route->first + share) % route->turns;

	return route->listed != NULL ? route->listed[turn] : turn;
}

/* Add a frame to the batch.  Its tags are those from tags_at to the end of
 * encoded->tags. */
static void
add_frame(struct mq_encoded_batch *encoded, uint32_t queue, uint64_t count,
    uint64_t options, size_t tags_at, struct mq_bytes first,
    struct mq_bytes second)
{
	const size_t tags_size = encoded->tags.size - tags_at;
	const struct mq_encoded_frame encoded_frame = {
		.head = { .queue = queue,
		    .count = (uint32_t)count,
		    .options = options | (tags_size > 0 ? MQ_BATCH_TAGGED : 0),
		    .tag_hashes.size = tags_size },
		.tags_at = tags_at,
		.body.parts = { first, second },
	};

	mq_buf_add(&encoded->frames, &encoded_frame, sizeof(encoded_frame));
}

/* Remove one frame's worth of lines from the start of *text and return them.
 * Sets *count to their number. */
static struct mq_bytes
split_frame(struct mq_bytes *text, uint8_t delimiter, uint64_t *count)
{
	struct mq_bytes taken = *text;

	if (text->size > MQ_FRAME_TARGET + MQ_FRAME_TARGET / 8) {
		struct mq_bytes rest = { text->data + MQ_FRAME_TARGET,
			text->size - MQ_FRAME_TARGET };

		taken.size = MQ_FRAME_TARGET +
		    mq_lines_split_one(&rest, delimiter).size;
	}
	*count = mq_lines_count(taken, delimiter);
	if (*count > MQ_FRAME_MESSAGES_MAX) {
		*count = MQ_FRAME_MESSAGES_MAX;
		return mq_lines_split(text, delimiter, count);
	}
	text->data += taken.size;
	text->size -= taken.size;
	return taken;
}

void
mq_batch_encode_lines(struct mq_encoded_batch *encoded,
    const struct mq_routing *route, struct mq_bytes text, uint8_t delimiter,
    struct mq_bytes shared, struct mq_bytes tag)
{
	const uint64_t options = (shared.size > 0 ? MQ_BATCH_SHARED : 0) |
	    (delimiter == '\0' ? MQ_BATCH_NULS : MQ_BATCH_NEWLINES);

	clear_batch(encoded);
	if (tag.data != NULL)
		mq_buf_add_le(&encoded->tags, mq_checksum(0, tag), 4);
	for (uint32_t share = 0; text.size > 0; share++) {
		struct mq_bytes lines = text;
		uint32_t queue = route->fixed;
		uint64_t count;

		if (queue == MQ_ANY_QUEUE) {
			count = route->keyless / route->shares +
			    (share < route->keyless % route->shares);
			lines = mq_lines_split(&text, delimiter, &count);
			queue = queue_of_share(route, share);
		} else {
			text.size = 0;
		}
		while (lines.size > 0) {
			const struct mq_bytes body = split_frame(&lines,
			    delimiter, &count);

			add_frame(encoded, queue, count, options, 0, shared,
			    body);
		}
	}
}

static void
choose_queues(const struct mq_routing *route, struct mq_staged *staged,
    size_t count)
{
	uint64_t left = 0; /* messages left in the current share */
	uint32_t shares = 0;

	for (size_t i = 0; i < count; i++) {
		if (staged[i].has_queue)
			continue;
		if (route->fixed != MQ_ANY_QUEUE) {
			staged[i].queue = route->fixed;
			continue;
		}
		if (staged[i].has_key) {
			staged[i].queue = staged[i].key_hash % route->queues;
			continue;
		}
		if (left == 0)
			left = route->keyless / route->shares +
			    (shares++ < route->keyless % route->shares);
		staged[i].queue = queue_of_share(route, shares - 1);
		left--;
	}
}

/* Fill encoded->order by a counting sort, which preserves the order within each
 * queue.  It starts with the first share's queue, so that messages without keys
 * also keep their overall order.  Returns false if out of memory. */
static bool
sort_by_queue(struct mq_encoded_batch *encoded, const struct mq_routing *route,
    const struct mq_staged *staged, size_t count)
{
	const size_t size = route->queues * sizeof(uint32_t);
	const uint32_t first = queue_of_share(route, 0);
	uint32_t *next, *order, total = 0;

	mq_buf_clear(&encoded->counts);
	if (mq_buf_room(&encoded->counts, size) == NULL ||
	    mq_buf_room(&encoded->order, count * sizeof(uint32_t)) == NULL)
		return false;
	next = memset(encoded->counts.data, 0, size);
	order = MQ_BUF_ITEMS(&encoded->order, uint32_t);
	for (size_t i = 0; i < count; i++)
		next[staged[i].queue]++;
	for (uint32_t i = 0; i < route->queues; i++) {
		const uint32_t queue = (first + i) % route->queues;
		const uint32_t here = next[queue];

		next[queue] = total;
		total += here;
	}
	for (size_t i = 0; i < count; i++)
		order[next[staged[i].queue]++] = (uint32_t)i;
	encoded->order.size = count * sizeof(uint32_t);
	return true;
}

/* Remove dropped duplicates from encoded->order.  Returns how many messages
 * remain. */
static size_t
leave_out_dropped(struct mq_encoded_batch *encoded,
    const struct mq_staged *staged)
{
	uint32_t *const order = MQ_BUF_ITEMS(&encoded->order, uint32_t);
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&encoded->order, uint32_t); i++)
		if (!staged[order[i]].dropped)
			order[kept++] = order[i];
	encoded->order.size = kept * sizeof(*order);
	return kept;
}

/* Add a message's tag to the frame's tags.  Returns false if there is no
 * room. */
static bool
add_tag(struct mq_encoded_batch *encoded, size_t tags_at,
    const struct mq_staged *message)
{
	if (!message->has_tag)
		return true;
	for (size_t at = tags_at; at < encoded->tags.size; at += 4)
		if (mq_le_get(encoded->tags.data + at, 4) == message->tag_hash)
			return true;
	if (encoded->tags.size - tags_at == 4 * (size_t)MQ_FRAME_TAGS_MAX)
		return false;
	mq_buf_add_le(&encoded->tags, message->tag_hash, 4);
	return true;
}

void
mq_batch_encode_records(struct mq_encoded_batch *encoded,
    const struct mq_routing *route, struct mq_staged *staged, size_t count,
    struct mq_bytes records, struct mq_bytes rest)
{
	const bool gather = route->fixed == MQ_ANY_QUEUE ||
	    route->skips_dropped;
	const uint8_t *from = records.data;
	const uint32_t *order;

	clear_batch(encoded);
	mq_buf_clear(&encoded->sorted);
	choose_queues(route, staged, count);
	if (!sort_by_queue(encoded, route, staged, count) ||
	    (gather &&
		(from = mq_buf_room(&encoded->sorted, records.size)) == NULL)) {
		encoded->frames.failed = true;
		return;
	}
	if (route->skips_dropped)
		count = leave_out_dropped(encoded, staged);
	order = MQ_BUF_ITEMS(&encoded->order, uint32_t);
	for (size_t i = 0, n; i < count; i += n) {
		const uint32_t queue = staged[order[i]].queue;
		const size_t tags_at = encoded->tags.size;
		size_t size = 0;

		for (n = 0; i + n < count && n < MQ_FRAME_MESSAGES_MAX &&
		     size < 2 * MQ_FRAME_TARGET;
		     n++) {
			const struct mq_staged *const m = &staged[order[i + n]];

			if (m->queue != queue || !add_tag(encoded, tags_at, m))
				break;
			if (gather)
				mq_buf_add(&encoded->sorted,
				    records.data + m->at, m->size);
			size += m->size;
		}
		add_frame(encoded, queue, n, 0, tags_at,
		    mq_bytes_at(from, size), rest);
		from += size;
	}
}

static size_t
plain_size(const struct mq_encoded_frame *encoded_frame)
{
	return encoded_frame->body.parts[0].size +
	    encoded_frame->body.parts[1].size;
}

/* Compress a frame's body, unless that would not make it smaller. */
static void
compress_frame(struct mq_encoded_batch *encoded,
    struct mq_encoded_frame *encoded_frame)
{
	const struct mq_bytes *const parts = encoded_frame->body.parts;
	const size_t size = plain_size(encoded_frame);
	ZSTD_inBuffer first = { parts[0].data, parts[0].size, 0 };
	ZSTD_inBuffer second = { parts[1].data, parts[1].size, 0 };
	ZSTD_outBuffer out = { encoded->compressed.data +
		    encoded->compressed.size,
		(size_t)mq_min(size - 1, PACKED_MAX), 0 };

	if (ZSTD_isError(ZSTD_CCtx_reset(encoded->zstd,
		ZSTD_reset_session_only)) ||
	    ZSTD_isError(ZSTD_CCtx_setPledgedSrcSize(encoded->zstd, size)) ||
	    (first.size > 0 &&
		ZSTD_isError(ZSTD_compressStream2(encoded->zstd, &out, &first,
		    ZSTD_e_continue))) ||
	    first.pos < first.size ||
	    ZSTD_compressStream2(encoded->zstd, &out, &second, ZSTD_e_end) != 0)
		return;
	encoded->compressed.size += out.pos;
	encoded_frame->head.options |= MQ_BATCH_ZSTD;
	encoded_frame->head.plain_size = size;
	encoded_frame->body.parts[0] = mq_bytes_at(out.dst, out.pos);
	encoded_frame->body.parts[1] = mq_bytes_of("");
}

static int
prepare_zstd(struct mq_encoded_batch *encoded, size_t room, struct mq_error *e)
{
	if (encoded->zstd == NULL &&
	    (encoded->zstd = ZSTD_createCCtx()) != NULL)
		(void)ZSTD_CCtx_setParameter(encoded->zstd,
		    ZSTD_c_compressionLevel, ZSTD_LEVEL);
	mq_buf_clear(&encoded->compressed);
	if (encoded->zstd == NULL ||
	    mq_buf_room(&encoded->compressed, room) == NULL)
		return mq_fail(e, ENOMEM, "compress a batch");
	return 0;
}

int
mq_batch_encode_finish(struct mq_encoded_batch *encoded, bool compress,
    struct mq_error *e)
{
	struct mq_encoded_frame *const frames = MQ_BUF_ITEMS(&encoded->frames,
	    struct mq_encoded_frame);
	const size_t count = MQ_BUF_COUNT(&encoded->frames,
	    struct mq_encoded_frame);
	size_t room = 0;

	if (mq_buf_check(&encoded->frames, e) == -1 ||
	    mq_buf_check(&encoded->tags, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		room += (size_t)mq_min(plain_size(&frames[i]), PACKED_MAX);
	if (compress && prepare_zstd(encoded, room, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++) {
		struct mq_encoded_frame *const encoded_frame = &frames[i];

		if (compress)
			compress_frame(encoded, encoded_frame);
		if (encoded_frame->head.tag_hashes.size > 0)
			encoded_frame->head.tag_hashes.data =
			    encoded->tags.data + encoded_frame->tags_at;
		encoded_frame->body = mq_body_of(encoded_frame->body.parts[0],
		    encoded_frame->body.parts[1]);
	}
	return 0;
}

size_t
mq_encoded_batch_count(const struct mq_encoded_batch *encoded)
{
	size_t count = 0;

	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&encoded->frames, struct mq_encoded_frame); i++)
		count += MQ_BUF_ITEMS(&encoded->frames,
		    struct mq_encoded_frame)[i]
			     .head.count;
	return count;
}

void
mq_encoded_batch_ids(const struct mq_encoded_batch *encoded,
    const struct mq_id *store_id, struct mq_id *ids)
{
	const struct mq_encoded_frame *encoded_frame =
	    MQ_BUF_ITEMS(&encoded->frames, struct mq_encoded_frame);
	const uint32_t *const order = MQ_BUF_ITEMS(&encoded->order, uint32_t);
	const size_t count = mq_encoded_batch_count(encoded);

	for (size_t n = 0; n < count; encoded_frame++)
		for (uint32_t i = 0; i < encoded_frame->head.count; i++, n++)
			mq_frame_id(&encoded_frame->frame, store_id, i,
			    &ids[encoded->order.size > 0 ? order[n] : n]);
}

size_t
mq_encoded_batch_memory(const struct mq_encoded_batch *encoded)
{
	return encoded->frames.capacity + encoded->tags.capacity +
	    encoded->order.capacity + encoded->counts.capacity +
	    encoded->sorted.capacity + encoded->compressed.capacity +
	    ZSTD_sizeof_CCtx(encoded->zstd);
}

void
mq_encoded_batch_free(struct mq_encoded_batch *encoded)
{
	mq_buf_free(&encoded->frames);
	mq_buf_free(&encoded->tags);
	mq_buf_free(&encoded->order);
	mq_buf_free(&encoded->counts);
	mq_buf_free(&encoded->sorted);
	mq_buf_free(&encoded->compressed);
	if (encoded->zstd !=
	    NULL) /* needed only to avoid paging in zstd's code */
		(void)ZSTD_freeCCtx(encoded->zstd);
	encoded->zstd = NULL;
}
