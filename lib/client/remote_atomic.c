/* An atomic producer on a remote store.  Its output stays here until the step,
 * as a lost link would take it from the server. */
#include <errno.h>

#include "base/io.h"
#include "client/remote_consume.h"
#include "client/remote_producer.h"

static int
spool_failed(struct mq_error *e)
{
	return mq_fail(e, errno, "keep output in a temporary file");
}

int
mq_step_spool(struct mq_sender *p, struct mq_error *e)
{
	struct mq_outgoing *const batch = &p->next;
	const size_t size = batch->body.size + batch->borrowed.size;

	if ((p->spool == NULL && (p->spool = mq_temporary_file()) == NULL) ||
	    fwrite(&batch->head, sizeof(batch->head), 1, p->spool) != 1 ||
	    fwrite(&size, sizeof(size), 1, p->spool) != 1 ||
	    fwrite(mq_buf_bytes(&batch->body).data, 1, batch->body.size,
		p->spool) != batch->body.size ||
	    (batch->borrowed.size > 0 &&
		fwrite(batch->borrowed.data, batch->borrowed.size, 1,
		    p->spool) != 1))
		return spool_failed(e);
	*batch = (struct mq_outgoing){ .body = batch->body };
	mq_buf_clear(&batch->body);
	return 0;
}

/* Returns 1 with the next batch from the spool, or 0. */
static int
take_spooled(struct mq_sender *p, struct mq_error *e)
{
	struct mq_outgoing *const batch = &p->next;
	size_t size;

	if (fread(&batch->head, sizeof(batch->head), 1, p->spool) != 1)
		return ferror(p->spool) ? spool_failed(e) : 0;
	if (fread(&size, sizeof(size), 1, p->spool) != 1 ||
	    mq_buf_room(&batch->body, size) == NULL ||
	    fread(batch->body.data, size, 1, p->spool) != 1)
		return spool_failed(e);
	batch->body.size = size;
	return 1;
}

/* Ask again how far the producer is, on the same connection. */
static int
recount(struct mq_sender *p, struct mq_error *e)
{
	mq_remote_handle_close(&p->handle, false);
	return mq_remote_handle_open(&p->handle, e);
}

/* Until the consumer is opened anew, a lost session may still take the step,
 * which then looks like another member's commit.  Returns 1 if it has. */
static int
attach_consumer(struct mq_sender *p, struct mq_consumer *consumer,
    bool in_doubt, struct mq_error *e)
{
	struct mq_error refusal;

	if (mq_remote_handle_open(&mq_remote_consumer_of(consumer)->handle,
		e) == 0)
		return 0;
	if (!in_doubt || e->code != ESTALE)
		return -1;
	refusal = *e;
	if (recount(p, e) == -1)
		return -1;
	*e = refusal;
	return p->status.pending == 0 ? 1 : -1;
}

/* The count of messages tells if a step whose answer was lost took place.  One
 * with no output is only a commit. */
static int
try_step(struct mq_sender *p, struct mq_consumer *consumer, bool has_output,
    bool *asked, struct mq_error *e)
{
	struct mq_codec out;
	int rc = 0;

	if (mq_remote_handle_open(&p->handle, e) == -1)
		return -1;
	if (has_output && p->status.pending == 0)
		return 0;
	if ((rc = attach_consumer(p, consumer, has_output && *asked, e)) != 0)
		return rc == 1 ? 0 : -1;
	if (has_output && fseek(p->spool, 0, SEEK_SET) == -1)
		return spool_failed(e);
	while (has_output && (rc = take_spooled(p, e)) == 1)
		if (mq_window_enter(p, e) == -1 ||
		    mq_window_try(p, MQ_WINDOW_BYTES, e) == -1)
			return -1;
	if (rc == -1 || mq_window_try(p, 0, e) == -1)
		return -1;
	out = mq_remote_handle_begin(&p->handle);
	(void)mq_code_u64(&out, p->status.acknowledged + p->status.pending);
	mq_remote_list_done(consumer, &out, !has_output);
	*asked = true;
	return mq_remote_handle_call(&p->handle, MQ_STEP, mq_window_on_status,
	    e);
}

void
mq_step_drop(struct mq_sender *p)
{
	if (p->spool != NULL)
		(void)fclose(p->spool); /* it is of no more use */
	p->spool = NULL;
}

int
mq_step_take(struct mq_sender *p, struct mq_consumer *consumer,
    struct mq_error *e)
{
	const bool has_output = p->status.pending > 0;
	int64_t deadline_us = 0;
	bool asked = false;
	int rc = 0;

	while (rc == 0 && try_step(p, consumer, has_output, &asked, e) == -1)
		rc = mq_remote_mend(p->handle.remote, &deadline_us, e) ? 0 : -1;
	if (rc == 0)
		mq_remote_committed(consumer);
	else if (asked && e->code == MQ_LINK_LOST)
		p->offered = p->status.acknowledged + p->status.pending;
	return rc;
}
