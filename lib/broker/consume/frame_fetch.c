/* mq_read_frames for a local store: reading frames by reference, for a consumer
 * of another copy of the log. */
#include <stdio.h>

#include "broker/broker.h"
#include "store/index/index_log.h"

/* A reply ends with the frame that takes it to this size. */
#define REPLY_BYTES (4 * MQ_MIB)

struct frame_request {
	struct mq *mq;
	const struct mq_frame_reference *references;
	size_t count;
	struct mq_buf *frames;
};

static int
may_read(const struct mq *mq, const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_batch_head head;
	char topic[MQ_NAME_MAX + 1];

	if (mq_batch_head_decode(&head, frame, e) == -1)
		return -1;
	(void)snprintf(topic, sizeof(topic), "%.*s", MQ_BYTES_ARG(head.topic));
	return mq_rights_allow(&mq->rights_check, MQ_READ, MQ_OF_TOPIC, topic);
}

/* Append the referenced frame, and return 1; or return 0 if this log lacks it
 * or the caller may not read it.  A position and an epoch mark identify the
 * same frame in every copy of the log. */
static int
add_frame(const struct frame_request *s, struct mq_index_log *in,
    const struct mq_frame_reference *reference, struct mq_error *e)
{
	struct mq_frame frame;
	int rc;

	if (reference->position >= in->limit)
		return 0;
	if ((rc = mq_index_log_head(in, reference->position, &frame, e)) != 1)
		return rc;
	if (frame.size != reference->size ||
	    frame.epoch_mark != reference->epoch_mark)
		return 0;
	if ((rc = may_read(s->mq, &frame, e)) != 1 ||
	    (rc = mq_index_log_body(in, &frame, e)) != 1)
		return rc;
	mq_buf_add(s->frames, frame.fields.data - MQ_FRAME_MIN, frame.size);
	return mq_buf_check(s->frames, e) == -1 ? -1 : 1;
}

static int
read_frames(void *arg, struct mq_error *e)
{
	const struct frame_request *const s = arg;
	struct mq_index_log in;
	int rc = mq_index_log_open(&in, &s->mq->store, e), count = 0;

	mq_buf_clear(s->frames);
	while (rc != -1 && (size_t)count < s->count &&
	    s->frames->size < REPLY_BYTES &&
	    (rc = add_frame(s, &in, &s->references[count], e)) == 1)
		count++;
	mq_index_log_close(&in);
	/* Return the frames before any damage now.  The next call starts at the
	 * damage, and reports it. */
	return rc == -1 && (count == 0 || s->frames->failed) ? -1 : count;
}

int
mq_local_read_frames(struct mq *mq, const struct mq_frame_reference *references,
    size_t count, struct mq_buf *frames, struct mq_error *e)
{
	struct frame_request s = { mq, references, count, frames };

	return mq_broker_read(mq, read_frames, &s, e);
}
