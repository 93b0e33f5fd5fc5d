#include "log/pack_write.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include "base/io.h"
#include "log/log.h"

#define ZSTD_LEVEL 3

/* Padding shorter than this is stored as zeros, so as not to end the chunk. */
#define HOLE_MIN (64 * MQ_KIB)

int
mq_packer_begin(struct mq_packer *p, const struct mq_dir *dir, uint64_t base,
    struct mq_error *e)
{
	*p = (struct mq_packer){ dir, -1, base, .pack.end = base };
	if ((p->zstd = ZSTD_createCCtx()) == NULL ||
	    mq_buf_room(&p->pack.plain, MQ_CHUNK_MAX) == NULL ||
	    mq_buf_room(&p->pack.packed, ZSTD_compressBound(MQ_CHUNK_MAX)) ==
		NULL)
		return mq_fail(e, ENOMEM, "pack a segment");
	(void)ZSTD_CCtx_setParameter(p->zstd, ZSTD_c_compressionLevel,
	    ZSTD_LEVEL);
	(void)ZSTD_CCtx_setParameter(p->zstd, ZSTD_c_checksumFlag, 1);
	p->fd = mq_file_open(dir, MQ_PACK_DRAFT, O_WRONLY | O_CREAT, e);
	return p->fd == -1 ? -1 : 0;
}

static int
write_bytes(struct mq_packer *p, struct mq_bytes bytes, struct mq_error *e)
{
	if (mq_write_at(p->fd, bytes, p->file_size) == -1)
		return mq_file_fail(e, p->dir, "write", MQ_PACK_DRAFT);
	p->file_size += bytes.size;
	return 0;
}

static int
end_chunk(struct mq_packer *p, struct mq_error *e)
{
	struct mq_pack *const pack = &p->pack;
	struct mq_chunk chunk = { pack->end - pack->plain.size, p->file_size, 0,
		(uint32_t)pack->plain.size };
	size_t size;

	if (chunk.size == 0)
		return 0;
	size = ZSTD_compress2(p->zstd, pack->packed.data, pack->packed.capacity,
	    pack->plain.data, chunk.size);
	if (ZSTD_isError(size))
		return mq_refuse(e, EX_TEMPFAIL, "pack a segment: %s",
		    ZSTD_getErrorName(size));
	chunk.packed_size = (uint32_t)size;
	mq_buf_add(&pack->chunks, &chunk, sizeof(chunk));
	mq_buf_clear(&pack->plain);
	return write_bytes(p, mq_bytes_at(pack->packed.data, size), e);
}

static int
add_bytes(struct mq_packer *p, struct mq_bytes bytes, struct mq_error *e)
{
	struct mq_buf *const plain = &p->pack.plain;

	while (bytes.size > 0) {
		const size_t size = (size_t)mq_min(bytes.size,
		    MQ_CHUNK_MAX - plain->size);

		mq_buf_add(plain, bytes.data, size);
		p->pack.end += size;
		bytes = mq_bytes_at(bytes.data + size, bytes.size - size);
		if (plain->size == MQ_CHUNK_MAX && end_chunk(p, e) == -1)
			return -1;
	}
	return 0;
}

/*
 * Add padding frames up to end.  Their unit flags are set so that a unit of
 * which only some frames are kept still reads as whole.
 */
static int
add_padding(struct mq_packer *p, uint64_t end, bool ends_in_unit, uint8_t flags,
    struct mq_error *e)
{
	static const uint8_t zeros[HOLE_MIN];

	while (p->pack.end < end) {
		struct mq_frame frame = mq_frame_padding(p->pack.end, end,
		    p->in_unit, ends_in_unit);
		const size_t body_size = frame.size - MQ_FRAME_MIN;
		uint8_t head[MQ_FRAME_MIN];

		frame.flags |= flags;
		mq_frame_encode(&frame, head);
		p->in_unit = frame.flags & MQ_FRAME_MORE;
		if (add_bytes(p, mq_bytes_at(head, sizeof(head)), e) == -1 ||
		    (body_size < HOLE_MIN ?
			    add_bytes(p, mq_bytes_at(zeros, body_size), e) :
			    end_chunk(p, e)) == -1)
			return -1;
		p->pack.end = frame.position + frame.size;
	}
	return 0;
}

int
mq_packer_pad(struct mq_packer *p, uint64_t end, struct mq_error *e)
{
	return add_padding(p, end, false, 0, e);
}

int
mq_packer_keep(struct mq_packer *p, const struct mq_frame *frame,
    struct mq_error *e)
{
	if (add_padding(p, frame->position, frame->flags & MQ_FRAME_CONTINUES,
		0, e) == -1)
		return -1;
	if (frame->type == MQ_FRAME_PADDING)
		return add_padding(p, frame->position + frame->size,
		    frame->flags & MQ_FRAME_MORE, frame->flags & MQ_FRAME_LOST,
		    e);
	p->in_unit = frame->flags & MQ_FRAME_MORE;
	p->pack.frame_bytes += frame->size;
	return add_bytes(p,
	    mq_bytes_at(frame->fields.data - MQ_FRAME_MIN, frame->size), e);
}

int
mq_packer_commit(struct mq_packer *p, struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	if (end_chunk(p, e) == -1 || mq_buf_check(&p->pack.chunks, e) == -1)
		return -1;
	mq_pack_encode_tables(&p->pack, &p->pack.packed);
	if (mq_buf_check(&p->pack.packed, e) == -1 ||
	    write_bytes(p, mq_buf_bytes(&p->pack.packed), e) == -1)
		return -1;
	if (ftruncate(p->fd, (off_t)p->file_size) == -1)
		return mq_file_fail(e, p->dir, "truncate", MQ_PACK_DRAFT);
	if (fdatasync(p->fd) == -1)
		return mq_file_fail(e, p->dir, "sync", MQ_PACK_DRAFT);
	mq_segment_name(p->base, true, name);
	if (mq_file_rename(p->dir, MQ_PACK_DRAFT, name, e) == -1)
		return -1;
	return mq_file_sync(p->dir, "commitlog", e);
}

void
mq_packer_close(struct mq_packer *p)
{
	mq_close_fd(&p->fd);
	mq_pack_free(&p->pack);
	(void)ZSTD_freeCCtx(p->zstd);
}
