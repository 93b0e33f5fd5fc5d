/* A subscription.  Its own thread, in subscription_thread.c, does all that
 * needs the store. */
#ifndef STOMP_SUBSCRIPTION_H
#define STOMP_SUBSCRIPTION_H

#include "session.h"

enum ack_mode {
	AUTO,
	CUMULATIVE,
	INDIVIDUAL
};

/* A message that is on its way to the client, or that awaits its answer. */
struct held {
	struct mq_id id;
	struct mq_lease lease; /* only in a group */
	uint32_t attempt;
	uint64_t end; /* of its frame, in the link's output */
	bool answered;
	enum mq_verdict verdict;
};

struct subscription {
	struct session *session;
	LIST_ENTRY(subscription) link;
	uint64_t number; /* within the session; never used again */
	char *id;
	char topic[MQ_NAME_MAX + 1];
	char group[MQ_NAME_MAX + 1]; /* empty for plain fan-out */
	bool durable;
	enum version version;
	enum ack_mode mode;
	size_t prefetch;
	struct mq_buf tags, key;
	bool has_key;
	struct mq_buf head; /* what each MESSAGE starts with */
	pthread_t thread;
	int wake_fd;

	/* The rest is under the link's lock. */
	struct mq_buf held; /* struct held, in the order sent */
	enum {
		FEEDING,
		HALTED, /* it queues no more */
		ENDING
	} stage;
	bool abandoned;	     /* the client went without a word */
	bool watches_output; /* wake it when that moves */
	bool has_answers;    /* that the thread has not seen */
	bool must_flush;     /* a RECEIPT waits for them */
	bool settled;	     /* it is open, with all answers stored; or ended */
	bool ended;
};

/* An ACK or a NACK. */
struct answer {
	uint64_t number; /* of the subscription */
	struct mq_id id;
	enum mq_verdict verdict;
};

int subscribe(struct session *s, const struct frame *f, struct mq_error *e);
int unsubscribe(struct session *s, const struct frame *f, struct mq_error *e);
int subscriptions_end(struct session *s, bool abandoned, struct mq_error *e);

/* Have them queue no more messages. */
void subscriptions_halt(struct session *s);

/* For the link. */
void subscriptions_note_progress(void *arg);

/* ack.c.  One for a message that is not held does nothing. */
int answer_of(struct session *s, const struct frame *f, struct answer *a,
    struct mq_error *e);
bool answer_applies(struct session *s, const struct answer *a);
void answer_give(struct session *s, const struct answer *a, bool has_receipt);

/* Wait until those that have been given are stored, and those with a receipt
 * flushed. */
int answers_await(struct session *s, struct mq_error *e);

/* durable.c.  The group that the frame names; empty if it names none.  The
 * topic is NULL if it is not known. */
int durable_name(const struct session *s, const struct frame *f,
    const char *topic, char group[MQ_NAME_MAX + 1], struct mq_error *e);

/* Have the group start at the topic's end, unless it has a place there. */
int durable_begin(const struct subscription *sub, struct mq_error *e);
int durable_delete(struct session *s, const char *group, struct mq_error *e);

/* subscription_thread.c */
void *feed_run(void *arg);
void feed_wake(const struct subscription *sub);

#endif
