/* Reading frames by reference from a remote store.  They are requested in
 * pieces, and the next pieces are on their way while the caller works on
 * one. */
#include "client/remote.h"

/* A piece ends with the frame that brings it to this size.  Larger pieces would
 * not stay in the processor's cache. */
#define PIECE_BYTES (512 * MQ_KIB)
#define PIECES_MAX 4

/* Read ahead only for a caller that comes back within this time, because the
 * server disconnects a client that leaves its replies unread. */
#define READ_AHEAD_US (100 * MQ_MS)

/* Returns how many of the references fill one piece, or 0 if all of them
 * together do not. */
static size_t
piece_length(const struct mq_frame_reference *references, size_t count)
{
	size_t bytes = 0;

	for (size_t i = 0; i < count; i++)
		if ((bytes += references[i].size) >= PIECE_BYTES)
			return i + 1;
	return 0;
}

static int
request_piece(struct mq_remote *r, const struct mq_frame_reference *references,
    size_t count, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&r->request);

	for (size_t i = 0; i < count; i++) {
		struct mq_frame_reference reference = references[i];

		mq_code_reference(&out, &reference);
	}
	mq_buf_add(&r->frames.asked, references, count * sizeof(*references));
	r->frames.pieces++;
	if (mq_buf_check(&r->frames.asked, e) == -1)
		return -1;
	return mq_remote_send(r,
	    &(struct mq_remote_request){ MQ_FRAMES, .fields = &r->request }, e);
}

/* Are the pending requests for the first of these references? */
static bool
are_requested(const struct mq_remote *r,
    const struct mq_frame_reference *references, size_t count)
{
	const struct mq_buf *const asked = &r->frames.asked;

	return r->frames.pieces > 0 &&
	    r->frames.pieces == mq_remote_awaited(r) &&
	    asked->size <= count * sizeof(*references) &&
	    memcmp(asked->data, references, asked->size) == 0;
}

/* Read the first piece, with up to depth pieces requested.  Returns how many of
 * its frames are in r->in. */
static int
read_piece(struct mq_remote *r, const struct mq_frame_reference *references,
    size_t count, size_t depth, struct mq_error *e)
{
	struct mq_remote_frames *const f = &r->frames;
	const size_t whole = piece_length(references, count);
	const size_t first = whole > 0 ? whole : count;
	size_t asked, more;
	int found;

	if (!are_requested(r, references, count)) {
		f->pieces = 0;
		mq_buf_clear(&f->asked);
		if (request_piece(r, references, first, e) == -1)
			return -1;
	}
	for (asked = MQ_BUF_COUNT(&f->asked, *references); f->pieces < depth &&
	     (more = piece_length(references + asked, count - asked)) > 0;
	     asked += more)
		if (request_piece(r, references + asked, more, e) == -1)
			return -1;
	mq_buf_drop(&f->asked, first * sizeof(*references));
	if ((found = mq_remote_await(r, --f->pieces, e)) > (int)first)
		return mq_remote_reject(r, "it sends more than was asked for",
		    e);
	return found;
}

int
mq_remote_read_frames(struct mq *mq,
    const struct mq_frame_reference *references, size_t count,
    struct mq_buf *frames, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	/* Do not read ahead while a handle is open: its calls would consume the
	 * replies. */
	const bool ahead = mq_clock_steady_us() < r->frames.read_ahead_us &&
	    memchr(r->handles, true, sizeof(r->handles)) == NULL;
	int64_t deadline_us = 0;
	int found;

	while ((found = read_piece(r, references, count, ahead ? PIECES_MAX : 1,
		    e)) == -1) {
		/* Otherwise the reply to a later request could be mistaken for
		 * a piece. */
		r->frames.pieces = 0;
		if (!mq_remote_reconnect(r, &deadline_us, e))
			return -1;
	}
	r->frames.read_ahead_us = mq_clock_steady_us() + READ_AHEAD_US;
	mq_buf_clear(frames);
	mq_buf_add_bytes(frames, r->in.in.rest);
	return mq_buf_check(frames, e) == -1 ? -1 : found;
}
