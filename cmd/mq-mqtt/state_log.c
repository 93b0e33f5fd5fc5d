/*
 * Writing the state log: the topic mq-mqtt.NAME, which holds keyed records of
 * which the last with each key counts.  One write is in progress at a time, and
 * the records that are queued meanwhile form the next.
 */
#include <errno.h>
#include <stdio.h>

#include "server.h"

void
state_log_invalidate(struct mqtt_server *s, const struct mq_error *why)
{
	s->state_log.failures++;
	s->state_log.failure = *why;
	round_soon(s);
}

static const struct mq_error *
outcome(const struct state_log *l)
{
	return l->failures == l->repaired ? NULL : &l->failure;
}

static void
schedule(struct mqtt_server *s)
{
	struct state_log *const l = &s->state_log;

	if (l->current == NULL &&
	    (l->next->records.size > 0 || !LIST_EMPTY(&l->next->waiters)))
		mq_timer_set(s->core, &l->timer, 0);
}

static void
written(struct mq_request *request, const struct mq_error *failure)
{
	struct mqtt_server *const s = MQ_CONTAINER(request, struct mqtt_server,
	    state_log.request);
	struct state_log *const l = &s->state_log;
	struct state_write *const w = l->current;

	l->bytes += w->records.size +
	    MQ_BUF_COUNT(&l->messages, struct mq_message) * RECORD_OVERHEAD;
	l->unflushed = !w->sync;
	if (failure != NULL)
		state_log_invalidate(s, failure);
	memory_keep(s, -(ssize_t)w->records.size);
	mq_buf_free(&w->records);
	mq_buf_free(&l->messages);
	while (!LIST_EMPTY(&w->waiters))
		waiters_finish(&w->waiters, outcome(l));
	w->sync = false;
	l->current = NULL;
	schedule(s);
}

static void
write_next(struct mq_timer *timer)
{
	struct mqtt_server *const s = MQ_CONTAINER(timer, struct mqtt_server,
	    state_log.timer);
	struct state_log *const l = &s->state_log;
	struct state_write *const w = l->next;
	struct mq_decoder d = { .rest = mq_buf_bytes(&w->records) };
	struct mq_error e;

	l->current = w;
	l->next = &l->writes[w == l->writes];
	while (mq_decoder_more(&d)) {
		struct mq_message m = { .key = mq_decode_string(&d) };

		m.body = mq_decode_string(&d);
		mq_buf_add(&l->messages, &m, sizeof(m));
	}
	if (s->abandoned || w->records.failed || l->messages.failed) {
		(void)mq_fail(&e, s->abandoned ? EBUSY : ENOMEM, "append to %s",
		    l->topic);
		written(&l->request, &e);
		return;
	}
	l->request.op = (struct mq_op){ w->records.size > 0 ? MQ_OP_APPEND :
							      MQ_OP_FLUSH,
		.append = { l->topic,
		    MQ_BUF_ITEMS(&l->messages, struct mq_message),
		    MQ_BUF_COUNT(&l->messages, struct mq_message) },
		.flush = mq_server_flush(s->core, w->sync),
		.channel = &l->channel };
	mq_request_submit(s->core, &l->request);
}

void
state_log_init(struct mqtt_server *s)
{
	struct state_log *const l = &s->state_log;

	(void)snprintf(l->topic, sizeof(l->topic), STATE_LOG_PREFIX "%s",
	    s->name);
	l->next = l->writes;
	l->request.done = written;
	l->timer.expired = write_next;
}

void
state_log_put(struct mqtt_server *s, char kind, struct mq_bytes name,
    struct mq_buf *value)
{
	struct mq_buf *const records = &s->state_log.next->records;
	const size_t before = records->size;

	mq_buf_add_varint(records, 1 + name.size);
	mq_buf_add(records, &kind, 1);
	mq_buf_add_bytes(records, name);
	mq_buf_add_string(records, mq_buf_bytes(value));
	records->failed |= value->failed;
	mq_buf_free(value);
	memory_keep(s, (ssize_t)(records->size - before));
	s->state_log.queued_bytes += records->size - before;
	round_note_write(s);
	schedule(s);
}

void
state_log_await(struct mqtt_server *s, struct waiter *w, bool sync,
    waiter_fn *done)
{
	struct state_log *const l = &s->state_log;
	const bool unflushed = l->current != NULL ? !l->current->sync :
						    l->unflushed;

	sync &= mq_server_flush(s->core, true) == MQ_FLUSH_SYNC;
	if (l->next->records.size > 0 || l->next->records.failed ||
	    (sync && unflushed)) {
		waiters_add(&l->next->waiters, w, done);
		l->next->sync |= sync;
		schedule(s);
	} else if (l->current != NULL) {
		waiters_add(&l->current->waiters, w, done);
	} else {
		done(w, outcome(l));
	}
}
