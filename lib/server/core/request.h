/* A client's operations on the store; see mq_submit.h.  The writes that all
 * clients submit in one turn of the loop are stored together. */
#ifndef MQ_SERVER_CORE_REQUEST_H
#define MQ_SERVER_CORE_REQUEST_H

#include "server/core/connection.h"

/* The server's handle on the store.  When one can no longer be used, as after a
 * failed flush or when the store is replaced, the core opens another for new
 * requests.  Consumers stay with the handle that opened them, so their owners
 * hold a reference to it. */
struct mq_server_store;

/* Take a reference to the current handle, which may still have to be opened.
 * Returns NULL if malloc fails. */
struct mq_server_store *mq_server_store_hold(struct mq_server *server);
void mq_server_store_release(struct mq_server_store *store);

/* The handle itself, once a request on it has succeeded. */
struct mq *mq_server_store_handle(const struct mq_server_store *store);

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

	struct mq_server_store *store; /* NULL for the current one */

	struct {
		struct mq_server_store *store;
		TAILQ_ENTRY(mq_request) link;
	} internal;
};

/* Submit a request.  This is where rights and quotas are checked. */
void mq_request_submit(struct mq_server *server, struct mq_request *request);

/* As mq_cancel. */
void mq_request_cancel(struct mq_request *request);

#endif
