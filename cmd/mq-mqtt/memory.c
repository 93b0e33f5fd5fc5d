/*
 * The gateway's own share of --max-memory.  Bytes are either kept (sessions,
 * subscriptions, retained messages, wills, pinned deliveries) or cached (queued
 * messages that the log has too).  Requests to keep more are refused at a
 * limit, and the cache shrinks to make room, so both leave memory for
 * connections.
 *
 * The core counts the messages itself.  The other bytes, called unshared, are
 * reserved from it in steps.
 */
#include "server.h"

#define STEP (64 * MQ_KIB)

/* How much the gateway may take while connections have spent the budget, so
 * that small requests still succeed. */
#define GRACE (8 * MQ_MIB)

#define SHORT_WINDOW 8 /* messages in flight while memory is short */

static void
count_unshared(struct mqtt_server *s, ssize_t bytes)
{
	struct mq_error ignored; /* the next call tries again */

	s->unshared += (size_t)bytes;
	if (s->unshared > s->reserved) {
		const size_t more = s->unshared - s->reserved + STEP;

		if (mq_server_reserve(s->core, more, &ignored) == 0)
			s->reserved += more;
	} else if (s->reserved - s->unshared > 2 * STEP) {
		mq_server_release(s->core, s->reserved - s->unshared - STEP);
		s->reserved = s->unshared + STEP;
	}
}

void
memory_keep(struct mqtt_server *s, ssize_t bytes)
{
	s->kept += (size_t)bytes;
	count_unshared(s, bytes);
}

void
memory_cache(struct mqtt_server *s, ssize_t bytes)
{
	s->cached += (size_t)bytes;
	count_unshared(s, bytes);
}

static size_t
kept_limit(const struct mqtt_server *s, bool lasting)
{
	return s->max_memory / 8 * (lasting ? 4 : 5);
}

size_t
memory_window(const struct mqtt_server *s, size_t window)
{
	if (s->kept > kept_limit(s, false))
		return 1;
	return s->kept > s->max_memory / 16 * 9 ? mq_min(window, SHORT_WINDOW) :
						  window;
}

int
memory_admit(struct mqtt_server *s, size_t bytes, bool lasting,
    struct mq_error *e)
{
	if (s->kept + bytes > kept_limit(s, lasting))
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "sessions and retained messages have used their share of --max-memory");
	if (mq_server_has_memory(s->core, bytes))
		s->overdrawn = 0;
	else if (s->overdrawn + bytes <= GRACE)
		s->overdrawn += bytes;
	else
		return mqtt_fail(e, MQTT_OVER_QUOTA, "--max-memory is spent");
	return 0;
}

static bool
cache_fits(struct mqtt_server *s)
{
	return s->cached <= mq_min(GRACE, s->max_memory / 8) ||
	    ((s->cached <= s->max_memory / 8 ||
		 s->cached + s->kept <= s->max_memory / 2) &&
		mq_server_has_memory(s->core, STEP));
}

/* Clients that can take their messages do so first.  The session that has gone
 * longest without sending is evicted first. */
void
memory_trim(struct mqtt_server *s)
{
	struct sessions *const caching = &s->lists[CACHING];

	if (cache_fits(s))
		return;
	deliver_all(&s->deliver_timer);
	while (caching->count > 0 && !cache_fits(s))
		session_evict(TAILQ_FIRST(&caching->list));
}
