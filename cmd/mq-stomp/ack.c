/*
 * Handling ACK and NACK.  The value of a MESSAGE's ack header is the message's
 * id, a dash, and the number of the subscription.
 */
#include "subscription.h"

/* Find the delivery that an ack refers to, and its subscription.  Returns its
 * tag, or 0.  The subscription number 0 matches any subscription. */
static uint64_t
find_target(const struct session *s, const struct ack *a,
    struct subscription **sub)
{
	uint64_t tag;

	LIST_FOREACH (*sub, &s->subscriptions, entry)
		if ((*sub)->mode != AUTO &&
		    (a->number == 0 || a->number == (*sub)->number) &&
		    (tag = deliveries_find(*sub, &a->id)) != 0)
			return tag;
	return 0;
}

static int
number_by_id(const struct session *s, const struct frame *f, uint64_t *number,
    struct mq_error *e)
{
	const struct subscription *sub;
	const char *id;

	if (frame_need(f, "subscription", &id, e) == -1)
		return -1;
	/* If the subscription has ended, the number matches nothing. */
	*number = (sub = subscription_find(s, id)) != NULL ? sub->number :
							     UINT64_MAX;
	return 0;
}

/* A bare message id is accepted in 1.2 too, because programs written for 1.1
 * send that. */
int
ack_parse(struct session *s, const struct frame *f, struct ack *a,
    struct mq_error *e)
{
	const bool old = s->parser.version == STOMP_1_1;
	bool requeue = true;
	const char *text;

	*a = (struct ack){ .verdict = MQ_ACK };
	if (f->command == NACK) {
		if (frame_flag(f, "requeue", &requeue, e) == -1)
			return -1;
		a->verdict = requeue ? MQ_RETRY : MQ_DEAD;
	}
	if (frame_need(f, old ? "message-id" : "id", &text, e) == -1 ||
	    (old && number_by_id(s, f, &a->number, e) == -1))
		return -1;
	if (mq_id_parse(text, &a->id)) {
		const char *const rest = text + MQ_ID_TEXT_SIZE - 1;

		if (rest[0] == '\0' ||
		    (!old && rest[0] == '-' &&
			mq_number_parse(rest + 1, 1, s->last_number, &a->number,
			    e) == 0))
			return 0;
	}
	return mq_refuse(e, EX_USAGE,
	    "\"%.200s\" names no message of this connection", text);
}

bool
ack_applies(const struct session *s, const struct ack *a)
{
	struct subscription *sub;

	return find_target(s, a, &sub) != 0;
}

void
ack_apply(struct session *s, const struct ack *a)
{
	struct subscription *sub;
	struct mq_delivery_verdict verdict = { find_target(s, a, &sub),
		.verdict = a->verdict, .backoff_us = s->gateway->backoff_us,
		.error = a->verdict == MQ_ACK ? NULL :
						"NACK from a STOMP client" };

	if (verdict.tag == 0)
		return;
	verdict.cumulative = sub->mode == CUMULATIVE;
	deliveries_end(sub, &verdict, &s->batch.acks);
}
