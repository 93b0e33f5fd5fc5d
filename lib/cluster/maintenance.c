/* Garbage collection, checking, dumping and indexing for a cluster.  Each runs
 * on the primary of one broker group after another. */
#include <errno.h>

#include "base/io.h"
#include "cluster/cluster.h"

#define INDEX_US (10 * MQ_SECOND)

struct maintenance {
	const struct mq_gc_options *options;
	struct mq_gc_report *report;
	const struct mq_observer *observer;
	bool repair, damaged;
};

static int
gc_broker_group(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	const struct maintenance *const maintenance = arg;
	struct mq_gc_report *const sum = maintenance->report;
	struct mq_gc_report own = { 0 };
	const int rc = mq_gc(broker_group->mq, maintenance->options, &own, e);

	sum->segments += own.segments;
	sum->bytes_before += own.bytes_before;
	sum->bytes_after += own.bytes_after;
	mq_buf_add_bytes(&sum->topics, mq_buf_bytes(&own.topics));
	mq_buf_free(&own.topics);
	return rc == -1 ? -1 : mq_buf_check(&sum->topics, e);
}

static int
expiry_order(const void *left, const void *right)
{
	const struct mq_gc_topic *const a = left, *const b = right;

	return strcmp(a->name, b->name);
}

static void
add_expiry(void *into, const void *row)
{
	struct mq_gc_topic *const sum = into;
	const struct mq_gc_topic *const topic = row;

	sum->messages += topic->messages;
	sum->bytes += topic->bytes;
}

int
mq_cluster_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e)
{
	const int rc = mq_cluster_visit(mq_cluster_of(mq), gc_broker_group,
	    &(struct maintenance){ options, .report = report }, e);

	mq_rows_fold(&report->topics, sizeof(struct mq_gc_topic), expiry_order,
	    add_expiry);
	return rc;
}

static int
check_broker_group(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct maintenance *const maintenance = arg;
	const int rc = mq_check(broker_group->mq, maintenance->repair, e);

	if (rc == 1)
		mq_notice(maintenance->observer,
		    "that damage is on broker group %s", broker_group->broker);
	maintenance->damaged |= rc == 1;
	return rc;
}

int
mq_cluster_check(struct mq *mq, bool repair, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct maintenance maintenance = { .observer = &c->options.observer,
		.repair = repair };

	return mq_cluster_visit(c, check_broker_group, &maintenance, e) == -1 ?
	    -1 :
	    maintenance.damaged;
}

int
mq_cluster_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_buf broker_groups = { 0 };
	int rc = mq_cluster_broker_groups(c, &broker_groups, e);

	if (rc == 0 && mq_broker_groups_count(&broker_groups) > 1)
		rc = mq_refuse(e, EX_USAGE,
		    "%s: each broker group has a log of its own; give the address of a node, which mq-stat lists",
		    c->options.store);
	if (rc == 0 &&
	    (rc = mq_broker_group_connect(c,
		 mq_broker_groups_at(&broker_groups, 0), e)) == 0)
		rc = mq_dump(mq_broker_groups_at(&broker_groups, 0)->mq, emit,
		    arg, e);
	mq_buf_free(&broker_groups);
	return rc;
}

static int
index_broker_group(void *rebuild, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	return mq_index(broker_group->mq, *(const bool *)rebuild, e);
}

int
mq_cluster_index(struct mq *mq, bool rebuild, struct mq_error *e)
{
	return mq_cluster_visit(mq_cluster_of(mq), index_broker_group, &rebuild,
	    e);
}

/* A broker group that is down is skipped, and is indexed when it is back. */
int
mq_cluster_index_follow(struct mq *mq, struct mq_error *e)
{
	do
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + INDEX_US);
	while (mq_cluster_index(mq, false, e) == 0 || e->code == EHOSTDOWN);
	return -1;
}
