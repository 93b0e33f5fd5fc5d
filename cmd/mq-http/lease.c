/*
 * The route that leases messages.  The group member exists for only one
 * request, but its leases last as long as the client asked.
 */
#include "base/text.h"
#include "cli/diagnostics.h"
#include "message_writer.h"
#include "params.h"
#include "routes.h"

#define JOBS_MAX 10000
#define LEASE_US (30 * MQ_SECOND)
#define ATTEMPTS 5

struct lease_request {
	struct mq_consumer_options options;
	const char *topic;
	struct mq_buf tags, headers;
	size_t left;
	int64_t deadline_us;
	struct message_writer writer;
	struct mq_buf returns; /* a struct mq_outcome to return each lease */
};

static int
parse_request(struct exchange *x, struct lease_request *l, struct mq_error *e)
{
	struct mq_consumer_options *const o = &l->options;
	struct params a = { x, .e = e };
	const int64_t wait_us = param_duration(&a, "wait", 0, WAIT_MAX_US, 0);

	*o = (struct mq_consumer_options){ &l->topic, 1, .until_us = MQ_NEVER,
		.follow = wait_us > 0, .group = x->name,
		.cancel_fd = x->cancel_fd, .sharing = MQ_BY_LEASE };
	(void)param_required(&a, "topic");
	l->topic = param_pattern(&a, "topic");
	l->left = (size_t)param_number(&a, "max", 1, JOBS_MAX, 1);
	l->deadline_us = mq_clock_steady_us() + wait_us;
	o->queue = param_queue(&a);
	o->filter = param_filter(&a, &l->tags, &l->headers);
	o->lease_us = param_duration(&a, "lease", MQ_MS, MQ_NEVER, LEASE_US);
	o->attempts = (uint32_t)param_number(&a, "attempts", 1, MQ_ATTEMPTS_MAX,
	    ATTEMPTS);
	return a.failed ? -1 : mq_name_check("group", x->name, e);
}

/* Lease messages and add them to the reply.  Returns how many, or -1. */
static int
lease_batch(struct lease_request *l, struct mq_consumer *consumer,
    struct mq_error *e)
{
	const struct mq_job *jobs;
	const int count = mq_lease_jobs(consumer, l->left, l->left, &jobs, e);

	for (int i = 0; i < count; i++) {
		struct mq_outcome outcome = { jobs[i].lease,
			.verdict = MQ_RETURN };

		outcome.lease.group = l->options.group;
		mq_buf_add(&l->returns, &outcome, sizeof(outcome));
		l->left--;
	}
	for (int i = 0; i < count; i++) {
		struct mq_message message = jobs[i].message;
		char receipt[MQ_RECEIPT_SIZE];

		mq_receipt_format(&jobs[i].lease, receipt);
		message.receipt = receipt;
		if (writer_add_message(&l->writer, &message, e) == -1)
			return -1;
	}
	return mq_buf_check(&l->returns, e) == -1 ? -1 : count;
}

static int
lease_messages(struct mq *mq, struct lease_request *l,
    struct mq_consumer *consumer, struct mq_error *e)
{
	while (l->left > 0) {
		const int count = check_cancelled(l->writer.exchange, e) == -1 ?
		    -1 :
		    lease_batch(l, consumer, e);

		if (count == -1)
			return -1;
		if (count > 0 || mq_consumer_fetch_state(consumer) == MQ_MORE)
			continue;
		if (l->returns.size > 0 || mq_consumer_finished(consumer) ||
		    mq_clock_steady_us() >= l->deadline_us)
			break;
		if (await_messages(mq, consumer, l->deadline_us, e) == -1)
			return -1;
	}
	return l->returns.size > 0 ? check_cancelled(l->writer.exchange, e) : 0;
}

/* Return the leases after a failure.  The reply was incomplete, so the client
 * cannot have relied on it. */
static void
return_leases(struct mq *mq, const struct lease_request *l)
{
	struct mq_error e;

	if (l->returns.size > 0 &&
	    mq_acknowledge(mq, MQ_BUF_ITEMS(&l->returns, struct mq_outcome),
		MQ_BUF_COUNT(&l->returns, struct mq_outcome), MQ_FLUSH_NONE,
		&e) == -1)
		mq_reportf("group %s: leases are left to run out: %s",
		    l->options.group, e.what);
}

static int
lease(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct lease_request l = { .writer = { x, .type = TYPE_ROWS } };
	struct mq_consumer *consumer;
	int rc = parse_request(x, &l, e);

	if (rc == 0 &&
	    (rc = mq_consumer_open(mq, &l.options, &consumer, e)) == 0) {
		rc = lease_messages(mq, &l, consumer, e);
		mq_consumer_close(consumer);
	}
	if (rc == -1 || (rc = writer_finish(&l.writer, e)) == -1)
		return_leases(mq, &l);
	writer_free(&l.writer);
	mq_buf_free(&l.returns);
	mq_buf_free(&l.tags);
	mq_buf_free(&l.headers);
	return rc;
}

int
route_lease(struct exchange *x, struct mq_error *e)
{
	return with_store(x, lease, e);
}
