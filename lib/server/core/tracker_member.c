/* The member of a group that a server's subscribers share.  It has one request,
 * which opens its consumer and then leases as many messages as the subscribers
 * together would take.
 *
 * A subscriber's callback may close any subscriber.  So each loop that calls
 * back takes the first item of a list afresh, and holds a reference to the
 * member. */
#include <errno.h>
#include <stdlib.h>

#include "base/map.h"
#include "server/core/consumer_copy.h"
#include "server/core/request.h"
#include "server/core/tracker_internal.h"
#include "wire/codec.h"

/* Limits on one lease operation, and so on one member's share of a turn. */
#define LEASE_COUNT_MAX 4096
#define LEASE_BYTES_MAX (512 * MQ_KIB)

#define RENEWALS 3 /* in the time that a lease lasts */

TAILQ_HEAD(subscribers, mq_subscriber);

/* Outcomes that are stored with one request. */
struct outcome_batch {
	struct mq_request request;
	struct mq_shared_member *member;
	struct mq_buf outcomes;
};

/* An entry of the server's map of members that take new subscribers. */
struct member_entry {
	struct mq_map_entry entry;
	struct mq_shared_member *member;
};

struct mq_shared_member {
	struct mq_server *server;
	struct member_entry *listed; /* NULL once it takes no subscribers */
	struct mq_access *access;
	struct mq_rights_check rights;
	struct mq_consumer_copy copy;
	struct mq_consumer *consumer;

	/* One for each subscriber, request in progress and running callback. */
	size_t references;

	struct subscribers stages[MQ_SUBSCRIBER_STAGES];
	size_t subscribers;

	/* Those with a demand, in the order in which they are to be served. */
	struct subscribers demanding;
	size_t demanding_count;
	uint64_t demand;

	struct mq_request request;
	bool busy;	 /* the request is in progress */
	uint64_t leases; /* lease operations so far */
	struct outcome_batch *batch;
	bool lost_outcomes; /* there was no memory for a batch */
	struct mq_timer this_turn, renewal;
};

static void
unlist(struct mq_shared_member *m)
{
	if (m->listed != NULL)
		mq_map_delete(mq_server_members(m->server), m->listed);
	m->listed = NULL;
}

static void
release(struct mq_shared_member *m)
{
	if (--m->references > 0)
		return;
	unlist(m);
	mq_timer_set(m->server, &m->this_turn, MQ_NEVER);
	mq_timer_set(m->server, &m->renewal, MQ_NEVER);
	mq_consumer_close(m->consumer);
	mq_consumer_copy_free(&m->copy, m->server);
	mq_access_free(m->access);
	free(m);
}

static void
set_stage(struct mq_subscriber *s, enum mq_subscriber_stage stage)
{
	TAILQ_REMOVE(&s->member->stages[s->stage], s, stage_link);
	s->stage = stage;
	TAILQ_INSERT_TAIL(&s->member->stages[stage], s, stage_link);
	mq_subscriber_update(s);
}

static void
fail(struct mq_shared_member *m, const struct mq_error *why)
{
	struct mq_subscriber *s;

	unlist(m);
	if (m->subscribers == 0)
		mq_server_log(m->server, m->copy.options.group, why->what);
	for (int stage = 0; stage < MQ_SUBSCRIBER_FAILED; stage++)
		while ((s = TAILQ_FIRST(&m->stages[stage])) != NULL) {
			set_stage(s, MQ_SUBSCRIBER_FAILED);
			s->calls->failed(s->arg, why);
		}
}

/* Storing outcomes. */

static void
batch_done(struct mq_request *request, const struct mq_error *failure)
{
	struct outcome_batch *const batch = MQ_CONTAINER(request,
	    struct outcome_batch, request);
	struct mq_shared_member *const m = batch->member;

	mq_buf_free(&batch->outcomes);
	free(batch);
	if (failure != NULL)
		fail(m, failure);
	release(m);
}

void
mq_shared_member_store(struct mq_shared_member *m,
    const struct mq_outcome *outcome)
{
	if (m->batch == NULL) {
		m->batch = calloc(1, sizeof(*m->batch));
		mq_timer_set(m->server, &m->this_turn, 0);
	}
	if (m->batch != NULL)
		mq_buf_add(&m->batch->outcomes, outcome, sizeof(*outcome));
	m->lost_outcomes |= m->batch == NULL || m->batch->outcomes.failed;
}

static void
submit_batch(struct mq_shared_member *m)
{
	struct outcome_batch *const batch = m->batch;

	if (batch == NULL)
		return;
	m->batch = NULL;
	m->references++;
	batch->member = m;
	batch->request = (struct mq_request){
		{ MQ_OP_ACK,
		    .ack = { MQ_BUF_ITEMS(&batch->outcomes, struct mq_outcome),
			MQ_BUF_COUNT(&batch->outcomes, struct mq_outcome) },
		    .flush = mq_server_flush(m->server, false),
		    .rights = m->rights },
		batch_done, .bytes = batch->outcomes.capacity
	};
	mq_request_submit(m->server, &batch->request);
}

static void
schedule_renewal(struct mq_shared_member *m)
{
	if (!m->renewal.running)
		mq_timer_set(m->server, &m->renewal,
		    mq_server_now(m->server) +
			m->copy.options.lease_us / RENEWALS);
}

static void
renew(struct mq_timer *timer)
{
	struct mq_shared_member *const m = MQ_CONTAINER(timer,
	    struct mq_shared_member, renewal);
	struct mq_subscriber *s;

	for (int stage = 0; stage < MQ_SUBSCRIBER_FAILED; stage++)
		for (s = TAILQ_FIRST(&m->stages[stage]); s != NULL;
		     s = TAILQ_NEXT(s, stage_link))
			if (mq_subscriber_renew(s))
				schedule_renewal(m);
}

/* Leasing. */

void
mq_shared_member_set_demand(struct mq_subscriber *s, size_t demand)
{
	struct mq_shared_member *const m = s->member;

	demand = (size_t)mq_min(demand, LEASE_COUNT_MAX);
	if (s->demand == 0 && demand > 0) {
		TAILQ_INSERT_TAIL(&m->demanding, s, demand_link);
		m->demanding_count++;
	} else if (s->demand > 0 && demand == 0) {
		TAILQ_REMOVE(&m->demanding, s, demand_link);
		m->demanding_count--;
	}
	m->demand += (uint64_t)demand - s->demand;
	s->demand = demand;
	if (m->busy && m->demand == 0)
		mq_request_cancel(&m->request);
	else if (!m->busy && m->demand > 0)
		mq_timer_set(m->server, &m->this_turn, 0);
}

/* Divide jobs evenly among the subscribers, in turn.  With a backlog each will
 * soon have all that it can take, so it gets that now, in one write. */
static void
divide(struct mq_shared_member *m, const struct mq_job *jobs, size_t count,
    bool backlog)
{
	struct mq_subscriber *s;

	for (size_t left = 0;
	     count > 0 && (s = TAILQ_FIRST(&m->demanding)) != NULL; left--) {
		size_t given;

		if (left == 0 || left > m->demanding_count)
			left = m->demanding_count;
		given = (size_t)mq_min(s->demand,
		    backlog ? count : (count + left - 1) / left);
		TAILQ_REMOVE(&m->demanding, s, demand_link);
		TAILQ_INSERT_TAIL(&m->demanding, s, demand_link);
		if (!s->untracked)
			schedule_renewal(m);
		given = mq_subscriber_deliver(s, jobs, given);
		jobs += given;
		count -= given;
	}
	for (size_t i = 0; i < count; i++) {
		struct mq_outcome outcome = { jobs[i].lease,
			.verdict = MQ_RETURN };

		outcome.lease.group = m->copy.options.group;
		mq_shared_member_store(m, &outcome);
	}
}

static bool
has_backlog(const struct mq_op_consume *lease)
{
	size_t bytes = 0;

	for (size_t i = 0; i < lease->count; i++)
		bytes += mq_message_size(&lease->jobs[i].message);
	return lease->count == LEASE_COUNT_MAX || bytes >= LEASE_BYTES_MAX / 2;
}

static void
leased(struct mq_shared_member *m, const struct mq_op_consume *lease)
{
	const enum mq_fetch_state state = mq_consumer_fetch_state(m->consumer);
	struct mq_subscriber *s;

	divide(m, lease->jobs, lease->count, has_backlog(lease));
	mq_pause(m->consumer);
	if (state == MQ_MORE || (state == MQ_CAUGHT_UP && lease->count > 0))
		return;
	while ((s = TAILQ_FIRST(&m->stages[MQ_SUBSCRIBER_BEHIND])) != NULL &&
	    s->first_lease <= m->leases) {
		set_stage(s, MQ_SUBSCRIBER_RUNNING);
		s->calls->caught_up(s->arg);
	}
}

static void
request_done(struct mq_request *request, const struct mq_error *failure)
{
	struct mq_shared_member *const m = MQ_CONTAINER(request,
	    struct mq_shared_member, request);
	struct mq_error e;

	m->busy = false;
	if (failure != NULL)
		fail(m, failure);
	else if (request->op.type == MQ_OP_OPEN)
		m->consumer = request->op.consume.consumer;
	else
		leased(m, &request->op.consume);
	if (failure == NULL &&
	    mq_consumer_copy_count(&m->copy, m->server, m->consumer, &e) == -1)
		fail(m, &e);
	if (m->subscribers > 0)
		mq_timer_set(m->server, &m->this_turn, 0);
	else
		submit_batch(m);
	release(m);
}

static void
submit(struct mq_shared_member *m, enum mq_op_type type)
{
	const size_t count = (size_t)mq_min(m->demand, LEASE_COUNT_MAX);

	m->request.op = (struct mq_op){ type,
		.consume = { m->consumer, &m->copy.options, count, count,
		    LEASE_BYTES_MAX },
		.flush = m->copy.options.flush,
		.deadline_us = TAILQ_EMPTY(&m->stages[MQ_SUBSCRIBER_BEHIND]) ?
		    MQ_NEVER :
		    0,
		.rights = m->rights };
	m->leases += type == MQ_OP_LEASE;
	m->busy = true;
	m->references++;
	mq_request_submit(m->server, &m->request);
}

static void
admit(struct mq_shared_member *m, struct mq_subscriber *s)
{
	s->first_lease = m->leases + 1;
	set_stage(s,
	    s->calls->caught_up != NULL ? MQ_SUBSCRIBER_BEHIND :
					  MQ_SUBSCRIBER_RUNNING);
	if (m->busy && s->calls->caught_up != NULL)
		mq_request_cancel(&m->request);
	if (s->calls->opened != NULL)
		s->calls->opened(s->arg);
}

/* Whether a lease operation could tell the subscribers anything. */
static bool
should_lease(const struct mq_shared_member *m)
{
	return !m->busy && m->demand > 0 &&
	    (m->leases == 0 || !mq_consumer_finished(m->consumer));
}

static void
this_turn(struct mq_timer *timer)
{
	struct mq_shared_member *const m = MQ_CONTAINER(timer,
	    struct mq_shared_member, this_turn);
	struct mq_subscriber *s;
	struct mq_error e;

	m->references++;
	if (m->lost_outcomes) {
		m->lost_outcomes = false;
		(void)mq_fail(&e, ENOMEM, "acknowledge messages");
		fail(m, &e);
	}
	while (m->consumer != NULL &&
	    (s = TAILQ_FIRST(&m->stages[MQ_SUBSCRIBER_JOINING])) != NULL)
		admit(m, s);
	submit_batch(m);
	if (should_lease(m))
		submit(m, MQ_OP_LEASE);
	if (m->busy)
		mq_timer_set(m->server, timer, MQ_NEVER);
	release(m);
}

/* Joining and leaving. */

static struct mq_shared_member *
member_open(const struct mq_connection *c,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	struct mq_server *const server = mq_connection_server(c);
	struct mq_shared_member *const m = malloc(sizeof(*m));

	if (m == NULL) {
		(void)mq_fail(e, errno, "subscribe");
		return NULL;
	}
	*m = (struct mq_shared_member){ server,
		.access = mq_access_hold(mq_connection_access(c)),
		.rights = mq_user_rights(mq_connection_user(c)),
		.references = 1, .request = { .done = request_done },
		.this_turn = { this_turn }, .renewal = { renew } };
	for (int stage = 0; stage < MQ_SUBSCRIBER_STAGES; stage++)
		TAILQ_INIT(&m->stages[stage]);
	TAILQ_INIT(&m->demanding);
	if (mq_consumer_copy(&m->copy, server, options, e) == -1) {
		release(m);
		return NULL;
	}
	submit(m, MQ_OP_OPEN);
	return m;
}

/* Find the member that has this key, or open one, and take a reference.  A
 * consumer that does not follow stops at the end that the store had when it was
 * opened, so later subscribers cannot share it. */
static struct mq_shared_member *
member_hold(const struct mq_connection *c, struct mq_bytes key,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	struct mq_map *const members =
	    mq_server_members(mq_connection_server(c));
	const struct member_entry *const found = mq_map_find(members, key);
	struct mq_shared_member *m;

	if (found != NULL) {
		found->member->references++;
		return found->member;
	}
	if ((m = member_open(c, options, e)) != NULL && options->follow &&
	    (m->listed = mq_map_add(members, key, sizeof(*m->listed))) != NULL)
		m->listed->member = m;
	return m;
}

int
mq_shared_member_join(struct mq_subscriber *s,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	struct mq_consumer_options encoded = *options;
	struct mq_buf key = { 0 };
	struct mq_codec out = mq_encoder(&key);

	(void)mq_code_u64(&out, (uintptr_t)mq_connection_user(s->connection));
	mq_code_consumer(&out, &encoded, NULL);
	if (mq_buf_check(&key, e) == 0)
		s->member = member_hold(s->connection, mq_buf_bytes(&key),
		    options, e);
	mq_buf_free(&key);
	if (s->member == NULL)
		return -1;
	s->member->subscribers++;
	TAILQ_INSERT_TAIL(&s->member->stages[s->stage], s, stage_link);
	mq_timer_set(s->member->server, &s->member->this_turn, 0);
	return 0;
}

void
mq_shared_member_leave(struct mq_subscriber *s)
{
	struct mq_shared_member *const m = s->member;

	mq_shared_member_set_demand(s, 0);
	TAILQ_REMOVE(&m->stages[s->stage], s, stage_link);
	/* A server that is stopping waits for requests, but not for timers. */
	if (--m->subscribers == 0) {
		unlist(m);
		submit_batch(m);
	}
	release(m);
}

const struct mq_consumer_options *
mq_shared_member_options(const struct mq_shared_member *m)
{
	return &m->copy.options;
}
