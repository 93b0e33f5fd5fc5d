/*
 * The route that leases messages.  The request is a subscriber only until it is
 * answered, but its leases last as long as the client asked.
 */
#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "message_writer.h"
#include "params.h"
#include "routes.h"
#include "server/core/tracker.h"

#define JOBS_MAX 10000
#define LEASE_US (30 * MQ_SECOND)
#define ATTEMPTS 5

/* A write that gives the leases back.  It may outlive the exchange. */
struct returns {
	struct mq_request request;
	struct mq_server *server;
	struct mq_buf outcomes;
	char group[MQ_NAME_MAX + 1];
};

struct lease_request {
	struct mq_consumer_options options;
	const char *topic;
	struct mq_buf tags, headers;
	size_t left;
	int64_t deadline_us;
	struct message_writer writer;
	struct mq_subscriber *subscriber;
	bool caught_up;
	struct returns *returns; /* NULL until a message is leased */
};

static int
parse_request(struct exchange *x, struct lease_request *l, struct mq_error *e)
{
	struct mq_consumer_options *const o = &l->options;
	struct params a = { x, .e = e };
	const int64_t wait_us = param_duration(&a, "wait", 0, WAIT_MAX_US, 0);

	*o = (struct mq_consumer_options){ &l->topic, 1, .until_us = MQ_NEVER,
		.follow = wait_us > 0, .group = x->name, .cancel_fd = -1,
		.sharing = MQ_BY_LEASE };
	(void)param_required(&a, "topic");
	l->topic = param_pattern(&a, "topic");
	l->left = (size_t)param_number(&a, "max", 1, JOBS_MAX, 1);
	l->deadline_us = mq_server_now(x->server) + wait_us;
	o->queue = param_queue(&a);
	o->filter = param_filter(&a, &l->tags, &l->headers);
	o->lease_us = param_duration(&a, "lease", MQ_MS, MQ_NEVER, LEASE_US);
	o->attempts = (uint32_t)param_number(&a, "attempts", 1, MQ_ATTEMPTS_MAX,
	    ATTEMPTS);
	return a.failed ? -1 : mq_name_check("group", x->name, e);
}

static int
lease_more(struct exchange *x, struct mq_error *e)
{
	const struct lease_request *const l = x->state;

	(void)e;
	mq_subscriber_set_prefetch(l->subscriber, l->left);
	return 0;
}

/* End the reply, or wait for the subscriber's next call. */
static int
await_jobs(struct exchange *x, struct mq_error *e)
{
	struct lease_request *const l = x->state;

	if (l->left == 0 ||
	    (l->caught_up &&
		(l->returns != NULL ||
		    mq_server_now(x->server) >= l->deadline_us))) {
		/* The reply may yet have to wait for the quota. */
		mq_subscriber_close(l->subscriber);
		l->subscriber = NULL;
		return writer_finish(&l->writer, e);
	}
	if (exchange_is_stopping(x))
		return refuse_stopping(e);
	if (l->caught_up)
		return exchange_wait(x, l->deadline_us, await_jobs);
	if (writer_pause(&l->writer, e) == -1)
		return -1;
	if (exchange_has_room(x))
		return lease_more(x, e);
	mq_subscriber_set_prefetch(l->subscriber, 0);
	return exchange_await_room(x, lease_more, e);
}

static int
add_jobs(struct exchange *x, const struct mq_job *jobs, size_t count,
    struct mq_error *e)
{
	struct lease_request *const l = x->state;

	if (l->returns == NULL &&
	    (l->returns = calloc(1, sizeof(*l->returns))) == NULL)
		return mq_fail(e, errno, "lease messages");
	for (size_t i = 0; i < count; i++) {
		struct mq_outcome outcome = { jobs[i].lease,
			.verdict = MQ_RETURN };

		outcome.lease.group = l->returns->group;
		mq_buf_add(&l->returns->outcomes, &outcome, sizeof(outcome));
	}
	l->left -= count;
	exchange_hold(x, FOR_BODY, l->returns->outcomes.size);
	for (size_t i = 0; i < count; i++) {
		struct mq_message message = jobs[i].message;
		char receipt[MQ_RECEIPT_SIZE];

		mq_receipt_format(&jobs[i].lease, receipt);
		message.receipt = receipt;
		if (writer_add_message(&l->writer, &message, e) == -1)
			return -1;
	}
	return mq_buf_check(&l->returns->outcomes, e);
}

static void
on_deliver(void *x, const struct mq_job *jobs, size_t count, uint64_t first_tag)
{
	struct mq_error e;

	(void)first_tag;
	exchange_resume(x, await_jobs,
	    add_jobs(x, jobs, count, &e) == -1 ? &e : NULL);
}

static void
on_failed(void *x, const struct mq_error *why)
{
	exchange_resume(x, NULL, why);
}

static void
on_caught_up(void *arg)
{
	struct exchange *const x = arg;
	struct lease_request *const l = x->state;

	l->caught_up = true;
	exchange_resume(x, await_jobs, NULL);
}

static void
returned(struct mq_request *request, const struct mq_error *failure)
{
	struct returns *const r = MQ_CONTAINER(request, struct returns,
	    request);

	if (failure != NULL) {
		struct mq_error e = *failure;

		mq_error_prefix(&e, "leases are left to run out");
		mq_server_log(r->server, r->group, e.what);
	}
	mq_buf_free(&r->outcomes);
	free(r);
}

/* Give the leases back unless the reply is complete.  Otherwise the client
 * cannot have relied on it. */
static void
lease_close(struct exchange *x)
{
	struct lease_request *const l = x->state;
	struct returns *const r = l->returns;

	mq_subscriber_close(l->subscriber);
	writer_free(&l->writer);
	mq_buf_free(&l->tags);
	mq_buf_free(&l->headers);
	if (r == NULL)
		return;
	if (x->answered && !x->failed) {
		returned(&r->request, NULL);
		return;
	}
	r->server = x->server;
	(void)strlcpy(r->group, x->name, sizeof(r->group));
	r->request = (struct mq_request){
		{ MQ_OP_ACK,
		    .ack = { MQ_BUF_ITEMS(&r->outcomes, struct mq_outcome),
			MQ_BUF_COUNT(&r->outcomes, struct mq_outcome) },
		    .flush = MQ_FLUSH_NONE },
		returned, .bytes = r->outcomes.size
	};
	mq_request_submit(x->server, &r->request);
}

int
route_lease(struct exchange *x, struct mq_error *e)
{
	static const struct state_type type = { sizeof(struct lease_request),
		.close = lease_close };
	static const struct mq_subscriber_calls calls = { on_deliver, on_failed,
		.caught_up = on_caught_up };
	struct lease_request *const l = exchange_state(x, &type, e);

	if (l == NULL || parse_request(x, l, e) == -1)
		return -1;
	l->writer = (struct message_writer){ x, .type = TYPE_ROWS };
	l->subscriber = mq_subscriber_open(x->connection,
	    &(struct mq_subscriber_options){
		l->options, l->left, .untracked = true },
	    &calls, x, e);
	return l->subscriber == NULL ? -1 : 0;
}
