/* Sending a remote producer's batches, and sending them again after a lost
 * connection.  remote_producer.h explains why none is stored twice. */
#include "client/remote_producer.h"
#include "log/frame.h"

#define WINDOW_BATCHES 256

size_t
mq_window_count(const struct mq_remote_producer *p)
{
	return MQ_BUF_COUNT(&p->window, struct mq_outgoing);
}

static struct mq_outgoing *
window_at(const struct mq_remote_producer *p, size_t index)
{
	return &MQ_BUF_ITEMS(&p->window, struct mq_outgoing)[index];
}

static void
return_batch(struct mq_remote_producer *p, struct mq_outgoing *batch)
{
	mq_buf_add_bytes(&batch->body, batch->borrowed);
	batch->borrowed = mq_bytes_of(NULL);
	if (mq_buf_room(&p->returned, sizeof(*batch)) == NULL)
		return;
	mq_buf_add(&p->returned, batch, sizeof(*batch));
	batch->body = (struct mq_buf){ 0 };
}

static void
drop_oldest(struct mq_remote_producer *p)
{
	struct mq_outgoing *const batch = window_at(p, 0);

	p->window_bytes -= batch->body.size + batch->borrowed.size;
	if (mq_remote_producer_is_returning(p))
		return_batch(p, batch);
	mq_buf_free(&p->spare);
	p->spare = batch->body;
	mq_buf_drop(&p->window, sizeof(*batch));
	p->sent -= p->sent > 0;
}

void
mq_window_drop(struct mq_remote_producer *p)
{
	while (mq_window_count(p) > 0)
		drop_oldest(p);
}

/* Append the ids of the `wanted` newly acknowledged messages to p->ids.  The
 * server sends the ids of the last messages stored, which may start with some
 * that we already have. */
static int
decode_ids(struct mq_remote_producer *p, struct mq_codec *in, uint64_t wanted,
    struct mq_error *e)
{
	const size_t known = p->ids.size,
		     size = (size_t)wanted * sizeof(struct mq_id);

	mq_ids_decode(&in->in, MQ_APPEND_MESSAGES_MAX, &p->ids);
	if (mq_buf_check(&p->ids, e) == -1 ||
	    mq_remote_verify(p->handle.remote, in, e) == -1)
		return -1;
	if (p->ids.size - known < size) {
		p->ids.size = known;
		return mq_refuse(e, EX_IOERR,
		    "%s: the last messages are stored, but their ids are no longer known",
		    p->handle.remote->options.store);
	}
	if (size > 0)
		memmove(p->ids.data + known, p->ids.data + p->ids.size - size,
		    size);
	p->ids.size = known + size;
	return 0;
}

/* Orders ids by their place in the log, newest first.  Of equal ids, the one
 * that was produced first comes first. */
static int
compare_newest(const void *left, const void *right)
{
	const struct mq_id *const a = *(const struct mq_id *const *)left;
	const struct mq_id *const b = *(const struct mq_id *const *)right;
	int order = mq_order(mq_id_position(b), mq_id_position(a));

	if (order == 0)
		order = mq_order(mq_id_index(b), mq_id_index(a));
	return order != 0 ? order : (a > b) - (a < b);
}

/* Tell which of the last count messages were duplicates; the server says only
 * how many.  The batch was stored as one unit, so the new messages lie after
 * every older original in the log, and a repeat within the batch has the id of
 * a message before it. */
static int
add_dropped(struct mq_remote_producer *p, size_t count, uint64_t duplicates,
    struct mq_error *e)
{
	const struct mq_id *const ids = MQ_BUF_ITEMS(&p->ids, struct mq_id) +
	    (MQ_BUF_COUNT(&p->ids, struct mq_id) - count);
	bool *const dropped = (bool *)mq_buf_room(p->options.dropped, count);
	size_t left = count - (size_t)mq_min(duplicates, count);
	const size_t item_size = sizeof(const struct mq_id *);
	struct mq_buf order = { 0 };
	const struct mq_id **sorted;

	if (dropped == NULL)
		return mq_buf_check(p->options.dropped, e);
	for (size_t i = 0; i < count; i++) {
		dropped[i] = duplicates > 0;
		if (duplicates > 0 && left > 0)
			mq_buf_add(&order, &(const struct mq_id *){ &ids[i] },
			    item_size);
	}
	if (mq_buf_check(&order, e) == -1) {
		mq_buf_free(&order);
		return -1;
	}
	mq_buf_sort(&order, item_size, compare_newest);
	sorted = MQ_BUF_ITEMS(&order, const struct mq_id *);
	for (size_t i = 0; left > 0 && i < order.size / item_size; i++)
		if (i == 0 ||
		    memcmp(sorted[i], sorted[i - 1], sizeof(*ids)) != 0) {
			dropped[sorted[i] - ids] = false;
			left--;
		}
	mq_buf_free(&order);
	p->options.dropped->size += count;
	return 0;
}

static int
decode_status(struct mq_remote_producer *p, struct mq_packet *packet,
    struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	struct mq_producer_status status = { 0 };
	uint64_t gained, duplicates;

	mq_code_status(&in, &status);
	in.in.bad |= packet->type != MQ_RESULT ||
	    status.acknowledged > p->status.acknowledged + p->status.pending;
	if (mq_remote_verify(p->handle.remote, &in, e) == -1)
		return -1;
	if (status.acknowledged < p->status.acknowledged)
		return mq_refuse(e, EX_IOERR,
		    "%s: the server has lost track of messages that it had acknowledged, and may have lost them",
		    p->handle.remote->options.store);
	gained = status.acknowledged - p->status.acknowledged;
	status.pending = p->status.pending - gained;
	duplicates = status.duplicates - p->status.duplicates;
	p->status = status;
	if (!p->options.keep_ids)
		return 0;
	if (decode_ids(p, &in, gained, e) == -1)
		return -1;
	return p->options.dropped != NULL && gained > 0 ?
	    add_dropped(p, (size_t)gained, duplicates, e) :
	    0;
}

int
mq_window_on_status(void *owner, struct mq_packet *packet,
    const struct mq_end *end, struct mq_error *e)
{
	return end == NULL ? decode_status(owner, packet, e) : 0;
}

static int
on_append_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	struct mq_remote_producer *const p = owner;
	const struct mq_append *head;

	if (mq_window_count(p) == 0)
		return 0; /* the window was dropped */
	if (end == NULL)
		return decode_status(p, packet, e);
	head = &window_at(p, 0)->head;
	if (end->error.status == 0 && !p->options.atomic &&
	    p->status.acknowledged < head->first + head->count)
		return mq_remote_reject(p->handle.remote,
		    "it has not counted a batch", e);
	if (p->refused.status == 0)
		p->refused = end->error;
	drop_oldest(p);
	return 0;
}

int
mq_window_open(void *owner, struct mq_codec out, struct mq_error *e)
{
	struct mq_remote_producer *const p = owner;
	struct mq_producer_options options = p->options;

	/* Requiring replicas uses a separate request type, so that an older
	 * server refuses it and does not ignore the requirement. */
	if (options.replicas > 0)
		(void)mq_code_u32(&out, options.replicas);
	mq_code_naming(&out,
	    &(struct mq_producer_identity){
		p->name, p->status.acknowledged, p->status.duplicates });
	mq_code_producer(&out, &options);
	p->openings++;
	p->offered_before = p->offered;
	p->sent = 0;
	if (mq_remote_handle_call(&p->handle,
		options.replicas > 0 ? MQ_REPLICATED : MQ_PRODUCER,
		mq_window_on_status, e) == -1)
		return -1;
	if (p->status.batch_bytes == 0)
		return mq_remote_reject(p->handle.remote, "a reply is missing",
		    e);
	while (mq_window_count(p) > 0 &&
	    (p->options.atomic ||
		window_at(p, 0)->head.first + window_at(p, 0)->head.count <=
		    p->status.acknowledged))
		drop_oldest(p);
	return 0;
}

static int
send_batch(struct mq_remote_producer *p, struct mq_outgoing *batch,
    struct mq_error *e)
{
	struct mq_codec out = mq_remote_handle_begin(&p->handle);

	mq_code_append(&out, &batch->head);
	if (mq_remote_send(p->handle.remote,
		&(struct mq_remote_request){ MQ_APPEND,
		    &p->handle.remote->request,
		    { mq_buf_bytes(&batch->body), batch->borrowed },
		    on_append_reply, p },
		e) == -1)
		return -1;
	if (!p->options.atomic)
		p->offered = mq_max(p->offered,
		    batch->head.first + batch->head.count);
	return 0;
}

/* After refusing one batch the server refuses all later ones, so we stop
 * sending and only collect the replies. */
int
mq_window_send(struct mq_remote_producer *p, size_t bytes, struct mq_error *e)
{
	int rc = mq_remote_handle_open(&p->handle, e);

	/* Detect a connection that was lost while idle before sending on it, or
	 * we could not tell whether the batch was stored. */
	if (rc == 0 && p->sent == 0)
		rc = mq_remote_poll_all(p->handle.remote, e);
	for (;
	     rc == 0 && p->refused.status == 0 && p->sent < mq_window_count(p);
	     p->sent++)
		rc = send_batch(p, window_at(p, p->sent), e);
	while (rc == 0 && p->sent > 0 &&
	    (p->refused.status != 0 || p->window_bytes > bytes ||
		mq_window_count(p) > WINDOW_BATCHES))
		rc = mq_remote_receive(p->handle.remote, e);
	while (rc == 0 && p->sent > 1 &&
	    (rc = mq_remote_poll(p->handle.remote, -1, 0, e)) == 1)
		rc = 0;
	if (p->refused.status == 0)
		return rc;
	while (rc == 0 && p->sent > 0)
		rc = mq_remote_receive(p->handle.remote, e);
	*e = p->refused;
	return -1;
}

int
mq_window_give_up(struct mq_remote_producer *p, struct mq_error *e)
{
	const uint64_t maybe_stored = p->refused.status == 0 ?
	    p->offered :
	    p->offered_before;

	if (maybe_stored > p->status.acknowledged) {
		p->status.uncertain = mq_max(p->status.uncertain,
		    maybe_stored - p->status.acknowledged);
		mq_error_suffix(e, "; outcome unknown");
	}
	p->offered = p->offered_before = 0;
	p->refused.status = 0;
	p->status.pending = 0;
	mq_window_drop(p);
	return -1;
}

int
mq_window_send_retrying(struct mq_remote_producer *p, size_t bytes,
    struct mq_error *e)
{
	uint64_t acknowledged = p->status.acknowledged;
	int64_t deadline_us = 0;

	while (!mq_remote_producer_is_returning(p) &&
	    mq_window_send(p, bytes, e) == -1 &&
	    !mq_remote_producer_is_returning(p)) {
		if (p->status.acknowledged > acknowledged)
			deadline_us = 0;
		acknowledged = p->status.acknowledged;
		if (!mq_remote_reconnect(p->handle.remote, &deadline_us, e))
			return mq_window_give_up(p, e);
	}
	if (mq_remote_producer_is_returning(p))
		mq_window_drop(p);
	return 0;
}

int
mq_window_add(struct mq_remote_producer *p, struct mq_error *e)
{
	mq_buf_add(&p->window, &p->next, sizeof(p->next));
	if (mq_buf_check(&p->window, e) == -1)
		return -1;
	p->window_bytes += p->next.body.size + p->next.borrowed.size;
	p->next = (struct mq_outgoing){ .body = p->spare };
	p->next.body.size = 0;
	p->spare = (struct mq_buf){ 0 };
	return 0;
}
