/* The tracker of deliveries in flight: leased messages that have gone to a
 * subscriber and await its verdict.  It numbers them, keeps each subscriber
 * within its prefetch, renews the leases, and gives them back when the
 * subscriber leaves.
 *
 * Subscribers with the same user and options share one member of the group, so
 * one lease operation serves them all. */
#ifndef MQ_SERVER_CORE_TRACKER_H
#define MQ_SERVER_CORE_TRACKER_H

#include "server/core/connection.h"

struct mq_subscriber;

struct mq_subscriber_calls {
	/* Send these jobs, which are valid only during the call.  Their
	 * delivery tags count up from first_tag; a subscriber's first is 1. */
	void (*deliver)(void *arg, const struct mq_job *jobs, size_t count,
	    uint64_t first_tag);

	/* The subscriber has failed, and can only be closed. */
	void (*failed)(void *arg, const struct mq_error *why);

	/* Optional: the group is joined.  This precedes any delivery. */
	void (*opened)(void *arg);

	/* Optional, called once: a lease operation that began after the
	 * subscriber was opened has found nothing for it. */
	void (*caught_up)(void *arg);
};

struct mq_subscriber_options {
	/* With a group, and sharing by lease or in order.  They are copied,
	 * with all that they point to. */
	struct mq_consumer_options consumer;
	size_t prefetch; /* the most deliveries in flight */

	/* The client takes over the leases, as with receipts.  They are neither
	 * renewed nor given back, and prefetch limits their total. */
	bool untracked;

	/* The error for a dead letter whose subscriber left without a verdict.
	 * It must last as long as the server. */
	const char *abandoned;
};

/* Returns NULL if memory is short. */
struct mq_subscriber *mq_subscriber_open(struct mq_connection *c,
    const struct mq_subscriber_options *options,
    const struct mq_subscriber_calls *calls, void *arg, struct mq_error *e);

/* 0 stops deliveries. */
void mq_subscriber_set_prefetch(struct mq_subscriber *s, size_t prefetch);

/* The lease of a delivery in flight, or NULL. */
const struct mq_lease *mq_subscriber_lease(const struct mq_subscriber *s,
    uint64_t tag);

/* Verdicts on their way to the store, for an MQ_OP_ACK.  It starts as zeros,
 * and may outlive the subscribers. */
struct mq_acks {
	struct mq_buf outcomes; /* struct mq_outcome */
	struct mq_buf groups;	/* copies of the names that they point to */
};

/* A subscriber's verdict. */
struct mq_delivery_verdict {
	uint64_t tag;
	bool cumulative; /* it also covers every earlier delivery */
	enum mq_verdict verdict;

	/* For MQ_RETRY: the delay after a first attempt, as for mq_backoff_us.
	 */
	int64_t backoff_us;
	const char *error; /* for a dead letter; it must outlive the write */
};

/* End the deliveries that the verdict covers, and return how many there were.
 * With acks, the caller must store the outcomes that are added to it.  With
 * NULL, the tracker stores them in this turn, and a failure fails the
 * subscriber. */
size_t mq_subscriber_acknowledge(struct mq_subscriber *s,
    const struct mq_delivery_verdict *verdict, struct mq_acks *acks);
void mq_acks_free(struct mq_acks *acks);

/* Close a subscriber.  Deliveries that are still in flight are offered again at
 * once, and count as an attempt.  A last attempt counts only for the oldest, so
 * that a message that crashes its clients becomes a dead letter, and those
 * prefetched behind it do not.  No callback follows.  It may be called from
 * one, and accepts NULL. */
void mq_subscriber_close(struct mq_subscriber *s);

#endif
