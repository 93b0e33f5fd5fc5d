#include "api/network/engine.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "client/remote_consume.h"
#include "cluster/consume/consumer.h"
#include "cluster/perform/perform.h"

static const struct mq_network_driver remote_driver = { mq_remote_perform_now,
	mq_remote_start_read_wait, mq_remote_settle, mq_remote_set_limits,
	mq_remote_arm, false };
static const struct mq_network_driver cluster_driver = { mq_cluster_perform_now,
	mq_cluster_start_read_wait, mq_cluster_settle, mq_cluster_set_limits,
	mq_cluster_arm, true };

/* A store that is missing after it was found may just not be mounted, so none
 * is created then. */
int
mq_network_connect(struct mq_network *n, struct mq **mq, bool patient,
    struct mq_error *e)
{
	struct mq_options options = n->async->options;

	if (*mq != NULL)
		return 0;
	if (atomic_load(&n->found)) {
		options.create = false;
		options.retry_open |= patient;
	}
	if (mq_open(mq, &options, e) == -1)
		return -1;
	atomic_store(&n->found, true);
	return 0;
}

static void
free_network(struct mq_network *n)
{
	mq_close_fd(&n->epoll_fd);
	mq_close_fd(&n->ready_fd);
	free(n);
}

static int
open_engine(struct mq_async *async, struct mq_error *e)
{
	struct mq_network *const n = calloc(1, sizeof(*n));
	struct epoll_event wake = { .events = EPOLLIN };
	struct mq_error ignored; /* nothing has been written */

	if (n == NULL)
		return mq_fail(e, errno, "open the store");
	n->async = async;
	n->driver = mq_is_cluster_url(async->options.store) ? &cluster_driver :
							      &remote_driver;
	TAILQ_INIT(&n->held);
	n->ready_fd = -1;
	if ((n->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) == -1 ||
	    (n->ready_fd = eventfd(1, EFD_CLOEXEC)) == -1 ||
	    epoll_ctl(n->epoll_fd, EPOLL_CTL_ADD, async->wake_fd, &wake) ==
		-1) {
		(void)mq_fail(e, errno, "open the store");
	} else if (mq_network_writes_open(n, e) == 0) {
		if (mq_pool_start(&n->pool, async, e) == 0) {
			async->state = n;
			async->poll_fd = n->epoll_fd;
			return 0;
		}
		(void)mq_network_writes_close(n, &ignored);
	}
	free_network(n);
	return -1;
}

static void
run_engine(struct mq_async *async)
{
	struct mq_network *const n = async->state;
	struct mq_op *op;

	if (async->found)
		atomic_store(&n->found, true);
	mq_pool_collect(&n->pool);
	while ((op = mq_ops_take(&async->writes)) != NULL)
		mq_network_write(n, op);
	mq_network_send_writes(n);
	while ((op = mq_ops_take(&async->reads)) != NULL)
		mq_network_read(n, op);
	mq_network_poll(n);
}

static void
cancel_op(struct mq_async *async, struct mq_op *op)
{
	mq_network_cancel(async->state, op);
}

/* Consumers that have been closed may still be leaving their groups. */
static int
close_engine(struct mq_async *async, struct mq_error *e)
{
	struct mq_network *const n = async->state;
	struct pollfd wake = { async->wake_fd, .events = POLLIN };
	struct mq_error ignored; /* the spares have written nothing */
	struct mq_op *none;
	int rc;

	while (mq_complete(async, &none, &ignored) != 0 ||
	    n->pool.outstanding > 0)
		(void)mq_poll(&wake, 1, mq_poll_due(async));
	mq_pool_stop(&n->pool);
	while (n->spare_count > 0)
		(void)mq_close(n->spares[--n->spare_count], &ignored);
	rc = mq_network_writes_close(n, e);
	free_network(n);
	return rc;
}

const struct mq_engine mq_network_engine = { open_engine, run_engine, cancel_op,
	close_engine };
