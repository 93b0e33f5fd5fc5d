/* The functions of mq.h and mq_replica.h.  mq_open chooses a driver from the
 * store's name.  The others pass the call to the driver of their handle, and
 * are generated from the table in driver.h. */
#include "async/async.h"
#include "broker/broker.h"
#include "client/remote.h"
#include "cluster/cluster.h"
#include "wire/address.h"

static const struct mq_driver *
driver_of(const void *handle)
{
	return *(const struct mq_driver *const *)handle;
}

bool
mq_is_cluster_url(const char *store)
{
	return mq_after_scheme(store, "cluster://") != NULL;
}

static int
open_driver(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	if (mq_is_cluster_url(options->store))
		return mq_cluster_open(opened, options, e);
	return mq_is_url(options->store) ? mq_remote_open(opened, options, e) :
					   mq_local_open(opened, options, e);
}

int
mq_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	struct mq_error ignored; /* nothing has been written */

	if (open_driver(opened, options, e) == -1)
		return -1;
	if (options->check == NULL ||
	    options->check(options->check_arg, *opened, e) == 0)
		return 0;
	(void)mq_close(*opened, &ignored);
	*opened = NULL;
	return -1;
}

int
mq_close(struct mq *mq, struct mq_error *e)
{
	return mq == NULL ? 0 : driver_of(mq)->close(mq, e);
}

int
mq_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	mq_op_free(op);
	memset(&op->internal, 0, sizeof(op->internal));
	op->in_doubt = false;
	if (op->type >= MQ_OP_OPEN && op->type <= MQ_OP_COMMIT)
		return mq_refuse(e, EX_USAGE,
		    "a consumer's operations must be submitted");
	return mq_op_check(op, e) == -1 ? -1 :
					  driver_of(mq)->perform(mq, op, e);
}

void
mq_pause(struct mq_consumer *consumer)
{
	if (driver_of(consumer)->pause != NULL)
		driver_of(consumer)->pause(consumer);
}

/* The handle is a call's first argument.  The 0 is added because C17 does not
 * allow the variable arguments of FIRST to be empty. */
#define FIRST(first, ...) first
#define HANDLE(...) FIRST(__VA_ARGS__, 0)

#define DEFINE_RESULT(type, name, parameters, arguments)            \
	type mq_##name parameters                                   \
	{                                                           \
		return driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_VOID(type, name, parameters, arguments)       \
	type mq_##name parameters                            \
	{                                                    \
		driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_CLOSE(type, name, parameters, arguments)              \
	type mq_##name parameters                                    \
	{                                                            \
		if (HANDLE arguments != NULL)                        \
			driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_CUSTOM(...)
#define DEFINE(prefix, kind, ...) DEFINE_##kind(__VA_ARGS__)

MQ_OPERATIONS(DEFINE, mq_)
