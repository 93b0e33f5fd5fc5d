/* Scheduling writes.  Each of a few connections carries one batch of writes at
 * a time, and whatever is submitted meanwhile goes into later batches.
 *
 * Only the first write of a channel is ever in the list of ready ones.  A batch
 * that takes it takes its successors too, which keeps the channel's order.
 *
 * A batch ends when its slowest write does.  So writes share a batch only if
 * they have the same lane: they need as many replicas, from the same broker
 * groups.  A lane that is stalled holds only two of the connections. */
#include <errno.h>
#include <stdlib.h>

#include "api/network/merge.h"
#include "base/checksum.h"
#include "cluster/perform/perform.h"
#include "log/error_codes.h"
#include "wire/operations.h"

#define LANE_CONNECTIONS 2

/* A batch takes no further write once it has this much. */
#define BATCH_WRITES 8192
#define BATCH_BYTES (2 * MQ_MIB)
#define MESSAGE_BYTES 16 /* for the encoding of a message or an outcome */

/* A server flushes async writes by itself, but says so only in a later reply. A
 * connection that is idle for this long asks, so that a loss is reported soon
 * and closing need not reach the server. */
#define CONFIRM_US MQ_SECOND

#define TOPICS_MAX 65536
#define TOPIC_US (10 * MQ_SECOND) /* how long a topic's lane is believed */

/* In place of a number of replicas that is not known. */
#define NEW_TOPIC UINT32_MAX
#define LEASES (UINT32_MAX - 1)
#define OTHER (UINT32_MAX - 2)

struct lane {
	uint32_t replicas;
	uint32_t place; /* a hash of the broker groups, or of a new topic */
};

struct topic {
	struct mq_map_entry entry;
	struct lane lane;
	int64_t due_us;
};

/* A topic whose lane a batch looks up. */
struct lookup {
	const char *topic;
	struct lane lane;
};

struct connection {
	struct mq_pool_job job;
	struct mq_network *network;
	struct mq_merge merge; /* has the handle */
	bool sending;	       /* it has a batch */
	bool busy;	       /* that, or another one's batch is flushing it */

	int64_t confirm_us; /* when to confirm the flush, or MQ_NEVER */

	/* The batch. */
	struct mq_buf writes; /* struct mq_merged_write */
	struct mq_buf lookups;
	size_t bytes;
	struct lane lane;
	bool mixed;	 /* it is of one channel, and has several lanes */
	uint64_t serial; /* of the last operation submitted before it */

	/* The other connections whose writes the batch has to flush first, and
	 * holds meanwhile; a bit for each. */
	uint32_t flushes;
	struct mq_op flush;

	/* If the status is not 0, a handle has failed with unflushed writes,
	 * which had at most this serial number. */
	struct mq_error loss;
	uint64_t lost_serial;
};

struct mq_network_writes {
	struct mq_ops ready;
	struct mq_map topics;
	size_t topic_count;
	struct connection connections[MQ_POOL_SHARE];
};

/* The state of a write that is neither ready nor in a batch. */
static char waiting;

static struct lane
lane_of_topic(struct mq_network_writes *w, const char *name)
{
	const struct topic *const topic = mq_map_find(&w->topics,
	    mq_bytes_of(name));

	return topic != NULL ?
	    topic->lane :
	    (struct lane){ NEW_TOPIC, mq_checksum(0, mq_bytes_of(name)) };
}

static struct lane
lane_of(struct mq_network_writes *w, const struct mq_op *op)
{
	struct lane lane = { OTHER, 0 };

	for (; op != NULL; op = op->with)
		if (op->type == MQ_OP_APPEND) {
			const struct lane own = lane_of_topic(w,
			    op->append.topic);

			if (lane.replicas == OTHER || lane.replicas == LEASES ||
			    own.replicas > lane.replicas)
				lane = own;
		} else if (op->type == MQ_OP_ACK && op->ack.count > 0 &&
		    lane.replicas == OTHER) {
			lane = (struct lane){ LEASES,
				(uint32_t)op->ack.outcomes[0].lease.store };
		}
	return lane;
}

static bool
is_same_lane(struct lane a, struct lane b)
{
	return a.replicas == b.replicas && a.place == b.place;
}

static void
forget_topics(struct mq_network_writes *w)
{
	void *topic;

	while ((topic = mq_map_first(&w->topics)) != NULL)
		mq_map_delete(&w->topics, topic);
	w->topic_count = 0;
}

/* Without memory the topic stays new, and its writes merge with no others. */
static struct topic *
add_topic(struct mq_network_writes *w, const char *name)
{
	struct topic *topic = mq_map_find(&w->topics, mq_bytes_of(name));
	struct lane lane;

	if (topic != NULL)
		return topic;
	if (w->topic_count == TOPICS_MAX)
		forget_topics(w);
	lane = lane_of_topic(w, name);
	if ((topic = mq_map_add(&w->topics, mq_bytes_of(name),
		 sizeof(*topic))) != NULL) {
		topic->lane = lane;
		w->topic_count++;
	}
	return topic;
}

/* A topic that cannot be found keeps the lane that it has. */
static void
look_up(const struct connection *c, struct lookup *lookup)
{
	struct lane *const lane = &lookup->lane;
	const struct mq_location *location;
	struct mq_settings settings;
	struct mq_error ignored;

	if (!c->network->driver->is_cluster) {
		if (mq_topic_settings(c->merge.mq, lookup->topic, &settings,
			&ignored) == 0)
			*lane = (struct lane){
				(uint32_t)settings.value[MQ_SET_REPLICAS], 0
			};
	} else if (mq_location_find(mq_cluster_of(c->merge.mq), lookup->topic,
		       &location, &ignored) == 1) {
		*lane = (struct lane){ location->replicas, 0 };
		for (uint32_t i = 0; i < location->count; i++)
			lane->place = mq_checksum(lane->place,
			    mq_bytes_of(location->homes[i]
					    .broker_group->broker));
	}
}

static void
close_handle(struct connection *c, uint64_t serial)
{
	struct mq_error e;

	if (mq_close(c->merge.mq, &e) == -1) {
		c->loss = e;
		c->lost_serial = serial;
	}
	c->merge.mq = NULL;
}

/* Close a handle that has failed for good, so that the next batch opens
 * another. */
static void
settle(struct connection *c, uint64_t serial)
{
	if (c->merge.mq != NULL &&
	    !c->network->driver->settle(c->merge.mq, false))
		close_handle(c, serial);
}

static struct connection *
connection_at(const struct mq_network *n, size_t index)
{
	return &n->writes->connections[index];
}

static uint32_t
bit_of(const struct connection *c)
{
	return 1U << (c - c->network->writes->connections);
}

static struct mq_merged_write *
write_at(const struct connection *c, size_t index)
{
	return &MQ_BUF_ITEMS(&c->writes, struct mq_merged_write)[index];
}

static size_t
write_count(const struct connection *c)
{
	return MQ_BUF_COUNT(&c->writes, struct mq_merged_write);
}

/* A server flushes the earlier writes of a connection, and knows whether it has
 * lost any of them.  So a channel is flushed on each connection that it
 * used. */
static int
flush_earlier(struct connection *c, struct mq_error *e)
{
	for (size_t i = 0; i < MQ_POOL_SHARE; i++) {
		struct connection *const used = connection_at(c->network, i);
		int rc;

		if ((c->flushes & 1U << i) == 0 ||
		    (used->merge.mq == NULL && c->flush.replicas == 0))
			continue;
		if (mq_network_connect(c->network, &used->merge.mq, true, e) ==
		    -1)
			return -1;
		rc = c->network->driver->perform(used->merge.mq, &c->flush, e);
		settle(used, c->serial);
		if (rc == -1)
			return -1;
	}
	return 0;
}

/* If the batch found at once that its handle's store has been replaced, prepare
 * to send it to the new one. */
static bool
renew(struct connection *c)
{
	const struct mq_error *const e = mq_merge_failure(&c->merge,
	    write_at(c, 0));

	if (e == NULL || e->code != MQ_REPLACED || write_at(c, 0)->op->in_doubt)
		return false;
	for (size_t i = 0; i < write_count(c); i++) {
		struct mq_merged_write *const write = write_at(c, i);

		if (write->op->channel != NULL &&
		    write->op->channel->keeps_store)
			return false;
	}
	close_handle(c, c->serial);
	for (size_t i = 0; i < write_count(c); i++)
		*write_at(c, i) = (struct mq_merged_write){ write_at(c, i)->op,
			.after = write_at(c, i)->after };
	return true;
}

static int
send_writes(struct connection *c, struct mq_error *e)
{
	if (mq_network_connect(c->network, &c->merge.mq, true, e) == -1)
		return -1;
	mq_merge_perform(&c->merge, write_at(c, 0), write_count(c));
	return 0;
}

static int
run_batch(struct mq_pool_job *job, struct mq_error *e)
{
	struct connection *const c = (struct connection *)(void *)job;
	struct lookup *const lookups = MQ_BUF_ITEMS(&c->lookups, struct lookup);

	if (flush_earlier(c, e) == -1)
		return -1;
	if (write_at(c, 0)->op->type == MQ_OP_FLUSH) {
		write_at(c, 0)->finished = true;
		return 0;
	}
	if (send_writes(c, e) == -1 || (renew(c) && send_writes(c, e) == -1))
		return -1;
	for (size_t i = 0;
	     c->merge.outage == 0 && i < MQ_BUF_COUNT(&c->lookups, *lookups);
	     i++)
		look_up(c, &lookups[i]);
	settle(c, c->serial);
	return 0;
}

/* Make the first write of the channel ready, if it was waiting. */
static void
advance(struct mq_network *n, const struct mq_channel *channel)
{
	struct mq_op *op;

	while (channel != NULL && (op = channel->internal.first) != NULL &&
	    op->internal.state == &waiting) {
		op->internal.state = NULL;
		if (!mq_op_skip_if_stopped(n->async, op))
			TAILQ_INSERT_TAIL(&n->writes->ready, op, internal.link);
	}
}

static void
finish(struct mq_network *n, struct mq_op *op, const struct mq_error *failure)
{
	mq_op_finish(n->async, op, failure);
	advance(n, op->channel);
}

/* Fail the writes that have waited for as long as the batch that found their
 * server to be down.  Otherwise each later batch would add a timeout. */
static void
share_outage(const struct connection *c, const struct mq_error *e)
{
	struct mq_network_writes *const w = c->network->writes;
	struct mq_ops rest = TAILQ_HEAD_INITIALIZER(rest);
	struct mq_op *op;

	if (e == NULL ||
	    (e->code != MQ_CONNECTION_LOST && e->code != EHOSTDOWN))
		return;
	while ((op = mq_ops_take(&w->ready)) != NULL)
		if (op->internal.serial <= c->serial &&
		    (e->code == MQ_CONNECTION_LOST ||
			(!c->mixed && is_same_lane(lane_of(w, op), c->lane))))
			finish(c->network, op, e);
		else
			TAILQ_INSERT_TAIL(&rest, op, internal.link);
	TAILQ_CONCAT(&w->ready, &rest, internal.link);
}

/* The connections whose writes op may have to wait for.  A write that has been
 * flushed may still lack replicas. */
static uint32_t
connections_used(const struct mq_op *op)
{
	if (op->channel == NULL)
		return 0;
	return op->type == MQ_OP_FLUSH && op->replicas > 0 ?
	    op->channel->internal.ever_used :
	    op->channel->internal.connections;
}

static bool
must_flush(const struct mq_op *op)
{
	return connections_used(op) != 0 &&
	    (op->flush == MQ_FLUSH_SYNC ||
		(op->type == MQ_OP_FLUSH &&
		    (op->flush != MQ_FLUSH_NONE || op->replicas > 0)));
}

/* Keep track of the connections that may have unflushed writes of the
 * channel. */
static void
note_write(const struct connection *c, const struct mq_op *op, bool succeeded)
{
	struct mq_channel *const channel = op->channel;

	if (channel == NULL)
		return;
	if (succeeded && op->type != MQ_OP_FLUSH)
		channel->internal.ever_used |= bit_of(c);
	if (succeeded && op->flush == MQ_FLUSH_SYNC) {
		channel->internal.connections = 0;
	} else if (succeeded && op->type != MQ_OP_FLUSH) {
		if (channel->internal.connections == 0)
			channel->internal.written_at = op->internal.serial;
		channel->internal.connections |= bit_of(c);
	}
}

static void
finish_batch(struct mq_pool_job *job, const struct mq_error *failure)
{
	struct connection *const c = (struct connection *)(void *)job;
	struct mq_network *const n = c->network;
	const struct lookup *const lookups = MQ_BUF_ITEMS(&c->lookups,
	    struct lookup);
	const struct mq_error *own = failure;

	for (size_t i = 0; i < MQ_BUF_COUNT(&c->lookups, *lookups); i++) {
		struct topic *const topic = add_topic(n->writes,
		    lookups[i].topic);

		if (topic != NULL &&
		    (topic->lane = lookups[i].lane).replicas == NEW_TOPIC)
			topic->due_us = 0;
	}
	for (size_t i = 0; i < write_count(c); i++) {
		struct mq_op *const op = write_at(c, i)->op;

		if (!write_at(c, i)->finished &&
		    mq_op_skip_if_stopped(n->async, op)) {
			advance(n, op->channel);
			continue;
		}
		if (failure == NULL)
			own = mq_merge_failure(&c->merge, write_at(c, i));
		note_write(c, op, own == NULL);
		finish(n, op, own);
	}
	share_outage(c, own);
	for (size_t i = 0; i < MQ_POOL_SHARE; i++)
		if ((c->flushes | bit_of(c)) & 1U << i)
			connection_at(n, i)->busy = false;
	c->sending = false;
	c->confirm_us = mq_clock_steady_us() + CONFIRM_US;
	n->writes_changed = true;
}

static size_t
size_of(const struct mq_op *op)
{
	size_t size = 0;

	for (; op != NULL; op = op->with) {
		const struct mq_op_append *const append = &op->append;

		if (op->type == MQ_OP_ACK)
			size += op->ack.count * 4 * MESSAGE_BYTES;
		if (op->type != MQ_OP_APPEND)
			continue;
		size += append->lines.size;
		for (size_t i = 0;
		     append->lines.data == NULL && i < append->count; i++)
			size += MESSAGE_BYTES + append->messages[i].body.size +
			    append->messages[i].key.size +
			    append->messages[i].headers.size;
	}
	return size;
}

/* The batch has room reserved for its first write only, so this may fail for
 * the others. */
static bool
add_write(struct connection *c, struct mq_op *op, int64_t now_us)
{
	const struct mq_merged_write write = { .op = op };

	if (mq_buf_room(&c->writes, sizeof(write)) == NULL)
		return false;
	mq_buf_add(&c->writes, &write, sizeof(write));
	op->internal.state = NULL;
	c->bytes += size_of(op);
	for (; op != NULL; op = op->with) {
		struct topic *const topic = op->type != MQ_OP_APPEND ?
		    NULL :
		    add_topic(c->network->writes, op->append.topic);

		if (topic == NULL || now_us < topic->due_us)
			continue;
		topic->due_us = now_us + TOPIC_US;
		mq_buf_add(&c->lookups,
		    &(struct lookup){ op->append.topic, topic->lane },
		    sizeof(struct lookup));
	}
	return true;
}

static bool
is_full(const struct connection *c)
{
	return write_count(c) >= BATCH_WRITES || c->bytes >= BATCH_BYTES ||
	    !mq_op_can_merge(write_at(c, 0)->op);
}

/* A write that has to flush its channel's earlier ones can rely on the server
 * for those that go to the same log on the same connection. */
static uint32_t
connections_to_flush(const struct connection *c, const struct mq_op *op)
{
	if (!must_flush(op))
		return 0;
	return op->type == MQ_OP_FLUSH || c->network->driver->is_cluster ?
	    connections_used(op) :
	    connections_used(op) & ~bit_of(c);
}

static const struct mq_error *
loss_of(const struct mq_network *n, const struct mq_op *op)
{
	for (size_t i = 0; must_flush(op) && i < MQ_POOL_SHARE; i++) {
		const struct connection *const c = connection_at(n, i);

		if (op->channel->internal.connections & 1U << i && !c->busy &&
		    c->lost_serial >= op->channel->internal.written_at)
			return &c->loss;
	}
	return NULL;
}

static bool
may_join(const struct connection *c, const struct mq_op *op)
{
	const struct mq_op *const first = write_at(c, 0)->op;

	return mq_op_can_merge(op) && op->replicas == first->replicas &&
	    op->timeout_us == first->timeout_us &&
	    (connections_to_flush(c, op) & ~c->flushes) == 0 &&
	    (!must_flush(op) || loss_of(c->network, op) == NULL);
}

/* Add the writes that follow op in its channel.  While the batch has no other
 * channel, they may be for other broker groups, as they delay only each other.
 * Those are flushed one by one, so there a sync write starts a new batch. */
static void
add_successors(struct connection *c, const struct mq_op *op, int64_t now_us)
{
	const bool alone = write_count(c) == 1;
	bool unflushed = op->flush != MQ_FLUSH_SYNC;
	struct mq_op *next;

	for (next = op->internal.next_in_channel; next != NULL && !is_full(c);
	     next = next->internal.next_in_channel) {
		struct lane lane;

		if (next->internal.finished)
			continue;
		if (next->internal.state != &waiting || !may_join(c, next) ||
		    (unflushed && next->flush == MQ_FLUSH_SYNC &&
			c->network->driver->is_cluster) ||
		    (next->channel->internal.failed_at != 0 &&
			next->channel->internal.failed_at <
			    next->internal.serial))
			return;
		lane = lane_of(c->network->writes, next);
		if (!is_same_lane(lane, c->lane) &&
		    (!alone || lane.replicas != c->lane.replicas ||
			lane.replicas == NEW_TOPIC))
			return;
		if (!add_write(c, next, now_us))
			return;
		c->mixed |= !is_same_lane(lane, c->lane);
		unflushed |= next->flush != MQ_FLUSH_SYNC;
	}
}

/* Start a batch with op, which has left the list, and add those from next on
 * that can join it. */
static void
send_batch(struct connection *c, struct mq_op *op, struct mq_op *next)
{
	struct mq_network *const n = c->network;
	const int64_t now_us = mq_clock_steady_us();

	mq_buf_clear(&c->writes);
	mq_buf_clear(&c->lookups);
	c->bytes = 0;
	c->mixed = false;
	c->serial = n->async->serial;
	c->lane = lane_of(n->writes, op);
	c->flushes = connections_to_flush(c, op);
	c->flush = (struct mq_op){ MQ_OP_FLUSH, .flush = op->flush,
		.replicas = op->replicas, .timeout_us = op->timeout_us };
	(void)add_write(c, op, now_us);
	add_successors(c, op, now_us);
	while ((op = next) != NULL && !is_full(c) && !c->mixed) {
		next = TAILQ_NEXT(op, internal.link);
		if (!may_join(c, op) ||
		    !is_same_lane(lane_of(n->writes, op), c->lane) ||
		    !add_write(c, op, now_us))
			continue;
		TAILQ_REMOVE(&n->writes->ready, op, internal.link);
		add_successors(c, op, now_us);
	}
	for (size_t i = 1; i < write_count(c); i++) {
		const struct mq_channel *const channel =
		    write_at(c, i)->op->channel;

		if (channel != NULL && channel->stops_on_failure &&
		    channel == write_at(c, i - 1)->op->channel)
			write_at(c, i)->after = write_at(c, i - 1);
	}
	for (size_t i = 0; i < MQ_POOL_SHARE; i++)
		if ((c->flushes | bit_of(c)) & 1U << i)
			connection_at(n, i)->busy = true;
	c->sending = true;
	c->job.run = run_batch;
	c->job.done = finish_batch;
	mq_pool_add(&n->pool, &c->job);
}

/* Choose the connection for a batch that starts with op, or return NULL if it
 * has to wait.  *taken has those that are not to be used.  A flush adds the
 * ones that it waits for, or it might never find them all free at once. */
static struct connection *
choose_connection(const struct mq_network *n, const struct mq_op *op,
    uint32_t *taken)
{
	const struct lane lane = lane_of(n->writes, op);
	const uint32_t used = connections_used(op);
	struct connection *chosen = NULL;
	size_t in_lane = 0;

	if (must_flush(op) && (used & *taken) != 0) {
		*taken |= used;
		return NULL;
	}
	for (size_t i = MQ_POOL_SHARE; i > 0; i--) {
		struct connection *const c = connection_at(n, i - 1);

		in_lane += c->sending && !c->mixed &&
		    is_same_lane(c->lane, lane) &&
		    write_at(c, 0)->op->replicas == op->replicas;
		if ((*taken & bit_of(c)) == 0 &&
		    (chosen == NULL || (used & bit_of(c)) != 0 ||
			(used & bit_of(chosen)) == 0))
			chosen = c;
	}
	return in_lane < LANE_CONNECTIONS || lane.replicas == OTHER ? chosen :
								      NULL;
}

static uint32_t
busy_connections(const struct mq_network *n)
{
	uint32_t busy = 0;

	for (size_t i = 0; i < MQ_POOL_SHARE; i++)
		busy |= (uint32_t)connection_at(n, i)->busy << i;
	return busy;
}

/* Cursors cannot be set while a member of their group is running. */
static bool
awaits_member(const struct mq_network *n, const struct mq_op *op)
{
	for (; op != NULL; op = op->with)
		if (op->type == MQ_OP_SET_CURSORS &&
		    mq_network_is_leaving(n, op->queues.group))
			return true;
	return false;
}

/* Finish or send the first write that can be, and return false if there is
 * none. */
static bool
send_one(struct mq_network *n)
{
	static const uint32_t all = (1U << MQ_POOL_SHARE) - 1;
	uint32_t taken = busy_connections(n);
	struct mq_op *op, *next;

	TAILQ_FOREACH_SAFE (op, &n->writes->ready, internal.link, next) {
		const struct mq_error *const loss = loss_of(n, op);
		struct connection *c;

		if (loss != NULL ||
		    (op->type == MQ_OP_FLUSH && !must_flush(op))) {
			TAILQ_REMOVE(&n->writes->ready, op, internal.link);
			if (loss != NULL)
				op->channel->internal.connections = 0;
			finish(n, op, loss);
			return true;
		}
		if (taken == all)
			break;
		if (awaits_member(n, op) ||
		    (c = choose_connection(n, op, &taken)) == NULL)
			continue;
		TAILQ_REMOVE(&n->writes->ready, op, internal.link);
		send_batch(c, op, next);
		return true;
	}
	return false;
}

static int
run_confirmation(struct mq_pool_job *job, struct mq_error *e)
{
	struct connection *const c = (struct connection *)(void *)job;
	const int rc = c->merge.mq == NULL ? 0 : mq_flush(c->merge.mq, e);

	settle(c, c->serial);
	return rc;
}

static void
finish_confirmation(struct mq_pool_job *job, const struct mq_error *failure)
{
	struct connection *const c = (struct connection *)(void *)job;

	if (failure != NULL)
		mq_notice(&c->network->async->options.observer,
		    "the last writes may not have been flushed: %s",
		    failure->what);
	c->busy = false;
	c->network->writes_changed = true;
}

static int64_t
confirm_flushes(const struct mq_network *n)
{
	int64_t due_us = MQ_NEVER;

	for (size_t i = 0; i < MQ_POOL_SHARE; i++) {
		struct connection *const c = connection_at(n, i);

		if (c->busy || c->confirm_us == MQ_NEVER)
			continue;
		if (mq_clock_steady_us() < c->confirm_us) {
			due_us = mq_sooner(due_us, c->confirm_us);
			continue;
		}
		c->confirm_us = MQ_NEVER;
		c->busy = true;
		c->job.run = run_confirmation;
		c->job.done = finish_confirmation;
		mq_pool_add(&c->network->pool, &c->job);
	}
	return due_us;
}

void
mq_network_send_writes(struct mq_network *n)
{
	while (n->writes_changed && send_one(n))
		continue;
	n->writes_changed = false;
	n->async->due_us = confirm_flushes(n);
}

void
mq_network_write(struct mq_network *n, struct mq_op *op)
{
	if (op->channel != NULL) {
		op->internal.state = &waiting;
		advance(n, op->channel);
	} else {
		TAILQ_INSERT_TAIL(&n->writes->ready, op, internal.link);
	}
	n->writes_changed = true;
}

int
mq_network_writes_close(struct mq_network *n, struct mq_error *e)
{
	struct mq_error later;
	int rc = 0;

	for (size_t i = 0; i < MQ_POOL_SHARE; i++) {
		struct connection *const c = connection_at(n, i);

		if (mq_close(c->merge.mq, rc == -1 ? &later : e) == -1)
			rc = -1;
		mq_merge_free(&c->merge);
		mq_buf_free(&c->writes);
		mq_buf_free(&c->lookups);
	}
	forget_topics(n->writes);
	free(n->writes);
	return rc;
}

int
mq_network_writes_open(struct mq_network *n, struct mq_error *e)
{
	bool failed = false;

	if ((n->writes = calloc(1, sizeof(*n->writes))) == NULL)
		return mq_fail(e, errno, "open the store");
	TAILQ_INIT(&n->writes->ready);
	for (size_t i = 0; i < MQ_POOL_SHARE; i++) {
		struct connection *const c = connection_at(n, i);

		c->job.writes = true;
		c->confirm_us = MQ_NEVER;
		c->merge.network = c->network = n;
		failed |= !mq_buf_grow(&c->writes,
		    sizeof(struct mq_merged_write));
	}
	if (!failed)
		return 0;
	(void)mq_network_writes_close(n, e);
	return mq_fail(e, ENOMEM, "open the store");
}
