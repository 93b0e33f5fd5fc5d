/*
 * Wills.  A will is stored from its CONNECT until its message is flushed or it
 * is cancelled, so a gateway that was killed publishes its wills when it
 * restarts.
 */
#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "server.h"

#define KEY_BYTES 12

/* A will with what it takes to append it, so that that cannot fail. */
struct whole_will {
	struct will will;
	struct mq_request request;
	struct mq_message message;
	char topic[MQ_NAME_MAX + 1];
};

static void
due(struct mq_timer *timer)
{
	will_publish(MQ_CONTAINER(timer, struct will, timer));
}

struct will *
will_make(struct mq_bytes key, struct message *message, uint32_t delay)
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
	    (w = mq_map_add(&message->server->wills, key,
		 sizeof(struct whole_will))) == NULL) {
		message_unref(message);
		return NULL;
	}
	w->message = message;
	w->delay = delay;
	w->timer.expired = due;
	memory_keep(message->server, sizeof(struct whole_will));
	return w;
}

static void
detach(struct will *w)
{
	if (w->session != NULL)
		w->session->will = NULL;
	w->session = NULL;
	mq_timer_set(w->message->server->core, &w->timer, MQ_NEVER);
}

void
will_end(struct will *w)
{
	struct mqtt_server *const s = w->message->server;

	detach(w);
	save_will(w, false);
	memory_keep(s, -(ssize_t)sizeof(struct whole_will));
	message_unref(w->message);
	mq_map_delete(&s->wills, w);
}

void
will_schedule(struct will *w)
{
	mq_timer_set(w->message->server->core, &w->timer,
	    w->session == NULL ?
		0 :
		mq_clock_steady_at(w->session->left_us + w->delay * MQ_SECOND));
}

static void
published(struct mq_request *request, const struct mq_error *failure)
{
	struct will *const w =
	    &MQ_CONTAINER(request, struct whole_will, request)->will;
	struct mqtt_server *const s = w->message->server;

	if (failure != NULL)
		mq_server_log(s->core, "publish a will", failure->what);
	if (failure == NULL || is_refusal(failure))
		will_end(w);
	else if (!s->stopping)
		mq_timer_set(s->core, &w->timer,
		    mq_server_now(s->core) + 2 * RETRY_US);
}

static void
retain(struct mqtt_server *s, const struct mq_message *m)
{
	struct message *const message = message_make(s, m);
	struct mq_error e;

	if (message == NULL)
		(void)mq_fail(&e, ENOMEM, "keep it");
	if (message == NULL || retained_set(message, true, &e) == -1)
		mq_server_log(s->core, "retain a will", e.what);
	message_unref(message);
}

/* A name that is too long leaves the topic empty, and the store refuses it. */
void
will_publish(struct will *w)
{
	struct whole_will *const whole = (struct whole_will *)w;
	struct mqtt_server *s;

	if (w == NULL)
		return;
	s = w->message->server;
	detach(w);
	if (s->abandoned)
		return;
	whole->message = (struct mq_message){ w->message->body,
		w->message->name, .headers = w->message->headers,
		.unique = w->message->qos == 2 ? w->entry.key :
						 mq_bytes_of(NULL),
		.time_us = mq_clock_wall_us() };
	if (!mqtt_topic_of(w->message->name, whole->topic))
		whole->topic[0] = '\0';
	if (w->message->retain)
		retain(s, &whole->message);
	whole->request = (struct mq_request){
		{ MQ_OP_APPEND,
		    .append = { whole->topic, &whole->message, .count = 1 },
		    .flush = mq_server_flush(s->core, true) },
		.done = published
	};
	mq_request_submit(s->core, &whole->request);
}
