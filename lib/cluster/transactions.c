/* A cluster's transactions.  Each lives in one broker group's log, and nothing
 * records which, so every group is asked. */
#include <errno.h>
#include <stdlib.h>

#include "cluster/placement.h"

struct txn_request {
	const char *name;

	/* The open transactions or, if name is set, the broker groups that have
	 * that one. */
	struct mq_buf *found;

	struct mq_buf own;
	bool commit, known;
};

static void
add_open(struct mq_buf *open, const struct mq_transaction *txn, size_t earlier)
{
	struct mq_transaction *const all = MQ_BUF_ITEMS(open,
	    struct mq_transaction);

	for (size_t i = 0; i < earlier; i++)
		if (strcmp(all[i].name, txn->name) == 0) {
			all[i].opened_us = mq_sooner(all[i].opened_us,
			    txn->opened_us);
			all[i].messages += txn->messages;
			all[i].unsealed += txn->unsealed;
			return;
		}
	mq_buf_add(open, txn, sizeof(*txn));
}

static int
list_transactions(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct txn_request *const r = arg;
	const size_t earlier = MQ_BUF_COUNT(r->found, struct mq_transaction);
	const struct mq_transaction *own;

	if (mq_txn_list(broker_group->mq, &r->own, e) == -1)
		return -1;
	own = MQ_BUF_ITEMS(&r->own, struct mq_transaction);
	for (size_t i = 0; i < MQ_BUF_COUNT(&r->own, *own); i++)
		if (r->name == NULL)
			add_open(r->found, &own[i], earlier);
		else if (strcmp(own[i].name, r->name) == 0)
			mq_broker_groups_add(r->found, broker_group);
	return mq_buf_check(r->found, e);
}

int
mq_txn_holders(struct mq_cluster *c, const char *name,
    struct mq_buf *broker_groups, struct mq_error *e)
{
	struct txn_request r = { name, .found = broker_groups };
	int rc;

	mq_buf_clear(broker_groups);
	rc = mq_cluster_visit(c, list_transactions, &r, e);
	mq_buf_free(&r.own);
	return rc;
}

int
mq_cluster_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e)
{
	const int rc = mq_txn_holders(mq_cluster_of(mq), NULL, open, e);

	mq_buf_sort(open, sizeof(struct mq_transaction), mq_transaction_order);
	return rc;
}

static int
send_decision(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct txn_request *const r = arg;

	if (mq_txn_decide(broker_group->mq, r->name, r->commit, e) == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	r->known = true;
	return 0;
}

/* Send the decision to a broker group where the transaction is not open.  That
 * changes nothing, but detects an earlier, contrary decision. */
static int
check_earlier_decision(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	const struct txn_request *const r = arg;

	return mq_broker_groups_contain(r->found, broker_group) ?
	    0 :
	    send_decision(arg, broker_group, e);
}

/* Commit, unless the transaction is open on two broker groups, or a part of it
 * has been aborted on another. */
static int
commit_open(struct mq_cluster *c, struct txn_request *r, struct mq_error *e)
{
	if (mq_broker_groups_count(r->found) > 1)
		return mq_refuse(e, EX_DATAERR,
		    "commit transaction %s: it was prepared on broker groups %s and %s, which share no log; abort it",
		    r->name, mq_broker_groups_at(r->found, 0)->broker,
		    mq_broker_groups_at(r->found, 1)->broker);
	if (mq_cluster_visit(c, check_earlier_decision, r, e) == -1)
		return -1;
	return mq_broker_groups_visit(c, r->found, send_decision, r, e);
}

static int
abort_open(struct mq_cluster *c, struct txn_request *r, struct mq_error *e)
{
	if (mq_broker_groups_visit(c, r->found, send_decision, r, e) == -1)
		return -1;
	return mq_cluster_visit(c, check_earlier_decision, r, e);
}

int
mq_cluster_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_buf broker_groups = { 0 };
	struct txn_request r = { name, &broker_groups, .commit = commit };
	int rc = mq_routes_count(c->routes) > 1 ?
	    mq_txn_holders(c, name, &broker_groups, e) :
	    0;

	if (rc == 0 || (!commit && e->code == EHOSTDOWN))
		rc = commit ? commit_open(c, &r, e) : abort_open(c, &r, e);
	mq_buf_free(&broker_groups);
	return rc == -1 || r.known ?
	    rc :
	    mq_cluster_missing(c, "transaction", name, e);
}
