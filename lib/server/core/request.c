/* The one place where clients' operations reach the store. */
#include "async/async.h"
#include "server/core/internal.h"

static bool
changes_store(const struct mq_op *op)
{
	return op->type < MQ_OP_FLUSH || op->type == MQ_OP_LEASE ||
	    op->type == MQ_OP_COMMIT;
}

void
mq_request_forward(struct mq_request *request, const struct mq_error *refusal)
{
	struct mq_async *const async = request->internal.server->async;

	request->internal.submitted = true;
	request->internal.server->requests_due_us = 0;
	if (refusal != NULL)
		mq_submit_refused(async, &request->op, refusal);
	else
		mq_submit(async, &request->op);
}

static int
check(const struct mq_server *server, const struct mq_request *request,
    struct mq_error *e)
{
	if (server->config->read_only && changes_store(&request->op))
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: the server is read-only");
	return request->connection == NULL ?
	    0 :
	    mq_login_check(request->connection, e);
}

void
mq_request_submit(struct mq_server *server, struct mq_request *request)
{
	struct mq_connection *const c = request->connection;
	struct mq_op *const op = &request->op;
	struct mq_error e;

	request->internal.server = server;
	request->internal.bytes = request->bytes;
	request->internal.counted = mq_op_is_write(op) || op->deadline_us == 0;
	request->internal.submitted = false;
	server->requests++;
	server->memory.used += request->bytes;
	if (c != NULL) {
		op->rights = c->login.rights;
		c->requests++;
		c->counted_requests += request->internal.counted;
		c->request_bytes += request->bytes;
	}
	if (check(server, request, &e) == -1)
		mq_request_forward(request, &e);
	else if (c != NULL && c->login.user != NULL && mq_op_is_write(op))
		mq_storage_quota_submit(request);
	else
		mq_request_forward(request, NULL);
}

void
mq_request_cancel(struct mq_request *request)
{
	struct mq_server *const server = request->internal.server;

	if (server == NULL || !request->internal.submitted)
		return;
	mq_cancel(server->async, &request->op);
	server->requests_due_us = 0;
}

static void
finish(struct mq_server *server, struct mq_request *request,
    const struct mq_error *failure)
{
	struct mq_connection *const c = request->connection;

	request->internal.server = NULL;
	server->requests--;
	server->memory.used -= request->internal.bytes;
	if (c != NULL) {
		c->requests--;
		c->counted_requests -= request->internal.counted;
		c->request_bytes -= request->internal.bytes;
		mq_connection_touch(c);
	}
	request->done(request, failure);
}

/* A callback may submit again.  The count is limited so that a client that
 * always does cannot hold up the turn. */
void
mq_requests_complete(struct mq_server *server)
{
	struct mq_error e;
	struct mq_op *op;
	int rc;

	server->requests_due_us = server->async == NULL ? MQ_NEVER : 0;
	for (size_t left = 2 * server->requests + 8;
	     server->async != NULL && left > 0; left--) {
		if ((rc = mq_complete(server->async, &op, &e)) == 0) {
			server->requests_due_us = mq_poll_due(server->async);
			return;
		}
		finish(server, MQ_CONTAINER(op, struct mq_request, op),
		    rc == -1 ? &e : NULL);
	}
}
