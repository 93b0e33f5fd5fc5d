/* The ledger's records.  A session's progress is one record, so that its place
 * in the log and what it has in flight always agree.  mq-store(5) gives the
 * bytes. */
#include <inttypes.h>
#include <stdlib.h>

#include "server.h"

#define VERSION 1

/* They are restored in this order. */
enum {
	SESSION = 'C',
	SHARE = 'G',
	PROGRESS = 'P',
	RETAINED = 'R',
	WILL = 'W'
};

static struct mq_buf
begin(void)
{
	struct mq_buf out = { 0 };

	mq_buf_add_varint(&out, VERSION);
	return out;
}

static int64_t
take_time(struct mq_decoder *d)
{
	return (int64_t)mq_take_up_to(d, INT64_MAX / 2);
}

static void
encode_flight(const struct delivery *f, struct mq_buf *out)
{
	mq_buf_add_varint(out, f->packet_id);
	mq_buf_add_varint(out, f->qos);
	mq_buf_add_varint(out, f->retain);
	mq_buf_add_varint(out, f->received);
	mq_buf_add_varint(out, f->id_count);
	for (size_t i = 0; i < f->id_count; i++)
		mq_buf_add_varint(out, f->ids[i]);
	note_encode(f->note, out);
}

static void
restore_flight(struct session *n, struct mq_decoder *d)
{
	struct delivery *const f = calloc(1, sizeof(*f));

	if (f == NULL) {
		d->bad = true;
		return;
	}
	n->last_id = f->packet_id = (uint16_t)mq_take_up_to(d, UINT16_MAX);
	f->qos = (uint8_t)mq_take_up_to(d, 2);
	f->retain = mq_take_up_to(d, 1);
	f->received = mq_take_up_to(d, 1);
	f->id_count = (uint8_t)mq_take_up_to(d, DELIVERY_IDS_MAX);
	for (size_t i = 0; i < f->id_count; i++)
		f->ids[i] = (uint32_t)mq_take_up_to(d, MQTT_LENGTH_MAX);
	if ((f->note = note_decode(d)) == NULL)
		free(f);
	else
		deliveries_add(&n->flights, f);
}

void
save_progress(struct server *s, struct session *n)
{
	const size_t count = MQ_BUF_COUNT(&n->receipts, struct receipt);
	struct mq_buf out, marks = { 0 };
	const struct delivery *f;

	n->dirty = false;
	if (!session_lasts(n))
		return;
	out = begin();
	mq_buf_add_varint(&out, (uint64_t)session_place(s, n, &marks));
	marks_encode(&marks, &out);
	mq_buf_free(&marks);
	mq_buf_add_varint(&out, count);
	for (size_t i = 0; i < count; i++) {
		const struct receipt *const r = &MQ_BUF_ITEMS(&n->receipts,
		    struct receipt)[i];

		mq_buf_add_le(&out, r->serial, sizeof(r->serial));
		mq_buf_add_varint(&out, r->packet_id);
		mq_buf_add_varint(&out, r->stored);
	}
	TAILQ_FOREACH(f, &n->flights.list, link)
	if (f->share == NULL)
		encode_flight(f, &out);
	ledger_put(&s->ledger, n->is_share ? SHARE : PROGRESS, n->entry.key,
	    &out);
	n->stored = true;
	keeper_remind(s);
}

static void
restore_progress(struct session *n, struct mq_decoder *d)
{
	if (n == NULL)
		return;
	n->stored = true;
	n->marks_us = take_time(d);
	marks_decode(d, &n->marks);
	for (uint64_t left = mq_take_varint(d); left > 0 && !d->bad; left--) {
		struct receipt r = { .serial = mq_take_le(d,
					 sizeof(r.serial)) };

		r.packet_id = (uint16_t)mq_take_up_to(d, UINT16_MAX);
		r.stored = mq_take_up_to(d, 1);
		mq_buf_add(&n->receipts, &r, sizeof(r));
	}
	d->bad |= n->receipts.failed;
	while (mq_decoder_more(d))
		restore_flight(n, d);
}

/* The progress goes first, or a new session might get that of an old one. */
void
save_session(struct server *s, struct session *n)
{
	struct mq_buf out;

	if (!session_lasts(n)) {
		save_end(s, n);
		return;
	}
	save_progress(s, n);
	if (n->is_share)
		return;
	out = begin();
	mq_buf_add_varint(&out, n->expiry);
	mq_buf_add_varint(&out, n->presence != NULL ? 0 : (uint64_t)n->left_us);
	for (struct subscription *sub = mq_map_first(&n->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_add_string(&out, sub->entry.key);
		mq_buf_add_varint(&out, sub->terms.id);
		mq_buf_add_varint(&out, sub->terms.qos);
		mq_buf_add_varint(&out, sub->terms.no_local);
		mq_buf_add_varint(&out, sub->terms.retain_as_published);
		mq_buf_add_varint(&out, (uint64_t)sub->since_us);
		marks_encode(&sub->since, &out);
		if (sub->share != NULL)
			save_progress(s, sub->share);
	}
	ledger_put(&s->ledger, SESSION, n->entry.key, &out);
}

static void
restore_subscription(struct server *s, struct session *n, struct mq_decoder *d)
{
	const struct mq_bytes text = mq_take_string(d);
	struct terms terms = { .id = (uint32_t)mq_take_up_to(d,
				   MQTT_LENGTH_MAX) };
	struct subscription *sub;
	struct mq_buf since = { 0 };
	int64_t since_us;

	terms.qos = (uint8_t)mq_take_up_to(d, 2);
	terms.no_local = mq_take_up_to(d, 1);
	terms.retain_as_published = mq_take_up_to(d, 1);
	since_us = take_time(d);
	marks_decode(d, &since);
	if (d->bad || mq_map_find(&n->subscriptions, text) != NULL ||
	    (sub = subscription_make(s, n, text, &since, since_us)) == NULL)
		d->bad = true;
	else
		subscription_set(sub, terms);
	mq_buf_free(&since);
}

static void
restore_session(struct server *s, struct mq_bytes key, struct mq_decoder *d)
{
	struct session *const n = session_make(s, key, false);

	if (n == NULL) {
		d->bad = true;
		return;
	}
	n->stored = true;
	n->expiry = (uint32_t)mq_take_up_to(d, UINT32_MAX);
	if ((n->left_us = take_time(d)) == 0)
		n->left_us = mq_clock_wall_us();
	while (mq_decoder_more(d))
		restore_subscription(s, n, d);
}

void
save_end(struct server *s, struct session *n)
{
	struct mq_buf none = { 0 };

	if (!n->stored)
		return;
	n->stored = false;
	if (!n->is_share)
		ledger_put(&s->ledger, SESSION, n->entry.key, &none);
	ledger_put(&s->ledger, n->is_share ? SHARE : PROGRESS, n->entry.key,
	    &none);
	keeper_remind(s);
}

void
save_retained(struct server *s, struct mq_bytes name, const struct note *note)
{
	struct mq_buf out = { 0 };

	if (note != NULL) {
		out = begin();
		note_encode(note, &out);
	}
	ledger_put(&s->ledger, RETAINED, name, &out);
	keeper_remind(s);
}

static void
restore_retained(struct server *s, struct mq_decoder *d)
{
	struct note *const note = note_decode(d);

	d->bad |= note == NULL || !retained_set(s, note, false);
	note_drop(note);
}

void
save_will(struct server *s, const struct will *w, bool live)
{
	struct mq_buf out = { 0 };

	if (live) {
		out = begin();
		mq_buf_add_string(&out,
		    w->session == NULL ? mq_bytes_of("") :
					 w->session->entry.key);
		mq_buf_add_varint(&out, w->delay);
		note_encode(w->note, &out);
	}
	ledger_put(&s->ledger, WILL, w->entry.key, &out);
}

static void
restore_will(struct server *s, struct mq_bytes key, struct mq_decoder *d)
{
	struct session *const n = mq_map_find(&s->sessions, mq_take_string(d));
	const uint32_t delay = (uint32_t)mq_take_up_to(d, UINT32_MAX);
	struct will *const w = will_make(s, key, note_decode(d), delay);

	if (w == NULL) {
		d->bad = true;
	} else if (n == NULL || n->will != NULL || delay == 0) {
		w->due_us = 0;
	} else {
		w->due_us = n->left_us + delay * MQ_SECOND;
		w->session = n;
		n->will = w;
	}
}

void
save_all(void *server)
{
	struct server *const s = server;
	const int64_t now_us = mq_clock_wall_us();
	struct retained *r, *next;

	server_lock(s);
	for (struct session *n = mq_map_first(&s->sessions); n != NULL;
	     n = mq_map_next(n))
		save_session(s, n);
	for (r = mq_map_first(&s->retained); r != NULL; r = next) {
		next = mq_map_next(r);
		if (r->note->expires_us <= now_us)
			retained_drop(s, r, false);
		else
			save_retained(s, r->entry.key, r->note);
	}
	for (struct will *w = mq_map_first(&s->wills); w != NULL;
	     w = mq_map_next(w))
		save_will(s, w, true);
	server_unlock(s);
}

static bool
restore(struct server *s, const struct record *r)
{
	const struct mq_bytes key = mq_bytes_at(r->entry.key.data + 1,
	    r->entry.key.size - 1);
	const uint8_t kind = r->entry.key.data[0];
	struct mq_decoder d = { .rest = mq_buf_bytes(&r->value) };

	if (mq_take_varint(&d) != VERSION)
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
fall_behind(struct server *s, struct mq_map *sessions)
{
	for (struct session *n = mq_map_first(sessions); n != NULL;
	     n = mq_map_next(n)) {
		n->behind = true;
		marks_raise_all(&n->missed, &s->marks);
	}
}

int
restore_all(struct server *s, struct mq_map *records, struct mq_error *e)
{
	for (struct record *r = mq_map_first(records); r != NULL;
	     r = mq_map_next(r)) {
		struct mq_decoder d = { .rest = mq_buf_bytes(&r->value) };
		const uint64_t version = mq_take_varint(&d);

		if (version > VERSION)
			return mq_refuse(e, EX_CONFIG,
			    "topic %s: it has a record of version %" PRIu64
			    ", which this mq does not know; upgrade mq",
			    s->ledger.topic, version);
		if (!restore(s, r))
			return mq_refuse(e, EX_DATAERR,
			    "topic %s: cannot restore the record with the key %.*s",
			    s->ledger.topic, MQ_BYTES_ARG(r->entry.key));
	}
	fall_behind(s, &s->sessions);
	fall_behind(s, &s->shares);
	return 0;
}
