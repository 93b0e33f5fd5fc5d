/* Joining a group's member list, rebalancing when it changes, and leaving.  See
 * member.h. */
#include <errno.h>
#include <inttypes.h>

#include <bsd/stdlib.h>

#include "broker/consume/consumer.h"
#include "store/lock.h"

#define STUCK_US (30 * MQ_SECOND)

/* With a shorter limit, an idle member could seem stuck between two of its
 * polls. */
#define STUCK_MIN_US (4 * MQ_POLL_US)

/* If run/ is deleted, a member takes no new queues for this long, so that the
 * other members have time to rejoin and keep theirs. */
#define REJOIN_GRACE_US (2 * MQ_POLL_US)

/* In a cluster, a follower takes no queues from a departed member for this
 * long. See wait_after_departure. */
#define FAILOVER_GRACE_US MQ_SECOND

struct rebalance {
	struct mq_consumer *consumer;
	bool finishing;
	struct mq_members member_list;
	uint32_t self;
	struct mq_buf plan;
};

static struct mq_members
members_of(const struct mq_consumer *c)
{
	return (struct mq_members){ &c->store->dir, .group = c->options.group };
}

static mq_word *
version_word(const struct mq_consumer *c)
{
	return mq_control_member_changes(c->store->control,
	    mq_bytes_of(c->options.group));
}

int64_t
mq_stuck_us(const struct mq_consumer_options *options)
{
	if (options->stuck_us >= STUCK_MIN_US)
		return options->stuck_us;
	return options->stuck_us == 0 ? STUCK_US : STUCK_MIN_US;
}

uint64_t
mq_member_new_id(void)
{
	uint64_t id;

	do {
		arc4random_buf(&id, sizeof(id));
		id >>= 64 - MQ_MEMBER_ID_BITS;
	} while (id == 0);
	return id;
}

int
mq_member_begin(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_membership *const m = &c->member;

	if (!mq_consumer_commits(c))
		return 0;
	if (m->file.id == 0)
		m->file.id = mq_member_new_id();
	m->stale = true;
	m->heartbeat_us = mq_clock_steady_us();
	return mq_filter_digest(&c->options.filter, &m->filter, e);
}

/* Fail unless two members share in the same way and have the same filter.
 * Otherwise each would commit past the other's messages. */
static int
check_compatible(const struct mq_consumer *c, const struct mq_member *ours,
    const struct mq_member *theirs, struct mq_error *e)
{
	static const char *const modes[] = { [MQ_BY_QUEUE] = "by queue",
		[MQ_BY_LEASE] = "by lease",
		[MQ_IN_ORDER] = "by lease in order" };
	const char *const group = c->options.group;
	const struct mq_dir *const dir = &c->store->dir;
	const char *const part = mq_digest_difference(&ours->filter,
	    &theirs->filter);

	if (ours->sharing != theirs->sharing)
		return mq_refuse(e, EX_CONFIG,
		    "join group %s: %s shares it %s, not %s; "
		    "stop that, or use another group",
		    group, mq_process_name(dir, theirs->pid).text,
		    modes[theirs->sharing], modes[ours->sharing]);
	if (part != NULL)
		return mq_refuse(e, EX_CONFIG,
		    "join group %s: %s reads it with a "
		    "different %s filter; give the same, or use another group",
		    group, mq_process_name(dir, theirs->pid).text, part);
	return 0;
}

int
mq_member_check_peers(const struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_member self = { .sharing = c->options.sharing,
		.filter = c->member.filter };
	struct mq_members member_list = members_of(c);
	int rc = mq_members_read(&member_list, e);

	for (size_t i = 0; rc == 0 && i < mq_members_count(&member_list); i++)
		rc = check_compatible(c, &self, mq_members_at(&member_list, i),
		    e);
	mq_members_free(&member_list);
	return rc;
}

/* Fence this member because its client has reconnected, and another process now
 * serves it. */
static int
fence_superseded(struct mq_consumer *c, struct mq_error *e)
{
	mq_error_set(&c->member.fenced, EX_TEMPFAIL, ESTALE,
	    "group %s: another process has taken this member's place",
	    c->options.group);
	*e = c->member.fenced;
	return -1;
}

/* Find this member in the member list, or add it at the end. */
static int
find_or_join(struct rebalance *r, struct mq_error *e)
{
	struct mq_consumer *const c = r->consumer;
	struct mq_membership *const m = &c->member;
	struct mq_member self = { m->file.id, .pid = (uint64_t)c->store->pid,
		.sharing = c->options.sharing, .filter = m->filter,
		.stuck_us = mq_stuck_us(&c->options) };

	for (r->self = 0; r->self < mq_members_count(&r->member_list);
	     r->self++) {
		const struct mq_member *const other =
		    mq_members_at(&r->member_list, r->self);

		if (other->id == self.id)
			return mq_member_file_exists(&m->file) ?
			    0 :
			    fence_superseded(c, e);
		if (check_compatible(c, &self, other, e) == -1)
			return -1;
		self.order = other->order + 1;
	}
	if (m->peers.size > 0)
		m->grace_until_us = mq_clock_steady_us() + REJOIN_GRACE_US;
	mq_buf_add(&r->member_list.members, &self, sizeof(self));
	if (mq_buf_check(&r->member_list.members, e) == -1)
		return -1;
	return mq_member_file_create(&m->file, &r->member_list, c->pool != NULL,
	    e);
}

/* In a cluster, a member that has left may have moved to a new primary, where
 * it keeps its queues.  This node may not know yet that it has been replaced.
 * If we took those queues here, both members would claim them at the new
 * primary, and one would be fenced.  The wait lets our own client move first.
 */
static void
wait_after_departure(struct mq_consumer *c, size_t member_count)
{
	struct mq_membership *const m = &c->member;

	if (c->mq->clustered && c->options.follow &&
	    member_count < m->member_count)
		m->grace_until_us = mq_clock_steady_us() + FAILOVER_GRACE_US;
	m->member_count = member_count;
}

/* Compute the assignment and carry out this member's part.  A member that is
 * finishing retires under the same lock as its last check for work, so that no
 * queue is assigned to a member that is about to leave. */
static int
share_queues(struct rebalance *r, struct mq_error *e)
{
	struct mq_consumer *const c = r->consumer;
	struct mq_membership *const m = &c->member;
	int awaits;

	wait_after_departure(c, mq_members_count(&r->member_list));
	if (mq_assign_describe(c, mq_members_at(&r->member_list, r->self), e) ==
		-1 ||
	    mq_balance(&r->member_list, &r->plan, e) == -1 ||
	    mq_assign_apply(c, &r->plan, r->self, e) == -1 ||
	    mq_watch_choose(c, &r->member_list, &r->plan, r->self, e) == -1)
		return -1;
	if (!r->finishing || m->reassigned)
		return 0;
	if ((awaits = mq_assign_awaits_backlog(c, e)) == -1)
		return -1;
	m->awaiting = awaits == 1;
	m->retired = awaits == 0;
	return 0;
}

static int
write_member_file(struct rebalance *r, struct mq_error *e)
{
	struct mq_consumer *const c = r->consumer;
	struct mq_membership *const m = &c->member;
	struct mq_member *const self = mq_members_at(&r->member_list, r->self);
	int changed;

	if (mq_assign_describe(c, self, e) == -1 ||
	    (changed = mq_member_file_write(&m->file, self, e)) == -1)
		return -1;
	if (changed == 1 || m->announce) {
		++*version_word(c);
		m->version++;
		if (m->peers.size > 0)
			mq_control_announce(c->store->control, &c->buckets);
	}
	m->announce = false;
	return 0;
}

/* When resuming, remove the member's old file.  This must happen under the same
 * lock as joining, or the old process could rejoin in between. */
static int
remove_old_file(const struct mq_consumer *c, struct mq_error *e)
{
	if (c->resumption == NULL || c->member.file.dir != NULL)
		return 0;
	return mq_member_remove(&c->store->dir, c->options.group,
	    c->member.file.id, e);
}

/* Rebalance.  This is a build function in order to hold the write lock, and
 * adds no frame.  If it fails half way, the queue readers may claim more queues
 * than the member file does; mq_assign_verify corrects that in the next
 * rebalance. */
static int
build_rebalance(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct rebalance *const r = arg;
	struct mq_consumer *const c = r->consumer;
	struct mq_membership *const m = &c->member;
	const bool by_queue = c->options.sharing == MQ_BY_QUEUE;

	m->stale = true;
	/* Read this first, because members leave without taking the lock. */
	m->version = *version_word(c);
	m->histories = store->histories;
	m->placed = c->unplaced;
	r->member_list = members_of(c);
	if (mq_consumer_check_log(c, e) == 0 && remove_old_file(c, e) == 0 &&
	    (by_queue ? mq_members_sweep(&r->member_list, e) :
			mq_members_sweep_sample(&r->member_list, m->file.id,
			    e)) == 0) {
		m->announce |= r->member_list.swept;
		m->stale = (by_queue &&
			       mq_assign_verify(c, &r->member_list, e) == -1) ||
		    find_or_join(r, e) == -1 ||
		    (by_queue && share_queues(r, e) == -1) ||
		    write_member_file(r, e) == -1;
	}
	mq_members_free(&r->member_list);
	mq_buf_free(&r->plan);
	return m->stale ? -1 : 0;
}

static void
report_standby(struct mq_consumer *c)
{
	struct mq_membership *const m = &c->member;

	for (size_t i = 0; m->standing_by && !m->standby_reported; i++) {
		const struct mq_queue_reader *const reader =
		    mq_consumer_reader(c, i);

		if (reader->gone)
			continue;
		mq_notice(&c->store->observer,
		    "another member of group %s is reading %s, queue %" PRIu32
		    "; %s",
		    c->options.group, reader->queue.topic,
		    reader->queue.id.number,
		    c->options.follow ? "standing by" : "leaving it to them");
		break;
	}
	m->standby_reported = m->standing_by;
}

static int
rebalance(struct mq_consumer *c, bool finishing, struct mq_error *e)
{
	struct rebalance r = { c, .finishing = finishing };
	struct mq_write write = { build_rebalance, &r, .producer = false };

	if (mq_broker_write(c->mq, &write, e) == -1)
		return -1;
	report_standby(c);
	return 0;
}

static int
check_fence(const struct mq_membership *m, struct mq_error *e)
{
	if (m->fenced.status == 0)
		return 0;
	*e = m->fenced;
	return -1;
}

/* Whether the member list may have changed in a way that affects this member.
 * A recovery counts as a change, because it may have created a new control page
 * with an unrelated version number. */
static bool
members_changed(struct mq_consumer *c)
{
	struct mq_membership *const m = &c->member;
	uint32_t version;

	if (c->store->view != MQ_VIEW_SHARED)
		return false;
	version = *version_word(c);
	if (version == m->version && c->store->histories == m->histories)
		return false;
	if (c->options.sharing == MQ_BY_QUEUE ||
	    !mq_member_file_exists(&m->file))
		return true;
	/* A member that leases does not depend on the others. */
	m->version = version;
	m->histories = c->store->histories;
	return false;
}

int
mq_member_update(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_membership *const m = &c->member;

	if (!mq_consumer_commits(c))
		return 0;
	if (check_fence(m, e) == -1 || mq_watch_poll(c, e) == -1)
		return -1;
	if (m->stale || m->placed != c->unplaced || members_changed(c))
		return rebalance(c, false, e);
	return 0;
}

int
mq_member_finish(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_membership *const m = &c->member;
	int awaits;

	/* A member that has no peers has already read everything. */
	m->awaiting = false;
	if (m->retired || mq_watch_due(c) == MQ_NEVER)
		return 0;
	if (mq_store_refresh(c->store, e) == -1 ||
	    (awaits = mq_assign_awaits_backlog(c, e)) == -1)
		return -1;
	m->awaiting = awaits == 1;
	return m->awaiting ? 0 : rebalance(c, true, e);
}

int
mq_member_confirm(struct mq_consumer *c, struct mq_error *e)
{
	struct rebalance r = { .consumer = c };

	if (check_fence(&c->member, e) == -1)
		return -1;
	if (!mq_consumer_commits(c) || mq_member_file_exists(&c->member.file))
		return 0;
	return build_rebalance(c->store, &r, e);
}

void
mq_member_end(struct mq_consumer *c)
{
	struct mq_membership *const m = &c->member;
	const bool joined = m->file.dir != NULL, alone = m->peers.size == 0;

	mq_member_file_close(&m->file);
	mq_buf_free(&m->peers);
	if (!joined)
		return;
	mq_store_resume(c->store);
	if (c->store->view == MQ_VIEW_SHARED &&
	    ((*version_word(c))++ != m->version || !alone))
		mq_control_announce(c->store->control, &c->buckets);
}
