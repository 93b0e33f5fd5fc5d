/* mq_producer_commit for a local store: writing a producer's messages and a
 * consumer's commit as one unit. */
#include <errno.h>

#include "broker/consume/consumer.h"
#include "broker/produce/producer.h"
#include "broker/produce/quorum.h"
#include "log/error_codes.h"

struct atomic_commit {
	struct mq_producer *producer;
	struct mq_consumer *consumer;
};

int
mq_producer_spool(struct mq_producer *p, struct mq_error *e)
{
	if (mq_producer_check_placement(p, e) == -1)
		return -1;
	if (p->status.pending == 0) {
		p->spooled_generation = p->topic.generation;
		p->spooled_placement = p->status.placement;
	}
	p->status.pending += mq_encoded_batch_count(&p->encoded);
	return mq_spool_add(&p->spool, &p->encoded, e);
}

static int
build_atomic_commit(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct atomic_commit *const atomic_commit = arg;
	struct mq_producer *const p = atomic_commit->producer;
	struct mq_producer_sequence last;

	/* The consumer gave up a queue.  Its new owner will read the same
	 * input, and would store this output a second time. */
	if (atomic_commit->consumer->member.abandoned) {
		mq_error_set(e, EX_TEMPFAIL, ESTALE,
		    "group %s: a queue went to another member while output was being made from it; start again",
		    atomic_commit->consumer->options.group);
		return -1;
	}
	if (mq_idempotent_check(p, &last, e) == -1 ||
	    mq_commit_stage(atomic_commit->consumer, e) == -1 ||
	    mq_producer_load_topic(p, e) == -1)
		return -1;
	if (p->status.pending > 0 &&
	    p->topic.generation != p->spooled_generation)
		return mq_refuse(e, EX_TEMPFAIL,
		    "topic %s was deleted while output was being made for it; start again",
		    p->options.topic);
	if (p->status.pending > 0 &&
	    p->status.placement != p->spooled_placement)
		return mq_refuse(e, EX_TEMPFAIL,
		    "topic %s was moved while output was being made for it; start again",
		    p->options.topic);
	if (mq_spool_write(&p->spool, store, p->options.topic,
		p->topic.generation, e) == -1)
		return -1;
	return p->status.pending == 0 ?
	    0 :
	    mq_idempotent_add(p, MQ_PRODUCING, p->status.pending, 0, NULL, e);
}

static struct mq_durability
durability_of(const struct atomic_commit *atomic_commit)
{
	const struct mq_durability in = atomic_commit->consumer->durability,
				   out = mq_producer_durability(atomic_commit
								    ->producer);

	return (struct mq_durability){ (enum mq_flush)mq_max(in.flush,
					   out.flush),
		(uint32_t)mq_max(in.replicas, out.replicas) };
}

int
mq_local_producer_commit(struct mq_producer *p, struct mq_consumer *c,
    struct mq_error *e)
{
	struct atomic_commit atomic_commit = { p, c };
	struct mq_write write = { build_atomic_commit, &atomic_commit,
		.producer = false };
	int rc = mq_local_producer_send(p, e);
	const uint64_t count = p->status.pending;

	write.producer = count > 0;
	write.flush_next = durability_of(&atomic_commit).flush == MQ_FLUSH_SYNC;
	if (rc == 0 &&
	    (rc = mq_quorum_wait_attached(p->mq,
		 durability_of(&atomic_commit).replicas,
		 p->spool.filed + p->spool.recent.size, e)) == 0)
		rc = mq_broker_write(p->mq, &write, e);
	if (rc == -1 && e->code == MQ_WOULD_WAIT)
		return -1; /* the caller tries again */
	mq_spool_free(&p->spool);
	p->status.pending = 0;
	if (rc == -1 && e->code == MQ_IN_DOUBT)
		p->status.uncertain += count;
	if (rc == -1)
		return -1;
	mq_commit_finish(c);
	if (mq_broker_make_durable(p->mq, durability_of(&atomic_commit), e) ==
	    -1) {
		p->status.uncertain += count;
		return -1;
	}
	p->status.acknowledged += count;
	return mq_member_update(c, e);
}
