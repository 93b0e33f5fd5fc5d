/* Operations on chosen queues.  Each queue is looked for on the broker group
 * that has it now, since offsets start again after a move. */
#include <errno.h>
#include <stdlib.h>

#include "cluster/perform/perform.h"
#include "cluster/placement.h"
#include "wire/operations.h"

/* A long poll tells nothing of a topic that is created on, or moves to, another
 * broker group.  So a read that waits looks again after this long. */
#define MISSING_US (250 * MQ_MS)
#define MOVED_US (5 * MQ_SECOND)

/* The part of an operation that one broker group has. */
struct share {
	struct mq_broker_group *broker_group;
	struct mq_buf queues; /* struct mq_queue_offsets */
	struct mq_op op;
	size_t next_queue, next_message; /* while the results are collected */
};

struct division {
	struct mq_buf shares;
	size_t count;
	struct mq_buf owners; /* size_t: each queue's share, or NO_SHARE */
	bool incomplete;      /* a topic does not exist */
};

#define NO_SHARE SIZE_MAX

static struct share *
share_at(const struct division *d, size_t index)
{
	return &MQ_BUF_ITEMS(&d->shares, struct share)[index];
}

static int
add_queue(struct division *d, struct mq_broker_group *broker_group,
    const struct mq_queue_offsets *q, struct mq_error *e)
{
	size_t i = 0;

	while (i < d->count && share_at(d, i)->broker_group != broker_group)
		i++;
	if (i == d->count) {
		mq_buf_add(&d->shares,
		    &(struct share){ .broker_group = broker_group },
		    sizeof(struct share));
		if (mq_buf_check(&d->shares, e) == -1)
			return -1;
		d->count++;
	}
	mq_buf_add(&d->owners, &i, sizeof(i));
	mq_buf_add(&share_at(d, i)->queues, q, sizeof(*q));
	return mq_buf_check(&share_at(d, i)->queues, e);
}

static int
divide(struct mq_cluster *c, const struct mq_op *op, struct division *d,
    struct mq_error *e)
{
	static const size_t none = NO_SHARE;
	const struct mq_op_queues *const all = &op->queues;
	const struct mq_location *location = NULL;
	int found = 0;

	for (size_t i = 0; i < all->count; i++) {
		const struct mq_queue_offsets *const q = &all->queues[i];

		if ((i == 0 || strcmp(q->topic, q[-1].topic) != 0) &&
		    (found = mq_location_find(c, q->topic, &location, e)) == -1)
			return -1;
		d->incomplete |= found == 0;
		if (found == 0)
			mq_buf_add(&d->owners, &none, sizeof(none));
		else if (add_queue(d, mq_location_home(location, q->queue), q,
			     e) == -1)
			return -1;
	}
	for (size_t i = 0; i < d->count; i++) {
		struct share *const s = share_at(d, i);

		s->op = mq_op_copy(op);
		s->op.queues.queues = MQ_BUF_ITEMS(&s->queues,
		    struct mq_queue_offsets);
		s->op.queues.count = MQ_BUF_COUNT(&s->queues,
		    struct mq_queue_offsets);
	}
	return mq_buf_check(&d->owners, e);
}

static void
free_division(struct division *d)
{
	for (size_t i = 0; i < d->count; i++) {
		mq_op_free(&share_at(d, i)->op);
		mq_buf_free(&share_at(d, i)->queues);
	}
	mq_buf_free(&d->shares);
	mq_buf_free(&d->owners);
}

/* Encode the share's next messages that come from this queue, which has been
 * read, and return their number. */
static size_t
copy_messages(struct share *s, const struct mq_queue_offsets *q,
    struct mq_codec *out)
{
	const size_t first = s->next_message;

	for (; s->next_message < s->op.queues.message_count;
	     s->next_message++) {
		struct mq_message message =
		    s->op.queues.messages[s->next_message];

		if (message.queue != q->queue ||
		    strcmp(message.topic, q->topic) != 0)
			break;
		mq_code_message(out, &message, NULL);
	}
	return s->next_message - first;
}

static struct share *
owner_of(const struct division *d, size_t queue_index)
{
	const size_t owner = MQ_BUF_ITEMS(&d->owners, size_t)[queue_index];

	return owner == NO_SHARE ? NULL : share_at(d, owner);
}

static int
collect_messages(struct mq_op *op, const struct division *d, struct mq_error *e)
{
	struct mq_buf messages = { 0 };
	struct mq_codec out = mq_encoder(&messages), in;
	size_t count = 0;
	int rc;

	for (size_t i = 0; i < op->queues.count; i++)
		if (owner_of(d, i) != NULL)
			count += copy_messages(owner_of(d, i),
			    &op->queues.queues[i], &out);
	in = mq_decoder_of(mq_buf_bytes(&messages));
	if ((rc = mq_buf_check(&messages, e)) == 0)
		rc = mq_op_keep_messages(op, count, &in, e);
	mq_buf_free(&messages);
	return rc;
}

static void
collect_offsets(struct mq_cluster *c, const struct mq_op *op,
    const struct division *d)
{
	for (size_t i = 0; i < op->queues.count; i++) {
		struct mq_queue_offsets *const q = &op->queues.queues[i];
		struct share *const s = owner_of(d, i);

		if (s != NULL) {
			*q = s->op.queues.queues[s->next_queue++];
			if (q->generation == 0)
				mq_location_forget(c, q->topic);
			continue;
		}
		q->generation = q->first = q->next = 0;
		if (op->type == MQ_OP_OFFSETS)
			q->offset = op->queues.group != NULL ? MQ_NO_CURSOR : 0;
	}
}

/* Each broker group gets an equal part of a read's bytes, so that a backlog on
 * one does not keep the others from being read. */
int
mq_cluster_perform_queues(struct mq_cluster *c, struct mq_op *op,
    struct mq_error *e)
{
	const size_t max_bytes = op->queues.max_bytes != 0 ?
	    op->queues.max_bytes :
	    MQ_MIB;
	struct division d = { 0 };
	int rc = divide(c, op, &d, e);

	for (size_t i = 0; rc == 0 && i < d.count; i++) {
		struct share *const s = share_at(&d, i);

		s->op.queues.max_bytes = (size_t)mq_max(max_bytes / d.count, 1);
		rc = mq_broker_group_perform(c, s->broker_group, &s->op, e);
		op->in_doubt = rc == -1 && op->type == MQ_OP_SET_CURSORS &&
		    (i > 0 || s->op.in_doubt);
	}
	if (rc == 0 && op->type == MQ_OP_READ)
		rc = collect_messages(op, &d, e);
	if (rc == 0 && op->type != MQ_OP_SET_CURSORS)
		collect_offsets(c, op, &d);
	free_division(&d);
	return rc;
}

void
mq_cluster_start_read_wait(struct mq *mq, const struct mq_op *op,
    struct mq_wait_set *set)
{
	struct division d = { 0 };
	struct mq_error ignored; /* the next read meets it again */

	if (divide(mq_cluster_of(mq), op, &d, &ignored) == -1)
		d.incomplete = true;
	else
		for (size_t i = 0; i < d.count; i++)
			if (share_at(&d, i)->broker_group->mq != NULL)
				mq_remote_start_read_wait(share_at(&d, i)
							      ->broker_group
							      ->mq,
				    &share_at(&d, i)->op, set);
	set->due_us = mq_sooner(set->due_us,
	    mq_clock_steady_us() + (d.incomplete ? MISSING_US : MOVED_US));
	free_division(&d);
}
