/*
 * Retained messages: at most one for each topic name, kept in memory and saved
 * in the state log.
 */
#include "server.h"

void
retained_drop(struct mqtt_server *s, struct retained *r, bool save)
{
	if (save)
		save_retained(s, r->entry.key, NULL);
	s->retained_bytes -= r->message->size;
	message_unref(r->message);
	mq_map_delete(&s->retained, r);
}

bool
retained_set(struct mqtt_server *s, struct message *message, bool save)
{
	struct retained *r = mq_map_find(&s->retained, message->name);
	const size_t others = s->retained_bytes -
	    (r == NULL ? 0 : r->message->size);

	if (message->body.size == 0) {
		if (r != NULL)
			retained_drop(s, r, save);
		return true;
	}
	if ((save &&
		others + message->size >
		    mq_max(s->max_retained, s->retained_bytes)) ||
	    (r == NULL &&
		(r = mq_map_add(&s->retained, message->name, sizeof(*r))) ==
		    NULL))
		return false;
	message_unref(r->message);
	r->message = message_ref(message);
	s->retained_bytes = others + message->size;
	if (save)
		save_retained(s, message->name, message);
	return true;
}

void
retained_undo(struct mqtt_server *s, const struct message *message,
    struct message *replaced)
{
	struct retained *const r = mq_map_find(&s->retained, message->name);

	if (r == NULL ? message->body.size > 0 : r->message != message)
		return;
	if ((replaced == NULL || !retained_set(s, replaced, true)) && r != NULL)
		retained_drop(s, r, true);
}

/* The prefix of every name that the filter matches.  It excludes the last
 * slash, because "a/#" also matches "a". */
static struct mq_bytes
stem_of(struct mq_bytes filter)
{
	for (size_t i = 0; i < filter.size; i++)
		if (filter.data[i] == '+' || filter.data[i] == '#')
			return mq_bytes_at(filter.data, i == 0 ? 0 : i - 1);
	return filter;
}

bool
retained_queue(struct mqtt_server *s, const struct mqtt_subscription *sub)
{
	const struct mq_bytes stem = stem_of(sub->filter);
	const int64_t now_us = mq_clock_wall_us();
	struct retained *r, *next;

	for (r = mq_map_from(&s->retained, stem);
	     r != NULL && r->entry.key.size >= stem.size &&
	     memcmp(r->entry.key.data, stem.data, stem.size) == 0;
	     r = next) {
		const struct delivery d = { .message = r->message,
			.ids = { sub->options.id },
			.id_count = sub->options.id != 0,
			.qos = (uint8_t)mq_min(sub->options.qos,
			    r->message->qos),
			.retain = true };

		next = stem.size == sub->filter.size ? NULL : mq_map_next(r);
		if (r->message->expires_us <= now_us)
			retained_drop(s, r, true);
		else if (mqtt_filter_matches(sub->filter, r->entry.key) &&
		    !session_queue(sub->session, &d))
			return false;
	}
	return true;
}
