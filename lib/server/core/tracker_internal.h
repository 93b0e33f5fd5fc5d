/* What the tracker's files share.  tracker.c keeps each subscriber's
 * deliveries, and tracker_member.c leases messages and divides them among
 * subscribers. */
#ifndef MQ_SERVER_CORE_TRACKER_INTERNAL_H
#define MQ_SERVER_CORE_TRACKER_INTERNAL_H

#include "server/core/tracker.h"

struct mq_shared_member;

enum mq_subscriber_stage {
	MQ_SUBSCRIBER_JOINING, /* opened is still to be called */
	MQ_SUBSCRIBER_BEHIND,  /* caught_up is still to be called */
	MQ_SUBSCRIBER_RUNNING,
	MQ_SUBSCRIBER_FAILED,
	MQ_SUBSCRIBER_STAGES
};

struct mq_subscriber {
	struct mq_connection *connection;
	const struct mq_subscriber_calls *calls;
	void *arg;
	size_t prefetch;
	bool untracked;
	const char *abandoned;

	/* For tracker.c. */
	struct mq_buf deliveries; /* in the order of their tags */
	size_t oldest;		  /* index of the first that is in flight */
	size_t in_flight;
	size_t reserved;      /* how many in flight --max-memory has allowed */
	bool short_of_memory; /* it has refused more, since the last verdict */
	uint64_t last_tag;
	struct mq_room_waiter room;

	/* For tracker_member.c. */
	struct mq_shared_member *member;
	enum mq_subscriber_stage stage;
	TAILQ_ENTRY(mq_subscriber) stage_link, demand_link;
	size_t demand;	      /* how many messages it would take now */
	uint64_t first_lease; /* the first operation that began after opened */
};

/* In tracker.c. */

/* Tell the member how many messages the subscriber would take now. */
void mq_subscriber_update(struct mq_subscriber *s);

/* Deliver up to count jobs, and return how many.  The subscriber may have been
 * closed by then. */
size_t mq_subscriber_deliver(struct mq_subscriber *s, const struct mq_job *jobs,
    size_t count);

/* Renew the leases in flight, and return whether there are any. */
bool mq_subscriber_renew(struct mq_subscriber *s);

/* In tracker_member.c. */

int mq_shared_member_join(struct mq_subscriber *s,
    const struct mq_consumer_options *options, struct mq_error *e);
void mq_shared_member_leave(struct mq_subscriber *s);
void mq_shared_member_set_demand(struct mq_subscriber *s, size_t demand);
const struct mq_consumer_options *mq_shared_member_options(
    const struct mq_shared_member *m);

/* Store an outcome in this turn. */
void mq_shared_member_store(struct mq_shared_member *m,
    const struct mq_outcome *outcome);

#endif
