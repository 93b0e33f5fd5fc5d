/*
 * The control page, run/control: the memory shared by all processes that use a
 * store.  Its content is valid only as long as the page cache it was written
 * in, so it uses the machine's native layout, and records which store and which
 * page cache it belongs to (see identity.h).
 */
#ifndef MQ_STORE_CONTROL_H
#define MQ_STORE_CONTROL_H

#include <stdatomic.h>
#include <stddef.h>

#include "base/clock.h"
#include "log/mapping.h"
#include "model/replica.h"
#include "store/identity.h"

#define MQ_BUCKETS 256 /* topics hash to buckets, which have wake-ups */
#define MQ_LOCKS 3
#define MQ_SLOTS (2 * MQ_REPLICAS_MAX)

#define MQ_CACHE_IDS 64

/*
 * The longest sleep on a futex in the control page.  Sleepers must poll,
 * because nothing wakes them if a writer is killed just after its commit, or if
 * the store is replaced.
 */
#define MQ_RECHECK_US (750 * MQ_MS)

typedef _Atomic uint32_t mq_word; /* a word that can be used as a futex */

/*
 * The progress of one connected replica.  Slots are allocated under the write
 * lock; see replica/replicas.h.
 */
struct mq_replica_slot {
	/* Identifies the replica source that owns the slot; 0 if free. */
	_Atomic uint64_t ticket;

	/* The positions that the replica has written and flushed. */
	_Atomic uint64_t written, flushed;

	/* The replica's election incarnation; 0 if it is not under mq-elect. */
	_Atomic uint64_t election_incarnation;

	/* The store's incarnation for which the positions hold. */
	mq_word incarnation;
	mq_word complete; /* it has reached its minimum end */
	mq_word follows;  /* whether it follows, and its free space */
	mq_word reports;  /* number of reports received */
	char name[MQ_NAME_MAX + 1];
};

/* Whether a replica is in the in-sync set. */
enum mq_set_status {
	MQ_OUTSIDE,
	MQ_AWAITED, /* writers wait for it, but etcd may not list it yet */
	MQ_RECORDED /* etcd lists it */
};

struct mq_set_member {
	mq_word status; /* name is written only while this is MQ_OUTSIDE */
	char name[MQ_NAME_MAX + 1];
};

/*
 * The store's election state; see replica/election.h and
 * replica/high_watermark.h.
 */
struct mq_election_state {
	mq_word leadership;
	/* Election incarnation: changed whenever frames may have been lost. */
	_Atomic uint64_t election_incarnation;
	/* term_start is the position just after the term's epoch frame */
	_Atomic uint64_t term, term_start;
	_Atomic uint64_t high_watermark;
	/* Every in-sync member has flushed up to here. */
	_Atomic uint64_t durable;
	_Atomic uint64_t pending_wakeups[MQ_BUCKETS / 64];
	/* The in-sync set, without this store. */
	struct mq_set_member members[MQ_REPLICAS_MAX];
};

struct mq_control {
	mq_word ready; /* unless MQ_CONTROL_READY, nothing below is valid */
	mq_word incarnation; /* incremented by each recovery */
	struct mq_identity identity;
	_Atomic uint64_t mount; /* mount id, which only release 0.1 checks */

	/* Changed under the write lock. */
	_Atomic uint64_t end;	  /* end of the committed log */
	_Atomic uint64_t segment; /* base of the last segment */
	mq_word writing;	  /* the log may hold an uncommitted unit */
	/* Odd while the state table is being changed. */
	mq_word sequence;
	/* Incremented when the table's file is replaced. */
	mq_word table_version;
	mq_word topics_version; /* incremented by each topic frame */
	mq_word epoch_due;	/* the next write must start an epoch */
	mq_word reserve_spent;
	mq_word role; /* cached by replica/role.c */
	/* Identifies the replica target that may append frames. */
	_Atomic uint64_t replica_target_ticket;
	/* Identifies the program that the target serves. */
	_Atomic uint64_t replica_target_token;
	/* Consume queue entries added since the snapshot. */
	_Atomic uint64_t entries;

	/* Changed under the flush lock. */
	_Atomic uint64_t flushed;
	/* The position that the latest sync aims for. */
	_Atomic uint64_t flush_goal;
	/* A sync has started, and its outcome is unknown. */
	mq_word flushing;
	/* The page cache may hold data that the disk lacks. */
	mq_word flush_failed;
	/* The store is new or copied, so none of it is known to be durable. */
	mq_word flush_all;

	/* Position of the snapshot; changed under the snapshot lock. */
	_Atomic uint64_t snapshot;

	/* Incremented while a lock's holder does long work. */
	mq_word heartbeat;
	mq_word releases[MQ_LOCKS];
	mq_word waiters[MQ_LOCKS];
	mq_word any_news;

	/*
	 * Two futexes, each with a flag that a process sets before sleeping on
	 * it, so that wakers can skip the system call when nobody sleeps.
	 */
	mq_word log_news, replica_sources_asleep;
	mq_word acks, writers_asleep;
	/* Replicas are asked to flush up to this position. */
	_Atomic uint64_t sync_wanted;

	mq_word news[MQ_BUCKETS];
	/* Round-robin counters that spread keyless messages over queues. */
	mq_word rotors[MQ_BUCKETS];
	/* Incremented when a group's members change. */
	mq_word member_changes[MQ_BUCKETS];
	struct mq_election_state election;
	struct mq_replica_slot slots[MQ_SLOTS];

	/*
	 * The page of release 0.1 ends here, and that release may be using the
	 * file too.  Later fields start as zeros, and a recovery by 0.1 does
	 * not reset them.
	 */

	/*
	 * The cache ids (see identity.h) for which this page is valid, each at
	 * index id % MQ_CACHE_IDS.
	 */
	_Atomic uint64_t cache_ids[MQ_CACHE_IDS];
};

#define MQ_CONTROL_LEAST offsetof(struct mq_control, cache_ids)
#define MQ_CONTROL_READY (0x4d510000U + (uint32_t)MQ_CONTROL_LEAST)

_Static_assert((sizeof(struct mq_control) - 1) / 4096 ==
	MQ_CONTROL_LEAST / 4096,
    "a mapping of the shorter file must cover every field");

/*
 * Sleep while *word equals seen, until the deadline or a wake whose bits
 * overlap ours.  May return early, so the caller must check its condition
 * again.
 */
void mq_futex_wait(const mq_word *word, uint32_t seen, uint32_t bits,
    int64_t deadline_us);

/* Returns true if it woke anybody. */
bool mq_futex_wake(const mq_word *word, int count, uint32_t bits);

uint32_t mq_topic_bucket(struct mq_bytes topic);

/*
 * The counter of membership changes for a group.  Groups that hash to the same
 * bucket share one.
 */
mq_word *mq_control_member_changes(struct mq_control *control,
    struct mq_bytes group);

/* A set of topic buckets. */
struct mq_buckets {
	uint64_t bits[MQ_BUCKETS / 64];
};

static inline void
mq_buckets_add(struct mq_buckets *set, uint32_t bucket)
{
	set->bits[bucket / 64] |= UINT64_C(1) << bucket % 64;
}

/* The set's first bucket at or after from; MQ_BUCKETS if there is none. */
uint32_t mq_buckets_next(const struct mq_buckets *set, uint32_t from);

/* A random nonzero number, to identify the owner of a slot or a role. */
uint64_t mq_ticket_new(void);

/* Atomically raise *shared to position.  Returns true if it was lower. */
bool mq_position_raise(_Atomic uint64_t *shared, uint64_t position);

/* Wake any writers that are waiting for replicas. */
void mq_control_wake_writers(struct mq_control *control);

/* Ask the replicas to flush up to position end. */
void mq_control_want_sync(struct mq_control *control, uint64_t end);

/* Wake any replica sources that are waiting for the log to grow. */
void mq_control_wake_replica_sources(struct mq_control *control);

/*
 * Wake the replica sources, and the consumers of the topics in these buckets.
 * A NULL set means all buckets.
 */
void mq_control_announce(struct mq_control *control,
    const struct mq_buckets *set);

/* The futex, and in *bits the mask, on which to wait for these buckets. */
const mq_word *mq_control_channel(const struct mq_control *control,
    const struct mq_buckets *set, uint32_t *bits);

#endif
