/* Members that share by queue watch each other, without taking any lock.  They
 * look for a member that has died, which frees its queues without waking
 * anyone, and for one whose heartbeat has stopped.  Either marks our
 * membership as stale, and assign.c then divides the queues again.  A member
 * without a heartbeat is first evicted, once it has been silent for its stuck
 * time. */
#include "base/units.h"
#include "broker/consume/consumer.h"
#include "store/lock.h"

#define HEARTBEAT_US (100 * MQ_MS)

/* At most this much of the time between two polls counts as a peer's silence.
 * Whatever delayed us, such as a suspend, may have delayed the peer too. */
#define POLL_GAP_MAX_US (2 * MQ_POLL_US)

struct peer {
	uint64_t id, pid;
	int64_t stuck_us;
	bool competes; /* it owns or is assigned a queue that we could read */
	uint64_t heartbeat;
	int64_t silent_us; /* how long the heartbeat has been seen unchanged */
};

struct eviction {
	struct mq_consumer *consumer;
	struct peer *peer;
	bool done;
};

static size_t
peer_count(const struct mq_buf *peers)
{
	return MQ_BUF_COUNT(peers, struct peer);
}

static struct peer *
peer_at(const struct mq_buf *peers, size_t index)
{
	return &MQ_BUF_ITEMS(peers, struct peer)[index];
}

void
mq_local_alive(struct mq_consumer *c)
{
	struct mq_membership *const m = &c->member;
	int64_t now_us;

	if (m->file.dir == NULL || c->options.sharing != MQ_BY_QUEUE ||
	    (now_us = mq_clock_steady_us()) < m->heartbeat_us + HEARTBEAT_US)
		return;
	m->heartbeat_us = now_us;
	mq_member_file_heartbeat(&m->file, (uint64_t)now_us);
}

/* Returns the silence recorded so far for a member, so that a rebalance does
 * not reset it. */
static int64_t
silence_of(const struct mq_buf *peers, const struct mq_member *member)
{
	for (size_t i = 0; i < peer_count(peers); i++) {
		const struct peer *const peer = peer_at(peers, i);

		if (peer->id == member->id &&
		    peer->heartbeat == member->heartbeat)
			return peer->silent_us;
	}
	return 0;
}

static void
mark_competitors(const struct mq_consumer *c, const struct mq_buf *plan,
    const struct mq_buf *everyone)
{
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		const struct mq_assignment *const assignment =
		    mq_assignment_find(plan,
			mq_consumer_reader(c, i)->queue.id);

		if (assignment == NULL)
			continue;
		peer_at(everyone, assignment->assignee)->competes = true;
		if (assignment->owner != MQ_NOBODY)
			peer_at(everyone, assignment->owner)->competes = true;
	}
}

/* Watch the members that own or are assigned queues that we could read.  If
 * there are none, watch any one other member, in order to notice when we are
 * alone. */
int
mq_watch_choose(struct mq_consumer *c, const struct mq_members *member_list,
    const struct mq_buf *plan, uint32_t self, struct mq_error *e)
{
	struct mq_membership *const m = &c->member;
	const size_t count = mq_members_count(member_list);
	struct mq_buf everyone = { 0 };
	int rc;

	for (size_t i = 0; i < count; i++) {
		const struct mq_member *const member =
		    mq_members_at(member_list, i);
		const struct peer peer = { member->id, member->pid,
			member->stuck_us, false, member->heartbeat,
			silence_of(&m->peers, member) };

		mq_buf_add(&everyone, &peer, sizeof(peer));
	}
	if (m->peers.size == 0)
		m->polled_us = mq_clock_steady_us();
	mq_buf_clear(&m->peers);
	if ((rc = mq_buf_check(&everyone, e)) == 0 && count > 1) {
		mark_competitors(c, plan, &everyone);
		for (size_t i = 0; i < count; i++)
			if (i != self && peer_at(&everyone, i)->competes)
				mq_buf_add(&m->peers, peer_at(&everyone, i),
				    sizeof(struct peer));
		if (m->peers.size == 0)
			mq_buf_add(&m->peers,
			    peer_at(&everyone, (self + 1) % count),
			    sizeof(struct peer));
		rc = mq_buf_check(&m->peers, e);
	}
	mq_buf_free(&everyone);
	return rc;
}

int64_t
mq_watch_due(const struct mq_consumer *c)
{
	const struct mq_membership *const m = &c->member;

	return m->peers.size > 0 || m->acquire_pending ?
	    m->polled_us + MQ_POLL_US :
	    MQ_NEVER;
}

/* Read a peer's heartbeat and update its silence.  Returns 1 if it is alive. */
static int
check_peer(struct mq_consumer *c, struct peer *peer, int64_t passed_us,
    struct mq_error *e)
{
	const uint64_t before = peer->heartbeat;
	const int alive = mq_member_is_alive(&c->store->dir, c->options.group,
	    peer->id, &peer->heartbeat, e);

	peer->silent_us = alive == 1 && peer->competes &&
		peer->heartbeat == before ?
	    peer->silent_us + passed_us :
	    0;
	c->member.stale |= alive == 0;
	return alive;
}

int
mq_watch_poll(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_membership *const m = &c->member;
	const int64_t now_us = mq_clock_steady_us();
	const int64_t passed_us = mq_sooner(now_us - m->polled_us,
	    POLL_GAP_MAX_US);

	if (now_us < mq_watch_due(c))
		return 0;
	m->polled_us = now_us;
	m->stale |= m->acquire_pending || !mq_member_file_exists(&m->file);
	for (size_t i = 0; i < peer_count(&m->peers); i++)
		if (check_peer(c, peer_at(&m->peers, i), passed_us, e) == -1)
			return -1;
	return 0;
}

static bool
is_stuck(const struct peer *peer)
{
	return peer->competes && peer->silent_us >= peer->stuck_us;
}

/* Check again and evict under the write lock, so that a commit by the peer
 * happens either wholly before or wholly after. */
static int
build_eviction(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct eviction *const eviction = arg;
	struct mq_consumer *const c = eviction->consumer;

	if (check_peer(c, eviction->peer, 0, e) == -1)
		return -1;
	if (!is_stuck(eviction->peer))
		return 0;
	eviction->done = c->member.stale = c->member.announce = true;
	return mq_member_remove(&store->dir, c->options.group,
	    eviction->peer->id, e);
}

static int
evict(struct mq_consumer *c, struct peer *peer, struct mq_error *e)
{
	struct eviction eviction = { c, peer, .done = false };
	struct mq_write write = { build_eviction, &eviction,
		.producer = false };
	char stuck[MQ_UNITS_TEXT_SIZE];

	if (mq_broker_write(c->mq, &write, e) == -1)
		return -1;
	mq_duration_format(peer->stuck_us, stuck);
	if (eviction.done)
		mq_notice(&c->store->observer,
		    "%s of group %s has been stuck for %s, and loses its queues",
		    mq_process_name(&c->store->dir, peer->pid).text,
		    c->options.group, stuck);
	return 0;
}

/* While messages are uncommitted, only the caller knows whether they are being
 * worked on, so sending heartbeats is left to it. */
int
mq_watch_idle(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_buf *const peers = &c->member.peers;

	if (peers->size == 0 || !mq_assign_all_committed(c))
		return 0;
	mq_local_alive(c);
	for (size_t i = 0; i < peer_count(peers); i++)
		if (is_stuck(peer_at(peers, i)) &&
		    evict(c, peer_at(peers, i), e) == -1)
			return -1;
	return 0;
}
