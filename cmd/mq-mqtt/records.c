/*
 * Saving and restoring the records of the state log.  A session's progress is a
 * single record, so that its position in the log always agrees with its
 * messages in flight.  mq-store(5) gives the formats.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "server.h"

#define VERSION 1

/* Kinds of record.  The kind starts the key, and records are restored in key
 * order, so sessions exist before their progress and wills are restored. */
enum {
	SESSION = 'C',
	SHARE = 'G',
	PROGRESS = 'P',
	RETAINED = 'R',
	WILL = 'W'
};

static struct mq_buf
begin_record(void)
{
	struct mq_buf out = { 0 };

	mq_buf_add_varint(&out, VERSION);
	return out;
}

static int64_t
decode_time(struct mq_decoder *d)
{
	return (int64_t)mq_decode_up_to(d, INT64_MAX / 2);
}

static void
encode_inflight(const struct delivery *delivery, struct mq_buf *out)
{
	mq_buf_add_varint(out, delivery->packet_id);
	mq_buf_add_varint(out, delivery->qos);
	mq_buf_add_varint(out, delivery->retain);
	mq_buf_add_varint(out, delivery->received);
	mq_buf_add_varint(out, delivery->id_count);
	for (size_t i = 0; i < delivery->id_count; i++)
		mq_buf_add_varint(out, delivery->ids[i]);
	message_encode(delivery->message, out);
}

static void
restore_inflight(struct mqtt_session *session, struct mq_decoder *d)
{
	struct delivery *const delivery = calloc(1, sizeof(*delivery));

	if (delivery == NULL) {
		d->bad = true;
		return;
	}
	session->last_id = delivery->packet_id = (uint16_t)mq_decode_up_to(d,
	    UINT16_MAX);
	delivery->qos = (uint8_t)mq_decode_up_to(d, 2);
	delivery->retain = mq_decode_up_to(d, 1);
	delivery->received = mq_decode_up_to(d, 1);
	delivery->id_count = (uint8_t)mq_decode_up_to(d, DELIVERY_IDS_MAX);
	for (size_t i = 0; i < delivery->id_count; i++)
		delivery->ids[i] = (uint32_t)mq_decode_up_to(d,
		    MQTT_LENGTH_MAX);
	if ((delivery->message = message_decode(d)) == NULL)
		free(delivery);
	else
		deliveries_add(&session->inflight, delivery);
}

void
save_progress(struct mqtt_server *s, struct mqtt_session *session)
{
	const size_t count = MQ_BUF_COUNT(&session->receipts, struct receipt);
	struct mq_buf out, positions = { 0 };
	const struct delivery *delivery;

	session->dirty = false;
	if (!session_is_persistent(session))
		return;
	out = begin_record();
	mq_buf_add_varint(&out,
	    (uint64_t)session_resume_position(s, session, &positions));
	positions_encode(&positions, &out);
	mq_buf_free(&positions);
	mq_buf_add_varint(&out, count);
	for (size_t i = 0; i < count; i++) {
		const struct receipt *const r =
		    &MQ_BUF_ITEMS(&session->receipts, struct receipt)[i];

		mq_buf_add_le(&out, r->serial, sizeof(r->serial));
		mq_buf_add_varint(&out, r->packet_id);
		mq_buf_add_varint(&out, r->stored);
	}
	TAILQ_FOREACH(delivery, &session->inflight.list, link)
	if (delivery->share == NULL)
		encode_inflight(delivery, &out);
	state_log_put(&s->state_log, session->is_share ? SHARE : PROGRESS,
	    session->entry.key, &out);
	session->stored = true;
	timers_save_soon(s);
}

static void
restore_progress(struct mqtt_session *session, struct mq_decoder *d)
{
	if (session == NULL)
		return;
	session->stored = true;
	session->positions_us = decode_time(d);
	positions_decode(d, &session->positions);
	for (uint64_t left = mq_decode_varint(d); left > 0 && !d->bad; left--) {
		struct receipt r = { .serial = mq_decode_le(d,
					 sizeof(r.serial)) };

		r.packet_id = (uint16_t)mq_decode_up_to(d, UINT16_MAX);
		r.stored = mq_decode_up_to(d, 1);
		mq_buf_add(&session->receipts, &r, sizeof(r));
	}
	d->bad |= session->receipts.failed;
	while (mq_decoder_more(d))
		restore_inflight(session, d);
}

/* Progress is saved first.  Otherwise, after a crash, a new session could be
 * restored with the progress of an older one that had the same key. */
void
save_session(struct mqtt_server *s, struct mqtt_session *session)
{
	struct mq_buf out;

	if (!session_is_persistent(session)) {
		save_end(s, session);
		return;
	}
	save_progress(s, session);
	if (session->is_share)
		return;
	out = begin_record();
	mq_buf_add_varint(&out, session->expiry);
	mq_buf_add_varint(&out,
	    session->connection != NULL ? 0 : (uint64_t)session->left_us);
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_add_string(&out, sub->entry.key);
		mq_buf_add_varint(&out, sub->options.id);
		mq_buf_add_varint(&out, sub->options.qos);
		mq_buf_add_varint(&out, sub->options.no_local);
		mq_buf_add_varint(&out, sub->options.retain_as_published);
		mq_buf_add_varint(&out, (uint64_t)sub->since_us);
		positions_encode(&sub->since, &out);
		if (sub->share != NULL)
			save_progress(s, sub->share);
	}
	state_log_put(&s->state_log, SESSION, session->entry.key, &out);
}

static void
restore_subscription(struct mqtt_server *s, struct mqtt_session *session,
    struct mq_decoder *d)
{
	const struct mq_bytes text = mq_decode_string(d);
	struct subscription_options options = {
		.id = (uint32_t)mq_decode_up_to(d, MQTT_LENGTH_MAX)
	};
	struct mqtt_subscription *sub;
	struct mq_buf since = { 0 };
	int64_t since_us;

	options.qos = (uint8_t)mq_decode_up_to(d, 2);
	options.no_local = mq_decode_up_to(d, 1);
	options.retain_as_published = mq_decode_up_to(d, 1);
	since_us = decode_time(d);
	positions_decode(d, &since);
	if (d->bad || mq_map_find(&session->subscriptions, text) != NULL ||
	    (sub = subscription_make(s, session, text, &since, since_us)) ==
		NULL)
		d->bad = true;
	else
		subscription_set(sub, options);
	mq_buf_free(&since);
}

static void
restore_session(struct mqtt_server *s, struct mq_bytes key,
    struct mq_decoder *d)
{
	struct mqtt_session *const session = session_make(s, key, false);

	if (session == NULL) {
		d->bad = true;
		return;
	}
	session->stored = true;
	session->expiry = (uint32_t)mq_decode_up_to(d, UINT32_MAX);
	if ((session->left_us = decode_time(d)) == 0)
		session->left_us = mq_clock_wall_us();
	while (mq_decoder_more(d))
		restore_subscription(s, session, d);
}

void
save_end(struct mqtt_server *s, struct mqtt_session *session)
{
	struct mq_buf none = { 0 };

	if (!session->stored)
		return;
	session->stored = false;
	if (!session->is_share)
		state_log_put(&s->state_log, SESSION, session->entry.key,
		    &none);
	state_log_put(&s->state_log, session->is_share ? SHARE : PROGRESS,
	    session->entry.key, &none);
	timers_save_soon(s);
}

void
save_retained(struct mqtt_server *s, struct mq_bytes name,
    const struct message *message)
{
	struct mq_buf out = { 0 };

	if (message != NULL) {
		out = begin_record();
		message_encode(message, &out);
	}
	state_log_put(&s->state_log, RETAINED, name, &out);
	timers_save_soon(s);
}

static void
restore_retained(struct mqtt_server *s, struct mq_decoder *d)
{
	struct message *const message = message_decode(d);

	d->bad |= message == NULL || !retained_set(s, message, false);
	message_unref(message);
}

void
save_will(struct mqtt_server *s, const struct will *w, bool live)
{
	struct mq_buf out = { 0 };

	if (live) {
		out = begin_record();
		mq_buf_add_string(&out,
		    w->session == NULL ? mq_bytes_of("") :
					 w->session->entry.key);
		mq_buf_add_varint(&out, w->delay);
		message_encode(w->message, &out);
	}
	state_log_put(&s->state_log, WILL, w->entry.key, &out);
}

static void
restore_will(struct mqtt_server *s, struct mq_bytes key, struct mq_decoder *d)
{
	struct mqtt_session *const session = mq_map_find(&s->sessions,
	    mq_decode_string(d));
	const uint32_t delay = (uint32_t)mq_decode_up_to(d, UINT32_MAX);
	struct will *const w = will_make(s, key, message_decode(d), delay);

	if (w == NULL) {
		d->bad = true;
	} else if (session == NULL || session->will != NULL || delay == 0) {
		w->due_us = 0;
	} else {
		w->due_us = session->left_us + delay * MQ_SECOND;
		w->session = session;
		session->will = w;
	}
}

void
save_all(void *server)
{
	struct mqtt_server *const s = server;
	const int64_t now_us = mq_clock_wall_us();
	struct retained *r, *next;

	server_lock(s);
	for (struct mqtt_session *session = mq_map_first(&s->sessions);
	     session != NULL; session = mq_map_next(session))
		save_session(s, session);
	for (r = mq_map_first(&s->retained); r != NULL; r = next) {
		next = mq_map_next(r);
		if (r->message->expires_us <= now_us)
			retained_drop(s, r, false);
		else
			save_retained(s, r->entry.key, r->message);
	}
	for (struct will *w = mq_map_first(&s->wills); w != NULL;
	     w = mq_map_next(w))
		save_will(s, w, true);
	server_unlock(s);
}

static bool
restore_record(struct mqtt_server *s, const struct record *r)
{
	const struct mq_bytes key = mq_bytes_at(r->entry.key.data + 1,
	    r->entry.key.size - 1);
	const uint8_t kind = r->entry.key.data[0];
	struct mq_decoder d = { .rest = mq_buf_bytes(&r->value) };

	if (mq_decode_varint(&d) != VERSION)
		return false;
	if (kind == SESSION)
		restore_session(s, key, &d);
	else if (kind == SHARE || kind == PROGRESS)
		restore_progress(mq_map_find(kind == SHARE ? &s->shares :
							     &s->sessions,
				     key),
		    &d);
	else if (kind == RETAINED)
		restore_retained(s, &d);
	else if (kind == WILL)
		restore_will(s, key, &d);
	else
		return false;
	return !d.bad;
}

static void
fall_behind(struct mqtt_server *s, struct mq_map *sessions)
{
	for (struct mqtt_session *session = mq_map_first(sessions);
	     session != NULL; session = mq_map_next(session)) {
		session->behind = true;
		positions_advance_all(&session->missed, &s->positions);
	}
}

int
restore_all(struct mqtt_server *s, struct mq_map *records, struct mq_error *e)
{
	for (struct record *r = mq_map_first(records); r != NULL;
	     r = mq_map_next(r)) {
		struct mq_decoder d = { .rest = mq_buf_bytes(&r->value) };
		const uint64_t version = mq_decode_varint(&d);

		if (version > VERSION)
			return mq_refuse(e, EX_CONFIG,
			    "topic %s: it has a record of version %" PRIu64
			    ", which this mq does not know; upgrade mq",
			    s->state_log.topic, version);
		if (!restore_record(s, r))
			return mq_refuse(e, EX_DATAERR,
			    "topic %s: cannot restore the record with the key %.*s",
			    s->state_log.topic, MQ_BYTES_ARG(r->entry.key));
	}
	fall_behind(s, &s->sessions);
	fall_behind(s, &s->shares);
	return 0;
}
