#include "broker/replica/leadership.h"

#include <inttypes.h>
#include <stdio.h>

#include <bsd/string.h>

#include "broker/replica/replica_status.h"
#include "log/error_codes.h"
#include "store/flush.h"
#include "store/lock.h"
#include "store/replica/election.h"
#include "store/replica/high_watermark.h"
#include "store/replica/rewind.h"
#include "store/view.h"

int
mq_leadership_enrol(struct mq *mq, const char *broker, bool *joined,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct mq_election_file enrolment;
	int others;

	if (mq_store_need_write(store, e) == -1 ||
	    mq_presence_show(store, MQ_PRESENCE_ELECT, e) == -1 ||
	    (others = mq_presence_test(store, MQ_PRESENCE_ELECT, e)) == -1 ||
	    mq_election_file_read(&store->dir, &enrolment, e) == -1)
		return -1;
	if (others)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: another mq-elect is running on it", store->dir.path);
	if (enrolment.joined && strcmp(enrolment.broker, broker) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s belongs to broker group %s; mq-replicate --promote takes it out",
		    store->dir.path, enrolment.broker);
	if ((*joined = enrolment.joined))
		return 0;
	enrolment.elected = true;
	(void)strlcpy(enrolment.broker, broker, sizeof(enrolment.broker));
	return mq_election_file_write(&store->dir, &enrolment, e);
}

int
mq_leadership_join(struct mq *mq, const char *broker, struct mq_error *e)
{
	struct mq_election_file enrolment = { true, .joined = true };

	(void)strlcpy(enrolment.broker, broker, sizeof(enrolment.broker));
	return mq_election_file_write(&mq->store.dir, &enrolment, e);
}

static int
load_enrolment(struct mq_store *store, struct mq_error *e)
{
	int rc;

	if (store->view == MQ_VIEW_SHARED &&
	    store->control->election.leadership != MQ_UNELECTED)
		return 0;
	if (mq_store_lock(store, e) == -1)
		return -1;
	rc = mq_election_load(store, e);
	mq_store_unlock(store);
	return rc;
}

/* Refresh the view, and recover the control page if it is no longer trusted.
 * After a chmod, newly started processes distrust the page.  One with only read
 * access cannot recover it, and would never learn the high watermark. */
static int
refresh_trusted(struct mq_store *store, struct mq_error *e)
{
	int trusted = 1;

	if (mq_store_refresh(store, e) == -1 ||
	    (store->view == MQ_VIEW_SHARED &&
		(trusted = mq_view_trusts_control(store, e)) == -1))
		return -1;
	if (trusted)
		return 0;
	mq_view_detach(store);
	return mq_store_refresh(store, e);
}

static int
read_defaults(void *mq, struct mq_error *e)
{
	return mq_defaults_load(mq, e);
}

int
mq_leadership_refresh(struct mq *mq, struct mq_candidacy *candidacy,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct mq_description d = { 0 };

	*candidacy = (struct mq_candidacy){ .election_incarnation = 0 };
	if (refresh_trusted(store, e) == -1)
		return -1;
	if (store->damage.status != 0)
		return 0;
	if (load_enrolment(store, e) == -1)
		return e->code == MQ_BAD_LOG ? 0 : -1;
	/* Read the incarnation first, so that the values below belong to it or
	 * to a later one. */
	candidacy->election_incarnation =
	    store->control->election.election_incarnation;
	if (mq_local_describe(mq, MQ_OF_ROLE, &d, e) == -1 ||
	    mq_broker_read(mq, read_defaults, mq, e) == -1)
		return -1;
	candidacy->store_id = d.store_id;
	candidacy->term = d.term;
	candidacy->end = d.end;
	candidacy->complete = d.goal == d.end;
	if (mq_leadership_is_held(d.leadership))
		candidacy->leader_term = store->control->election.term;
	return 0;
}

bool
mq_leadership_has_followed(const struct mq *mq)
{
	return mq->store.control->election.term_start == 0;
}

int
mq_leadership_store_is_empty(struct mq *mq, struct mq_error *e)
{
	struct mq_buf topics = { 0 };
	const int rc = mq_state_list(&mq->store.state, MQ_KIND_TOPIC, &topics,
	    e);
	const bool blank = topics.size == 0;

	mq_buf_free(&topics);
	return rc == -1 ? -1 : blank;
}

int
mq_leadership_set_log_aside(struct mq *mq, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	char kept[MQ_PATH_SIZE];
	int rc = mq_layout_lock(store, MQ_LAYOUT_TRY, e);

	if (rc == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "set aside the log of %s: another program is reading all of it",
		    store->dir.path);
	if (rc == -1)
		return -1;
	(void)snprintf(kept, sizeof(kept), "lost/replaced.%" PRId64,
	    mq_clock_wall_us());
	if ((rc = mq_store_lock(store, e)) == 0) {
		rc = mq_store_wipe(store, kept, e);
		mq_store_unlock(store);
	}
	mq_layout_unlock(store);
	if (rc == 0)
		mq_notice(&store->observer,
		    "--force has given the group another store; the former log is now the store %s/%s",
		    store->dir.path, kept);
	return rc;
}

bool
mq_leadership_block_flushes(struct mq *mq)
{
	struct mq_store *const store = &mq->store;
	struct mq_error ignored; /* the store then begins a new incarnation */

	return mq_view_map_control(store, &ignored) == 1 &&
	    mq_lock_acquire(store, MQ_LOCK_FLUSH, &ignored) == 0;
}

void
mq_leadership_unblock_flushes(struct mq *mq)
{
	mq_lock_release(&mq->store, MQ_LOCK_FLUSH);
}

static struct mq_set_member *
find_member(struct mq_election_state *election, const char *name)
{
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++)
		if (election->members[i].status != MQ_OUTSIDE &&
		    strcmp(election->members[i].name, name) == 0)
			return &election->members[i];
	return NULL;
}

static int
set_member_state(struct mq_election_state *election, const char *name,
    enum mq_set_status status, struct mq_error *e)
{
	struct mq_set_member *member = find_member(election, name);

	for (size_t i = 0; member == NULL && i < MQ_REPLICAS_MAX; i++)
		if (election->members[i].status == MQ_OUTSIDE) {
			member = &election->members[i];
			(void)strlcpy(member->name, name, sizeof(member->name));
		}
	if (member == NULL)
		return mq_refuse(e, EX_CONFIG,
		    "an in-sync set has at most %d replicas; make %s a learner",
		    MQ_REPLICAS_MAX, name);
	member->status = status;
	return 0;
}

struct new_term {
	uint64_t term;
	const char *const *members;
	size_t count;
};

static int
install_term(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_election_state *const election = &store->control->election;
	const struct new_term *const t = arg;
	struct mq_tail_state tail;

	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	if (tail.term != t->term)
		return mq_refuse(e, EX_TEMPFAIL,
		    "promote %s: it is already past term %" PRIu64,
		    store->dir.path, t->term);
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++)
		election->members[i].status = MQ_OUTSIDE;
	for (size_t i = 0; i < t->count; i++)
		if (set_member_state(election, t->members[i], MQ_RECORDED, e) ==
		    -1)
			return -1;
	election->term = t->term;
	election->term_start = store->control->end;
	election->leadership = MQ_LEADER;
	return 0;
}

int
mq_leadership_begin(struct mq *mq, uint64_t term, uint64_t election_incarnation,
    const char *const *members, size_t count, struct mq_error *e)
{
	struct new_term t = { term, members, count };

	return mq_promote_store(mq, term,
	    &(struct mq_elected_promotion){
		election_incarnation, install_term, &t },
	    e);
}

void
mq_leadership_end(struct mq *mq)
{
	mq->store.control->election.leadership = MQ_NOT_LEADER;
	mq_control_wake_writers(mq->store.control);
}

int
mq_leadership_allow_writes(struct mq *mq, bool writers, struct mq_error *e)
{
	const uint32_t wanted = writers ? MQ_LEADER : MQ_HANDING_OVER;
	struct mq_store *const store = &mq->store;

	if (store->control->election.leadership == wanted)
		return 0;
	if (mq_store_lock(store, e) == -1)
		return -1;
	if (mq_leadership_is_held(store->control->election.leadership))
		store->control->election.leadership = wanted;
	mq_store_unlock(store);
	return 0;
}

int
mq_leadership_set_member_state(struct mq *mq, const char *member,
    enum mq_set_status status, struct mq_error *e)
{
	if (mq_leadership_member_state(mq, member) == status)
		return 0;
	if (set_member_state(&mq->store.control->election, member, status, e) ==
	    -1)
		return -1;
	mq_high_watermark_advance(&mq->store);
	mq_control_wake_writers(mq->store.control);
	return 0;
}

enum mq_set_status
mq_leadership_member_state(const struct mq *mq, const char *member)
{
	const struct mq_set_member *const found =
	    find_member(&mq->store.control->election, member);

	return found == NULL ? MQ_OUTSIDE : (enum mq_set_status)found->status;
}

bool
mq_leadership_is_confirmed(const struct mq *mq)
{
	const struct mq_election_state *const election =
	    &mq->store.control->election;

	return election->high_watermark >= election->term_start;
}

int
mq_leadership_needs_replica(struct mq *mq, struct mq_error *e)
{
	if (mq_defaults_load(mq, e) == -1)
		return -1;
	return mq->defaults.value[MQ_SET_REPLICAS] > 0;
}

int
mq_leadership_advance(struct mq *mq, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const struct mq_control *const control = store->control;
	bool alone = true;
	int rc;

	mq_high_watermark_advance(store);
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++)
		alone &= control->election.members[i].status == MQ_OUTSIDE;
	if (!alone ||
	    mq_min(control->sync_wanted, control->end) <= control->flushed)
		return 0;
	if (mq_store_lock(store, e) == -1)
		return -1;
	rc = mq_store_require_flush(store, e);
	mq_store_unlock(store);
	return rc == -1 ? -1 : mq_store_flush(store, e);
}
