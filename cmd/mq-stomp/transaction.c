#include "transaction.h"

#include <errno.h>
#include <stdlib.h>

#define TRANSACTIONS_MAX 64

struct transaction {
	LIST_ENTRY(transaction) link;
	struct mq_buf sends;   /* packed */
	struct mq_buf answers; /* struct answer */
	struct mq_gateway *gateway;
	size_t bytes; /* that it has been charged */
	char name[];
};

static struct transaction *
find(const struct session *s, const char *name)
{
	struct transaction *t;

	LIST_FOREACH(t, &s->transactions, link)
	if (strcmp(t->name, name) == 0)
		break;
	return t;
}

static int
need(const struct session *s, const struct frame *f, struct transaction **t,
    struct mq_error *e)
{
	const char *name;

	if (frame_need(f, "transaction", &name, e) == -1)
		return -1;
	if ((*t = find(s, name)) != NULL)
		return 0;
	return mq_refuse(e, EX_USAGE, "transaction \"%.200s\" has not begun",
	    name);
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
	if ((t = calloc(1, sizeof(*t) + strlen(name) + 1)) == NULL)
		return mq_fail(e, errno, "begin a transaction");
	memcpy(t->name, name, strlen(name) + 1);
	t->gateway = &s->server->gateway;
	LIST_INSERT_HEAD(&s->transactions, t, link);
	s->transaction_count++;
	return 0;
}

/* After an addition.  Each send will need a struct send for its commit. */
static int
charge(struct session *s, struct transaction *t, size_t bytes,
    struct mq_error *e)
{
	char limit[MQ_UNITS_TEXT_SIZE];

	t->bytes += bytes;
	if ((s->transaction_bytes += bytes) <= s->server->max_transaction)
		return mq_buf_check(&t->sends, e) == -1 ?
		    -1 :
		    mq_buf_check(&t->answers, e);
	mq_size_format(s->server->max_transaction, limit);
	return mq_refuse(e, EX_DATAERR,
	    "the open transactions are larger than the limit of %s", limit);
}

int
transaction_add_send(struct session *s, const struct frame *f,
    const struct send *send, struct mq_error *e)
{
	struct transaction *t;
	size_t before;

	if (need(s, f, &t, e) == -1)
		return -1;
	before = t->sends.size;
	send_pack(&t->sends, send);
	return charge(s, t, t->sends.size - before + sizeof(*send), e);
}

int
transaction_add_answer(struct session *s, const struct frame *f,
    const struct answer *answer, struct mq_error *e)
{
	struct transaction *t;

	if (need(s, f, &t, e) == -1)
		return -1;
	if (!answer_applies(s, answer))
		return 0;
	mq_buf_add(&t->answers, answer, sizeof(*answer));
	return charge(s, t, sizeof(*answer), e);
}

static void
discard(struct session *s, struct transaction *t)
{
	LIST_REMOVE(t, link);
	s->transaction_count--;
	s->transaction_bytes -= t->bytes;
	mq_buf_free(&t->sends);
	mq_buf_free(&t->answers);
	free(t);
}

static int
store_sends(void *arg, struct mq_error *e)
{
	const struct transaction *const t = arg;

	return commit_sends(t->gateway, mq_buf_bytes(&t->sends), e);
}

/* In this order, a crash in between repeats work and loses none. */
static int
carry_out(struct session *s, struct transaction *t, bool has_receipt,
    struct mq_error *e)
{
	const struct answer *const answers = MQ_BUF_ITEMS(&t->answers,
	    struct answer);
	const size_t count = MQ_BUF_COUNT(&t->answers, *answers);

	for (size_t i = 0; i < count; i++)
		if (!answer_applies(s, &answers[i]))
			return mq_refuse(e, EX_DATAERR,
			    "transaction \"%.200s\" is aborted: a message that it answers is no longer held",
			    t->name);
	if (t->sends.size > 0 && link_run(&s->link, store_sends, t, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		answer_give(s, &answers[i], has_receipt);
	if (count == 0 || answers_await(s, e) == 0)
		return 0;
	if (t->sends.size > 0)
		mq_error_suffix(e, "; the transaction's SENDs are committed");
	return -1;
}

int
transaction_end(struct session *s, const struct frame *f, bool commit,
    struct mq_error *e)
{
	struct transaction *t;
	int rc;

	if (need(s, f, &t, e) == -1)
		return -1;
	rc = commit ? carry_out(s, t, frame_header(f, "receipt") != NULL, e) :
		      0;
	discard(s, t);
	return rc;
}

void
transactions_abort(struct session *s)
{
	struct transaction *t, *next;

	LIST_FOREACH_SAFE(t, &s->transactions, link, next)
	discard(s, t);
}
