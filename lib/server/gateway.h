/* What the gateways share.  Each is one process, with a thread for each client;
 * it reaches any kind of store, and applies the access file itself. */
#ifndef MQ_SERVER_GATEWAY_H
#define MQ_SERVER_GATEWAY_H

#include <pthread.h>

#include "server/append_batcher.h"
#include "server/daemon.h"
#include "server/handle_pool.h"
#include "server/log_limit.h"

#define MQ_GATEWAY_OPTIONS                                          \
	MQ_LISTEN_OPTION, MQ_GATEWAY_FLUSH_OPTION, MQ_GATE_OPTIONS, \
	    MQ_IDLE_EXIT_OPTION

/* Set the daemon's options, arg, serve and refuse; the rest is zeros.  A
 * guest's signal_fd is readable, for good, once the gateway is stopping. */
struct mq_gateway {
	struct mq_daemon daemon;

	/* Either may be NULL.  They get the daemon's arg, before the first
	 * client and after the last, and may use all that follows. */
	int (*start)(void *arg, struct mq_error *);
	void (*stop)(void *arg);

	struct mq_gateway_store store;
	struct mq_courier *courier;
	struct mq_spares *spares;
	struct mq_throttle *log;

	char *own_quotas; /* their directory, if the store has none here */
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

/* After mq_cli_parse.  It exits on misuse, and returns as mq_daemon_run does.
 */
int mq_gateway_run(struct mq_gateway *g, const struct mq_cli *cli,
    struct mq_error *e);

/* Lend a handle with the gateway's own rights, to any thread.  Close what was
 * opened from it before giving it back.  After a failure, pass that on, as it
 * may have spoilt the handle.  What it owes then is flushed in time. */
int mq_gateway_borrow(struct mq_gateway *g, struct mq **mq, struct mq_error *e);
void mq_gateway_return(struct mq_gateway *g, struct mq *mq,
    const struct mq_error *failure);

#endif
