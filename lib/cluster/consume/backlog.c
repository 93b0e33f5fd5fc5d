/* Reading a backlog from a replica.  The shard remains a consumer of the
 * primary, which decides what it gets.  While it is far behind, it asks the
 * primary only for references to frames, and reads the frames from a
 * replica. */
#include <bsd/stdlib.h>

#include "cluster/consume/shard.h"

/* Distances in the log from the batch being read.  Switch to a replica when the
 * primary's end is FAR_BYTES ahead, and back within NEAR_BYTES of the replica's
 * end. */
#define FAR_BYTES (16 * MQ_MIB)
#define NEAR_BYTES (4 * MQ_MIB)

#define SEARCH_US (100 * MQ_MS) /* between searches for a replica */
#define REPLICA_RETRY_US                                     \
	(10 * MQ_SECOND) /* pause after a replica has failed \
			  */

static size_t
list_upcoming(void *arg,
    struct mq_frame_reference references[MQ_REFERENCES_MAX])
{
	struct mq_remote_consumer *const c = arg;
	const struct mq_arrival *arrival;
	struct mq_error ignored; /* the next fetch reports a lost connection */
	size_t count = 0;

	(void)mq_remote_poll_all(c->handle.remote, &ignored);
	for (size_t i = 0; count < MQ_REFERENCES_MAX &&
	     (arrival = mq_remote_arrival(c, i)) != NULL;
	     i++)
		if (arrival->frame.size > 0)
			references[count++] = arrival->frame;
	return count;
}

static uint64_t
bytes_ahead(const struct mq_node *node, uint64_t position)
{
	return node->end > position ? node->end - position : 0;
}

static bool
can_supply(const struct mq_node *node, uint64_t position)
{
	return !node->primary && !node->silent &&
	    bytes_ahead(node, position) >= FAR_BYTES / 2;
}

/* Choose a suitable replica at random, to spread the readers.  Returns NULL if
 * there is none. */
static const struct mq_node *
choose_replica(const struct mq_route *route, uint64_t position)
{
	const struct mq_node *const nodes = MQ_BUF_ITEMS(&route->nodes,
	    struct mq_node);
	const struct mq_node *chosen = NULL;
	uint32_t seen = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&route->nodes, *nodes); i++)
		if (can_supply(&nodes[i], position) &&
		    arc4random_uniform(++seen) == 0)
			chosen = &nodes[i];
	return chosen;
}

static void
open_replica(struct mq_shard *shard, const struct mq_node *node)
{
	struct mq_cluster *const cluster = shard->owner->cluster;
	struct mq_options options = cluster->options;
	struct mq_error e, ignored;
	struct mq_remote *r;

	options.create = false;
	options.timeout_us = MQ_LATE_US;
	options.store = node->address;
	shard->replica_end = node->end;
	r = mq_remote_make(&options, cluster->options.store, NULL, &e);
	if (r != NULL && mq_remote_try_connecting(r, &e) == 0) {
		r->fail_fast_us = MQ_NEVER;
		shard->replica_fetch.replica = (struct mq *)(void *)r;
		return;
	}
	(void)mq_close((struct mq *)(void *)r, &ignored);
	mq_notice(&options.observer, "%s; reading from the primary", e.what);
	shard->replica_search_us = mq_clock_steady_us() + REPLICA_RETRY_US;
}

static void
look_for_replica(struct mq_shard *shard, uint64_t position)
{
	const struct mq_route *const route =
	    mq_routes_find(shard->owner->cluster->routes,
		shard->broker_group->broker);
	const struct mq_node *node;

	shard->replica_search_us = mq_clock_steady_us() + SEARCH_US;
	if (route != NULL && route->nodes.size > 0 &&
	    bytes_ahead(MQ_BUF_ITEMS(&route->nodes, struct mq_node),
		position) >= FAR_BYTES &&
	    (node = choose_replica(route, position)) != NULL)
		open_replica(shard, node);
}

/* Decide whether the next request asks for frames or references, given the log
 * position read so far.  A consumer that filters by key or header stays on the
 * primary, because a replica would also send the messages that the filter
 * rejects. */
static void
choose_frame_source(struct mq_shard *shard, uint64_t position)
{
	struct mq_remote_consumer *const c = shard->consumer;
	struct mq_replica_fetch *const replica_fetch = &shard->replica_fetch;
	struct mq_error ignored; /* nothing was written to the replica */

	if (c->options.filter.key.data != NULL ||
	    c->options.filter.headers.size > 0)
		return;
	if (replica_fetch->replica == NULL && c->supply == MQ_MORE &&
	    shard->owner->now_us >= shard->replica_search_us)
		look_for_replica(shard, position);
	c->refers = replica_fetch->replica != NULL &&
	    position + NEAR_BYTES < shard->replica_end;
	if (replica_fetch->replica != NULL && !c->refers &&
	    c->batch.packet.type == MQ_FRAME) {
		(void)mq_close(replica_fetch->replica, &ignored);
		replica_fetch->replica = NULL;
	}
}

/* Fetch a batch that arrived as a reference.  The reference is consumed only
 * after its frame has been read, so a failure loses nothing. */
static int
fetch_by_reference(struct mq_shard *shard, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = shard->consumer;
	const struct mq_arrival *const next = mq_remote_arrival(c, 0);
	struct mq_replica_fetch *const replica_fetch = &shard->replica_fetch;
	const bool had_replica = replica_fetch->replica != NULL;
	struct mq_batch taken;
	int rc;

	*batch = (struct mq_batch){ next->span.source, next->span.first_offset,
		next->span.next_offset, .frame = next->frame,
		.bookmark = next->bookmark };
	replica_fetch->primary = shard->broker_group->mq;
	replica_fetch->store_id = c->handle.remote->store_id;
	rc = mq_replica_fetch_open(replica_fetch, batch, list_upcoming, c, e);
	if (had_replica && replica_fetch->replica == NULL)
		shard->replica_search_us = mq_clock_steady_us() +
		    REPLICA_RETRY_US;
	return rc == -1 ? -1 : mq_fetch(mq_shard_inner(shard), &taken, e);
}

int
mq_shard_fetch(struct mq_shard *shard, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = shard->consumer;
	int rc;

	mq_shard_begin_call(shard);
	rc = mq_remote_arrival(c, 0)->frame.size > 0 ?
	    fetch_by_reference(shard, batch, e) :
	    mq_fetch(mq_shard_inner(shard), batch, e);
	if ((rc = mq_shard_end_call(shard, rc, e)) != 1)
		return rc;
	if (batch->frame.size > 0)
		choose_frame_source(shard, batch->frame.position);
	else if (c->batch.packet.type == MQ_FRAME)
		choose_frame_source(shard, c->unpacker.frame.position);
	return 1;
}
