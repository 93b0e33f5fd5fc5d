/* A session is a handle on the store that one read or one consumer has to
 * itself, because a connection can hold only one long poll.  A thread of the
 * pool takes a session one step at a time, and no step waits for messages.
 * Between steps the session is parked, with its descriptors in the engine's
 * epoll. */
#ifndef MQ_API_NETWORK_SESSION_H
#define MQ_API_NETWORK_SESSION_H

#include "api/network/engine.h"

struct mq_network_session;

struct mq_session_wait {
	RB_ENTRY(mq_session_wait) link;
	int64_t due_us;
	struct mq_network_session *session;
};

struct mq_network_session {
	struct mq_pool_job job;
	struct mq_network *network;
	struct mq *mq; /* NULL until the first step */

	/* The operation in progress, or NULL.  It may be waiting for the end of
	 * a step that does something else. */
	struct mq_op *op;
	bool running, parked;
	bool has_spare; /* the handle is from an earlier session, and unused */

	/* For a step: the operation that it works on, and whether that may
	 * wait for messages. */
	struct mq_op *step_op;
	bool may_wait;

	/* From a step: whether the operation has nothing yet, and if so what to
	 * wait for.  While the server is unreachable, the deadline does not end
	 * the wait, since nobody knows that there is nothing to return. */
	bool waits;
	enum mq_wait_state wait_state;
	struct mq_wait_set set;
	struct mq_session_wait wait;

	/* For a member that is leaving its group. */
	LIST_ENTRY(mq_network_session) leaving;
	const char *group;
};

/* Allocate a zeroed struct that starts with a session.  Returns NULL if memory
 * runs out. */
void *mq_network_session_new(struct mq_network *n, size_t size);

/* Free it, and keep its handle for another session.  A step must have called
 * mq_network_session_settle. */
void mq_network_session_free(struct mq_network_session *s);

/* For a step: end the handle's long poll, and close the handle if it is of no
 * further use. */
void mq_network_session_settle(struct mq_network_session *s);

/* For a step that has failed with *e: settle the session.  Returns true, once,
 * if the step should be tried again, because the handle was one for a store
 * that has since been replaced. */
bool mq_network_session_renew(struct mq_network_session *s,
    const struct mq_error *e);

/* Have the pool call job.run, for the session's operation if it has one. */
void mq_network_session_step(struct mq_network_session *s);

/* After a step for the operation: finish it and return true, or let it wait. */
bool mq_network_session_resolve(struct mq_network_session *s,
    const struct mq_error *failure);

/* consumer.c: take an operation of a consumer. */
void mq_network_consume(struct mq_network *n, struct mq_op *op);

/* Let the operations that waited for a member to leave go on. */
void mq_network_has_left(struct mq_network_session *s);

#endif
