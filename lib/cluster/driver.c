/* Opening, flushing and closing a cluster.  The replication operations work
 * only on a single store, and are refused here. */
#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "cluster/consume/consumer.h"
#include "cluster/perform/location.h"

static const struct mq_driver driver = { MQ_DRIVER_TABLE(mq_cluster_) };

/* The servers flush on their own schedule, so the client never has to. */
int64_t
mq_cluster_flush_due(const struct mq *mq)
{
	(void)mq;
	return MQ_NEVER;
}

/* Call a function for every connected broker group, even after a failure.
 * Returns the first error. */
static int
for_each_connected(struct mq_cluster *c, mq_visit_fn *call, struct mq_error *e)
{
	int rc = 0;

	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(&c->broker_groups, i);
		struct mq_error own;

		if (broker_group->mq == NULL ||
		    call(c, broker_group, &own) == 0 || rc == -1)
			continue;
		(void)mq_broker_group_is_down(broker_group, &own);
		*e = own;
		rc = -1;
	}
	return rc;
}

static int
flush_broker_group(void *cluster, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	return mq_shards_flush(cluster, broker_group, e);
}

static int
close_broker_group(void *cluster, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	(void)cluster;
	return mq_close(broker_group->mq, e);
}

int
mq_cluster_flush(struct mq *mq, struct mq_error *e)
{
	return for_each_connected(mq_cluster_of(mq), flush_broker_group, e);
}

int
mq_cluster_close(struct mq *mq, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	int rc = for_each_connected(c, close_broker_group, e);

	if (c->postponed_error.status != 0) {
		*e = c->postponed_error;
		rc = -1;
	}
	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++)
		free(mq_broker_groups_at(&c->broker_groups, i));
	mq_buf_free(&c->broker_groups);
	mq_locations_forget(c);
	if (c->routes != NULL)
		mq_routes_close(c->routes);
	free(mq_unconst(c->options.store));
	free(c);
	return rc;
}

int
mq_cluster_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	struct mq_cluster *const c = calloc(1, sizeof(*c));
	struct mq_error ignored;

	if (c == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	*c = (struct mq_cluster){ &driver, .options = *options,
		.rotation = arc4random() };
	if ((c->options.store = strdup(options->store)) == NULL) {
		(void)mq_fail(e, errno, "open store %s", options->store);
	} else if (mq_routes_open(&c->routes, &c->options, e) == 0) {
		*opened = (struct mq *)(void *)c;
		return 0;
	}
	(void)mq_cluster_close((struct mq *)(void *)c, &ignored);
	return -1;
}

static int
refuse_replication(struct mq *mq, struct mq_error *e)
{
	return mq_refuse(e, EX_CONFIG,
	    "%s: replication is between single stores; give the address of a node, which mq-stat lists",
	    mq_cluster_of(mq)->options.store);
}

int
mq_cluster_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e)
{
	(void)detail;
	(void)description;
	return refuse_replication(mq, e);
}

int
mq_cluster_promote(struct mq *mq, uint64_t term, struct mq_error *e)
{
	(void)term;
	return refuse_replication(mq, e);
}

int
mq_cluster_forget_replica(struct mq *mq, const char *name, struct mq_error *e)
{
	(void)name;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_target_begin(struct mq *mq,
    const struct mq_replica_target_options *options,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	(void)options;
	(void)holding;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_target_write(struct mq *mq,
    const struct mq_replication_chunk *chunk, struct mq_error *e)
{
	(void)chunk;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_target_progress(struct mq *mq, bool flush,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	(void)flush;
	(void)holding;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_source_begin(struct mq *mq,
    const struct mq_replica_source_options *options, struct mq_error *e)
{
	(void)options;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_source_ask(struct mq *mq,
    const struct mq_replica_progress *holding, size_t bytes, int64_t wait_us,
    struct mq_error *e)
{
	(void)holding;
	(void)bytes;
	(void)wait_us;
	return refuse_replication(mq, e);
}

int
mq_cluster_replica_source_next(struct mq *mq,
    struct mq_replication_chunk *chunk, struct mq_error *e)
{
	(void)chunk;
	return refuse_replication(mq, e);
}

int
mq_cluster_read_frames(struct mq *mq,
    const struct mq_frame_reference *references, size_t count,
    struct mq_buf *frames, struct mq_error *e)
{
	(void)references;
	(void)count;
	(void)frames;
	return refuse_replication(mq, e);
}
