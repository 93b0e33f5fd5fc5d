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
	mq_error_set(e, EX_TEMPFAIL, code, "store %s %s", s->claim.store.store,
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

void
store_check_note(struct mqtt_server *s, const struct mq_buf *positions)
{
	(void)pthread_mutex_lock(&s->check.lock);
	if (positions != NULL)
		positions_advance_all(&s->check.seen, positions);
	else
		mq_buf_clear(&s->check.seen);
	(void)pthread_mutex_unlock(&s->check.lock);
}

int
store_check_positions(struct mqtt_server *s, struct mq *mq, bool advance,
    struct mq_error *e)
{
	struct mq_buf positions = { 0 };
	int rc;

	(void)pthread_mutex_lock(&s->check.lock);
	positions_advance_all(&positions, &s->check.seen);
	(void)pthread_mutex_unlock(&s->check.lock);
	if ((rc = log_probe(mq, NO_TOPIC, &positions, e)) == -1 &&
	    e->status == EX_CONFIG)
		(void)store_check_fail(s, MQ_START_OVER, e);
	mq_buf_clear(&positions);
	if (rc == 0 && advance &&
	    (rc = log_probe(mq, NO_TOPIC, &positions, e)) == 0)
		store_check_note(s, &positions);
	mq_buf_free(&positions);
	return rc;
}

int
store_check(void *server, struct mq *mq, struct mq_error *e)
{
	struct mqtt_server *const s = server;
	struct mq_id id;

	if (!s->check.has_id)
		return 0;
	if (read_id(mq, &id, e) == -1)
		return -1;
	if (memcmp(&id, &s->check.id, sizeof(id)) != 0)
		return store_check_fail(s, MQ_REPLACED, e);
	return store_check_positions(s, mq, false, e);
}

/* A cluster is not checked: it has many stores, and its name servers tell them
 * apart. */
int
store_check_start(struct mqtt_server *s, struct mq *mq, struct mq_error *e)
{
	store_check_note(s, &s->fanout.positions);
	if (mq_is_cluster_url(s->claim.store.store))
		return 0;
	if (read_id(mq, &s->check.id, e) == -1)
		return -1;
	s->check.has_id = true;
	return 0;
}
