/* The retained message of each name. */
#include "server.h"

void
retained_drop(struct server *s, struct retained *r, bool save)
{
	if (save)
		save_retained(s, r->entry.key, NULL);
	s->retained_bytes -= r->note->size;
	note_drop(r->note);
	mq_map_delete(&s->retained, r);
}

bool
retained_set(struct server *s, struct note *note, bool save)
{
	struct retained *r = mq_map_find(&s->retained, note->name);
	const size_t others = s->retained_bytes -
	    (r == NULL ? 0 : r->note->size);

	if (note->body.size == 0) {
		if (r != NULL)
			retained_drop(s, r, save);
		return true;
	}
	if ((save &&
		others + note->size >
		    mq_max(s->max_retained, s->retained_bytes)) ||
	    (r == NULL &&
		(r = mq_map_add(&s->retained, note->name, sizeof(*r))) == NULL))
		return false;
	note_drop(r->note);
	r->note = note_hold(note);
	s->retained_bytes = others + note->size;
	if (save)
		save_retained(s, note->name, note);
	return true;
}

void
retained_undo(struct server *s, const struct note *note, struct note *replaced)
{
	struct retained *const r = mq_map_find(&s->retained, note->name);

	if (r == NULL ? note->body.size > 0 : r->note != note)
		return;
	if ((replaced == NULL || !retained_set(s, replaced, true)) && r != NULL)
		retained_drop(s, r, true);
}

/* What every name that matches starts with: a/# matches a, too. */
static struct mq_bytes
stem_of(struct mq_bytes filter)
{
	for (size_t i = 0; i < filter.size; i++)
		if (filter.data[i] == '+' || filter.data[i] == '#')
			return mq_bytes_at(filter.data, i == 0 ? 0 : i - 1);
	return filter;
}

bool
retained_queue(struct server *s, const struct subscription *sub)
{
	const struct mq_bytes stem = stem_of(sub->filter);
	const int64_t now_us = mq_clock_wall_us();
	struct retained *r, *next;

	for (r = mq_map_from(&s->retained, stem);
	     r != NULL && r->entry.key.size >= stem.size &&
	     memcmp(r->entry.key.data, stem.data, stem.size) == 0;
	     r = next) {
		const struct delivery d = { .note = r->note,
			.ids = { sub->terms.id },
			.id_count = sub->terms.id != 0,
			.qos = (uint8_t)mq_min(sub->terms.qos, r->note->qos),
			.retain = true };

		next = stem.size == sub->filter.size ? NULL : mq_map_next(r);
		if (r->note->expires_us <= now_us)
			retained_drop(s, r, true);
		else if (mqtt_filter_matches(sub->filter, r->entry.key) &&
		    !session_queue(sub->session, &d))
			return false;
	}
	return true;
}
