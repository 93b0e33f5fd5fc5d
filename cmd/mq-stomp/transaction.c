#include "transaction.h"

#include <errno.h>
#include <stdlib.h>

#define TRANSACTIONS_MAX 64

struct transaction {
	LIST_ENTRY(transaction) entry;
	struct mq_buf sends; /* see send_pack */
	struct mq_buf acks;  /* struct ack */
	struct mq_gateway *gateway;
	size_t bytes; /* counted against --max-transaction */
	char name[];
};

static struct transaction *
find(const struct stomp_session *s, const char *name)
{
	struct transaction *t;

	LIST_FOREACH(t, &s->transactions, entry)
	if (strcmp(t->name, name) == 0)
		break;
	return t;
}

static int
need_transaction(const struct stomp_session *s, const struct frame *f,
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

int
transaction_begin(struct stomp_session *s, const struct frame *f,
    struct mq_error *e)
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
	LIST_INSERT_HEAD(&s->transactions, t, entry);
	s->transaction_count++;
	return 0;
}

/* Count bytes just added to a transaction against the limit.  For a SEND, they
 * include the struct send that the commit will need. */
static int
charge(struct stomp_session *s, struct transaction *t, size_t bytes,
    struct mq_error *e)
{
	char limit[MQ_UNITS_TEXT_SIZE];

	t->bytes += bytes;
	if ((s->transaction_bytes += bytes) <= s->server->max_transaction)
		return mq_buf_check(&t->sends, e) == -1 ?
		    -1 :
		    mq_buf_check(&t->acks, e);
	mq_size_format(s->server->max_transaction, limit);
	return mq_refuse(e, EX_DATAERR,
	    "the open transactions are larger than the limit of %s", limit);
}

int
transaction_add_send(struct stomp_session *s, const struct frame *f,
    const struct send *send, struct mq_error *e)
{
	struct transaction *t;
	size_t before;

	if (need_transaction(s, f, &t, e) == -1)
		return -1;
	before = t->sends.size;
	send_pack(&t->sends, send);
	return charge(s, t, t->sends.size - before + sizeof(*send), e);
}

int
transaction_add_ack(struct stomp_session *s, const struct frame *f,
    const struct ack *ack, struct mq_error *e)
{
	struct transaction *t;

	if (need_transaction(s, f, &t, e) == -1)
		return -1;
	if (!ack_applies(s, ack))
		return 0;
	mq_buf_add(&t->acks, ack, sizeof(*ack));
	return charge(s, t, sizeof(*ack), e);
}

static void
free_transaction(struct stomp_session *s, struct transaction *t)
{
	LIST_REMOVE(t, entry);
	s->transaction_count--;
	s->transaction_bytes -= t->bytes;
	mq_buf_free(&t->sends);
	mq_buf_free(&t->acks);
	free(t);
}

static int
store_sends(void *arg, struct mq_error *e)
{
	const struct transaction *const t = arg;

	return commit_sends(t->gateway, mq_buf_bytes(&t->sends), e);
}

/* The SENDs are committed before the acks, so that a crash in between repeats
 * work rather than losing it. */
static int
commit_transaction(struct stomp_session *s, struct transaction *t,
    bool has_receipt, struct mq_error *e)
{
	const struct ack *const acks = MQ_BUF_ITEMS(&t->acks, struct ack);
	const size_t count = MQ_BUF_COUNT(&t->acks, *acks);

	for (size_t i = 0; i < count; i++)
		if (!ack_applies(s, &acks[i]))
			return mq_refuse(e, EX_DATAERR,
			    "transaction \"%.200s\" is aborted: a message that it answers is no longer held",
			    t->name);
	if (t->sends.size > 0 &&
	    connection_run(&s->connection, store_sends, t, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		ack_submit(s, &acks[i], has_receipt);
	if (count == 0 || acks_await(s, e) == 0)
		return 0;
	if (t->sends.size > 0)
		mq_error_suffix(e, "; the transaction's SENDs are committed");
	return -1;
}

int
transaction_end(struct stomp_session *s, const struct frame *f, bool commit,
    struct mq_error *e)
{
	struct transaction *t;
	int rc;

	if (need_transaction(s, f, &t, e) == -1)
		return -1;
	rc = commit ?
	    commit_transaction(s, t, frame_header(f, "receipt") != NULL, e) :
	    0;
	free_transaction(s, t);
	return rc;
}

void
transactions_abort(struct stomp_session *s)
{
	struct transaction *t, *next;

	LIST_FOREACH_SAFE(t, &s->transactions, entry, next)
	free_transaction(s, t);
}
