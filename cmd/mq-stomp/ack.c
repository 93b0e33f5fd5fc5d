/*
 * Handling ACK and NACK.  The value of a MESSAGE's ack header is the message's
 * id, a dash, and the number of the subscription.
 */
#include "subscription.h"

/* Find the first unacknowledged delivery with this id.  There may be several,
 * as a message can be redelivered. */
static struct inflight *
find_inflight(const struct stomp_subscription *sub, const struct mq_id *id)
{
	struct inflight *const all = MQ_BUF_ITEMS(&sub->inflight,
	    struct inflight);

	if (sub->mode == AUTO)
		return NULL;
	for (size_t i = 0; i < MQ_BUF_COUNT(&sub->inflight, *all); i++)
		if (!all[i].acked && memcmp(&all[i].id, id, sizeof(*id)) == 0)
			return &all[i];
	return NULL;
}

/* Find the message that an ack refers to, and its subscription.  Needs the
 * lock.  The subscription number 0 matches any subscription. */
static struct inflight *
find_target(const struct stomp_session *s, const struct ack *a,
    struct stomp_subscription **sub)
{
	struct inflight *inflight;

	LIST_FOREACH(*sub, &s->subscriptions, entry)
	if ((a->number == 0 || a->number == (*sub)->number) &&
	    (inflight = find_inflight(*sub, &a->id)) != NULL)
		return inflight;
	return NULL;
}

static int
number_by_id(const struct stomp_session *s, const struct frame *f,
    uint64_t *number, struct mq_error *e)
{
	const struct stomp_subscription *sub;
	const char *id;

	if (frame_need(f, "subscription", &id, e) == -1)
		return -1;
	*number = UINT64_MAX; /* matches nothing: the subscription has ended */
	LIST_FOREACH(sub, &s->subscriptions, entry)
	if (strcmp(sub->id, id) == 0)
		*number = sub->number;
	return 0;
}

/* A bare message id is accepted in 1.2 too, because programs written for 1.1
 * send that. */
int
ack_parse(struct stomp_session *s, const struct frame *f, struct ack *a,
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
ack_applies(struct stomp_session *s, const struct ack *a)
{
	struct stomp_subscription *sub;
	bool applies;

	(void)pthread_mutex_lock(&s->connection.lock);
	applies = find_target(s, a, &sub) != NULL;
	(void)pthread_mutex_unlock(&s->connection.lock);
	return applies;
}

static void
wake_thread(struct stomp_subscription *sub, bool has_receipt)
{
	if (!sub->has_acks)
		subscription_thread_wake(sub);
	sub->has_acks = true;
	sub->must_flush |= has_receipt;
	sub->caught_up = sub->ended;
}

static void
mark_acked(struct stomp_subscription *sub, struct inflight *last,
    enum mq_verdict verdict)
{
	struct inflight *inflight = sub->mode == CUMULATIVE ?
	    MQ_BUF_ITEMS(&sub->inflight, struct inflight) :
	    last;

	for (; inflight <= last; inflight++)
		if (!inflight->acked) {
			inflight->acked = true;
			inflight->verdict = verdict;
		}
}

/* A message that is not in flight may have been acknowledged earlier without a
 * receipt, so a receipt for it has to wait for every subscription's flush. */
void
ack_submit(struct stomp_session *s, const struct ack *a, bool has_receipt)
{
	struct stomp_subscription *sub;
	struct inflight *inflight;

	(void)pthread_mutex_lock(&s->connection.lock);
	if ((inflight = find_target(s, a, &sub)) != NULL) {
		mark_acked(sub, inflight, a->verdict);
		wake_thread(sub, has_receipt);
	} else if (has_receipt) {
		LIST_FOREACH(sub, &s->subscriptions, entry)
		wake_thread(sub, true);
	}
	(void)pthread_mutex_unlock(&s->connection.lock);
}

int
acks_await(struct stomp_session *s, struct mq_error *e)
{
	struct stomp_subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, entry)
	connection_await(&s->connection, &sub->caught_up);
	return connection_check(&s->connection, e);
}
