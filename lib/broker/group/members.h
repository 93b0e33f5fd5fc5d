/* Who is running in a group: a file for each member, run/groups/GROUP/ID, which
 * it keeps locked while it lives.
 *
 * The lock proves only life.  What a member owns is written in its file, so
 * that unlinking the file takes it away even from a frozen process.  Files are
 * created, written and taken away under the store's write lock; without that
 * lock a member only beats, and unlinks its own. */
#ifndef MQ_BROKER_GROUP_MEMBERS_H
#define MQ_BROKER_GROUP_MEMBERS_H

#include "broker/consume/filter.h"
#include "store/state/state.h"

#define MQ_MEMBER_ID_BITS 40

/* Consecutive queues of one topic. */
struct mq_span {
	uint64_t generation;
	uint32_t first, count;
};

/* A topic that is spread over broker groups, so its queues are dealt out in the
 * same way on each.  The turn, from its name, says who gets the first. */
struct mq_deal {
	uint64_t generation, turn;
};

struct mq_member {
	uint64_t id;	/* never 0 */
	uint64_t order; /* of joining */
	uint64_t pid;
	enum mq_way way;
	struct mq_filter_digest filter;
	int64_t stuck_us;
	uint64_t beat;		   /* changes while its work goes on */
	struct mq_buf wants, owns; /* struct mq_span, sorted */
	struct mq_buf deals;	   /* struct mq_deal */
};

/* Set the first two; the rest starts as zeros. */
struct mq_roster {
	const struct mq_dir *dir;
	const char *group;
	struct mq_buf members; /* the live ones, in the order they joined */
	bool swept;	       /* the last reading unlinked a file */
};

/* A member's hold on its own file. */
struct mq_seat {
	uint64_t id;
	int fd;		      /* -1 if it has none */
	struct mq_buf record; /* as last written */
};

/* Add a queue, in any order, and sort after the last. */
void mq_spans_add(struct mq_buf *spans, struct mq_queue_id queue);
int mq_spans_sort(struct mq_buf *spans, struct mq_error *e);

/* Do they hold any of these queues; or this one? */
bool mq_spans_meet(const struct mq_buf *spans, struct mq_span span);
bool mq_spans_hold(const struct mq_buf *spans, struct mq_queue_id queue);

static inline size_t
mq_roster_size(const struct mq_roster *roster)
{
	return MQ_BUF_COUNT(&roster->members, struct mq_member);
}

static inline struct mq_member *
mq_roster_member(const struct mq_roster *roster, size_t index)
{
	return &MQ_BUF_ITEMS(&roster->members, struct mq_member)[index];
}

/* Read it.  The first needs no lock and no right to write.  The second needs
 * the write lock, and unlinks the files that are dead or spoilt. */
int mq_roster_read(struct mq_roster *roster, struct mq_error *e);
int mq_roster_sweep(struct mq_roster *roster, struct mq_error *e);
void mq_roster_free(struct mq_roster *roster);

/* These need no lock.  Each returns 1 if the member is alive, setting *beat
 * unless it is NULL; or if any member of the group is. */
int mq_member_lives(const struct mq_dir *dir, const char *group, uint64_t id,
    uint64_t *beat, struct mq_error *e);
int mq_group_lives(const struct mq_dir *dir, const char *group,
    struct mq_error *e);

/* Unlink one member's file; or all that the group has in run/. */
int mq_member_remove(const struct mq_dir *dir, const char *group, uint64_t id,
    struct mq_error *e);
int mq_roster_remove(const struct mq_roster *roster, struct mq_error *e);

/* Create and lock a file for the seat, in place of any that it had.  It must be
 * written before the write lock is released. */
int mq_seat_take(struct mq_seat *seat, const struct mq_roster *roster,
    struct mq_error *e);

/* Returns 1, or 0 if the file says all this already. */
int mq_seat_write(struct mq_seat *seat, const struct mq_roster *roster,
    const struct mq_member *member, struct mq_error *e);

void mq_seat_beat(const struct mq_seat *seat, uint64_t beat);

/* False once its file has been unlinked. */
bool mq_seat_is_held(const struct mq_seat *seat);

void mq_seat_leave(struct mq_seat *seat, const struct mq_roster *roster);

#endif
