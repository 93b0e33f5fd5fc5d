/* Attaching a store to a source as its replica.  The histories are compared,
 * the role is changed and the log is truncated under one hold of the write
 * lock, so that neither a promotion nor another connection can come between the
 * steps. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "broker/replica/divergence.h"
#include "broker/replica/replica_status.h"
#include "log/error_codes.h"
#include "store/check/damage.h"
#include "store/check/verify_log.h"
#include "store/gc/min_end.h"
#include "store/lock.h"
#include "store/replica/election.h"
#include "store/replica/replicas.h"
#include "store/replica/rewind.h"
#include "store/replica/role.h"

struct attachment {
	struct mq_store *store;
	const struct mq_replica_target_options *options;
	struct mq_description own;
	struct mq_role role;
	bool damaged;
	bool may_cut; /* we hold the layout lock */
	/* The position up to which the two logs agree. */
	uint64_t fork;
	uint64_t ticket;
};

#define fail_attach(a, e, format, ...)                    \
	mq_refuse(e, EX_CONFIG, "copy %s to %s: " format, \
	    (a)->options->source_name, (a)->store->dir.path, __VA_ARGS__)

/* Fail if another program is copying to the store.  An earlier connection of
 * this same program does not count; it may not have noticed yet that it is
 * dead. */
static int
check_no_other_copier(const struct attachment *a, struct mq_error *e)
{
	const struct mq_control *const control = a->store->control;
	const int taken = mq_presence_test(a->store, MQ_PRESENCE_REPLICA_TARGET,
	    e);

	if (taken == 1 && control->replica_target_ticket != 0 &&
	    control->replica_target_token != a->options->token)
		return mq_refuse(e, EX_TEMPFAIL,
		    "copy to %s: another mq-replicate is doing so",
		    a->store->dir.path);
	return taken == -1 ? -1 : 0;
}

/* Check the source under mq-elect.  The current leader never loses data, so a
 * replica that seems to be ahead of it must have been compared with an old
 * description. */
static int
check_term(const struct attachment *a, enum mq_divergence divergence,
    struct mq_error *e)
{
	const struct mq_description *const source = a->options->source;
	const uint64_t term = a->options->term;

	if (a->own.leadership == MQ_UNELECTED)
		return fail_attach(a, e, "%s",
		    "the target is not under mq-elect");
	if (a->own.term > term)
		return fail_attach(a, e,
		    "the target is the newer, of term %" PRIu64
		    " against %" PRIu64,
		    a->own.term, term);
	if (source->replica || source->term != term ||
	    !mq_leadership_is_held(source->leadership) ||
	    divergence == MQ_AHEAD)
		return mq_start_over(e, "%s is not in office for term %" PRIu64,
		    a->options->source_name, term);
	return 0;
}

static int
check_histories(struct attachment *a, struct mq_error *e)
{
	static const char demote[] =
	    "; if the source is the one to keep, give --demote";
	const struct mq_description *const source = a->options->source;
	enum mq_divergence divergence;

	if (source->instance == a->own.instance)
		return fail_attach(a, e, "%s", "they are the same store");
	/* A damaged log is not treated as empty, because anything may lie past
	 * the damage.  The exception is a log with no segments at all, which
	 * mq-elect leaves if it dies while setting a log aside. */
	if (a->damaged && a->own.end == 0) {
		if (mq_log_list(&a->store->log, e) == -1)
			return -1;
		a->own.end = a->options->term == 0 ||
		    a->store->log.bases.size > 0;
	}
	divergence = mq_divergence_of(source, &a->own, &a->fork);
	if (a->damaged && divergence == MQ_FOLLOWS && !a->own.replica)
		divergence = MQ_STILL_PRIMARY;
	/* A repair wrote frames of its own, so this divergence is no conflict
	 * of histories. check_log then requires a reseed. */
	if (a->role.repaired &&
	    (divergence == MQ_AHEAD || divergence == MQ_FORKED))
		divergence = MQ_FOLLOWS;
	if (divergence == MQ_FOREIGN)
		return fail_attach(a, e, "%s",
		    "the target is another store, and not empty; name a new directory");
	if (a->options->term != 0)
		return check_term(a, divergence, e);
	if (mq_election_need_idle(a->store, e) == -1)
		return -1;
	if (divergence == MQ_NEWER)
		return fail_attach(a, e,
		    "the target is the newer, of term %" PRIu64
		    " against %" PRIu64
		    "; are FROM and TO swapped?  To overrule it, promote the source and give --demote",
		    a->own.term, source->term);
	if (divergence == MQ_FOLLOWS || a->options->demote)
		return 0;
	if (divergence == MQ_BOTH_PROMOTED)
		return fail_attach(a, e,
		    "both have been promoted since position %" PRIu64 "%s",
		    a->fork, demote);
	if (divergence == MQ_STILL_PRIMARY)
		return fail_attach(a, e,
		    "the target is a primary that the source has not superseded; are FROM and TO swapped?  If not, %s",
		    source->replica ? "promote the source, or give --demote" :
				      "give --demote");
	/* Another mq-replicate may have copied more since the source was
	 * described.  If one is running, report that instead. */
	if (check_no_other_copier(a, e) == -1)
		return -1;
	if (divergence == MQ_FORKED)
		return fail_attach(a, e,
		    "their logs differ from position %" PRIu64 "%s", a->fork,
		    demote);
	(void)fail_attach(a, e,
	    "the target is ahead of the source by %" PRIu64 " bytes; %s",
	    a->own.end - a->fork,
	    "promote it, or give --demote to set those aside");
	/* A source that is itself a replica may still catch up. */
	if (source->replica)
		e->status = EX_TEMPFAIL;
	return -1;
}

static int
has_packed(struct mq_log *log, struct mq_error *e)
{
	if (mq_log_list(log, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&log->bases, uint64_t); i++) {
		if (mq_log_read_segment(log,
			MQ_BUF_ITEMS(&log->bases, uint64_t)[i], e) == -1)
			return -1;
		if (log->reading.packed)
			return 1;
	}
	return 0;
}

/* Returns 1 if the target's packed log stays valid under the source's history.
 * Packing replaces frames by padding because of later frames, such as expiries,
 * and the source must have those too. */
static int
packing_stays_valid(const struct attachment *a, struct mq_error *e)
{
	const struct mq_description *const source = a->options->source;
	struct mq_log_point min_end;
	int found = mq_min_end_read(&a->store->dir, &min_end, e);

	if (found == 0 && a->fork < a->own.end)
		return (found = has_packed(&a->store->log, e)) == -1 ? -1 :
								       !found;
	if (found != 1 || min_end.position <= a->fork || a->own.end == 0)
		return found == -1 ? -1 : 1;
	if (a->fork < a->own.end || min_end.position > source->goal)
		return 0;
	return min_end.position > source->end ||
	    mq_epochs_mark(&source->epochs, min_end.position - 1) ==
	    min_end.epoch_mark;
}

/* Returns the position of the first repair before the fork that the log of has
 * had and the log not_of has not, or UINT64_MAX.  Epochs do not show this,
 * because a repair changes a log within an epoch. */
static uint64_t
first_repair(const struct mq_description *of,
    const struct mq_description *not_of, uint64_t fork)
{
	const uint64_t *const all = MQ_BUF_ITEMS(&of->repairs, uint64_t);

	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&of->repairs, uint64_t) && all[i] < fork; i++)
		if (mq_buf_find(&not_of->repairs, sizeof(*all), mq_compare_u64,
			&all[i]) == NULL)
			return all[i];
	return UINT64_MAX;
}

#define fail_reseed(a, e, format, ...)               \
	mq_needs_reseed(e, "copy %s to %s: " format, \
	    (a)->options->source_name, (a)->store->dir.path, __VA_ARGS__)

static int
check_log(const struct attachment *a, struct mq_error *e)
{
	const struct mq_description *const source = a->options->source;
	const uint64_t repair = first_repair(source, &a->own, a->fork);
	int valid;

	if (a->damaged)
		return mq_may_reseed(e,
		    "copy %s to %s: the target is damaged at position %" PRIu64
			MQ_RESEED_REMEDY,
		    a->options->source_name, a->store->dir.path,
		    mq_store_end(a->store));
	if ((a->role.repaired && a->own.end > 0) ||
	    (repair == UINT64_MAX &&
		first_repair(&a->own, source, a->fork) != UINT64_MAX))
		return fail_reseed(a, e, "%s",
		    "the target has been repaired" MQ_RESEED_REMEDY);
	if ((valid = packing_stays_valid(a, e)) == 0)
		return fail_reseed(a, e,
		    "the target's log is packed by a history that the source does not share after position %" PRIu64
			MQ_RESEED_REMEDY,
		    a->fork);
	if (valid == 1 && repair != UINT64_MAX)
		return fail_reseed(a, e,
		    "the source was repaired at position %" PRIu64
		    ", and the target may hold what it lost; promote that, or give --reseed",
		    repair);
	return valid == -1 ? -1 : 0;
}

/* Record that the store is a replica of the source.  A former primary forgets
 * its own replicas, since they may include its new primary. */
static int
become_replica(struct attachment *a, struct mq_error *e)
{
	struct mq_role role = a->role;

	role.replica = true;
	if (a->options->term != 0)
		a->store->control->election.leadership = MQ_NOT_LEADER;
	if (mq_location_from(a->options->primary_host, a->options->primary,
		role.primary, e) == -1 ||
	    mq_presence_show(a->store, MQ_PRESENCE_REPLICA_TARGET, e) == -1 ||
	    (!a->role.replica && mq_replica_forget(a->store, NULL, e) == -1))
		return -1;
	/* Sync even if the role is unchanged: whoever last wrote the file
	 * "role" or "whole" may have died before syncing. */
	if ((a->role.replica && strcmp(role.primary, a->role.primary) == 0 ?
		    mq_file_sync(&a->store->dir, ".", e) :
		    mq_role_write(a->store, &role, e)) == -1)
		return -1;
	if (a->options->term == 0 && mq_election_leave(a->store, e) == -1)
		return -1;
	a->role = role;
	a->store->control->replica_target_token = a->options->token;
	a->store->control->replica_target_ticket = a->ticket = mq_ticket_new();
	return 0;
}

/* Take the write lock.  A damaged store has no shared view, so take the bare
 * lock there; nobody else can write to such a store either. */
static int
lock_store(struct attachment *a, struct mq_error *e)
{
	struct mq_store *const store = a->store;

	if (mq_store_lock(store, e) == 0)
		return 0;
	if (e->code != MQ_BAD_LOG || mq_store_refresh(store, e) == -1)
		return -1;
	if (store->damage.status == 0 || store->control == NULL)
		return mq_start_over(e, "%s is being repaired",
		    store->dir.path);
	a->damaged = true;
	return mq_lock_acquire(store, MQ_LOCK_WRITE, e);
}

/* Check the histories and make the store a replica.  Returns 1, or 0 if the log
 * needs truncating and we do not hold the layout lock. */
static int
check_and_claim(struct attachment *a, struct mq_error *e)
{
	struct mq_store *const store = a->store;

	if (mq_describe_store(store, MQ_OF_HISTORY, &a->own, e) == -1 ||
	    mq_role_read(&store->dir, &a->role, e) == -1 ||
	    check_histories(a, e) == -1 ||
	    (!a->options->reseed && check_log(a, e) == -1) ||
	    check_no_other_copier(a, e) == -1)
		return -1;
	if (!a->may_cut && (a->options->reseed || a->fork < a->own.end))
		return 0;
	return become_replica(a, e) == -1 ? -1 : 1;
}

int
mq_replica_check_attached(const struct mq_store *store, uint64_t ticket,
    struct mq_error *e)
{
	if (store->control->replica_target_ticket != ticket)
		return mq_start_over(e,
		    "%s has been promoted, or given to another mq-replicate",
		    store->dir.path);
	return 0;
}

/* Prepare an empty store for its first copy.  Until it reaches the source's
 * current end, it may skip data that has expired there. */
static int
start_first_copy(struct attachment *a, struct mq_error *e)
{
	const struct mq_description *const source = a->options->source;

	if (mq_store_set_id(a->store, &source->store_id, e) == -1)
		return -1;
	if (a->role.seeding == source->goal && !a->role.repaired)
		return 0;
	a->role.seeding = source->goal;
	a->role.repaired = false;
	return mq_role_write(a->store, &a->role, e);
}

static int
set_tail_aside(const struct attachment *a, struct mq_error *e)
{
	struct mq_store *const store = a->store;
	char kept[MQ_PATH_SIZE];

	if (mq_store_save_to_lost(store, a->fork, kept, e) == -1)
		return -1;
	mq_notice(&store->observer,
	    "set aside the last %" PRIu64
	    " bytes of the log, which %s does not have; read them with mq-tail -s %s/%s -j '*'",
	    a->own.end - a->fork, a->options->source_name, store->dir.path,
	    kept);
	return 0;
}

/* Empty the log.  Record the position that the new copy must reach first, or a
 * crash would leave an empty log that counts as complete and could be
 * elected. */
static int
wipe_log(struct attachment *a, const char *kept, struct mq_error *e)
{
	a->role.seeding = a->options->source->goal;
	if (mq_role_write(a->store, &a->role, e) == -1)
		return -1;
	return mq_store_wipe(a->store, kept, e);
}

/* Move the whole log to lost/.  This is for a log that may hold data that the
 * source lacks at any position, not just in its tail. */
static int
set_log_aside(struct attachment *a, const char *what, struct mq_error *e)
{
	struct mq_store *const store = a->store;
	char kept[MQ_PATH_SIZE];

	(void)snprintf(kept, sizeof(kept), "lost/%s.%" PRId64, what,
	    mq_clock_wall_us());
	if (wipe_log(a, kept, e) == -1)
		return -1;
	mq_notice(&store->observer,
	    "the %s log is now the store %s/%s; remove it when it is of no more use",
	    what, store->dir.path, kept);
	return 0;
}

/* Truncate the log at the fork.  A tail left by an earlier term holds nothing
 * acknowledged, so the store keeps its incarnation and can still be elected.
 * If we die part way, it has to catch up first. */
static int
cut_tail(const struct attachment *a, struct mq_error *e)
{
	const uint64_t election_incarnation =
	    a->store->control->election.election_incarnation;

	if (mq_store_rewind(a->store, a->fork, e) == -1)
		return -1;
	if (a->own.term < a->options->term)
		a->store->control->election.election_incarnation =
		    election_incarnation;
	return 0;
}

static int
record_last_frame(void *last, const struct mq_frame *frame, struct mq_error *e)
{
	(void)e;
	if (frame->type != MQ_FRAME_PADDING)
		*(struct mq_log_point *)last = (struct mq_log_point){
			frame->position + frame->size, frame->epoch_mark
		};
	return 0;
}

/* Returns 1 if the source has everything that a damaged log ever had.  The
 * state ends at the damage, so the log must be scanned for its last frame. */
static int
is_all_at_source(const struct attachment *a, struct mq_error *e)
{
	const struct mq_description *const source = a->options->source;
	struct mq_log_point last = { 0 };
	struct mq_verify_log walk = { .frame = record_last_frame,
		.arg = &last };

	if (mq_verify_log_init(&walk, a->store, e) == -1 ||
	    mq_verify_log(&walk, e) == -1)
		return -1;
	return last.position >= mq_max(walk.floor, 1) &&
	    last.position <= source->end &&
	    mq_epochs_mark(&source->epochs, last.position - 1) ==
	    last.epoch_mark &&
	    first_repair(source, &a->own, last.position) == UINT64_MAX;
}

/* Replace a damaged log automatically.  Keep the old log until the new copy is
 * complete, as it is all that would be left if the source failed.  After that
 * it is removed, unless it has more than the source. */
static int
replace_damaged(struct attachment *a, struct mq_error *e)
{
	struct mq_store *const store = a->store;
	int redundant = 1;

	if (a->damaged)
		redundant = is_all_at_source(a, e);
	else if (a->fork < a->own.end)
		redundant = set_tail_aside(a, e) == 0;
	if (redundant != 1)
		return set_log_aside(a, "damaged", e);
	if (mq_file_remove(&store->dir, MQ_RESEEDING_DIR, e) == -1)
		return -1;
	return wipe_log(a, MQ_RESEEDING_DIR, e);
}

static int
remove_divergence(struct attachment *a, struct mq_error *e)
{
	const bool forked = a->fork < a->own.end;
	int damaged = a->damaged;

	if (first_repair(a->options->source, &a->own, a->fork) != UINT64_MAX)
		return set_log_aside(a, damaged ? "damaged" : "replaced", e);
	if (a->options->automatic && !damaged &&
	    (damaged = mq_damage_is_marked(&a->store->dir, e)) == -1)
		return -1;
	if (damaged)
		return a->options->automatic ? replace_damaged(a, e) :
					       set_log_aside(a, "damaged", e);
	if (forked && set_tail_aside(a, e) == -1)
		return -1;
	if (a->options->reseed && a->own.end > 0)
		return wipe_log(a, NULL, e);
	return forked ? cut_tail(a, e) : 0;
}

/* Returns 1, or 0 if the log needs truncating and we do not hold the layout
 * lock. */
static int
try_attach(struct attachment *a, struct mq_error *e)
{
	int rc;

	if (lock_store(a, e) == -1)
		return -1;
	if ((rc = check_and_claim(a, e)) == 1 &&
	    (remove_divergence(a, e) == -1 ||
		(mq_store_end(a->store) == 0 && start_first_copy(a, e) == -1)))
		rc = -1;
	mq_store_unlock(a->store);
	return rc;
}

int
mq_replica_attach(struct mq_store *store,
    const struct mq_replica_target_options *options, uint64_t *ticket,
    struct mq_error *e)
{
	struct attachment a = { store, .options = options };
	int rc = mq_store_need_write(store, e) == -1 ? -1 : try_attach(&a, e);

	/* Take the layout lock only if the log needs truncating, because that
	 * waits for any packing, check or backup to finish. */
	if (rc == 0 &&
	    (rc = mq_layout_lock(store, MQ_LAYOUT_EXCLUSIVE, e)) == 1) {
		a.may_cut = true;
		a.damaged = false;
		rc = try_attach(&a, e);
		mq_layout_unlock(store);
	}
	mq_description_free(&a.own);
	*ticket = a.ticket;
	return rc == -1 ? -1 : 0;
}
