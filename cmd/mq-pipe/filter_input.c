#include "filter_input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/line.h"

#define READ_AHEAD_BYTES (32 * MQ_MIB)

/* A run of consecutive offsets in one input queue. It has one line of text for
 * each, or no text at all if the group is to skip them. */
struct piece {
	uint32_t source;
	uint32_t queue; /* the output queue for it */
	uint64_t first_offset, next_offset;
	size_t at, size; /* its place in the text */
};

static size_t
piece_count(const struct mq_filter_input *in)
{
	return MQ_BUF_COUNT(&in->pieces, struct piece);
}

/* Return how many queues the output without keys is divided among. */
static uint32_t
output_queues(const struct mq_filter_input *in)
{
	const struct mq_input *const from_filter = in->loop->from_filter;

	return from_filter->shared.key.data != NULL ?
	    1 :
	    mq_producer_status(from_filter->producer)->queues;
}

/* End the piece at next_offset and at the current end of the text, add it to
 * the list, and start the next piece there. */
static void
end_piece(struct mq_filter_input *in, struct piece *piece, uint64_t next_offset)
{
	if (next_offset == piece->first_offset)
		return;
	piece->next_offset = next_offset;
	piece->size = in->text.size - piece->at;
	mq_buf_add(&in->pieces, piece, sizeof(*piece));
	piece->first_offset = next_offset;
	piece->at = in->text.size;
}

static int
add_message(struct mq_filter_input *in, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_output *const output = &in->loop->output;
	const int rc = mq_line_add(&in->text, output, message, e);

	if (rc != 0)
		return rc;
	return mq_refuse(e, EX_DATAERR,
	    "%s, queue %" PRIu32 ", offset %" PRIu64 ": %s", message->topic,
	    message->queue, message->offset, mq_line_problem(output));
}

static bool
is_verbatim(const struct mq_filter_input *in, const struct mq_batch *batch)
{
	return batch->lines.data != NULL &&
	    mq_output_is_verbatim(&in->loop->output, batch->delimiter);
}

/* Add a fetched batch to the text and the pieces. On failure, the messages
 * before the bad one are kept. */
static int
add_batch(struct mq_filter_input *in, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_consumer *const consumer = in->loop->consumer;
	struct piece piece = { batch->source, in->queue, batch->first_offset,
		.at = in->text.size };
	uint64_t offset = batch->first_offset;
	struct mq_message message;
	int rc;

	while ((rc = mq_next(consumer, &message, e)) == 1) {
		piece.queue = message.queue % output_queues(in);
		if (is_verbatim(in, batch)) {
			mq_buf_add_bytes(&in->text, batch->lines);
			offset = batch->next_offset;
			break;
		}
		if (message.offset != offset) {
			end_piece(in, &piece, offset);
			end_piece(in, &piece, offset = message.offset);
		}
		if ((rc = add_message(in, &message, e)) == -1)
			break;
		offset++;
	}
	in->messages += offset - batch->first_offset;
	end_piece(in, &piece, offset);
	if (rc != -1)
		end_piece(in, &piece, batch->next_offset);
	return rc == -1 ? -1 : 0;
}

static int
compare_pieces(const void *left, const void *right)
{
	const struct piece *const a = left, *const b = right;

	return a->source != b->source ?
	    mq_order(a->source, b->source) :
	    mq_order(a->first_offset, b->first_offset);
}

/* Should we read further ahead? With --batch, stop at one batch for each queue,
 * because another member cannot take over a queue until all that we have read
 * from it is committed. */
static bool
wants_more(const struct mq_filter_input *in)
{
	const uint32_t queues = output_queues(in);

	return queues > 1 &&
	    in->text.size + in->pieces.size < READ_AHEAD_BYTES &&
	    in->messages / queues < in->loop->batch_max;
}

/* Turn the batch just fetched, and those that follow, into pieces sorted by
 * input queue. */
static int
read_ahead(struct mq_filter_input *in, struct mq_batch *batch,
    struct mq_error *e)
{
	int fetched = 1, rc;

	mq_buf_clear(&in->text);
	mq_buf_clear(&in->pieces);
	in->messages = 0;
	while ((rc = add_batch(in, batch, e)) == 0 && wants_more(in) &&
	    (rc = fetched = mq_fetch(in->loop->consumer, batch, e)) == 1)
		mq_alive(in->loop->consumer);
	in->next = piece_count(in);
	/* ESTALE: the queues now belong to another member, so drop the
	 * pieces. */
	if ((rc == -1 && e->code == ESTALE) ||
	    mq_buf_check(&in->text, e) == -1 ||
	    mq_buf_check(&in->pieces, e) == -1)
		return -1;
	if (rc == -1)
		in->fault = *e;
	in->finished = fetched == 0 && mq_consumer_finished(in->loop->consumer);
	if (piece_count(in) > 1)
		qsort(in->pieces.data, piece_count(in), sizeof(struct piece),
		    compare_pieces);
	in->next = 0;
	return 0;
}

static int
deliver_piece(struct mq_filter_input *in, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_output_loop *const loop = in->loop;
	const struct piece *const piece = &MQ_BUF_ITEMS(&in->pieces,
	    struct piece)[in->next];

	if (piece->size > 0 && piece->queue != in->queue) {
		if (loop->child.pid != 0)
			return MQ_BATCH_ENDS;
		if (mq_filter_output_select(in->output, piece->queue,
			&loop->from_filter->producer, e) == -1)
			return -1;
		in->queue = piece->queue;
	}
	*batch = (struct mq_batch){ piece->source, piece->first_offset,
		piece->next_offset,
		mq_bytes_at(mq_buf_bytes(&in->text).data + piece->at,
		    piece->size),
		.delimiter = loop->output.form == '0' ? '\0' : '\n' };
	in->next++;
	return 1;
}

int
mq_filter_input_fetch(void *arg, struct mq_batch *batch, struct mq_error *e)
{
	struct mq_filter_input *const in = arg;
	struct mq_output_loop *const loop = in->loop;

	while (in->next == piece_count(in)) {
		int rc;

		if (in->fault.status != 0) {
			*e = in->fault;
			return -1;
		}
		if (in->finished)
			return 0;
		if ((rc = mq_fetch(loop->consumer, batch, e)) != 1)
			return rc;
		if (loop->from_filter->producer == NULL &&
		    mq_filter_output_select(in->output, 0,
			&loop->from_filter->producer, e) == -1)
			return -1;
		/* With one output queue there is nothing to sort, so avoid the
		 * copy unless the bodies must be checked. */
		if (output_queues(in) == 1 && is_verbatim(in, batch))
			return 1;
		if (output_queues(in) == 1 && loop->output.form == 'j') {
			batch->lines = mq_bytes_of(NULL);
			return 1;
		}
		if (read_ahead(in, batch, e) == -1)
			return -1;
	}
	return deliver_piece(in, batch, e);
}

void
mq_filter_input_free(struct mq_filter_input *in)
{
	mq_buf_free(&in->text);
	mq_buf_free(&in->pieces);
}
