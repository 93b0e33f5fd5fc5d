/* A client's operations on the store; see mq_submit.h.  The writes that all
 * clients submit in one turn of the loop are stored together. */
#ifndef MQ_SERVER_CORE_REQUEST_H
#define MQ_SERVER_CORE_REQUEST_H

#include "server/core/connection.h"

/* A request belongs to its caller, who usually embeds it in a larger struct. */
struct mq_request {
	struct mq_op op;

	/* Called once for each submission, with NULL or the error.  It may free
	 * the request or submit it again. */
	void (*done)(struct mq_request *request,
	    const struct mq_error *failure);

	/* The client whose rights, quotas and memory apply.  It is not freed
	 * before done has returned.  With NULL the server acts for itself, or
	 * with the rights that the caller has put in op. */
	struct mq_connection *connection;

	/* The memory that the caller holds for the request until it is done. */
	size_t bytes;

	/* For a write: bytes that the caller will store by other means if it
	 * succeeds.  They count against the user's limit on stored bytes. */
	uint64_t stores_later;

	struct {
		struct mq_server *server; /* NULL unless it is in progress */
		TAILQ_ENTRY(mq_request) link; /* while it waits for a quota */
		size_t bytes;
		bool counted, submitted;
	} internal;
};

/* Submit a request, with the rights of its connection's user.  A FETCH, LEASE
 * or READ with a deadline does not count as in progress for the connection's
 * limits, and does not delay its end. */
void mq_request_submit(struct mq_server *server, struct mq_request *request);

/* As mq_cancel.  It does nothing to a request that is not in progress. */
void mq_request_cancel(struct mq_request *request);

#endif
