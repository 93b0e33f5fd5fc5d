/* Writing to a cluster.  A write that a broker group refuses as misplaced is
 * sent again by the newest placement, until the timeout. */
#include "cluster/perform/perform.h"

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "cluster/placement.h"
#include "log/error_codes.h"
#include "wire/operations.h"

#define PAUSE_MIN_US (5 * MQ_MS)
#define PAUSE_MAX_US (100 * MQ_MS)

/* An append whose messages go to several broker groups.  Each array has an item
 * for every message. */
struct spread {
	bool *stored;
	size_t *indexes; /* in the append, of the messages being sent */
	struct mq_message *messages;
	struct mq_appended *results;
	size_t stored_count;
};

int
mq_broker_group_perform(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_op *op, struct mq_error *e)
{
	if (mq_broker_group_connect(c, broker_group, e) == 0 &&
	    mq_remote_perform_now(broker_group->mq, op, e) == 0)
		return 0;
	(void)mq_broker_group_is_down(broker_group, e);
	return -1;
}

/* Send the messages that are not stored yet and have the same broker group as
 * the first of them. */
static int
send_share(struct mq_cluster *c, struct mq_op *op, struct spread *s,
    struct mq_error *e)
{
	struct mq_op_append *const append = &op->append;
	struct mq_op share = { MQ_OP_APPEND, .append = *append,
		.flush = op->flush, .replicas = op->replicas,
		.timeout_us = op->timeout_us };
	struct mq_broker_group *keyless, *chosen = NULL;
	const struct mq_location *location;
	const int found = mq_location_find(c, append->topic, &location, e);
	size_t count = 0;

	if (found != 1)
		return found == -1 ?
		    -1 :
		    mq_cluster_missing(c, "topic", append->topic, e);
	keyless = mq_keyless_home(c, location, append, NULL);
	for (size_t i = 0; i < append->count; i++) {
		const struct mq_message *const message = &append->messages[i];
		struct mq_broker_group *home;

		if (s->stored[i])
			continue;
		/* One group must not store what another is sure to refuse. */
		if (mq_message_check(message, location->max_message, e) == -1) {
			mq_location_forget(c, append->topic);
			return -1;
		}
		if ((home = mq_message_home(location, append, message)) == NULL)
			home = keyless;
		if (chosen == NULL)
			chosen = home;
		if (home == chosen) {
			s->indexes[count] = i;
			s->messages[count++] = *message;
		}
	}
	if (chosen == NULL)
		return 0;
	share.append.messages = s->messages;
	share.append.count = count;
	share.append.results = append->results != NULL ? s->results : NULL;
	share.append.must_exist = true;
	if (mq_broker_group_perform(c, chosen, &share, e) == -1) {
		op->in_doubt = share.in_doubt;
		return -1;
	}
	for (size_t i = 0; i < count; i++) {
		s->stored[s->indexes[i]] = true;
		if (append->results != NULL)
			append->results[s->indexes[i]] = s->results[i];
	}
	append->duplicates += share.append.duplicates;
	s->stored_count += count;
	return 0;
}

static int
send_shares(struct mq_cluster *c, struct mq_op *op, struct spread *s,
    struct mq_error *e)
{
	const size_t count = op->append.count;

	if (s->stored == NULL) {
		op->append.duplicates = 0;
		s->stored = calloc(count, sizeof(*s->stored));
		s->indexes = calloc(count, sizeof(*s->indexes));
		s->messages = calloc(count, sizeof(*s->messages));
		s->results = calloc(count, sizeof(*s->results));
	}
	if (s->stored == NULL || s->indexes == NULL || s->messages == NULL ||
	    s->results == NULL)
		return mq_fail(e, ENOMEM, "append to topic %s",
		    op->append.topic);
	while (s->stored_count < count)
		if (send_share(c, op, s, e) == -1)
			return -1;
	return 0;
}

static int
refuse_span(const struct mq_op *op, struct mq_error *e)
{
	const bool alone = op->with == NULL;

	mq_error_set(e, EX_USAGE, EXDEV,
	    "%s%s would span broker groups, which share no log; keep its topics on one with mq-topic set TOPIC brokers=NAME",
	    !alone			       ? "an atomic unit" :
		op->append.transaction != NULL ? "transaction " :
						 "an append with a sequence",
	    alone && op->append.transaction != NULL ? op->append.transaction :
						      "");
	return -1;
}

static int
send_divided(struct mq_cluster *c, struct mq_op *op, struct spread *s,
    struct mq_error *e)
{
	if (op->with == NULL && op->type == MQ_OP_SET_CURSORS)
		return mq_cluster_perform_queues(c, op, e);
	if (op->with == NULL && op->type == MQ_OP_ACK) {
		op->in_doubt = mq_cluster_acknowledge((struct mq *)(void *)c,
				   op->ack.outcomes, op->ack.count, op->flush,
				   e) == -1;
		return op->in_doubt ? -1 : 0;
	}
	return op->with != NULL || op->append.transaction != NULL ||
		mq_append_has_sequence(&op->append) ?
	    refuse_span(op, e) :
	    send_shares(c, op, s, e);
}

/* Choose a broker group for a write that could go to any, and prepare it for
 * the topics that the write creates. */
static struct mq_broker_group *
prepare_home(struct mq_cluster *c, const struct mq_op *op,
    const struct mq_destination *to, struct mq_error *e)
{
	if (to->broker_group != NULL) {
		if (to->creates)
			mq_defaults_inherit(c, to->broker_group);
		return to->broker_group;
	}
	while (op != NULL && op->type != MQ_OP_APPEND)
		op = op->with;
	return mq_topic_choose_home(c, op != NULL ? op->append.topic : "", e);
}

/* A broker group that lacks a topic which exists elsewhere must not create it.
 * So the write is sent as a copy that has must_exist. */
static int
send_whole(struct mq_cluster *c, struct mq_op *op,
    struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct mq_buf copies = { 0 };
	const struct mq_location *location;
	struct mq_op *part, *copy;
	int rc = 0;

	for (part = op; rc != -1 && part != NULL; part = part->with) {
		struct mq_op one = mq_op_copy(part);

		if (one.type == MQ_OP_APPEND &&
		    (rc = mq_location_find(c, one.append.topic, &location,
			 e)) == 1)
			one.append.must_exist = true;
		mq_buf_add(&copies, &one, sizeof(one));
	}
	if (rc != -1 && (rc = mq_buf_check(&copies, e)) == 0) {
		copy = mq_ops_join(&copies);
		rc = mq_broker_group_perform(c, broker_group, copy, e);
		op->in_doubt = copy->in_doubt;
		for (part = op; part != NULL; part = part->with, copy++)
			if (part->type == MQ_OP_APPEND)
				part->append.duplicates =
				    copy->append.duplicates;
	}
	mq_buf_free(&copies);
	return rc;
}

static int
try_writing(struct mq_cluster *c, struct mq_op *op, struct spread *s,
    struct mq_error *e)
{
	struct mq_broker_group *broker_group;
	struct mq_destination to;

	if (s->stored_count > 0)
		return send_shares(c, op, s, e);
	if (mq_cluster_destination(c, op, &to, e) == -1)
		return -1;
	if (to.spans)
		return send_divided(c, op, s, e);
	return (broker_group = prepare_home(c, op, &to, e)) == NULL ?
	    -1 :
	    send_whole(c, op, broker_group, e);
}

/* Is a topic missing that the write may not create?  Waiting is no use then. */
static bool
lacks_topic(struct mq_cluster *c, const struct mq_op *op)
{
	const struct mq_location *location;
	struct mq_error ignored; /* the next attempt meets it again */

	for (; op != NULL; op = op->with)
		if (op->type == MQ_OP_APPEND && op->append.must_exist &&
		    mq_location_find(c, op->append.topic, &location,
			&ignored) == 0)
			return true;
	return false;
}

static int
write_retrying(struct mq_cluster *c, struct mq_op *op, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() +
	    (op->timeout_us != 0 ? op->timeout_us : c->options.timeout_us);
	struct spread s = { 0 };
	int64_t pause_us = 0;
	int rc;

	c->rotation++;
	while ((rc = try_writing(c, op, &s, e)) == -1 &&
	    e->code == MQ_MISPLACED && !op->in_doubt &&
	    (pause_us == 0 || !lacks_topic(c, op)) &&
	    (pause_us == 0 || mq_clock_steady_us() < deadline_us)) {
		(void)mq_poll(NULL, 0,
		    mq_sooner(mq_clock_steady_us() + pause_us, deadline_us));
		pause_us = mq_sooner(2 * pause_us + PAUSE_MIN_US, PAUSE_MAX_US);
		for (const struct mq_op *part = op; part != NULL;
		     part = part->with)
			if (part->type == MQ_OP_APPEND)
				mq_location_forget(c, part->append.topic);
	}
	op->in_doubt |= rc == -1 && s.stored_count > 0;
	free(s.stored);
	free(s.indexes);
	free(s.messages);
	free(s.results);
	return rc;
}

static bool
needs_flush(const struct mq_remote *r, const struct mq_op *flush)
{
	return flush->replicas > 0 ? r->has_written : r->may_need_flush;
}

static int
flush_all(struct mq_cluster *c, struct mq_op *op, struct mq_error *e)
{
	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(&c->broker_groups, i);

		if (broker_group->mq != NULL &&
		    needs_flush(mq_remote_of(broker_group->mq), op) &&
		    mq_broker_group_perform(c, broker_group, op, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_cluster_perform_now(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);

	if (mq_routes_refresh(c->routes, false, e) == -1)
		return -1;
	if (op->type == MQ_OP_READ || op->type == MQ_OP_OFFSETS)
		return mq_cluster_perform_queues(c, op, e);
	if (op->type == MQ_OP_FLUSH)
		return flush_all(c, op, e);
	if (op->type != MQ_OP_DECIDE || op->with != NULL)
		return write_retrying(c, op, e);
	if (mq_cluster_txn_decide(mq, op->decide.transaction, op->decide.commit,
		e) == 0)
		return 0;
	op->in_doubt = e->status == EX_TEMPFAIL || e->status == EX_IOERR;
	return -1;
}

int
mq_cluster_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	return mq_perform_waiting(mq, op, mq_cluster_perform_now,
	    mq_cluster_start_read_wait, e);
}
