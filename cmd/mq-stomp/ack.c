/* ACK and NACK.  The header ack is the message's id, a dash, and the number of
 * the subscription. */
#include "subscription.h"

/* The first that is unanswered, as the same message may have come again. */
static struct held *
find_held(const struct subscription *sub, const struct mq_id *id)
{
	struct held *const all = MQ_BUF_ITEMS(&sub->held, struct held);

	if (sub->mode == AUTO)
		return NULL;
	for (size_t i = 0; i < MQ_BUF_COUNT(&sub->held, *all); i++)
		if (!all[i].answered &&
		    memcmp(&all[i].id, id, sizeof(*id)) == 0)
			return &all[i];
	return NULL;
}

/* With the lock.  The number 0 stands for any subscription. */
static struct held *
locate(const struct session *s, const struct answer *a,
    struct subscription **sub)
{
	struct held *held;

	LIST_FOREACH(*sub, &s->subscriptions, link)
	if ((a->number == 0 || a->number == (*sub)->number) &&
	    (held = find_held(*sub, &a->id)) != NULL)
		return held;
	return NULL;
}

static int
number_by_id(const struct session *s, const struct frame *f, uint64_t *number,
    struct mq_error *e)
{
	const struct subscription *sub;
	const char *id;

	if (frame_need(f, "subscription", &id, e) == -1)
		return -1;
	*number = UINT64_MAX; /* it has ended */
	LIST_FOREACH(sub, &s->subscriptions, link)
	if (strcmp(sub->id, id) == 0)
		*number = sub->number;
	return 0;
}

/* Programs written for 1.1 give the message-id under 1.2 as well. */
int
answer_of(struct session *s, const struct frame *f, struct answer *a,
    struct mq_error *e)
{
	const bool old = s->parser.version == STOMP_1_1;
	bool requeue = true;
	const char *text;

	*a = (struct answer){ .verdict = MQ_ACK };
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
answer_applies(struct session *s, const struct answer *a)
{
	struct subscription *sub;
	bool applies;

	(void)pthread_mutex_lock(&s->link.lock);
	applies = locate(s, a, &sub) != NULL;
	(void)pthread_mutex_unlock(&s->link.lock);
	return applies;
}

static void
wake(struct subscription *sub, bool has_receipt)
{
	if (!sub->has_answers)
		feed_wake(sub);
	sub->has_answers = true;
	sub->must_flush |= has_receipt;
	sub->settled = sub->ended;
}

static void
mark(struct subscription *sub, struct held *last, enum mq_verdict verdict)
{
	struct held *held = sub->mode == CUMULATIVE ?
	    MQ_BUF_ITEMS(&sub->held, struct held) :
	    last;

	for (; held <= last; held++)
		if (!held->answered) {
			held->answered = true;
			held->verdict = verdict;
		}
}

/* A message that is not held may have been answered before without a receipt,
 * so a receipt for it waits for every subscription's flush. */
void
answer_give(struct session *s, const struct answer *a, bool has_receipt)
{
	struct subscription *sub;
	struct held *held;

	(void)pthread_mutex_lock(&s->link.lock);
	if ((held = locate(s, a, &sub)) != NULL) {
		mark(sub, held, a->verdict);
		wake(sub, has_receipt);
	} else if (has_receipt) {
		LIST_FOREACH(sub, &s->subscriptions, link)
		wake(sub, true);
	}
	(void)pthread_mutex_unlock(&s->link.lock);
}

int
answers_await(struct session *s, struct mq_error *e)
{
	struct subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, link)
	link_await(&s->link, &sub->settled);
	return link_check(&s->link, e);
}
