/* Choosing the engine for a store's name.  This is apart from dispatch.c so
 * that a filter links no engine. */
#include "async/async.h"
#include "client/dial.h"

int
mq_async_open(struct mq_async **opened, const struct mq_options *options,
    struct mq_error *e)
{
	return mq_async_create(opened,
	    mq_is_url(options->store) ? &mq_network_engine : &mq_local_engine,
	    options, e);
}
