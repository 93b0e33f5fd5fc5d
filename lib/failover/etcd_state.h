/* What etcd holds of one broker group, under PREFIX/BROKER/: the key "group",
 * which changes only by compare-and-swap; a key under "nodes/" for each running
 * mq-elect, on its lease; a key under "health/" for each node that has a
 * problem, on another lease; and perhaps an operator's "wish". */
#ifndef MQ_FAILOVER_ETCD_STATE_H
#define MQ_FAILOVER_ETCD_STATE_H

#include "broker/replica/leadership.h"
#include "failover/etcd.h"
#include "failover/probe.h"

#define MQ_SET_MAX (MQ_REPLICAS_MAX + 1)
#define MQ_CANDIDATES_MAX (MQ_SLOTS + 1)

/* It has all that was acknowledged for as long as it is in that life. */
struct mq_set_entry {
	char name[MQ_NAME_MAX + 1];
	uint64_t life;
};

struct mq_record_of_group {
	int64_t revision; /* 0 if there is none */
	uint64_t term;
	struct mq_id store_id;
	struct mq_id
	    replaced_id; /* the store that --force displaced, or zeros */
	char primary[MQ_NAME_MAX + 1];
	size_t count;
	struct mq_set_entry set[MQ_SET_MAX]; /* the primary too */
};

struct mq_candidate {
	char name[MQ_NAME_MAX + 1];
	char address[MQ_LOCATION_SIZE];
	bool learner;
	bool abstains; /* it has failed to take office, or yields to a rival */

	/* The term and the end are given only while its log is at rest, and
	 * count only while the group's revision is the one named. */
	struct mq_fitness fitness;
	int64_t at_rest_for;
	struct mq_etcd_lease lease; /* seconds is 0 if the node does not say */
};

struct mq_health_entry {
	char name[MQ_NAME_MAX + 1];
	struct mq_health health;
};

/* Set the first three.  The rest is as last read. */
struct mq_roll {
	struct mq_etcd *etcd;
	const char *prefix, *broker;

	struct mq_record_of_group group;
	size_t count;
	struct mq_candidate nodes[MQ_CANDIDATES_MAX];
	size_t health_count;
	struct mq_health_entry health[MQ_CANDIDATES_MAX];
	char wish[MQ_NAME_MAX + 1];
};

int mq_roll_read(struct mq_roll *roll, struct mq_error *e);

/* Replace the group that was read.  Returns as mq_etcd_swap. */
int mq_roll_swap(const struct mq_roll *roll,
    const struct mq_record_of_group *group, struct mq_error *e);

/* Put the node on its lease, unless it was read so.  Returns 1 if it was not.
 */
int mq_roll_sign(const struct mq_roll *roll, const struct mq_candidate *node,
    struct mq_error *e);
int mq_roll_wish(const struct mq_roll *roll, const char *node, int64_t lease,
    struct mq_error *e);

/* Publish a node's problem in etcd, on that lease. */
int mq_roll_put_health(const struct mq_roll *roll, const char *name,
    const struct mq_health *health, int64_t lease, struct mq_error *e);

/* The node's health as last read or set; healthy if nothing is known.  Setting
 * it changes only this copy of the roll. */
const struct mq_health *mq_roll_health(const struct mq_roll *roll,
    const char *name);
void mq_roll_set_health(struct mq_roll *roll, const char *name,
    const struct mq_health *health);

/* These return NULL if there is none. */
const struct mq_candidate *mq_roll_node(const struct mq_roll *roll,
    const char *name);
const struct mq_set_entry *mq_set_find(const struct mq_record_of_group *group,
    const char *name);

/* Add a member, if there is room, or give it another life. */
void mq_set_put(struct mq_record_of_group *group, const char *name,
    uint64_t life);
void mq_set_remove(struct mq_record_of_group *group, const char *name);

#endif
