#include "cluster/consume/replica_fetch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "broker/consume/filter.h"
#include "log/error_codes.h"

static void
drop_replica(struct mq_replica_fetch *r, const struct mq_error *why)
{
	struct mq_error ignored; /* nothing was written to the replica */

	mq_notice(&r->observer, "%s; reading from the primary", why->what);
	(void)mq_close(r->replica, &ignored);
	r->replica = NULL;
	r->unread.size = 0;
}

/* Report the missed messages, in one notice for a whole run of frames. */
static void
report_missed(struct mq_replica_fetch *r)
{
	if (r->missed > 0)
		mq_notice(&r->observer,
		    "missed %s%" PRIu64 " message%s no longer stored",
		    mq_filter_is_empty(&r->options->filter) ? "" : "up to ",
		    r->missed, r->missed == 1 ? ": it is" : "s: they are");
	r->missed = 0;
}

/* Handle a batch whose frame was removed by packing after the primary referred
 * to it.  A member of a group must restart, and then learns of the gap from its
 * cursor.  Any other reader counts the messages as missed and continues. */
static int
handle_missing_frame(struct mq_replica_fetch *r, const struct mq_batch *batch,
    struct mq_error *e)
{
	const uint64_t count = batch->next_offset - batch->first_offset;

	if (r->options->group != NULL)
		return mq_refuse(e, EX_TEMPFAIL,
		    "messages were taken out of the log while they were being read; start again");
	r->missed += count;
	if (r->options->missed != NULL)
		*r->options->missed += count;
	return 0;
}

/* Read the upcoming frames.  Returns 1, or 0 if even the primary no longer has
 * the first of them. */
static int
read_frames(struct mq_replica_fetch *r, mq_upcoming_fn *list, void *arg,
    struct mq_error *e)
{
	struct mq_frame_reference references[MQ_REFERENCES_MAX];
	const size_t count = list(arg, references);
	int found = 0;

	if (r->replica != NULL &&
	    (found = mq_read_frames(r->replica, references, count, &r->frames,
		 e)) == -1)
		drop_replica(r, e);
	if (found <= 0)
		found = mq_read_frames(r->primary, references, count,
		    &r->frames, e);
	if (found <= 0)
		return found;
	r->unread = mq_buf_bytes(&r->frames);
	return 1;
}

static int
parse_frame(struct mq_replica_fetch *r, const struct mq_batch *batch,
    struct mq_error *e)
{
	const struct mq_batch_head *const head = &r->unpacker.head;
	struct mq_decoder d = { .rest = r->unread };
	struct mq_frame frame = { 0 };

	d.bad = mq_frame_decode(&frame, d.rest, batch->frame.position) !=
		NULL ||
	    frame.epoch_mark != batch->frame.epoch_mark;
	(void)mq_decode_bytes(&d, mq_frame_head_size(&frame));
	frame.body = mq_decode_bytes(&d,
	    frame.size - mq_frame_head_size(&frame));
	r->unread = d.rest;
	if (!d.bad && mq_checksum(0, frame.body) == frame.body_checksum) {
		if (mq_unpack_start(&r->unpacker, &frame, &r->store_id, e) ==
		    -1)
			return -1;
		if (batch->first_offset >= head->first_offset &&
		    batch->next_offset == head->first_offset + head->count)
			return 0;
	}
	return mq_bad_log(e, batch->frame.position,
	    "the frame at position %" PRIu64 " has come damaged",
	    batch->frame.position);
}

int
mq_replica_fetch_open(struct mq_replica_fetch *r, struct mq_batch *batch,
    mq_upcoming_fn *list, void *arg, struct mq_error *e)
{
	struct mq_unpacker *const u = &r->unpacker;

	r->topic[0] = '\0';
	if (batch->frame.size == 0)
		return 0;
	for (;;) {
		const int found = r->unread.size > 0 ?
		    1 :
		    read_frames(r, list, arg, e);

		if (found != 1)
			return found == 0 ? handle_missing_frame(r, batch, e) :
					    -1;
		if (parse_frame(r, batch, e) == 0)
			break;
		if (r->replica == NULL)
			return -1;
		drop_replica(r, e);
	}
	report_missed(r);
	if (!mq_batch_is_for(&u->head, r->options->group) ||
	    (u->delimiter != -1 &&
		!mq_filter_passes(&r->options->filter, &u->shared)))
		return 0;
	(void)snprintf(r->topic, sizeof(r->topic), "%.*s",
	    MQ_BYTES_ARG(u->head.topic));
	batch->delimiter = (uint8_t)u->delimiter;
	return mq_unpack_skip(u, batch->first_offset - u->head.first_offset,
	    &batch->lines, e);
}

int
mq_replica_fetch_next(struct mq_replica_fetch *r, struct mq_message *message,
    struct mq_error *e)
{
	int rc = 0;

	while (r->topic[0] != '\0' &&
	    (rc = mq_unpack_next(&r->unpacker, message, e)) == 1 &&
	    !mq_filter_passes(&r->options->filter, message))
		continue;
	message->topic = r->topic;
	return rc;
}

void
mq_replica_fetch_free(struct mq_replica_fetch *r)
{
	struct mq_error ignored; /* nothing was written to the replica */

	report_missed(r);
	(void)mq_close(r->replica, &ignored);
	mq_buf_free(&r->frames);
	mq_unpack_free(&r->unpacker);
}
