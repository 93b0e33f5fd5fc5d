/*
 * Subscriptions.  Each has its own thread (subscription_thread.c), which does
 * all the work that needs the store.
 */
#ifndef STOMP_SUBSCRIPTION_H
#define STOMP_SUBSCRIPTION_H

#include "session.h"

enum ack_mode {
	AUTO,
	CUMULATIVE,
	INDIVIDUAL
};

/* A message that is being sent to the client, or is waiting for ACK or NACK. */
struct inflight {
	struct mq_id id;
	struct mq_lease lease; /* only in a group */
	uint32_t attempt;
	uint64_t end; /* where its frame ends in the connection's output */
	bool acked;
	enum mq_verdict verdict;
};

struct stomp_subscription {
	struct stomp_session *session;
	LIST_ENTRY(stomp_subscription) entry;
	uint64_t number; /* unique within the session; never reused */
	char *id;
	char topic[MQ_NAME_MAX + 1];
	char group[MQ_NAME_MAX + 1]; /* empty for a non-durable /topic/ */
	bool durable;
	enum version version;
	enum ack_mode mode;
	size_t prefetch;
	struct mq_buf tags, key;
	bool has_key;
	struct mq_buf head; /* the start of every MESSAGE frame */
	pthread_t thread;
	int wake_fd;

	/* The connection's lock protects the remaining fields. */
	struct mq_buf inflight; /* struct inflight, in the order sent */
	enum {
		RUNNING,
		HALTED, /* queues no more messages */
		ENDING
	} stage;
	bool abandoned;	     /* the client left without DISCONNECT */
	bool watches_output; /* wake the thread when output is written */
	bool has_acks;	     /* there are acks that the thread has not seen */
	bool must_flush;     /* a RECEIPT waits for the acks to be flushed */
	bool caught_up;	     /* open with all acks stored, or ended */
	bool ended;
};

/* An ACK or a NACK. */
struct ack {
	uint64_t number; /* of the subscription */
	struct mq_id id;
	enum mq_verdict verdict;
};

int subscribe(struct stomp_session *s, const struct frame *f,
    struct mq_error *e);
int unsubscribe(struct stomp_session *s, const struct frame *f,
    struct mq_error *e);
int subscriptions_end(struct stomp_session *s, bool abandoned,
    struct mq_error *e);

/* Stop all of the session's subscriptions from queueing more messages. */
void subscriptions_halt(struct stomp_session *s);

/* The connection's progress callback: wake threads that wait for output. */
void subscriptions_on_output(void *arg);

/* ack.c.  An ack for a message that is not in flight has no effect; ack_applies
 * tells whether it is.  ack_submit passes the ack to the subscription's
 * thread. */
int ack_parse(struct stomp_session *s, const struct frame *f, struct ack *a,
    struct mq_error *e);
bool ack_applies(struct stomp_session *s, const struct ack *a);
void ack_submit(struct stomp_session *s, const struct ack *a, bool has_receipt);

/* Wait until the submitted acks are stored, and flushed if they have a
 * receipt. */
int acks_await(struct stomp_session *s, struct mq_error *e);

/* durable.c.  Set group to the group of the durable subscription that the frame
 * names, or to "" if it names none.  Pass a NULL topic if it is not known. */
int durable_name(const struct stomp_session *s, const struct frame *f,
    const char *topic, char group[MQ_NAME_MAX + 1], struct mq_error *e);

/* Start the group at the topic's end, unless it already has a cursor there. */
int durable_begin(const struct stomp_subscription *sub, struct mq_error *e);
int durable_delete(struct stomp_session *s, const char *group,
    struct mq_error *e);

/* subscription_thread.c */
void *subscription_thread_run(void *arg);
void subscription_thread_wake(const struct stomp_subscription *sub);

#endif
