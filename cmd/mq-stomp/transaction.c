/* STOMP transactions.  One exists only in memory until COMMIT, which makes it
 * the session's batch. */
#include <errno.h>
#include <stdlib.h>

#include "subscription.h"

#define TRANSACTIONS_MAX 64

struct transaction {
	LIST_ENTRY(transaction) entry;
	struct mq_buf sends; /* see send_pack */
	struct mq_buf acks;  /* struct ack */
	size_t bytes; /* counted against --max-transaction and --max-memory */
	char name[];
};

static struct transaction *
find(const struct session *s, const char *name)
{
	struct transaction *t;

	LIST_FOREACH (t, &s->transactions, entry)
		if (strcmp(t->name, name) == 0)
			break;
	return t;
}

static int
need_transaction(const struct session *s, const struct frame *f,
    struct transaction **t, struct mq_error *e)
{
	const char *name;

	if (frame_need(f, "transaction", &name, e) == -1)
		return -1;
	if ((*t = find(s, name)) != NULL)
		return 0;
	return mq_refuse(e, EX_USAGE, "transaction \"%.200s\" has not begun",
	    name);
}

/* Count bytes that are about to be added to a transaction. */
static int
charge(struct session *s, struct transaction *t, size_t bytes,
    struct mq_error *e)
{
	char limit[MQ_UNITS_TEXT_SIZE];

	if (s->transaction_bytes + bytes > s->gateway->max_transaction) {
		mq_size_format(s->gateway->max_transaction, limit);
		return mq_refuse(e, EX_DATAERR,
		    "the open transactions are larger than the limit of %s",
		    limit);
	}
	if (session_reserve(s, bytes, e) == -1)
		return -1;
	t->bytes += bytes;
	s->transaction_bytes += bytes;
	return 0;
}

static size_t
own_size(const char *name)
{
	return sizeof(struct transaction) + strlen(name) + 1;
}

int
transaction_begin(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct transaction *t;
	const char *name;

	if (frame_need(f, "transaction", &name, e) == -1)
		return -1;
	if (find(s, name) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "transaction \"%.200s\" has already begun", name);
	if (s->transaction_count == TRANSACTIONS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a connection may have at most %d open transactions",
		    TRANSACTIONS_MAX);
	if (session_reserve(s, own_size(name), e) == -1)
		return -1;
	if ((t = calloc(1, own_size(name))) == NULL)
		return mq_fail(e, errno, "begin a transaction");
	memcpy(t->name, name, strlen(name) + 1);
	LIST_INSERT_HEAD(&s->transactions, t, entry);
	s->transaction_count++;
	return 0;
}

/* The right is checked now, so that the ERROR names the frame that lacks it.
 * The charge includes the struct send that the commit will need. */
int
transaction_add_send(struct session *s, const struct frame *f,
    const struct send *send, struct mq_error *e)
{
	struct transaction *t;
	size_t before;

	if (need_transaction(s, f, &t, e) == -1 ||
	    session_need(s, MQ_WRITE, MQ_OF_TOPIC, send->topic, e) == -1)
		return -1;
	before = t->sends.size;
	send_pack(&t->sends, send);
	if (mq_buf_check(&t->sends, e) == 0 &&
	    charge(s, t, t->sends.size - before + sizeof(*send), e) == 0)
		return 0;
	t->sends.size = before;
	return -1;
}

int
transaction_add_ack(struct session *s, const struct frame *f,
    const struct ack *ack, struct mq_error *e)
{
	struct transaction *t;

	if (need_transaction(s, f, &t, e) == -1)
		return -1;
	if (!ack_applies(s, ack))
		return 0;
	if (charge(s, t, sizeof(*ack), e) == -1)
		return -1;
	mq_buf_add(&t->acks, ack, sizeof(*ack));
	return mq_buf_check(&t->acks, e);
}

static void
free_transaction(struct session *s, struct transaction *t)
{
	LIST_REMOVE(t, entry);
	s->transaction_count--;
	s->transaction_bytes -= t->bytes;
	session_release(s, t->bytes + own_size(t->name));
	mq_buf_free(&t->sends);
	mq_buf_free(&t->acks);
	free(t);
}

/* Move the transaction's frames to the batch, which is empty. */
static int
commit(struct session *s, struct transaction *t, struct mq_error *e)
{
	const struct ack *const acks = MQ_BUF_ITEMS(&t->acks, struct ack);
	const size_t count = MQ_BUF_COUNT(&t->acks, *acks);

	for (size_t i = 0; i < count; i++)
		if (!ack_applies(s, &acks[i]))
			return mq_refuse(e, EX_DATAERR,
			    "transaction \"%.200s\" is aborted: a message that it answers is no longer held",
			    t->name);
	for (size_t i = 0; i < count; i++)
		ack_apply(s, &acks[i]);
	s->batch.sends = t->sends;
	t->sends = (struct mq_buf){ 0 };
	return 0;
}

int
transaction_end(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct transaction *t;

	if (need_transaction(s, f, &t, e) == -1 ||
	    (f->command == COMMIT && commit(s, t, e) == -1))
		return -1;
	free_transaction(s, t);
	return 0;
}

void
transactions_abort(struct session *s)
{
	struct transaction *t, *next;

	LIST_FOREACH_SAFE (t, &s->transactions, entry, next)
		free_transaction(s, t);
}
