/*
 * Retained messages: at most one for each topic name, kept in memory and saved
 * in the state log.
 */
#include <errno.h>

#include "server.h"

static ssize_t
entry_size(const struct retained *r)
{
	return (ssize_t)(sizeof(*r) + r->entry.key.size);
}

void
retained_drop(struct retained *r, bool save)
{
	struct mqtt_server *const s = r->message->server;

	if (save)
		save_retained(s, r->entry.key, NULL);
	s->retained_bytes -= r->message->size;
	memory_keep(s, -entry_size(r));
	message_unref(r->message);
	mq_map_delete(&s->retained, r);
}

/* A message that replaces one at least as large has the higher limit on memory,
 * as it usually frees that one. */
int
retained_set(struct message *message, bool save, struct mq_error *e)
{
	struct mqtt_server *const s = message->server;
	struct retained *r = mq_map_find(&s->retained, message->name);
	const size_t old_size = r == NULL ? 0 : r->message->size;
	const size_t total = s->retained_bytes - old_size + message->size;

	if (message->body.size == 0) {
		if (r != NULL)
			retained_drop(r, save);
		return 0;
	}
	if (save && total > mq_max(s->max_retained, s->retained_bytes))
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "retained messages would be past --max-retained");
	if (save &&
	    memory_admit(s, message->size, message->size > old_size, e) == -1)
		return -1;
	if (r == NULL) {
		if ((r = mq_map_add(&s->retained, message->name, sizeof(*r))) ==
		    NULL)
			return mq_fail(e, ENOMEM, "retain a message");
		memory_keep(s, entry_size(r));
	}
	message_unref(r->message);
	r->message = message_keep(message);
	s->retained_bytes = total;
	if (save)
		save_retained(s, message->name, message);
	return 0;
}

void
retained_undo(const struct message *message, struct message *replaced)
{
	struct mqtt_server *const s = message->server;
	struct retained *const r = mq_map_find(&s->retained, message->name);
	struct mq_error ignored; /* the name then has no retained message */

	if (r == NULL ? message->body.size > 0 : r->message != message)
		return;
	if (replaced != NULL && retained_set(replaced, false, &ignored) == 0)
		save_retained(s, replaced->name, replaced);
	else if (r != NULL)
		retained_drop(r, true);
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

size_t
retained_find(struct mqtt_server *s, struct mq_bytes filter,
    struct mq_buf *found)
{
	const struct mq_bytes stem = stem_of(filter);
	const int64_t now_us = mq_clock_wall_us();
	struct retained *r, *next;
	size_t count = 0;

	for (r = mq_map_from(&s->retained, stem);
	     r != NULL && r->entry.key.size >= stem.size &&
	     memcmp(r->entry.key.data, stem.data, stem.size) == 0;
	     r = next, count++) {
		next = stem.size == filter.size ? NULL : mq_map_next(r);
		if (r->message->expires_us <= now_us)
			retained_drop(r, true);
		else if (mqtt_filter_matches(filter, r->entry.key))
			mq_buf_add(found, &r->message,
			    sizeof(struct message *));
	}
	return count;
}
