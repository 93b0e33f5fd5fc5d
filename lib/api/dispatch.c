/* The functions of mq.h and mq_replica.h.  mq_open chooses a driver from the
 * store's name.  The others pass the call to the driver of their handle, and
 * are generated from the table in driver.h. */
#include "async/async.h"
#include "async/fork_guard.h"
#include "base/lines.h"
#include "broker/broker.h"
#include "client/remote.h"
#include "cluster/cluster.h"
#include "wire/address.h"

static const struct mq_driver *
driver_of(const void *handle)
{
	return *(const struct mq_driver *const *)handle;
}

static bool
is_inherited(const void *handle)
{
	return mq_is_inherited(driver_of(handle)->forks);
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
	if (mq_handle_claim(*opened, e) == 0 &&
	    (options->check == NULL ||
		options->check(options->check_arg, *opened, e) == 0))
		return 0;
	(void)mq_close(*opened, &ignored);
	*opened = NULL;
	return -1;
}

int
mq_close(struct mq *mq, struct mq_error *e)
{
	if (mq == NULL)
		return 0;
	return is_inherited(mq) ? mq_refuse_inherited(e) :
				  driver_of(mq)->close(mq, e);
}

int
mq_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	mq_op_free(op);
	memset(&op->internal, 0, sizeof(op->internal));
	op->in_doubt = false;
	if (is_inherited(mq))
		return mq_refuse_inherited(e);
	if (op->type >= MQ_OP_OPEN && op->type <= MQ_OP_COMMIT)
		return mq_refuse(e, EX_USAGE,
		    "a consumer's operations must be submitted");
	return mq_op_check(op, e) == -1 ? -1 :
					  driver_of(mq)->perform(mq, op, e);
}

void
mq_pause(struct mq_consumer *consumer)
{
	if (driver_of(consumer)->pause != NULL && !is_inherited(consumer))
		driver_of(consumer)->pause(consumer);
}

static size_t
max_message(const struct mq_producer *producer)
{
	return driver_of(producer)->producer_status(producer)->max_message;
}

/* The messages before an invalid one are sent.  A failure of that matters more,
 * and replaces the error. */
static int
refuse_message(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_error failure;

	if (mq_producer_send(producer, &failure) == -1)
		*e = failure;
	return -1;
}

/* The topic's limit may have been raised since the producer last heard. */
static int
check_message(struct mq_producer *producer, const struct mq_message *message,
    struct mq_error *e)
{
	if (is_inherited(producer))
		return mq_refuse_inherited(e);
	if (message->body.size > max_message(producer) &&
	    mq_producer_refresh(producer, e) == -1)
		return -1;
	if (mq_message_check(message, max_message(producer), e) == -1 ||
	    mq_message_check_text(message, e) == -1)
		return refuse_message(producer, e);
	return 0;
}

int
mq_produce(struct mq_producer *producer, const struct mq_message *message,
    struct mq_error *e)
{
	const bool is_plain = !is_inherited(producer) &&
	    (message->key.size | message->tag.size | message->unique.size |
		message->headers.size) == 0 &&
	    message->body.size <= max_message(producer);

	return !is_plain && check_message(producer, message, e) == -1 ?
	    -1 :
	    driver_of(producer)->produce(producer, message, e);
}

int
mq_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	static const struct mq_message too_long = { .body.size = SIZE_MAX };
	struct mq_bytes allowed;

	if (check_message(producer, shared, e) == -1)
		return -1;
	allowed = mq_lines_within(text, delimiter, max_message(producer));
	if (allowed.size < text.size) {
		if (mq_producer_refresh(producer, e) == -1)
			return -1;
		allowed = mq_lines_within(text, delimiter,
		    max_message(producer));
	}
	if (driver_of(producer)->produce_lines(producer, allowed, delimiter,
		shared, e) == -1)
		return -1;
	if (allowed.size == text.size)
		return 0;
	(void)mq_message_check(&too_long, max_message(producer), e);
	return refuse_message(producer, e);
}

size_t
mq_consumer_memory(const struct mq_consumer *consumer)
{
	const struct mq_driver *const driver = driver_of(consumer);

	return driver->consumer_memory != NULL ?
	    driver->consumer_memory(consumer) :
	    0;
}

/* The handle is a call's first argument.  The 0 is added because C17 does not
 * allow the variable arguments of FIRST to be empty. */
#define FIRST(first, ...) first
#define HANDLE(...) FIRST(__VA_ARGS__, 0)

#define DEFINE_RESULT(type, name, parameters, arguments)            \
	type mq_##name parameters                                   \
	{                                                           \
		if (is_inherited(HANDLE arguments))                 \
			return mq_refuse_inherited(e);              \
		return driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_GET(type, name, parameters, arguments)               \
	type mq_##name parameters                                   \
	{                                                           \
		return driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_VOID(type, name, parameters, arguments)               \
	type mq_##name parameters                                    \
	{                                                            \
		if (!is_inherited(HANDLE arguments))                 \
			driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_CLOSE(type, name, parameters, arguments)              \
	type mq_##name parameters                                    \
	{                                                            \
		if (HANDLE arguments != NULL &&                      \
		    !is_inherited(HANDLE arguments))                 \
			driver_of(HANDLE arguments)->name arguments; \
	}
#define DEFINE_CUSTOM(...)
#define DEFINE(prefix, kind, ...) DEFINE_##kind(__VA_ARGS__)

MQ_OPERATIONS(DEFINE, mq_)
