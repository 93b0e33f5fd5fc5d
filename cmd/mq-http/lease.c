/* Leasing messages.  The member lasts for one request, and its leases for as
 * long as was asked. */
#include "base/text.h"
#include "cli/diagnostics.h"
#include "message_writer.h"
#include "params.h"
#include "routes.h"

#define JOBS_MAX 10000
#define LEASE_US (30 * MQ_SECOND)
#define ATTEMPTS 5

struct leasing {
	struct mq_consumer_options options;
	const char *topic;
	struct mq_buf tags, headers;
	size_t left;
	int64_t deadline_us;
	struct spout spout;
	struct mq_buf returns; /* struct mq_outcome, for each job taken */
};

static int
prepare(struct exchange *x, struct leasing *l, struct mq_error *e)
{
	struct mq_consumer_options *const o = &l->options;
	struct asking a = { x, .e = e };
	const int64_t wait_us = ask_duration(&a, "wait", 0, WAIT_MAX_US, 0);

	*o = (struct mq_consumer_options){ &l->topic, 1, .until_us = MQ_NEVER,
		.follow = wait_us > 0, .group = x->name,
		.cancel_fd = x->cancel_fd, .way = MQ_BY_LEASE };
	(void)ask_needed(&a, "topic");
	l->topic = ask_pattern(&a, "topic");
	l->left = (size_t)ask_number(&a, "max", 1, JOBS_MAX, 1);
	l->deadline_us = mq_clock_steady_us() + wait_us;
	o->queue = ask_queue(&a);
	o->filter = ask_filter(&a, &l->tags, &l->headers);
	o->lease_us = ask_duration(&a, "lease", MQ_MS, MQ_NEVER, LEASE_US);
	o->attempts = (uint32_t)ask_number(&a, "attempts", 1, MQ_ATTEMPTS_MAX,
	    ATTEMPTS);
	return a.failed ? -1 : mq_name_check("group", x->name, e);
}

/* Returns how many it has added to the reply. */
static int
take(struct leasing *l, struct mq_consumer *consumer, struct mq_error *e)
{
	const struct mq_job *jobs;
	const int count = mq_take_jobs(consumer, l->left, l->left, &jobs, e);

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
		if (spout_add_message(&l->spout, &message, e) == -1)
			return -1;
	}
	return mq_buf_check(&l->returns, e) == -1 ? -1 : count;
}

static int
gather(struct mq *mq, struct leasing *l, struct mq_consumer *consumer,
    struct mq_error *e)
{
	while (l->left > 0) {
		const int count = check_wanted(l->spout.exchange, e) == -1 ?
		    -1 :
		    take(l, consumer, e);

		if (count == -1)
			return -1;
		if (count > 0 || mq_consumer_supply(consumer) == MQ_MORE)
			continue;
		if (l->returns.size > 0 || mq_consumer_finished(consumer) ||
		    mq_clock_steady_us() >= l->deadline_us)
			break;
		if (await_news(mq, consumer, l->deadline_us, e) == -1)
			return -1;
	}
	return l->returns.size > 0 ? check_wanted(l->spout.exchange, e) : 0;
}

/* A reply that failed was not whole, so no client can have trusted it. */
static void
give_back(struct mq *mq, const struct leasing *l)
{
	struct mq_error e;

	if (l->returns.size > 0 &&
	    mq_settle(mq, MQ_BUF_ITEMS(&l->returns, struct mq_outcome),
		MQ_BUF_COUNT(&l->returns, struct mq_outcome), MQ_FLUSH_NONE,
		&e) == -1)
		mq_reportf("group %s: leases are left to run out: %s",
		    l->options.group, e.what);
}

static int
lease(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct leasing l = { .spout = { x, .type = TYPE_ROWS } };
	struct mq_consumer *consumer;
	int rc = prepare(x, &l, e);

	if (rc == 0 &&
	    (rc = mq_consumer_open(mq, &l.options, &consumer, e)) == 0) {
		rc = gather(mq, &l, consumer, e);
		mq_consumer_close(consumer);
	}
	if (rc == -1 || (rc = spout_finish(&l.spout, e)) == -1)
		give_back(mq, &l);
	spout_free(&l.spout);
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
