#include "api/network/batches.h"

#include "base/lines.h"

#define FULL_BYTES (256 * MQ_KIB)

/* A batch's messages are bytes[start] to bytes[end].  With lines, only the
 * first message is there, and the lines come after it. */
struct head {
	struct mq_batch batch;
	uint64_t missed;
	size_t start, end;
};

int
mq_batch_copies_add(struct mq_batch_copies *copies,
    struct mq_consumer *consumer, const struct mq_batch *batch, uint64_t missed,
    struct mq_error *e)
{
	struct head head = { *batch, missed, .start = copies->bytes.size };
	struct mq_codec out = { .out = &copies->bytes };
	struct mq_message message;
	const char *topic = NULL;
	int rc;

	while ((rc = mq_next(consumer, &message, e)) == 1) {
		mq_code_message(&out, &message, topic);
		topic = message.topic;
		if (batch->lines.data != NULL)
			break;
	}
	head.end = copies->bytes.size;
	mq_buf_add_bytes(&copies->bytes, batch->lines);
	if (rc == -1 || mq_buf_check(&copies->bytes, e) == -1)
		return -1;
	mq_buf_add(&copies->heads, &head, sizeof(head));
	return mq_buf_check(&copies->heads, e);
}

bool
mq_batch_copies_are_full(const struct mq_batch_copies *copies)
{
	return copies->bytes.size + copies->heads.size >= FULL_BYTES;
}

bool
mq_batch_copies_are_empty(const struct mq_batch_copies *copies)
{
	return copies->next == MQ_BUF_COUNT(&copies->heads, struct head);
}

bool
mq_batch_copies_are_read(const struct mq_batch_copies *copies)
{
	return mq_batch_copies_are_empty(copies) &&
	    !mq_code_more(&copies->messages) && copies->lines.size == 0;
}

int
mq_batch_copies_fetch(struct mq_batch_copies *copies, struct mq_batch *batch,
    uint64_t *missed)
{
	const uint8_t *const bytes = mq_buf_bytes(&copies->bytes).data;
	const struct head *head;

	if (mq_batch_copies_are_empty(copies)) {
		mq_batch_copies_free(copies);
		return 0;
	}
	head = &MQ_BUF_ITEMS(&copies->heads, struct head)[copies->next++];
	*batch = head->batch;
	if (missed != NULL)
		*missed += head->missed;
	copies->messages = mq_decoder_of(mq_bytes_at(bytes + head->start,
	    head->end - head->start));
	copies->message = (struct mq_message){ 0 };
	if (batch->lines.data != NULL)
		batch->lines.data = bytes + head->end;
	copies->lines = batch->lines;
	copies->delimiter = batch->delimiter;
	return 1;
}

int
mq_batch_copies_next(struct mq_batch_copies *copies, struct mq_message *message)
{
	struct mq_message *const last = &copies->message;

	if (mq_code_more(&copies->messages)) {
		mq_code_message(&copies->messages, last, last->topic);
	} else if (copies->lines.size > 0) {
		last->offset++;
		mq_id_set_index(&last->id, mq_id_index(&last->id) + 1);
	} else {
		return 0;
	}
	if (copies->lines.size > 0) {
		last->body = mq_lines_split_one(&copies->lines,
		    copies->delimiter);
		last->body.size--;
	}
	*message = *last;
	return 1;
}

void
mq_batch_copies_free(struct mq_batch_copies *copies)
{
	mq_buf_free(&copies->heads);
	mq_buf_free(&copies->bytes);
	*copies = (struct mq_batch_copies){ 0 };
}
