/*
 * Wills.  A will is stored from its CONNECT until it is published or cancelled,
 * so a gateway that was killed publishes its wills when it restarts.
 */
#include <errno.h>

#include <bsd/stdlib.h>

#include "base/text.h"
#include "server.h"

#define KEY_BYTES 12
#define RETRY_US MQ_SECOND

struct will *
will_make(struct mqtt_server *s, struct mq_bytes key, struct message *message,
    uint32_t delay)
{
	char text[2 * KEY_BYTES + 1];
	uint8_t random[KEY_BYTES];
	struct will *w;

	if (key.data == NULL) {
		arc4random_buf(random, sizeof(random));
		mq_hex_format(mq_bytes_at(random, sizeof(random)), text);
		key = mq_bytes_of(text);
	}
	if (message == NULL ||
	    (w = mq_map_add(&s->wills, key, sizeof(*w))) == NULL) {
		message_unref(message);
		return NULL;
	}
	w->message = message;
	w->delay = delay;
	w->due_us = MQ_NEVER;
	return w;
}

void
will_end(struct mqtt_server *s, struct will *w)
{
	if (w->session != NULL)
		w->session->will = NULL;
	save_will(s, w, false);
	message_unref(w->message);
	mq_map_delete(&s->wills, w);
	timers_save_soon(s);
}

void
will_schedule(struct mqtt_server *s, struct will *w, int64_t due_us)
{
	w->due_us = due_us;
	timers_schedule(s, due_us);
}

void
will_release(struct mqtt_server *s, struct mqtt_session *session)
{
	if (session->will == NULL)
		return;
	session->will->session = NULL;
	will_schedule(s, session->will, 0);
	session->will = NULL;
}

static int
publish(struct mqtt_server *s, const struct will *w,
    struct mq_deferred_flush *unflushed, struct mq_error *e)
{
	const struct mq_message m = { w->message->body, w->message->name,
		.headers = w->message->headers,
		.unique = w->message->qos == 2 ? w->entry.key :
						 mq_bytes_of(NULL),
		.time_us = mq_clock_wall_us() };
	char topic[MQ_NAME_MAX + 1];
	struct mq_append_request append = {
		{ topic, MQ_ANY_QUEUE, .flush = mq_gateway_flush(&s->gateway) },
		&m, .count = 1, .defer_flush = true
	};
	int rc;

	if (!mqtt_topic_of(m.key, topic))
		return mq_refuse(e, EX_DATAERR, "its name is too long");
	if (w->message->retain) {
		struct message *const message = message_make(m.key, &m);

		if (message == NULL)
			return mq_fail(e, errno, "retain it");
		if (!retained_set(s, message, true))
			mq_log_limit_report(s->gateway.log, "retain a will",
			    "past --max-retained");
		message_unref(message);
	}
	server_unlock(s);
	rc = mq_append_batcher_post_and_wait(s->gateway.batcher, &append, e);
	mq_deferred_flush_add(unflushed, &append);
	server_lock(s);
	return rc;
}

/* A will's record is deleted only once its message is flushed. */
static void
end_published(struct mqtt_server *s, struct mq_deferred_flush *unflushed)
{
	struct will *w, *next;
	struct mq_error e;
	int rc;

	server_unlock(s);
	if ((rc = mq_deferred_flush_wait(unflushed, &e)) == -1)
		mq_log_limit_report(s->gateway.log, "publish a will", e.what);
	server_lock(s);
	for (w = mq_map_first(&s->wills); w != NULL; w = next) {
		next = mq_map_next(w);
		if (!w->published)
			continue;
		w->published = false;
		if (rc == 0)
			will_end(s, w);
		else
			will_schedule(s, w, mq_clock_wall_us() + RETRY_US);
	}
}

/* No other thread ends a will that has no session, so w stays valid while
 * publish() releases the lock. */
void
wills_publish(struct mqtt_server *s)
{
	const int64_t now_us = mq_clock_wall_us();
	struct mq_deferred_flush unflushed = { 0 };
	bool any = false;
	struct will *w, *next;
	struct mq_error e;

	for (w = mq_map_first(&s->wills); w != NULL; w = next) {
		if (w->due_us > now_us) {
			timers_schedule(s, w->due_us);
			next = mq_map_next(w);
			continue;
		}
		if (w->session != NULL)
			w->session->will = NULL;
		w->session = NULL;
		if (publish(s, w, &unflushed, &e) == -1) {
			mq_log_limit_report(s->gateway.log, "publish a will",
			    e.what);
			if (e.status != EX_DATAERR && e.status != EX_NOINPUT &&
			    e.status != EX_NOPERM) {
				will_schedule(s, w,
				    mq_clock_wall_us() + RETRY_US);
				next = s->stopping ? NULL : mq_map_next(w);
				continue;
			}
		}
		next = mq_map_next(w);
		any = w->published = true;
	}
	if (any)
		end_published(s, &unflushed);
}
