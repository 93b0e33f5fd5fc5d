/* Each attempt opens both stores, compares them, and then loops: tell the
 * source what the replica holds, and store the chunks that it sends in return.
 * Only a record of what went wrong is kept between attempts, so any
 * interruption is like a fresh start. */
#include "replicate.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "base/text.h"
#include "client/dial.h"
#include "log/error_codes.h"
#include "self_repair.h"
#include "store/control.h"
#include "wire/address.h"
#include "wire/protocol.h"

/* The longest idle wait, so that each side hears from us well within its
 * timeout. */
#define IDLE_US (5 * MQ_SECOND)

#define FLUSH_US (300 * MQ_MS)
#define PAUSE_MIN_US (10 * MQ_MS)
#define PAUSE_MAX_US MQ_SECOND

struct copying {
	struct mq_replication job;
	uint64_t token;
	struct mq *from, *to;
	struct mq_description source, target; /* as this attempt found them */
	struct mq_replica_progress holding;
	uint64_t start;	  /* the position at which the progress line starts */
	int64_t flush_us; /* when to flush the replica next */
	int64_t watch_us; /* when to check the source's role next */

	bool begun;		    /* some attempt has attached the replica */
	bool working;		    /* this attempt has completed a round */
	char name[MQ_NAME_MAX + 1]; /* the source's name for the replica */

	/* The source did not know that name, so the replica may not skip
	 * anything. */
	bool unknown;

	uint64_t damaged_at;
	struct mq_self_repair repair;
	char reported[sizeof(((struct mq_error *)NULL)->what)];
};

/* Buffers for the strings that name_primary builds. */
struct naming {
	char host[MQ_HOST_SIZE]; /* this machine */
	char socket[sizeof("unix:") + PATH_MAX];
};

static bool
is_stopped(const struct copying *c, int64_t deadline_us)
{
	struct pollfd stop = { .fd = c->job.stop_fd, .events = POLLIN };

	return mq_poll(&stop, 1, deadline_us) == 1;
}

/* Make the default name, HOST:DIR.  A long directory is cut at the front, since
 * directories tend to differ at the end. */
static void
name_replica(const struct mq_description *d, char name[MQ_NAME_MAX + 1])
{
	const char *path = d->directory;
	size_t room;

	(void)strlcpy(name, d->host, MQ_NAME_MAX / 2 + 1);
	(void)strlcat(name, ":", MQ_NAME_MAX + 1);
	room = MQ_NAME_MAX - strlen(name);
	path += strlen(path) > room ? strlen(path) - room : path[0] == '/';
	(void)strlcat(name, path, MQ_NAME_MAX + 1);
	mq_name_sanitize(name);
}

/* Return the location of FROM as the replica's users can reach it.  An exec:
 * URL is never passed on: it may contain a secret, and whoever reads the
 * replica would run it. */
static const char *
locate_source(const struct copying *c, struct naming *n)
{
	const char *const from = c->job.from.store;
	const char *const socket = mq_after_scheme(from, "unix:");

	if (!mq_is_url(from) || mq_after_scheme(from, "exec:") != NULL ||
	    (socket != NULL && strcmp(c->target.host, n->host) != 0))
		return c->source.directory;
	if (socket == NULL || socket[0] == '/')
		return from;
	(void)strlcpy(n->socket, "unix:", sizeof(n->socket));
	return realpath(socket, n->socket + strlen(n->socket)) != NULL ?
	    n->socket :
	    from;
}

/* Would demoting the target leave no primary?  The source may be a replica of
 * the very store that is being demoted. */
static bool
leaves_no_primary(const struct copying *c)
{
	return c->job.demote && c->source.replica && !c->target.replica &&
	    c->target.end > 0 && c->source.term <= c->target.term;
}

static void
name_primary(const struct copying *c, struct mq_replica_target_options *options,
    struct naming *n)
{
	mq_host_name(n->host);
	options->primary_host = c->source.host;
	if (c->job.primary != NULL) {
		options->primary_host = n->host;
		options->primary = c->job.primary;
	} else if (c->source.replica && !leaves_no_primary(c)) {
		options->primary = c->source.primary;
	} else {
		options->primary = locate_source(c, n);
	}
	/* The replica stores the location as one line of a file. */
	if (strpbrk(options->primary, "\r\n") != NULL)
		options->primary = "";
}

/* The source is opened first, so that a misspelt one creates no replica. */
static int
open_both(struct copying *c, struct mq_error *e)
{
	if (mq_open(&c->from, &c->job.from, e) == -1 ||
	    mq_describe(c->from, MQ_OF_HISTORY, &c->source, e) == -1 ||
	    mq_open(&c->to, &c->job.to, e) == -1 ||
	    mq_describe(c->to, MQ_OF_ROLE, &c->target, e) == -1)
		return -1;
	if (c->begun && !c->target.replica && c->target.term > c->source.term)
		return mq_refuse(e, EX_CONFIG,
		    "copy %s to %s: the target has been promoted; to rejoin the source, copy the other way",
		    c->job.from.store, c->job.to.store);
	return 0;
}

/* Check the source before a reseed, which discards what may be the only
 * undamaged copy. */
static int
check_source(const struct copying *c, struct mq_error *e)
{
	const int damaged = c->job.reseed && c->target.end > 0 ?
	    mq_check(c->from, false, e) :
	    0;

	if (damaged == 1)
		return mq_refuse(e, EX_CONFIG,
		    "reseed %s: its source %s is damaged; see mq-check",
		    c->job.to.store, c->job.from.store);
	return damaged;
}

/* Returns 1 if the replica may skip messages that have expired on the source.
 * A replica that the source does not know, as after --forget, may skip only
 * with follow, when no operator is there to ask. */
static int
may_skip(const struct copying *c, struct mq_error *e)
{
	struct mq_description d = { 0 };
	int rc = c->job.follow ? 1 :
				 mq_describe(c->from, MQ_OF_REPLICAS, &d, e);

	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&d.replicas, struct mq_replica); i++)
		rc =
		    strcmp(MQ_BUF_ITEMS(&d.replicas, struct mq_replica)[i].name,
			c->name) == 0;
	mq_description_free(&d);
	return rc;
}

static int
attach_replica(struct copying *c, struct mq_error *e)
{
	struct mq_replica_target_options target_options = { &c->source,
		c->job.from.store, .token = c->token, .demote = c->job.demote,
		.reseed = c->job.reseed, .term = c->job.term };
	struct naming n;
	struct mq_replica_source_options source_options = { c->name,
		.follows = c->job.follow, .cancel_fd = c->job.stop_fd };
	int skips, automatic = 0;

	if (open_both(c, e) == -1 || check_source(c, e) == -1)
		return -1;
	if (c->job.name != NULL)
		(void)strlcpy(c->name, c->job.name, sizeof(c->name));
	else
		name_replica(&c->target, c->name);
	if ((skips = may_skip(c, e)) == -1 ||
	    (!c->job.reseed &&
		(automatic = mq_self_repair_prepare(&c->repair, c->from,
		     &c->source, c->to, e)) == -1))
		return -1;
	target_options.skips_expired = skips;
	c->unknown = !skips;
	target_options.reseed |= target_options.automatic = automatic;
	name_primary(c, &target_options, &n);
	if (mq_replica_target_begin(c->to, &target_options, &c->holding, e) ==
	    -1)
		return -1;
	if (leaves_no_primary(c))
		mq_notice(&c->job.from.observer,
		    "%s and %s are now both replicas; give one to mq-replicate --promote",
		    c->job.from.store, c->job.to.store);
	c->job.demote = c->job.reseed = false;
	c->begun = true;
	c->start = c->holding.written;
	c->flush_us = MQ_NEVER;
	c->watch_us = mq_clock_steady_us() + IDLE_US;
	c->repair.wants_reseed = false;
	c->holding.full |= c->repair.stopped_full && !target_options.reseed;
	source_options.holding = c->holding;
	return mq_replica_source_begin(c->from, &source_options, e);
}

/* Start over if the source's role or primary has changed.  The replica records
 * the primary when it attaches, and no frame announces a new one.  The check
 * costs a round trip, so it is rare while the connection is busy. */
static int
watch_role(struct copying *c, bool idle, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_description d = { 0 };
	int rc;

	if (!c->job.follow || c->job.primary != NULL || c->job.term != 0 ||
	    (!idle && now_us < c->watch_us))
		return 0;
	c->watch_us = now_us + IDLE_US;
	rc = mq_describe(c->from, MQ_OF_ROLE, &d, e);
	mq_description_free(&d);
	if (rc == 0 &&
	    (d.replica != c->source.replica ||
		strcmp(d.primary, c->source.primary) != 0))
		return mq_start_over(e, "%s has another primary",
		    c->job.from.store);
	return rc;
}

static int
check_role_and_health(struct copying *c, bool idle, struct mq_error *e)
{
	if (watch_role(c, idle, e) == -1)
		return -1;
	return c->job.follow ? mq_self_repair_after_round(&c->repair,
				   &c->source, c->to, &c->holding, idle, e) :
			       0;
}

static void
show_progress(const struct copying *c, uint64_t position)
{
	if (c->source.end > c->start)
		mq_progress(&c->job.from.observer, "copying",
		    mq_min(position, c->source.end) - c->start,
		    c->source.end - c->start);
}

/* How long an idle request may wait.  It is short under mq-elect, and when
 * producers may be waiting to hear that the replica has space again. */
static int64_t
idle_time(const struct copying *c)
{
	return c->job.term != 0 || c->holding.full || c->holding.room_kib != 0 ?
	    MQ_ELECTED_IDLE_US :
	    IDLE_US;
}

static int
copy_round(struct copying *c, struct mq_error *e)
{
	int64_t now_us = mq_clock_steady_us();
	const int64_t wait_us = !c->job.follow || !c->working ||
		c->flush_us < now_us ?
	    0 :
	    mq_sooner(c->flush_us - now_us, idle_time(c));
	struct mq_replication_chunk chunk;
	int rc;

	if (mq_replica_source_ask(c->from, &c->holding, MQ_PULL_BYTES_MAX,
		wait_us, e) == -1)
		return -1;
	while ((rc = mq_replica_source_next(c->from, &chunk, e)) == 1) {
		mq_self_repair_filter_chunk(&c->repair, &chunk);
		if (mq_replica_target_write(c->to, &chunk, e) == -1)
			return -1;
		show_progress(c, chunk.position);
	}
	now_us = mq_clock_steady_us();
	if (rc == -1 ||
	    mq_replica_target_progress(c->to, now_us >= c->flush_us,
		&c->holding, e) == -1)
		return -1;
	if (c->holding.flushed == c->holding.written)
		c->flush_us = MQ_NEVER;
	else
		c->flush_us = mq_sooner(c->flush_us, now_us + FLUSH_US);
	show_progress(c, c->holding.written);
	return 0;
}

/* Flush the replica, and then report its position to the source, so that the
 * source retains no more than it needs to. */
static int
finish_copy(struct copying *c, bool stopped, struct mq_error *e)
{
	struct mq_replication_chunk none;

	if (mq_replica_target_progress(c->to, true, &c->holding, e) == -1)
		return -1;
	if (mq_replica_source_ask(c->from, &c->holding, 0, 0, e) == -1 ||
	    mq_replica_source_next(c->from, &none, e) == -1)
		return stopped ? 0 : -1;
	return 0;
}

static bool
is_done(const struct copying *c)
{
	return !c->job.follow && c->holding.written >= c->source.end &&
	    (c->holding.complete || c->source.replica);
}

static int
run_copy(struct copying *c, struct mq_error *e)
{
	bool stopped = false;

	if (attach_replica(c, e) == -1)
		return -1;
	do {
		const uint64_t before = c->holding.written;

		if (copy_round(c, e) == -1)
			return -1;
		c->repair.stopped_full = false;
		c->working |= c->job.follow || c->holding.written > before;
		if (c->reported[0] != '\0')
			mq_notice(&c->job.from.observer, "copying again");
		c->reported[0] = '\0';
		stopped = is_stopped(c, 0);
		if (!stopped &&
		    check_role_and_health(c, c->holding.written == before, e) ==
			-1)
			return -1;
	} while (!is_done(c) && !stopped);
	return finish_copy(c, stopped, e);
}

static int
try_once(struct copying *c, struct mq_error *e)
{
	int rc = run_copy(c, e);
	struct mq_error later;

	mq_progress(&c->job.from.observer, "copying", 1, 1);
	/* Attaching has registered the replica with the source.  Undo that, or
	 * the next copy would be allowed to skip. */
	if (rc == -1 && c->unknown && c->begun && e->status == EX_CONFIG)
		(void)mq_forget_replica(c->from, c->name, &later);
	if (mq_close(c->to, rc == -1 ? &later : e) == -1)
		rc = -1;
	(void)mq_close(c->from, &later); /* it has no writes to flush */
	c->from = c->to = NULL;
	return rc;
}

/* Should the copy be retried after this error?  Data read while the source was
 * being truncated or packed can look damaged, so damage is believed only if it
 * is met twice at the same position. */
static bool
should_retry(struct copying *c, const struct mq_error *e)
{
	const bool new_damage = e->status == EX_IOERR &&
	    c->damaged_at != c->holding.written;
	const bool was_full = c->repair.stopped_full;

	if (e->status == EX_IOERR)
		c->damaged_at = c->holding.written;
	if (e->code == MQ_START_OVER || new_damage)
		return true;
	/* Reseeding from an elected primary is safe, since it has every
	 * acknowledged write. */
	if ((e->code == MQ_NEEDS_RESEED && c->job.term != 0) ||
	    (e->code == MQ_MAY_RESEED && c->job.follow))
		return c->repair.wants_reseed = true;
	c->repair.stopped_full |= e->code == ENOSPC;
	if (!c->job.follow)
		return c->begun &&
		    (e->code == MQ_CONNECTION_LOST ||
			(e->code == ENOSPC && !was_full));
	return e->status == EX_UNAVAILABLE || e->status == EX_TEMPFAIL ||
	    e->code == ENOENT;
}

static void
report_retry(struct copying *c, const struct mq_error *e)
{
	if (strcmp(c->reported, e->what) != 0)
		mq_notice(&c->job.from.observer, "%s; trying again", e->what);
	memcpy(c->reported, e->what, sizeof(c->reported));
}

int
mq_replicate(const struct mq_replication *job, struct mq_error *e)
{
	struct copying c = { *job, mq_ticket_new(), .damaged_at = UINT64_MAX,
		.repair.job = job };
	int64_t pause_us = PAUSE_MIN_US, failing_us = 0;
	int rc;

	while ((rc = try_once(&c, e)) == -1 && should_retry(&c, e)) {
		const int64_t now_us = mq_clock_steady_us();

		if (c.working || failing_us == 0) {
			failing_us = now_us;
			pause_us = PAUSE_MIN_US;
		}
		if (!job->follow && now_us > failing_us + job->from.timeout_us)
			break;
		if (job->follow && e->status != EX_IOERR &&
		    (e->code != MQ_START_OVER || !c.working))
			report_retry(&c, e);
		if (is_stopped(&c, now_us + pause_us)) {
			rc = 0;
			break;
		}
		pause_us = mq_sooner(2 * pause_us, PAUSE_MAX_US);
		c.working = false;
	}
	mq_description_free(&c.source);
	mq_description_free(&c.target);
	return rc;
}
