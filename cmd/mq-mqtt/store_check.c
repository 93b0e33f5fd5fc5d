/*
 * Checking each new handle on the store.  The sessions in memory belong to one
 * log, and must not be saved in or served from another store, or a backup, that
 * has taken its place.
 */
#include "cluster/cluster.h"
#include "log/error_codes.h"
#include "mq_replica.h"
#include "server.h"

int
store_check_fail(const struct mqtt_server *s, int code, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, code, "store %s %s",
	    s->gateway.store.options.store,
	    code == MQ_REPLACED ? "was replaced while in use; start again" :
				  "has lost the end of its log");
	return -1;
}

static int
read_id(struct mq *mq, struct mq_id *id, struct mq_error *e)
{
	struct mq_description description = { 0 };
	const int rc = mq_describe(mq, MQ_OF_ROLE, &description, e);

	*id = description.store_id;
	mq_description_free(&description);
	return rc;
}

/* Check that the log still contains the fan-out's positions.  Opening a
 * consumer does that, as it refuses a bookmark that is not in its log. */
static int
check_positions(struct mqtt_server *s, struct mq *mq, struct mq_error *e)
{
	struct mq_buf positions = { 0 };
	const struct mq_consumer_options options = { s->state_log.topics, 1,
		MQ_ANY_QUEUE, .until_us = MQ_NEVER, .follow = true,
		.cancel_fd = -1, .bookmarks = &positions };
	struct mq_consumer *consumer;
	int rc;

	server_lock(s);
	positions_advance_all(&positions, &s->positions);
	server_unlock(s);
	if ((rc = mq_buf_check(&positions, e)) == 0 &&
	    (rc = mq_consumer_open(mq, &options, &consumer, e)) == 0)
		mq_consumer_close(consumer);
	else if (e->status == EX_CONFIG)
		(void)store_check_fail(s, MQ_START_OVER, e);
	mq_buf_free(&positions);
	return rc;
}

static int
check_store(void *server, struct mq *mq, struct mq_error *e)
{
	struct mqtt_server *const s = server;
	struct mq_id id;

	if (read_id(mq, &id, e) == -1)
		return -1;
	if (memcmp(&id, &s->store_id, sizeof(id)) != 0)
		return store_check_fail(s, MQ_REPLACED, e);
	return check_positions(s, mq, e);
}

/* A cluster is not checked: it has many stores, and its name servers tell them
 * apart. */
int
store_check_start(struct mqtt_server *s, struct mq_error *e)
{
	if (mq_is_cluster_url(s->gateway.store.options.store))
		return 0;
	if (read_id(s->state_log.mq, &s->store_id, e) == -1)
		return -1;
	s->gateway.store.check = check_store;
	s->gateway.store.arg = s;
	return 0;
}
