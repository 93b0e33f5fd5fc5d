/* Choosing the broker group for a write, by the same rules as a producer. */
#include <errno.h>

#include "base/checksum.h"
#include "cluster/consume/consumer.h"
#include "cluster/perform/perform.h"
#include "cluster/placement.h"
#include "wire/operations.h"

/* A message without a key is routed by its unique id, so that duplicates reach
 * the same broker group and are detected. */
struct mq_broker_group *
mq_message_home(const struct mq_location *location,
    const struct mq_op_append *append, const struct mq_message *message)
{
	const struct mq_bytes by = message->key.data != NULL ? message->key :
							       message->unique;

	if (append->has_queue || location->count == 1)
		return mq_location_home(location, append->queue);
	return by.data == NULL ?
	    NULL :
	    mq_location_home(location, mq_checksum(0, by) % location->queues);
}

/* A broker group counts a sequence by itself, so every append of one sequence
 * must make the same choice, even while that group is down.  Producers that
 * start a transaction at once should agree too. */
struct mq_broker_group *
mq_keyless_home(struct mq_cluster *c, const struct mq_location *location,
    const struct mq_op_append *append, const struct mq_broker_group *preferred)
{
	struct mq_broker_group *chosen = NULL;
	uint32_t first = c->rotation;

	if (mq_append_has_sequence(append))
		return mq_location_home(location,
		    mq_checksum(0,
			mq_bytes_at(&append->sequence.id, MQ_ID_SIZE)) %
			location->queues);
	if (append->transaction != NULL)
		first = mq_checksum(0, mq_bytes_of(append->transaction));
	else if (append->has_keyless_queue)
		first = append->keyless_queue % location->queues;
	for (uint32_t i = location->count; i > 0; i--) {
		const struct mq_home *const home =
		    &location->homes[(first % location->count + i - 1) %
			location->count];

		if (home->takes_keyless && home->broker_group == preferred)
			return home->broker_group;
		if (home->takes_keyless &&
		    (chosen == NULL ||
			mq_broker_group_is_live(c, home->broker_group)))
			chosen = home->broker_group;
	}
	return chosen != NULL ? chosen : location->homes[0].broker_group;
}

static void
require(struct mq_destination *to, struct mq_broker_group *broker_group)
{
	if (broker_group == NULL)
		return;
	to->spans |= to->fixed && to->broker_group != broker_group;
	if (!to->fixed)
		to->broker_group = broker_group;
	to->fixed = true;
}

/* Broker groups that are down are ignored.  If one of them has a part of the
 * transaction, the commit is refused later. */
static int
require_transaction(struct mq_cluster *c, const char *name,
    struct mq_destination *to, struct mq_error *e)
{
	struct mq_buf holders = { 0 };
	int rc = 0;

	if (name != NULL && mq_routes_count(c->routes) > 1 &&
	    mq_txn_holders(c, name, &holders, e) == -1 && e->code != EHOSTDOWN)
		rc = -1;
	for (size_t i = 0; i < mq_broker_groups_count(&holders); i++)
		require(to, mq_broker_groups_at(&holders, i));
	mq_buf_free(&holders);
	return rc;
}

static int
require_append(struct mq_cluster *c, const struct mq_op_append *append,
    struct mq_destination *to, struct mq_error *e)
{
	const size_t count = append->lines.data != NULL ? 1 : append->count;
	const struct mq_location *location;
	const int found = mq_location_find(c, append->topic, &location, e);

	for (size_t i = 0; found == 1 && i < count && !to->spans; i++)
		require(to,
		    mq_message_home(location, append, &append->messages[i]));
	return found == -1 ? -1 :
			     require_transaction(c, append->transaction, to, e);
}

/* A lease that names no known broker group has to be tried on each. */
static int
require_leases(struct mq_cluster *c, const struct mq_op_ack *ack,
    struct mq_destination *to, struct mq_error *e)
{
	for (size_t i = 0; i < ack->count; i++) {
		struct mq_broker_group *broker_group = NULL;
		const struct mq_lease *const lease = &ack->outcomes[i].lease;

		if (i > 0 && lease->store == ack->outcomes[i - 1].lease.store)
			continue;
		if (mq_lease_broker_group(c, lease, &broker_group, e) == -1)
			return -1;
		to->spans |= broker_group == NULL &&
		    (lease->store != 0 || mq_routes_count(c->routes) > 1);
		require(to, broker_group);
	}
	return 0;
}

static int
require_queues(struct mq_cluster *c, const struct mq_op_queues *all,
    struct mq_destination *to, struct mq_error *e)
{
	for (size_t i = 0; i < all->count; i++) {
		const struct mq_queue_offsets *const q = &all->queues[i];
		const struct mq_location *location;
		const int found = mq_location_find(c, q->topic, &location, e);

		if (found != 1)
			return found == -1 ?
			    -1 :
			    mq_cluster_missing(c, "topic", q->topic, e);
		require(to, mq_location_home(location, q->queue));
	}
	return 0;
}

static int
require_part(struct mq_cluster *c, const struct mq_op *part,
    struct mq_destination *to, struct mq_error *e)
{
	switch (part->type) {
	case MQ_OP_APPEND:
		return require_append(c, &part->append, to, e);
	case MQ_OP_ACK:
		return require_leases(c, &part->ack, to, e);
	case MQ_OP_SET_CURSORS:
		return require_queues(c, &part->queues, to, e);
	default:
		return require_transaction(c, part->decide.transaction, to, e);
	}
}

static bool
has_keyless(const struct mq_location *location,
    const struct mq_op_append *append)
{
	const size_t count = append->lines.data != NULL ? 1 : append->count;

	for (size_t i = 0; i < count; i++)
		if (mq_message_home(location, append, &append->messages[i]) ==
		    NULL)
			return true;
	return count == 0;
}

/* Place what an append leaves open, beside the rest of the write if
 * possible. */
static int
place_keyless(struct mq_cluster *c, const struct mq_op_append *append,
    struct mq_destination *to, struct mq_error *e)
{
	const struct mq_location *location;
	const int found = mq_location_find(c, append->topic, &location, e);

	to->creates |= found == 0;
	if (found == 1 && has_keyless(location, append))
		require(to,
		    mq_keyless_home(c, location, append, to->broker_group));
	return found == -1 ? -1 : 0;
}

int
mq_cluster_destination(struct mq_cluster *c, const struct mq_op *op,
    struct mq_destination *to, struct mq_error *e)
{
	const struct mq_op *part;

	*to = (struct mq_destination){ 0 };
	for (part = op; part != NULL; part = part->with)
		if (require_part(c, part, to, e) == -1)
			return -1;
	for (part = op; part != NULL; part = part->with)
		if (part->type == MQ_OP_APPEND &&
		    place_keyless(c, &part->append, to, e) == -1)
			return -1;
	return 0;
}
