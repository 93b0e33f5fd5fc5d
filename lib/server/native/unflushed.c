/* A session's writes that were acknowledged before their flush.
 *
 * They may go through several handles, and the core's is opened anew after a
 * failed flush.  So the session does what a client does across connections: it
 * keeps a marker of its last such write, and has a handle check that the write
 * is still in the log, and flush it.  Within one epoch, a later frame vouches
 * for the earlier ones. */
#include <stdlib.h>

#include "log/error_codes.h"
#include "server/native/session_internal.h"
#include "store/flush.h"

/* After a failover the client has to look for the primary instead, whose hello
 * checks the marker. */
static void
mark_as_loss(struct mq_error *e)
{
	if (e->code != MQ_NOT_PRIMARY)
		e->code = MQ_WRITES_LOST;
}

static int
flush_marked(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	(void)c;
	if (mq_flush(s->mq, e) == -1 ||
	    mq_store_adopt_unflushed(&s->mq->store, &s->unflushed, e) == -1)
		return -1;
	return mq_broker_require_flush(s->mq, MQ_FLUSH_SYNC, e);
}

void
mq_unflushed_lose(struct mq_session *s, struct mq_error *e)
{
	if (s->loss == NULL && (s->loss = malloc(sizeof(*s->loss))) != NULL)
		*s->loss = *e;
	if (s->loss == NULL)
		s->ending = true;
	mark_as_loss(e);
}

int
mq_unflushed_flushed(struct mq_session *s, int rc, struct mq_error *e)
{
	if (rc != -1) {
		s->unflushed = s->next_unflushed;
		return s->call.value;
	}
	if (s->mq != NULL && s->mq->store.flush_error.status != 0)
		mq_unflushed_lose(s, e);
	return -1;
}

int
mq_unflushed_flush(struct mq_session *s, mq_step_fn *next)
{
	s->next_unflushed = (struct mq_frame_marker){ 0 };
	s->call.value = 0;
	return mq_blocking_run(s, flush_marked, MQ_SHORT_TASK, next);
}

int
mq_unflushed_note_then(struct mq_session *s,
    const struct mq_frame_marker *marker, int rc, mq_step_fn *next)
{
	if (marker->end == 0)
		return rc;
	if (s->unflushed.end == 0 ||
	    s->unflushed.epoch_mark == marker->epoch_mark) {
		if (marker->end > s->unflushed.end)
			s->unflushed = *marker;
		return rc;
	}
	if (rc == -1)
		return -1;
	s->next_unflushed = *marker;
	s->call.value = rc;
	return mq_blocking_run(s, flush_marked, MQ_SHORT_TASK, next);
}

int
mq_unflushed_note(struct mq_session *s, const struct mq_frame_marker *marker,
    int rc)
{
	return mq_unflushed_note_then(s, marker, rc, mq_unflushed_flushed);
}

int
mq_unflushed_check(const struct mq_session *s, struct mq_error *e)
{
	if (s->loss == NULL)
		return 0;
	*e = *s->loss;
	mark_as_loss(e);
	return -1;
}

int
mq_serve_flush(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	(void)c;
	if (mq_unflushed_check(s, e) == -1)
		return -1;
	return s->unflushed.end == 0 ?
	    0 :
	    mq_unflushed_flush(s, mq_unflushed_flushed);
}
