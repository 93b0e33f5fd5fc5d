/* The input is a log: decode its frames, derive the state, read the messages.
 */
#include "fuzz.h"
#include "log/messages.h"
#include "store/state/apply.h"
#include "store/state/deferred.h"

static void
read_messages(const struct mq_frame *frame, struct mq_unpacker *u)
{
	static const struct mq_id store_id;
	struct mq_frame inner = *frame;
	struct mq_message message;
	struct mq_bytes lines;
	struct mq_deferred deferred;
	struct mq_error e;

	if ((frame->type == MQ_FRAME_DEFERRED ?
		    mq_deferred_decode(frame, &deferred, &u->head, &inner, &e) :
		    mq_batch_head_decode(&u->head, frame, &e)) == -1 ||
	    u->head.plain_size > MQ_MIB ||
	    mq_unpack_start(u, &inner, &store_id, &e) == -1 ||
	    mq_unpack_skip(u, u->head.count / 2, &lines, &e) == -1)
		return;
	while (mq_unpack_next(u, &message, &e) == 1)
		(void)mq_header_find(message.headers, mq_bytes_of("h"));
}

/* Each frame gets memory of just its size, so that reading past it shows. */
int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mq_unpacker unpacker = { 0 };
	struct mq_tail_state tail = { 0 };
	struct mq_state state = { 0 };
	int rc = 0;

	for (size_t at = 0, n; rc == 0 && size - at >= MQ_FRAME_MIN; at += n) {
		struct mq_frame frame;
		struct mq_error e;
		uint8_t *copy;

		n = (size_t)mq_min(mq_max(mq_le_get(data + at + 8, 4),
				       MQ_FRAME_MIN),
		    size - at);
		require((copy = malloc(n)) != NULL, "out of memory");
		memcpy(copy, data + at, n);
		mq_le_put(copy + 8, n, 4);
		mq_le_put(copy + 16, at, 8);
		(void)mend_frame(copy, n);
		if (mq_frame_decode(&frame, mq_bytes_at(copy, n), at) == NULL) {
			frame.body = mq_bytes_at(copy +
				mq_frame_head_size(&frame),
			    n - mq_frame_head_size(&frame));
			rc = mq_apply_frame(&state, &tail, &frame, &e);
			if (mq_frame_has_messages(&frame))
				read_messages(&frame, &unpacker);
		}
		free(copy);
	}
	mq_unpack_free(&unpacker);
	mq_state_free(&state);
	return 0;
}
