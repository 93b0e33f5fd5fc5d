/* The state of one broker group in etcd.  The keys under PREFIX/BROKER/ are:
 *
 * "group": the term, the primary and the in-sync set.  It changes only by
 * compare-and-swap.
 *
 * "nodes/NAME": one for each running mq-elect, on that node's lease.
 *
 * "health/NAME": one for each node that has a problem, on another lease.
 *
 * "wish": the node that an operator wants as the primary, if any. */
#ifndef MQ_FAILOVER_ETCD_STATE_H
#define MQ_FAILOVER_ETCD_STATE_H

#include "broker/replica/leadership.h"
#include "failover/etcd.h"
#include "failover/probe.h"

#define MQ_SET_MAX (MQ_REPLICAS_MAX + 1)
#define MQ_CANDIDATES_MAX (MQ_SLOTS + 1)

/* A member of the in-sync set.  It has every acknowledged write for as long as
 * its store stays in this incarnation. */
struct mq_in_sync_entry {
	char name[MQ_NAME_MAX + 1];
	uint64_t election_incarnation;
};

/* The value of the key "group". */
struct mq_group_record {
	int64_t revision; /* 0 if the key does not exist */
	uint64_t term;
	struct mq_id store_id;
	struct mq_id
	    replaced_id; /* the store that --force displaced, or zeros */
	char primary[MQ_NAME_MAX + 1];
	size_t count;
	struct mq_in_sync_entry set[MQ_SET_MAX]; /* includes the primary */
};

/* A running node: the value of its key under "nodes/". */
struct mq_candidate {
	char name[MQ_NAME_MAX + 1];
	char address[MQ_LOCATION_SIZE];
	bool learner;

	/* The node has failed to start leading, or yields to a rival. */
	bool abstains;

	/* The end of the log is reported only while the log is not growing.
	 * The term and the end can be compared between nodes only if
	 * at_rest_for equals the group's current revision. */
	struct mq_candidacy candidacy;
	int64_t at_rest_for;

	/* Seconds is 0 if the node does not report it. */
	struct mq_etcd_lease lease;
};

struct mq_health_entry {
	char name[MQ_NAME_MAX + 1];
	struct mq_health health;
};

/* The caller sets etcd, prefix and broker.  mq_etcd_state_read fills in the
 * rest. */
struct mq_etcd_state {
	struct mq_etcd *etcd;
	const char *prefix, *broker;

	struct mq_group_record group;
	size_t count;
	struct mq_candidate nodes[MQ_CANDIDATES_MAX];
	size_t health_count;
	struct mq_health_entry health[MQ_CANDIDATES_MAX];
	char wish[MQ_NAME_MAX + 1];
};

int mq_etcd_state_read(struct mq_etcd_state *state, struct mq_error *e);

/* Replace the group's record, if it has not changed since it was read.  Returns
 * 1, or 0 if it has changed; see mq_etcd_swap. */
int mq_etcd_state_swap(const struct mq_etcd_state *state,
    const struct mq_group_record *group, struct mq_error *e);

/* Write the node's key, on its lease, unless the last read found it up to date.
 * Returns 1 if it was written. */
int mq_etcd_state_put_node(const struct mq_etcd_state *state,
    const struct mq_candidate *node, struct mq_error *e);

/* Ask the primary to hand over to a node, by writing the key "wish". */
int mq_etcd_state_put_wish(const struct mq_etcd_state *state, const char *node,
    int64_t lease, struct mq_error *e);

/* Write a node's health problem to etcd, on the given lease. */
int mq_etcd_state_put_health(const struct mq_etcd_state *state,
    const char *name, const struct mq_health *health, int64_t lease,
    struct mq_error *e);

/* Get or set a node's health in this copy of the state; etcd is not contacted.
 * A node with no entry is healthy. */
const struct mq_health *mq_etcd_state_health(const struct mq_etcd_state *state,
    const char *name);
void mq_etcd_state_set_health(struct mq_etcd_state *state, const char *name,
    const struct mq_health *health);

/* Find a running node, or a member of the in-sync set.  Both return NULL if
 * there is none. */
const struct mq_candidate *mq_etcd_state_node(const struct mq_etcd_state *state,
    const char *name);
const struct mq_in_sync_entry *mq_in_sync_find(const struct mq_group_record
						   *group,
    const char *name);

/* Add a member to the in-sync set if there is room, or update its
 * incarnation. */
void mq_in_sync_put(struct mq_group_record *group, const char *name,
    uint64_t election_incarnation);
void mq_in_sync_remove(struct mq_group_record *group, const char *name);

#endif
