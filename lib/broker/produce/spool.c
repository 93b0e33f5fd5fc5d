#include "broker/produce/spool.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"

#define RECENT_BYTES MQ_MIB

static int
fail_file(const struct mq_spool *spool, const char *verb, struct mq_error *e)
{
	return mq_fail(e, errno, "%s a temporary file in %s", verb,
	    spool->dir->path);
}

static int
write_to_file(struct mq_spool *spool, struct mq_bytes bytes, struct mq_error *e)
{
	if (spool->fd == -1 &&
	    (spool->fd = openat(spool->dir->fd, ".",
		 O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) == -1)
		return fail_file(spool, "create", e);
	if (mq_write_at(spool->fd, bytes, spool->filed) == -1)
		return fail_file(spool, "write", e);
	spool->filed += bytes.size;
	return 0;
}

/* Each body is stored either wholly in the file or wholly in memory. */
static int
add_body(struct mq_spool *spool, const struct mq_body *body, struct mq_error *e)
{
	if (spool->recent.size + body->parts[0].size + body->parts[1].size <=
	    RECENT_BYTES) {
		mq_buf_add_bytes(&spool->recent, body->parts[0]);
		mq_buf_add_bytes(&spool->recent, body->parts[1]);
		return mq_buf_check(&spool->recent, e);
	}
	if (write_to_file(spool, mq_buf_bytes(&spool->recent), e) == -1 ||
	    write_to_file(spool, body->parts[0], e) == -1 ||
	    write_to_file(spool, body->parts[1], e) == -1)
		return -1;
	mq_buf_clear(&spool->recent);
	return 0;
}

static int
fetch_body(void *arg, uint64_t where, struct mq_bytes *bytes,
    struct mq_error *e)
{
	struct mq_spool *const spool = arg;
	uint8_t *room;

	if (where >= spool->filed) {
		bytes->data = spool->recent.data + (where - spool->filed);
		return 0;
	}
	if ((room = mq_buf_room(&spool->fetched, bytes->size)) == NULL)
		return mq_buf_check(&spool->fetched, e);
	bytes->data = room;
	errno = EIO; /* for a short read */
	return mq_read_at(spool->fd, room, bytes->size, where) ==
		(ssize_t)bytes->size ?
	    0 :
	    fail_file(spool, "read", e);
}

int
mq_spool_add(struct mq_spool *spool, const struct mq_encoded_batch *encoded,
    struct mq_error *e)
{
	spool->fetcher = (struct mq_fetcher){ fetch_body, spool };
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&encoded->frames, struct mq_encoded_frame); i++) {
		struct mq_encoded_frame encoded_frame =
		    MQ_BUF_ITEMS(&encoded->frames, struct mq_encoded_frame)[i];
		const struct mq_body body = encoded_frame.body;

		encoded_frame.body =
		    (struct mq_body){ .parts[0].size = body.parts[0].size +
				body.parts[1].size,
			    .checksum = body.checksum,
			    .fetcher = &spool->fetcher,
			    .where = spool->filed + spool->recent.size };
		encoded_frame.tags_at = spool->tags.size;
		mq_buf_add_bytes(&spool->tags, encoded_frame.head.tag_hashes);
		mq_buf_add(&spool->frames, &encoded_frame,
		    sizeof(encoded_frame));
		if (add_body(spool, &body, e) == -1)
			return -1;
	}
	return mq_buf_check(&spool->tags, e) == -1 ?
	    -1 :
	    mq_buf_check(&spool->frames, e);
}

int
mq_spool_write(struct mq_spool *spool, struct mq_store *store,
    const char *topic, uint64_t generation, struct mq_error *e)
{
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&spool->frames, struct mq_encoded_frame); i++) {
		struct mq_encoded_frame *const encoded_frame =
		    &MQ_BUF_ITEMS(&spool->frames, struct mq_encoded_frame)[i];

		encoded_frame->head.topic = mq_bytes_of(topic);
		encoded_frame->head.generation = generation;
		encoded_frame->head.tag_hashes.data =
		    mq_buf_bytes(&spool->tags).data + encoded_frame->tags_at;
		if (mq_unit_add_batch(store, &encoded_frame->head,
			&encoded_frame->body, false, NULL, e) == -1)
			return -1;
	}
	return 0;
}

void
mq_spool_free(struct mq_spool *spool)
{
	mq_close_fd(&spool->fd);
	spool->filed = 0;
	mq_buf_free(&spool->recent);
	mq_buf_free(&spool->fetched);
	mq_buf_free(&spool->frames);
	mq_buf_free(&spool->tags);
}
