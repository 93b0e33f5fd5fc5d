/* An atomic producer on a remote store.  Its output is stored in one step
 * together with a consumer's commit.  Until then it stays in a temporary file
 * here, because the server would drop it if the connection were lost. */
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
mq_atomic_spool(struct mq_remote_producer *p, struct mq_error *e)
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
read_spooled(struct mq_remote_producer *p, struct mq_error *e)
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

/* Reopen the producer on the same connection, to learn how many of its messages
 * are stored now. */
static int
reopen_producer(struct mq_remote_producer *p, struct mq_error *e)
{
	mq_remote_handle_close(&p->handle, false);
	return mq_remote_handle_open(&p->handle, e);
}

/* Open the consumer on this connection.  Returns 0, or 1 if the step turns out
 * to have been stored.  The session of a lost connection can still store the
 * step until the consumer is reopened, and reopening then fails as if another
 * member had committed. */
static int
open_consumer(struct mq_remote_producer *p, struct mq_consumer *consumer,
    bool in_doubt, struct mq_error *e)
{
	struct mq_error refusal;

	if (mq_remote_handle_open(&mq_remote_consumer_of(consumer)->handle,
		e) == 0)
		return 0;
	if (!in_doubt || e->code != ESTALE)
		return -1;
	refusal = *e;
	if (reopen_producer(p, e) == -1)
		return -1;
	*e = refusal;
	return p->status.pending == 0 ? 1 : -1;
}

/* Send the spooled batches and then the STEP.  If the reply to an earlier STEP
 * was lost, the server's count of the producer's messages tells whether it was
 * stored.  A step with no output is only a commit. */
static int
try_step(struct mq_remote_producer *p, struct mq_consumer *consumer,
    bool has_output, bool *asked, struct mq_error *e)
{
	struct mq_codec out;
	int rc = 0;

	if (mq_remote_handle_open(&p->handle, e) == -1)
		return -1;
	if (has_output && p->status.pending == 0)
		return 0;
	if ((rc = open_consumer(p, consumer, has_output && *asked, e)) != 0)
		return rc == 1 ? 0 : -1;
	if (has_output && fseek(p->spool, 0, SEEK_SET) == -1)
		return spool_failed(e);
	while (has_output && (rc = read_spooled(p, e)) == 1)
		if (mq_window_add(p, e) == -1 ||
		    mq_window_send(p, MQ_WINDOW_BYTES, e) == -1)
			return -1;
	if (rc == -1 || mq_window_send(p, 0, e) == -1)
		return -1;
	out = mq_remote_handle_begin(&p->handle);
	(void)mq_code_u64(&out, p->status.acknowledged + p->status.pending);
	mq_remote_encode_commit(consumer, &out, !has_output);
	*asked = true;
	return mq_remote_handle_call(&p->handle, MQ_STEP, mq_window_on_status,
	    e);
}

void
mq_atomic_drop(struct mq_remote_producer *p)
{
	if (p->spool != NULL)
		(void)fclose(p->spool); /* the contents are not needed */
	p->spool = NULL;
}

int
mq_atomic_store(struct mq_remote_producer *p, struct mq_consumer *consumer,
    struct mq_error *e)
{
	const bool has_output = p->status.pending > 0;
	int64_t deadline_us = 0;
	bool asked = false;
	int rc = 0;

	while (rc == 0 && try_step(p, consumer, has_output, &asked, e) == -1)
		rc = mq_remote_reconnect(p->handle.remote, &deadline_us, e) ?
		    0 :
		    -1;
	if (rc == 0)
		mq_remote_committed(consumer);
	else if (asked && e->code == MQ_CONNECTION_LOST)
		p->offered = p->status.acknowledged + p->status.pending;
	return rc;
}
