/*
 * Saving and restoring the records of the state log.  A session's progress is a
 * single record, so that its position in the log always agrees with its
 * messages in flight.  mq-store(5) gives the formats.
 */
#include <errno.h>
#include <inttypes.h>

#include "server.h"

/* Progress has version 2 if it has messages in flight, and otherwise version 1,
 * like every other record. */
#define VERSION 1
#define REFERRING_VERSION 2

/* How a record of version 2 names a message in flight. */
enum {
	BY_COPY,
	BY_ID,
	BY_RETAINED_NAME,
	GONE
};

/* Kinds of record.  The kind starts the key. */
enum {
	SESSION = 'C',
	SHARE = 'G',
	PROGRESS = 'P',
	RETAINED = 'R',
	WILL = 'W'
};

struct record {
	struct mq_map_entry entry;
	struct mq_buf value;
};

static struct mq_buf
begin_record(uint64_t version)
{
	struct mq_buf out = { 0 };

	mq_buf_add_varint(&out, version);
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
	const struct message *const m = delivery->message;
	const uint64_t form = m->gone || delivery->received ? GONE :
	    m->logged					    ? BY_ID :
	    m->copied					    ? BY_COPY :
							      BY_RETAINED_NAME;

	mq_buf_add_varint(out, delivery->packet_id);
	mq_buf_add_varint(out, delivery->qos);
	mq_buf_add_varint(out, delivery->retain);
	mq_buf_add_varint(out, delivery->received);
	mq_buf_add_varint(out, delivery->id_count);
	for (size_t i = 0; i < delivery->id_count; i++)
		mq_buf_add_varint(out, delivery->ids[i]);
	mq_buf_add_varint(out, form);
	if (form == BY_COPY)
		message_encode(m, out);
	else if (form == BY_ID)
		mq_buf_add(out, &m->id, sizeof(m->id));
	else if (form == BY_RETAINED_NAME)
		mq_buf_add_string(out, m->name);
	if (form == BY_ID || form == BY_RETAINED_NAME)
		mq_buf_add_varint(out, (uint64_t)m->time_us);
}

/* A retained message that has been replaced is gone. */
static struct message *
decode_inflight(struct mqtt_server *s, uint64_t form, struct mq_decoder *d)
{
	struct message m = { s, .gone = form != BY_ID }, *copy;
	const struct retained *r = NULL;

	if (form == BY_COPY) {
		if ((copy = message_decode(s, d)) != NULL)
			copy->copied = true;
		return copy;
	}
	if (form == BY_ID)
		mq_decode_id(d, &m.id);
	else if (form == BY_RETAINED_NAME)
		r = mq_map_find(&s->retained, mq_decode_string(d));
	if (form != GONE)
		m.time_us = decode_time(d);
	return r != NULL && r->message->time_us == m.time_us ?
	    message_keep(r->message) :
	    message_reference(&m);
}

static void
restore_inflight(struct mqtt_session *session, uint64_t version,
    struct mq_decoder *d)
{
	struct delivery delivery = { 0 };

	session->last_id = delivery.packet_id = (uint16_t)mq_decode_up_to(d,
	    UINT16_MAX);
	delivery.qos = (uint8_t)mq_decode_up_to(d, 2);
	delivery.retain = mq_decode_up_to(d, 1);
	delivery.received = mq_decode_up_to(d, 1);
	delivery.id_count = (uint8_t)mq_decode_up_to(d, DELIVERY_IDS_MAX);
	for (size_t i = 0; i < delivery.id_count; i++)
		delivery.ids[i] = (uint32_t)mq_decode_up_to(d, MQTT_LENGTH_MAX);
	delivery.message = decode_inflight(session->server,
	    version == VERSION ? BY_COPY : mq_decode_up_to(d, GONE), d);
	d->bad |= delivery.message == NULL ||
	    !session_queue(session, &session->inflight, &delivery);
	message_unref(delivery.message);
}

void
save_progress(struct mqtt_session *session)
{
	const size_t count = MQ_BUF_COUNT(&session->receipts, struct receipt);
	struct mq_buf out, positions = { 0 };
	const struct delivery *delivery;

	session_list(session, UNSAVED, false);
	if (!session_is_persistent(session))
		return;
	out = begin_record(session->inflight.count > 0 ? REFERRING_VERSION :
							 VERSION);
	mq_buf_add_varint(&out,
	    (uint64_t)session_resume_position(session, &positions));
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
	TAILQ_FOREACH (delivery, &session->inflight.list, link)
		if (delivery->share == NULL)
			encode_inflight(delivery, &out);
	state_log_put(session->server, session->is_share ? SHARE : PROGRESS,
	    session->entry.key, &out);
	session->stored = true;
}

static void
restore_progress(struct mqtt_session *session, uint64_t version,
    struct mq_decoder *d)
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
	memory_keep(session->server, (ssize_t)session->receipts.capacity);
	while (mq_decoder_more(d))
		restore_inflight(session, version, d);
}

/* Progress is saved first.  Otherwise, after a crash, a new session could be
 * restored with the progress of an older one that had the same key. */
void
save_session(struct mqtt_session *session)
{
	struct mq_buf out;

	if (!session_is_persistent(session)) {
		save_end(session);
		return;
	}
	save_progress(session);
	if (session->is_share)
		return;
	out = begin_record(VERSION);
	mq_buf_add_varint(&out, session->expiry);
	mq_buf_add_varint(&out,
	    session->client != NULL ? 0 : (uint64_t)session->left_us);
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
			save_progress(sub->share);
	}
	state_log_put(session->server, SESSION, session->entry.key, &out);
}

static void
restore_subscription(struct mqtt_session *session, struct mq_decoder *d)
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
	    (sub = subscription_make(session, text, &since, since_us)) == NULL)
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
		restore_subscription(session, d);
	session_schedule_expiry(session);
}

void
save_end(struct mqtt_session *session)
{
	struct mq_buf none = { 0 };

	if (!session->stored)
		return;
	session->stored = false;
	if (!session->is_share)
		state_log_put(session->server, SESSION, session->entry.key,
		    &none);
	state_log_put(session->server, session->is_share ? SHARE : PROGRESS,
	    session->entry.key, &none);
}

void
save_retained(struct mqtt_server *s, struct mq_bytes name,
    const struct message *message)
{
	struct mq_buf out = { 0 };

	if (message != NULL) {
		out = begin_record(VERSION);
		message_encode(message, &out);
	}
	state_log_put(s, RETAINED, name, &out);
}

static void
restore_retained(struct mqtt_server *s, struct mq_decoder *d)
{
	struct message *const message = message_decode(s, d);
	struct mq_error e;

	d->bad |= message == NULL || retained_set(message, false, &e) == -1;
	message_unref(message);
}

void
save_will(const struct will *w, bool live)
{
	struct mq_buf out = { 0 };

	if (live) {
		out = begin_record(VERSION);
		mq_buf_add_string(&out,
		    w->session == NULL ? mq_bytes_of("") :
					 w->session->entry.key);
		mq_buf_add_varint(&out, w->delay);
		message_encode(w->message, &out);
	}
	state_log_put(w->message->server, WILL, w->entry.key, &out);
}

static void
restore_will(struct mqtt_server *s, struct mq_bytes key, struct mq_decoder *d)
{
	struct mqtt_session *const session = mq_map_find(&s->sessions,
	    mq_decode_string(d));
	const uint32_t delay = (uint32_t)mq_decode_up_to(d, UINT32_MAX);
	struct will *const w = will_make(key, message_decode(s, d), delay);

	if (w == NULL) {
		d->bad = true;
		return;
	}
	if (session != NULL && session->will == NULL && delay > 0) {
		w->session = session;
		session->will = w;
	}
	will_schedule(w);
}

/* The place is a byte that counts the maps that are done, and then the least
 * key that is not. */
bool
save_next(struct mqtt_server *s, struct mq_buf *place)
{
	struct mq_map *const maps[] = { &s->sessions, &s->retained, &s->wills };
	uint8_t i = place->size > 0 ? place->data[0] : 0;
	struct mq_map_entry *entry = place->size == 0 ?
	    mq_map_first(maps[0]) :
	    mq_map_from(maps[i], mq_bytes_at(place->data + 1, place->size - 1));
	struct retained *r;
	struct mq_error e;

	while (entry == NULL && ++i < MQ_COUNT(maps))
		entry = mq_map_first(maps[i]);
	if (entry == NULL)
		return false;
	mq_buf_clear(place);
	mq_buf_add(place, &i, 1);
	mq_buf_add(place, entry->key.data, entry->key.size + 1);
	if (mq_buf_check(place, &e) == -1) {
		state_log_invalidate(s, &e);
		return false;
	}
	if (maps[i] == &s->sessions)
		save_session((struct mqtt_session *)entry);
	else if (maps[i] == &s->wills)
		save_will((struct will *)entry, true);
	else if ((r = (void *)entry)->message->expires_us <= mq_clock_wall_us())
		retained_drop(r, false);
	else
		save_retained(s, r->entry.key, r->message);
	return true;
}

static int
restore_record(struct mqtt_server *s, const struct record *r,
    struct mq_error *e)
{
	const struct mq_bytes key = mq_bytes_at(r->entry.key.data + 1,
	    r->entry.key.size - 1);
	const uint8_t kind = r->entry.key.data[0];
	struct mq_decoder d = { .rest = mq_buf_bytes(&r->value) };
	const uint64_t version = mq_decode_varint(&d);

	if (version > (kind == PROGRESS ? REFERRING_VERSION : VERSION))
		return mq_refuse(e, EX_CONFIG,
		    "topic %s: it has a record of version %" PRIu64
		    ", which this mq does not know; upgrade mq",
		    s->state_log.topic, version);
	if (kind == SESSION)
		restore_session(s, key, &d);
	else if (kind == SHARE)
		restore_progress(mq_map_find(&s->shares, key), version, &d);
	else if (kind == PROGRESS)
		restore_progress(mq_map_find(&s->sessions, key), version, &d);
	else if (kind == RETAINED)
		restore_retained(s, &d);
	else if (kind == WILL)
		restore_will(s, key, &d);
	else
		d.bad = true;
	return version > 0 && !d.bad ?
	    0 :
	    mq_refuse(e, EX_DATAERR,
		"topic %s: cannot restore the record with the key %.*s",
		s->state_log.topic, MQ_BYTES_ARG(r->entry.key));
}

struct loading {
	struct mq_map records; /* the last with each key */
	struct state_log *log;
};

static void
record_free(struct loading *l, struct record *r)
{
	mq_buf_free(&r->value);
	mq_map_delete(&l->records, r);
}

static int
load_batch(void *arg, struct mq_consumer *consumer,
    const struct mq_batch *batch, struct mq_error *e)
{
	struct loading *const l = arg;
	struct mq_message m;
	struct record *r;
	int rc;

	(void)batch;
	while ((rc = mq_next(consumer, &m, e)) == 1) {
		l->log->bytes += m.key.size + m.body.size + RECORD_OVERHEAD;
		if ((r = mq_map_find(&l->records, m.key)) != NULL)
			record_free(l, r);
		if (m.key.size == 0 || m.body.size == 0)
			continue;
		if ((r = mq_map_add(&l->records, m.key, sizeof(*r))) == NULL)
			return mq_fail(e, errno, "read %s", l->log->topic);
		mq_buf_add_bytes(&r->value, m.body);
		if (mq_buf_check(&r->value, e) == -1)
			return -1;
	}
	return rc;
}

/* Progress refers to retained messages, so those come first.  The rest are in
 * the order of their keys, which puts sessions before their progress and
 * wills. */
int
restore_all(struct mqtt_server *s, struct mq_error *e)
{
	struct mq_map *const maps[] = { &s->sessions, &s->shares };
	struct mq_consumer_options options = s->claim.options;
	struct loading l = { .log = &s->state_log };
	struct record *r;
	int rc;

	options.filter.key = mq_bytes_of(NULL);
	options.peek = true;
	options.follow = false;
	rc = log_read(s->claim.mq, &options, load_batch, &l, e);
	while (!RB_EMPTY(&l.records)) {
		r = mq_map_from(&l.records,
		    mq_bytes_at(&(char){ RETAINED }, 1));
		if (r == NULL || r->entry.key.data[0] != RETAINED)
			r = mq_map_first(&l.records);
		if (rc == 0)
			rc = restore_record(s, r, e);
		record_free(&l, r);
	}
	for (size_t i = 0; i < MQ_COUNT(maps); i++)
		for (struct mqtt_session *session = mq_map_first(maps[i]);
		     session != NULL; session = mq_map_next(session)) {
			session->behind = true;
			positions_advance_all(&session->missed,
			    &s->fanout.positions);
		}
	return rc;
}
