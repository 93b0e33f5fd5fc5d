/*
 * Subscriptions.  One that has a group is a subscriber of the core's tracker,
 * and any other has a reader.
 */
#ifndef STOMP_SUBSCRIPTION_H
#define STOMP_SUBSCRIPTION_H

#include "server/core/reader.h"
#include "session.h"

enum ack_mode {
	AUTO,
	CUMULATIVE,
	INDIVIDUAL
};

/* A message that has been sent, and is not acknowledged yet. */
struct delivery {
	uint64_t tag;
	bool ended;
	union {
		struct mq_id id;
		uint64_t end; /* with AUTO: where it ends in the output */
	};
};

struct subscription {
	struct session *session;
	LIST_ENTRY(subscription) entry;
	uint64_t number; /* unique within the session; never reused */
	char topic[MQ_NAME_MAX + 1];
	char group[MQ_NAME_MAX + 1]; /* empty for a non-durable /topic/ */
	bool durable;
	enum ack_mode mode;
	size_t prefetch;
	struct mq_buf tags, key;
	bool has_key;
	struct mq_buf head; /* the start of every MESSAGE frame */
	size_t bytes;	    /* counted against --max-memory */
	bool ended;	    /* it remains only for auto_ack.c */
	struct mq_task task;

	/* For deliveries.c. */
	struct mq_subscriber *subscriber;
	struct mq_reader *reader;
	bool opened;
	bool full; /* the reader has stopped at the prefetch limit */
	struct {
		struct mq_buf all; /* struct delivery, in the order sent */
		size_t oldest;	   /* index of the first that has not ended */
		size_t count;	   /* of those that have not ended */
		size_t bytes;	   /* counted against --max-memory */
	} deliveries;
	uint64_t last_tag;
	uint64_t missed; /* expired messages that have been reported */

	/* For auto_ack.c. */
	struct mq_timer timer;
	uint64_t added, confirmed; /* output when the timer last expired */
	uint64_t checked;	   /* output when the kernel was last asked */

	char id[];
};

/* subscription.c */

int subscribe(struct session *s, const struct frame *f, struct mq_error *e);
int unsubscribe(struct session *s, const struct frame *f, struct mq_error *e);
struct subscription *subscription_find(const struct session *s, const char *id);

/* End it at the client's request, adding its last acks to the batch. */
void subscription_end(struct subscription *sub, bool has_receipt);
void subscription_free(struct subscription *sub);

/* deliveries.c */

/* Open the reader or subscriber, and then resume the session. */
int deliveries_start(struct subscription *sub, struct mq_error *e);

/* The tag of the oldest delivery of this message, or 0 if there is none. */
uint64_t deliveries_find(const struct subscription *sub,
    const struct mq_id *id);

/* As mq_subscriber_acknowledge, also for a subscription without a group. */
void deliveries_end(struct subscription *sub,
    const struct mq_delivery_verdict *verdict, struct mq_acks *acks);

/* Close the reader or subscriber.  deliveries_close is for a connection that
 * has closed, for this reason or with NULL. */
void deliveries_stop(struct subscription *sub);
void deliveries_close(struct subscription *sub, const struct mq_error *why);

/* auto_ack.c */

/* Call these for a group's subscription with ack:auto, after it has sent
 * messages and when its connection has closed. */
void auto_ack_sent(struct subscription *sub);
void auto_ack_close(struct subscription *sub, const struct mq_error *why);

/* Pause the session until it is clear how the client has closed its socket. */
void auto_ack_input_ended(struct session *s);

/* ack.c.  An ack for a message that the client does not hold has no effect. */

/* An ACK or a NACK. */
struct ack {
	uint64_t number; /* of the subscription */
	struct mq_id id;
	enum mq_verdict verdict;
};

int ack_parse(struct session *s, const struct frame *f, struct ack *a,
    struct mq_error *e);
bool ack_applies(const struct session *s, const struct ack *a);

/* End the deliveries that the ack covers, and add it to the batch. */
void ack_apply(struct session *s, const struct ack *a);

/* durable.c */

/* Set group to the group of the durable subscription that the frame names, or
 * to "" if it names none.  Pass a NULL topic if it is not known. */
int durable_name(const struct session *s, const struct frame *f,
    const char *topic, char group[MQ_NAME_MAX + 1], struct mq_error *e);

/* Start the group at the topic's end, unless it already has a cursor there, and
 * then call deliveries_start. */
int durable_start(struct subscription *sub, struct mq_error *e);

/* Delete the group, and make the session wait for that. */
int durable_delete(struct session *s, const char *group, struct mq_error *e);

#endif
