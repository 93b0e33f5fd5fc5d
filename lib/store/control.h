/* The control page, run/control: what the processes using a store share in
 * memory.  It means something only within one life of the page cache, so it is
 * in the machine's own layout and names the file and the cache it is for. */
#ifndef MQ_STORE_CONTROL_H
#define MQ_STORE_CONTROL_H

#include <stdatomic.h>
#include <stddef.h>

#include "base/clock.h"
#include "log/mapping.h"
#include "model/replica.h"
#include "store/identity.h"

#define MQ_BUCKETS 256 /* topics hash to these, for waking */
#define MQ_LOCKS 3
#define MQ_SLOTS (2 * MQ_REPLICAS_MAX)

#define MQ_CACHE_IDS 64

/* The longest sleep on a futex of the control page.  Nothing wakes a sleeper if
 * a writer is killed just after it has published, or the store is replaced. */
#define MQ_RECHECK_US (750 * MQ_MS)

typedef _Atomic uint32_t mq_word; /* what a futex can sleep on */

/* What a replica holds.  It is given out under the write lock. */
struct mq_replica_slot {
	_Atomic uint64_t ticket; /* of the shipper that has it; 0 if free */
	_Atomic uint64_t held, flushed;

	/* Of the replica; 0 if it is not under mq-elect. */
	_Atomic uint64_t life;

	mq_word incarnation; /* in which those are true */
	mq_word whole, follows;
	mq_word reports; /* counts them */
	char name[MQ_NAME_MAX + 1];
};

enum mq_set_standing {
	MQ_OUTSIDE,
	MQ_AWAITED, /* writers wait for it, but etcd may not know it */
	MQ_RECORDED
};

struct mq_set_member {
	mq_word standing; /* the name is written while it is outside */
	char name[MQ_NAME_MAX + 1];
};

/* The store's part in an election; see election.h and high_watermark.h. */
struct mq_office {
	mq_word mandate;
	_Atomic uint64_t life; /* renewed whenever frames may have been lost */
	_Atomic uint64_t term, term_start; /* just after its epoch frame */
	_Atomic uint64_t horizon;
	_Atomic uint64_t durable; /* what every member has flushed */
	_Atomic uint64_t unseen[MQ_BUCKETS / 64];
	struct mq_set_member members[MQ_REPLICAS_MAX]; /* all but this store */
};

struct mq_control {
	mq_word ready; /* MQ_CONTROL_READY, or nothing below is to be trusted */
	mq_word incarnation; /* raised by each recovery */
	struct mq_identity identity;
	_Atomic uint64_t mount; /* for release 0.1, which trusts by it */

	/* Changed under the write lock. */
	_Atomic uint64_t end;	  /* of the published log */
	_Atomic uint64_t segment; /* base of the last one */
	mq_word writing;	  /* the log may hold an unpublished unit */
	mq_word sequence;	  /* odd while the table is being changed */
	mq_word table_version;	  /* raised when its file is replaced */
	mq_word topics_version;	  /* raised by each topic frame */
	mq_word epoch_due;	  /* the next write opens an epoch */
	mq_word reserve_spent;
	mq_word role;			/* a cache, for role.c */
	_Atomic uint64_t mirror_ticket; /* of the one who may copy frames in */
	_Atomic uint64_t mirror_token;	/* of the program that it serves */
	_Atomic uint64_t entries; /* put in consume queues since the snapshot */

	/* Changed under the flush lock. */
	_Atomic uint64_t flushed;
	_Atomic uint64_t flush_goal; /* of the latest sync */
	mq_word flushing;     /* a sync is under way; its outcome is unknown */
	mq_word flush_failed; /* the page cache may hold what the disk lacks */
	mq_word flush_all;    /* a new or copied store: none of it is durable */

	_Atomic uint64_t snapshot; /* its position; under the snapshot lock */

	mq_word heartbeat; /* moves while a lock's holder is at long work */
	mq_word releases[MQ_LOCKS];
	mq_word waiters[MQ_LOCKS];
	mq_word any_news;

	/* Whoever is to sleep on one of these first sets the flag after it. */
	mq_word log_news, shippers_asleep;
	mq_word acks, writers_asleep;
	_Atomic uint64_t sync_wanted; /* of replicas, up to this position */

	mq_word news[MQ_BUCKETS];
	mq_word rotors[MQ_BUCKETS];  /* spread keyless messages over queues */
	mq_word rosters[MQ_BUCKETS]; /* raised when a group's members change */
	struct mq_office office;
	struct mq_replica_slot slots[MQ_SLOTS];

	/* Release 0.1 may be using the page too, and its page ends here.  What
	 * follows starts as zeros, and a recovery by 0.1 leaves it as it is. */

	/* Those for which the page is good, each at its value modulo the count.
	 */
	_Atomic uint64_t cache_ids[MQ_CACHE_IDS];
};

#define MQ_CONTROL_LEAST offsetof(struct mq_control, cache_ids)
#define MQ_CONTROL_READY (0x4d510000U + (uint32_t)MQ_CONTROL_LEAST)

_Static_assert((sizeof(struct mq_control) - 1) / 4096 ==
	MQ_CONTROL_LEAST / 4096,
    "a mapping of the shorter file must cover every field");

/* Sleep while *word is seen, until a wake that shares a bit with bits. */
void mq_futex_wait(const mq_word *word, uint32_t seen, uint32_t bits,
    int64_t deadline_us);
void mq_futex_wake(const mq_word *word, int count, uint32_t bits);

uint32_t mq_topic_bucket(struct mq_bytes topic);

/* The word that the group shares with the others of its bucket. */
mq_word *mq_control_roster(struct mq_control *control, struct mq_bytes group);

/* A set of buckets. */
struct mq_buckets {
	uint64_t bits[MQ_BUCKETS / 64];
};

static inline void
mq_buckets_add(struct mq_buckets *set, uint32_t bucket)
{
	set->bits[bucket / 64] |= UINT64_C(1) << bucket % 64;
}

/* Never 0. */
uint64_t mq_ticket_new(void);

/* Returns true if it was lower. */
bool mq_position_raise(_Atomic uint64_t *shared, uint64_t position);

/* Wake those who wait for replicas, if any sleep. */
void mq_control_wake_writers(struct mq_control *control);

/* Ask the replicas to flush up to there. */
void mq_control_want_sync(struct mq_control *control, uint64_t end);

/* Wake those who copy the log, if any sleep. */
void mq_control_wake_shippers(struct mq_control *control);

/* That, and wake the followers of these buckets; NULL wakes them all. */
void mq_control_announce(struct mq_control *control,
    const struct mq_buckets *set);

/* What a follower of these buckets sleeps on, and with which bits. */
const mq_word *mq_control_channel(const struct mq_control *control,
    const struct mq_buckets *set, uint32_t *bits);

#endif
