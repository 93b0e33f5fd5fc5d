#include "async/async.h"

static int
open_engine(struct mq_async *async, struct mq_error *e)
{
	return mq_refuse(e, EX_SOFTWARE,
	    "%s: operations cannot be submitted to a server yet",
	    async->options.store);
}

const struct mq_engine mq_network_engine = { .open = open_engine };
