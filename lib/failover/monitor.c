/* Time is counted in ticks of the publishing thread, and not by a clock.  When
 * the whole machine is paused or starved the ticks are late too, so the probes
 * are not blamed for it. */
#include "failover/monitor.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/thread.h"

#define TICKS_PER_LEASE 16

/* A failure counts only as suspect for this many ticks.  mq-serve may be
 * restarting, and a replica whose disk fills along with ours needs time to
 * notice that too. */
#define GRACE_TICKS 12

/* A slow probe stays suspect for this many ticks, so that nodes which stall
 * together do not seem to recover one after another. */
#define SLOW_TICKS TICKS_PER_LEASE

/* The table of probes.  Keep mq_probe_store first, as mq_monitor_read takes the
 * free space from the first result. */
static const struct check {
	mq_probe_fn *probe;
	uint32_t pause_ticks; /* between runs */

	/* Time allowed for a result; slow after half of it. */
	uint32_t limit_ticks;

	enum mq_health_level level; /* the level once the limit has passed */

	/* The problem to report after half the limit, and after all of it. */
	const char *slow, *stalled;
} checks[] = {
	{ mq_probe_store, 4, 40, MQ_FAILED, "its disk is slow",
	    "its disk does not respond" },
	{ mq_probe_disk, 8, 40, MQ_FAILED, "its disk is slow",
	    "its disk does not respond" },
	{ mq_probe_write_lock, 4, 18, MQ_FAILED,
	    "its write lock is held for long",
	    "a process holds its write lock and does not let go" },
	{ mq_probe_flush_lock, 4, 40, MQ_FAILED, "a flush is slow",
	    "a flush does not finish" },
	{ mq_probe_server, 6, 16, MQ_UNSERVED, "mq-serve is slow to answer",
	    "mq-serve does not answer" },
};

struct prober {
	struct mq_monitor *monitor;
	const struct check *check;
	struct mq_probe_state probe;

	/* The fields below are protected by the monitor's lock. */
	struct mq_health result;
	bool has_run, busy;
	uint32_t busy_ticks, bad_ticks;
	uint32_t slow_ticks; /* how much longer it counts as slow */
};

struct mq_monitor {
	int64_t tick_us;
	struct prober probers[MQ_COUNT(checks)];
	atomic_bool reload;

	pthread_mutex_t lock;
	pthread_cond_t stop, first_run;
	bool stopping;
	size_t users; /* references: the caller and each prober */

	/* The fields below belong to the publishing thread. */
	pthread_t publisher;
	bool has_publisher;
	const struct mq_elector_options *options;
	struct mq_etcd_state state;
	struct mq_etcd_lease lease;
	int64_t renew_us;
	struct mq_health published, logged;
};

/* Sleep for some ticks, with the lock held.  Returns false if the monitor is
 * stopping. */
static bool
pause_for(struct mq_monitor *m, uint32_t ticks)
{
	const int64_t until_us = mq_clock_steady_us() + ticks * m->tick_us;

	while (!m->stopping &&
	    mq_thread_wait(&m->stop, &m->lock, until_us) == 0)
		continue;
	return !m->stopping;
}

static void
unlock_and_unref(struct mq_monitor *m)
{
	const bool last = --m->users == 0;

	(void)pthread_mutex_unlock(&m->lock);
	if (last)
		free(m);
}

static void *
run_prober(void *arg)
{
	struct prober *const p = arg;
	struct mq_monitor *const m = p->monitor;

	(void)pthread_mutex_lock(&m->lock);
	do {
		struct mq_health result = { MQ_HEALTHY };
		bool finished;

		p->busy = true;
		(void)pthread_mutex_unlock(&m->lock);
		finished = p->check->probe(&p->probe, &result);
		(void)pthread_mutex_lock(&m->lock);
		if (finished) {
			p->result = result;
			p->busy = false;
			p->busy_ticks = 0;
			if (result.level == MQ_HEALTHY)
				p->bad_ticks = 0;
		}
		p->has_run = true;
		(void)pthread_cond_signal(&m->first_run);
	} while (pause_for(m, p->check->pause_ticks));
	unlock_and_unref(m);
	return NULL;
}

static void
count_tick(struct prober *p)
{
	p->busy_ticks += p->busy;
	p->bad_ticks += p->busy_ticks > 1 || p->result.level != MQ_HEALTHY;
	p->slow_ticks -= p->slow_ticks > 0;
	if (p->busy_ticks > p->check->limit_ticks / 2)
		p->slow_ticks = SLOW_TICKS;
}

static struct mq_health
health_of_prober(const struct prober *p)
{
	struct mq_health health = p->result;

	if (p->busy_ticks > p->check->limit_ticks)
		mq_health_set(&health, p->check->level, p->check->stalled);
	else if (health.level != MQ_HEALTHY && p->bad_ticks < GRACE_TICKS)
		health.level = MQ_SUSPECT;
	else if (health.level == MQ_HEALTHY && p->slow_ticks > 0)
		mq_health_set(&health, MQ_SUSPECT, p->check->slow);
	return health;
}

/* Return the worst result.  On a tie the first probe wins, which is the one
 * that measures the free space. */
void
mq_monitor_read(struct mq_monitor *m, struct mq_health *health)
{
	(void)pthread_mutex_lock(&m->lock);
	*health = health_of_prober(&m->probers[0]);
	for (size_t i = 1; i < MQ_COUNT(checks); i++) {
		const struct mq_health other = health_of_prober(&m->probers[i]);

		if (other.level > health->level)
			*health = other;
	}
	(void)pthread_mutex_unlock(&m->lock);
}

static void
log_change(struct mq_monitor *m, const struct mq_health *health)
{
	const struct mq_observer *const observer = &m->options->store.observer;

	if (health->level == MQ_SUSPECT || health->level == m->logged.level)
		return;
	if (health->level == MQ_HEALTHY)
		mq_notice(observer, "healthy again");
	else
		mq_notice(observer, "unhealthy: %s", health->problem);
	m->logged = *health;
}

/* Write the node's health to etcd.  A healthy node has no key, and sends no
 * requests from here.  Errors are ignored, since the elector meets and reports
 * the same ones. */
static void
publish_health(struct mq_monitor *m, const struct mq_health *health)
{
	const int64_t now_us = mq_clock_steady_us();
	const int64_t lease_us = m->options->lease_us;
	const int64_t lease_id = m->lease.id;
	struct mq_error ignored;

	if (health->level == MQ_HEALTHY) {
		if (lease_id != 0)
			(void)mq_etcd_revoke(m->state.etcd, lease_id, &ignored);
		m->lease.id = 0;
		return;
	}
	if (lease_id == 0 || now_us >= m->renew_us) {
		if (mq_etcd_keep_lease(m->state.etcd, &m->lease,
			lease_us / MQ_SECOND, &ignored) == -1)
			return;
		m->renew_us = now_us + lease_us / 5;
	}
	if (m->lease.id != lease_id)
		m->published.level = MQ_HEALTHY;
	if ((health->level != m->published.level ||
		health->room != m->published.room ||
		strcmp(health->problem, m->published.problem) != 0) &&
	    mq_etcd_state_put_health(&m->state, m->options->name, health,
		m->lease.id, &ignored) == 0)
		m->published = *health;
}

static void *
run_publisher(void *arg)
{
	struct mq_monitor *const m = arg;
	struct mq_health health;

	(void)pthread_mutex_lock(&m->lock);
	do {
		for (size_t i = 0; i < MQ_COUNT(checks); i++)
			count_tick(&m->probers[i]);
		(void)pthread_mutex_unlock(&m->lock);
		if (atomic_exchange(&m->reload, false))
			mq_etcd_reload(m->state.etcd);
		mq_monitor_read(m, &health);
		if (health.level != MQ_FULL)
			health.room = 0;
		publish_health(m, &health);
		log_change(m, &health);
		(void)pthread_mutex_lock(&m->lock);
	} while (pause_for(m, 1));
	(void)pthread_mutex_unlock(&m->lock);
	publish_health(m, &(struct mq_health){ MQ_HEALTHY });
	return NULL;
}

/* Start the probes and wait for their first results, with the lock held.
 * Returns 0 or an errno value. */
static int
start_probers(struct mq_monitor *m)
{
	const struct mq_elector_options *const o = m->options;
	const int64_t until_us = mq_clock_steady_us() + o->lease_us / 2;

	for (size_t i = 0; i < MQ_COUNT(checks); i++) {
		struct prober *const p = &m->probers[i];
		pthread_t thread;
		int code;

		p->monitor = m;
		p->check = &checks[i];
		p->probe.lease_us = o->lease_us;
		p->probe.min_free = MQ_AUTO;
		(void)strlcpy(p->probe.store, o->store.store,
		    sizeof(p->probe.store));
		(void)strlcpy(p->probe.address, o->address,
		    sizeof(p->probe.address));
		if ((code = mq_thread_start(&thread, run_prober, p)) != 0)
			return code;
		(void)pthread_detach(thread);
		m->users++;
	}
	for (size_t i = 0; i < MQ_COUNT(checks); i++)
		while (!m->probers[i].has_run)
			if (mq_thread_wait(&m->first_run, &m->lock, until_us) !=
			    0) {
				m->probers[i].slow_ticks = SLOW_TICKS;
				break;
			}
	return 0;
}

int
mq_monitor_start(struct mq_monitor **started,
    const struct mq_elector_options *options, const struct mq_etcd_state *state,
    struct mq_error *e)
{
	struct mq_monitor *const m = malloc(sizeof(*m));
	int code;

	if (m == NULL)
		return mq_fail(e, errno, "start the health checks");
	*m = (struct mq_monitor){ options->lease_us / TICKS_PER_LEASE,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.stop = PTHREAD_COND_INITIALIZER,
		.first_run = PTHREAD_COND_INITIALIZER, .users = 1,
		.options = options,
		.state = { .prefix = state->prefix, .broker = state->broker } };
	if (mq_etcd_open(&m->state.etcd, options->etcd, e) == -1) {
		free(m);
		return -1;
	}
	(void)pthread_mutex_lock(&m->lock);
	if ((code = start_probers(m)) == 0)
		code = mq_thread_start(&m->publisher, run_publisher, m);
	(void)pthread_mutex_unlock(&m->lock);
	if (!(m->has_publisher = code == 0)) {
		mq_monitor_stop(m);
		return mq_fail(e, code, "start the health checks");
	}
	*started = m;
	return 0;
}

void
mq_monitor_stop(struct mq_monitor *m)
{
	(void)pthread_mutex_lock(&m->lock);
	m->stopping = true;
	(void)pthread_cond_broadcast(&m->stop);
	(void)pthread_mutex_unlock(&m->lock);
	if (m->has_publisher)
		(void)pthread_join(m->publisher, NULL);
	mq_etcd_close(m->state.etcd);
	(void)pthread_mutex_lock(&m->lock);
	unlock_and_unref(m);
}

void
mq_monitor_set_min_free(struct mq_monitor *m, uint64_t bytes)
{
	for (size_t i = 0; i < MQ_COUNT(checks); i++)
		m->probers[i].probe.min_free = bytes;
}

void
mq_monitor_reload(struct mq_monitor *m)
{
	m->reload = true;
}
