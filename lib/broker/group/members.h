/* The member list of a group.  Each running member has a file,
 * run/groups/GROUP/ID, which it keeps locked as long as it lives.
 *
 * The lock only shows that the member is alive.  The queues that it owns are
 * written in the file, so unlinking the file takes them away even from a frozen
 * process.  Files are created, written and removed under the store's write
 * lock.  Without that lock, a member may only write its heartbeat and unlink
 * its own file. */
#ifndef MQ_BROKER_GROUP_MEMBERS_H
#define MQ_BROKER_GROUP_MEMBERS_H

#include "broker/consume/filter.h"
#include "store/state/state.h"

#define MQ_MEMBER_ID_BITS 40

/* A range of consecutive queues of one topic. */
struct mq_queue_range {
	uint64_t generation;
	uint32_t first, count;
};

/* A topic that is spread over broker groups, whose queues must be assigned in
 * the same way on each. turn is a hash of its name, and decides which member
 * gets the first queue. */
struct mq_spread_topic {
	uint64_t generation, turn;
};

/* The contents of one member's file. */
struct mq_member {
	uint64_t id;	/* never 0 */
	uint64_t order; /* its place in the order of joining */
	uint64_t pid;
	enum mq_sharing sharing;
	struct mq_filter_digest filter;
	int64_t stuck_us;
	uint64_t heartbeat;	     /* changes as long as it makes progress */
	struct mq_buf wants, owns;   /* struct mq_queue_range, sorted */
	struct mq_buf spread_topics; /* struct mq_spread_topic */
};

/* The member list.  Set dir and group, and leave the rest as zeros. */
struct mq_members {
	const struct mq_dir *dir;
	const char *group;
	/* The live members, in the order that they joined. */
	struct mq_buf members;
	bool swept; /* the last read removed a file */
};

/* A member's handle on its own file. */
struct mq_member_file {
	uint64_t id;
	const struct mq_dir *dir; /* NULL if it has no file */
	const char *group;

	/* The descriptor that holds the lock.  If that is -1, a mapping of the
	 * file holds it, and the file is opened by name for each write. */
	int fd;
	void *mapping;
	uint64_t inode;
	struct mq_buf record; /* as last written */
};

/* Add a queue to a list of ranges.  Queues may be added in any order; sort the
 * list after the last. */
void mq_queue_ranges_add(struct mq_buf *ranges, struct mq_queue_id queue);
int mq_queue_ranges_sort(struct mq_buf *ranges, struct mq_error *e);

/* Whether a sorted list of ranges overlaps a range, or contains a queue. */
bool mq_queue_ranges_overlap(const struct mq_buf *ranges,
    struct mq_queue_range range);
bool mq_queue_ranges_contain(const struct mq_buf *ranges,
    struct mq_queue_id queue);

static inline size_t
mq_members_count(const struct mq_members *member_list)
{
	return MQ_BUF_COUNT(&member_list->members, struct mq_member);
}

static inline struct mq_member *
mq_members_at(const struct mq_members *member_list, size_t index)
{
	return &MQ_BUF_ITEMS(&member_list->members, struct mq_member)[index];
}

/* Read the member list.  Needs neither the lock nor write access. */
int mq_members_read(struct mq_members *member_list, struct mq_error *e);

/* Read the member list, and remove the files that are corrupt or whose members
 * are dead.  Needs the write lock. */
int mq_members_sweep(struct mq_members *member_list, struct mq_error *e);

/* As mq_members_sweep, for a member that leases.  It needs the others only to
 * compare itself with, and they all agree, so a few of them are enough. */
int mq_members_sweep_sample(struct mq_members *member_list, uint64_t joiner,
    struct mq_error *e);

void mq_members_free(struct mq_members *member_list);

/* Returns 1 if the member is alive, and sets *heartbeat unless that pointer
 * is NULL.  Returns 0 if it is not.  Needs no lock. */
int mq_member_is_alive(const struct mq_dir *dir, const char *group, uint64_t id,
    uint64_t *heartbeat, struct mq_error *e);

/* Returns 1 if any member of the group is alive, otherwise 0.  Needs no
 * lock. */
int mq_group_is_running(const struct mq_dir *dir, const char *group,
    struct mq_error *e);

/* Remove one member's file. */
int mq_member_remove(const struct mq_dir *dir, const char *group, uint64_t id,
    struct mq_error *e);

/* Remove everything that the group has in run/. */
int mq_members_remove_all(const struct mq_members *member_list,
    struct mq_error *e);

/* Create and lock the member's file, closing any that it had open.  The caller
 * must write the file before releasing the write lock.  With spare_descriptor,
 * the file is left closed if the file system allows. */
int mq_member_file_create(struct mq_member_file *file,
    const struct mq_members *member_list, bool spare_descriptor,
    struct mq_error *e);

/* Write the member's record.  Returns 1, or 0 if the record is unchanged. */
int mq_member_file_write(struct mq_member_file *file,
    const struct mq_member *member, struct mq_error *e);

void mq_member_file_heartbeat(const struct mq_member_file *file,
    uint64_t heartbeat);

/* Whether the member's file is locked and has not been unlinked. */
bool mq_member_file_exists(const struct mq_member_file *file);

void mq_member_file_close(struct mq_member_file *file);

#endif
