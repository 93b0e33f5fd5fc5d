/* What the gateways (mq-http, mq-mqtt, mq-stomp) share.  A gateway is one
 * process with a thread for each client.  It works with any kind of store, and
 * applies the access file itself. */
#ifndef MQ_SERVER_GATEWAY_H
#define MQ_SERVER_GATEWAY_H

#include <pthread.h>

#include "server/append_batcher.h"
#include "server/daemon.h"
#include "server/handle_pool.h"
#include "server/log_limit.h"

/* Set the daemon's options, arg, serve and refuse, and zero the rest.  A
 * client's signal_fd becomes readable, and stays so, once the gateway is
 * stopping. */
struct mq_gateway {
	struct mq_daemon daemon;

	/* Called with the daemon's arg, before the first client and after the
	 * last.  Either may be NULL.  They may use all the fields below. */
	int (*start)(void *arg, struct mq_error *);
	void (*stop)(void *arg);

	struct mq_gateway_store store;
	struct mq_append_batcher *batcher;
	struct mq_handle_pool *handle_pool;
	struct mq_log_limit *log;

	/* A temporary directory for quotas, if the store is remote. */
	char *own_quotas;
};

/* The level of --flush: how durable a write must be before the gateway
 * acknowledges it to a client. */
static inline enum mq_flush
mq_gateway_flush(const struct mq_gateway *gateway)
{
	return gateway->daemon.options.flush;
}

/* The level for a write that no client is told of.  It waits for no flush, and
 * gets one within 500 ms unless --flush is none. */
static inline enum mq_flush
mq_gateway_background_flush(const struct mq_gateway *gateway)
{
	return mq_gateway_flush(gateway) == MQ_FLUSH_NONE ? MQ_FLUSH_NONE :
							    MQ_FLUSH_ASYNC;
}

/* Run the gateway, after mq_cli_parse.  Exits on a usage error, and otherwise
 * returns like mq_daemon_run. */
int mq_gateway_run(struct mq_gateway *g, const struct mq_cli *cli,
    struct mq_error *e);

/* Borrow a handle with the gateway's own rights, from any thread.  Close
 * everything opened from it before returning it.  If a call on it failed, pass
 * that error to mq_gateway_return, since the handle may be unusable.  Writes
 * that are still unflushed are flushed later by the pool. */
int mq_gateway_borrow(struct mq_gateway *g, struct mq **mq, struct mq_error *e);
void mq_gateway_return(struct mq_gateway *g, struct mq *mq,
    const struct mq_error *failure);

#endif
