#include "server/core/task_store.h"

#include "client/dial.h"
#include "cluster/cluster.h"
#include "log/error_codes.h"
#include "server/authorize.h"

/* The timeout of fail-fast handles.  It bounds the wait for a frozen node until
 * the name servers notice. */
#define FAIL_FAST_TIMEOUT_US MQ_SECOND

/* Every task's writes are flushed before it ends, so closing loses nothing. */
static void
close_handle(struct mq **mq)
{
	struct mq_error ignored;

	(void)mq_close(*mq, &ignored);
	*mq = NULL;
}

void
mq_task_handles_close(struct mq_task_handles *handles)
{
	close_handle(&handles->plain);
	close_handle(&handles->fail_fast);
}

/* A store that has gone missing may be on an unmounted disk, or about to be
 * renamed into place.  A store created meanwhile would accept messages that are
 * later hidden, or would block the rename. */
int
mq_task_store_open(struct mq_task_stores *stores, bool fail_fast,
    struct mq **mq, struct mq_error *e)
{
	const struct mq_server_config *const config = stores->config;
	struct mq_options options = config->store;
	const bool found = stores->found;

	options.create &= !found;
	options.observer.progress = NULL;
	if ((options.fail_fast = fail_fast))
		options.timeout_us = mq_sooner(options.timeout_us,
		    FAIL_FAST_TIMEOUT_US);
	if (mq_open(mq, &options, e) == -1) {
		/* A client would mistake these errors for faults in its own
		 * request. */
		if (found &&
		    (e->status == EX_NOINPUT ||
			(e->status == EX_NOPERM && !mq_is_url(options.store))))
			e->status = EX_UNAVAILABLE;
		*mq = NULL;
		return -1;
	}
	stores->found = true;
	if (config->check_store == NULL ||
	    config->check_store(config->arg, *mq, e) == 0)
		return 0;
	close_handle(mq);
	return -1;
}

/* Might this error have left the handle unusable?  EX_NOPERM counts, since a
 * handle that was opened while the disk was read-only stays read-only. */
static bool
breaks_handle(const struct mq_error *e)
{
	return e->status != EX_USAGE && e->status != EX_DATAERR &&
	    e->status != EX_NOINPUT;
}

static int
run_as(const struct mq_user *user, struct mq_task *task, struct mq *inner,
    struct mq_error *e)
{
	struct mq *mq;
	int rc;

	if (user == NULL || mq_user_may(user, MQ_ADMIN, MQ_OF_STORE, NULL))
		return task->run(task, inner, e);
	if (mq_authorized_open(&mq, inner, user, e) == -1)
		return -1;
	rc = task->run(task, mq, e);
	(void)mq_authorized_unwrap(mq);
	return rc;
}

int
mq_task_store_run(struct mq_task_stores *stores,
    struct mq_task_handles *handles, struct mq_task *task,
    const struct mq_user *user, struct mq_error *e)
{
	const bool fail_fast = task->store == MQ_TASK_FAIL_FAST &&
	    mq_is_cluster_url(stores->config->store.store);
	struct mq **const mq = fail_fast ? &handles->fail_fast :
					   &handles->plain;
	const unsigned int generation = stores->generation;
	struct mq_error later;
	int rc;

	if (handles->generation != generation)
		mq_task_handles_close(handles);
	handles->generation = generation;
	if (*mq == NULL && mq_task_store_open(stores, fail_fast, mq, e) == -1)
		return -1;
	rc = run_as(task->store == MQ_TASK_UNCHECKED ? NULL : user, task, *mq,
	    e);
	if (mq_flush_due(*mq) != MQ_NEVER &&
	    mq_flush(*mq, rc == -1 ? &later : e) == -1) {
		close_handle(mq);
		return -1;
	}
	if (rc == -1 && e->code == MQ_REPLACED)
		stores->generation++;
	if (rc == -1 && breaks_handle(e))
		close_handle(mq);
	return rc;
}
