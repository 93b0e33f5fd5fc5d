/* Producing to a topic that is placed on broker groups.  This store accepts
 * messages only for its own queues, and none for a queue that is being
 * moved. */
#include <inttypes.h>

#include "broker/produce/producer.h"

int
mq_producer_load_placement(struct mq_producer *p, struct mq_error *e)
{
	const struct mq_placement *const placement =
	    &p->topic.settings.placement;

	p->status.placement = placement->version;
	if (!(p->placed |= placement->version > 0))
		return 0;
	p->share = mq_placement_share_of(placement, placement->self,
	    mq_producer_queues(p));
	mq_buf_clear(&p->open);
	for (uint32_t queue = 0; queue < mq_producer_queues(p); queue++)
		if (mq_placement_share_is_open(&p->share, queue))
			mq_buf_add(&p->open, &queue, sizeof(queue));
	return mq_buf_check(&p->open, e);
}

static int
fail_misplaced(const struct mq_producer *p, uint32_t queue, struct mq_error *e)
{
	const struct mq_placement *const placement =
	    &p->topic.settings.placement;
	const char *const topic = p->options.topic;
	char home[MQ_NAME_MAX + 1];

	mq_brokers_home(placement->brokers, queue, home);
	if (placement->version == 0)
		mq_error_set(e, EX_TEMPFAIL, 0,
		    "topic %s was deleted while in use; start again", topic);
	else if (p->share.moving &&
	    (mq_placement_share_owns(&p->share, queue) || p->open.size == 0))
		mq_placement_moving_error(placement, topic, e);
	else
		mq_error_set(e, EX_TEMPFAIL, 0,
		    "topic %s: queue %" PRIu32
		    " is on broker group %s, and this is %s; use -s cluster://...",
		    topic, queue, home, placement->self);
	e->code = MQ_MISPLACED;
	return -1;
}

int
mq_producer_check_placement(const struct mq_producer *p, struct mq_error *e)
{
	const struct mq_encoded_frame *const frames =
	    MQ_BUF_ITEMS(&p->encoded.frames, struct mq_encoded_frame);

	for (size_t i = 0;
	     p->placed && i < MQ_BUF_COUNT(&p->encoded.frames, *frames); i++)
		if (!mq_placement_share_is_open(&p->share,
			frames[i].head.queue))
			return fail_misplaced(p, frames[i].head.queue, e);
	return 0;
}
