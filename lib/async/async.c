#include "async/async.h"

#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "async/fork_guard.h"

/* The failure of an operation whose own error could not be copied. */
static struct mq_error no_memory = { EX_OSERR, ENOMEM,
	.what = "report an operation's error: out of memory" };

static void
free_async(struct mq_async *async)
{
	if (async->wake_fd != -1)
		(void)close(async->wake_fd);
	free(async);
}

int
mq_async_create(struct mq_async **opened, const struct mq_engine *engine,
    const struct mq_options *options, struct mq_error *e)
{
	const size_t name_size = strlen(options->store) + 1;
	struct mq_async *async;

	if (mq_forks_watch(e) == -1)
		return -1;
	if ((async = calloc(1, sizeof(*async) + name_size)) == NULL)
		return mq_fail(e, errno, "open the store");
	async->forks = mq_forks;
	async->engine = engine;
	async->options = *options;
	async->options.store = memcpy(async + 1, options->store, name_size);
	TAILQ_INIT(&async->writes);
	TAILQ_INIT(&async->reads);
	TAILQ_INIT(&async->finished);
	async->due_us = MQ_NEVER;
	async->poll_fd = async->wake_fd = eventfd(0,
	    EFD_CLOEXEC | EFD_NONBLOCK);
	if ((async->wake_fd == -1 ? mq_fail(e, errno, "open the store") :
				    engine->open(async, e)) == -1) {
		free_async(async);
		return -1;
	}
	*opened = async;
	return 0;
}

int
mq_async_close(struct mq_async *async, struct mq_error *e)
{
	int rc;

	if (async == NULL)
		return 0;
	if (mq_is_inherited(async->forks))
		return mq_refuse_inherited(e);
	rc = async->engine->close(async, e);
	free_async(async);
	return rc;
}

/* The counter is at most 1, so the write cannot fail. */
void
mq_async_wake(struct mq_async *async)
{
	if (!atomic_exchange(&async->woken, true))
		(void)eventfd_write(async->wake_fd, 1);
}

/* If the read fails, the waker has yet to write, and the flag must stay set for
 * the call that its write causes. */
static void
clear_wake(struct mq_async *async)
{
	eventfd_t count;

	if (atomic_load(&async->woken) &&
	    eventfd_read(async->wake_fd, &count) == 0)
		atomic_store(&async->woken, false);
}

struct mq_op *
mq_ops_take(struct mq_ops *ops)
{
	struct mq_op *const op = TAILQ_FIRST(ops);

	if (op != NULL)
		TAILQ_REMOVE(ops, op, internal.link);
	return op;
}

static void
set_failure(struct mq_op *op, const struct mq_error *failure)
{
	if ((op->internal.failure = malloc(sizeof(*failure))) == NULL)
		op->internal.failure = &no_memory;
	else
		*op->internal.failure = *failure;
}

static void
set_stopped(struct mq_op *op)
{
	static const struct mq_error stopped = { EX_TEMPFAIL, ECANCELED,
		.what = "an earlier write of the same producer failed" };

	set_failure(op, &stopped);
}

bool
mq_op_is_stopped(const struct mq_op *op)
{
	return op->channel != NULL && op->channel->internal.failed_at != 0 &&
	    op->channel->internal.failed_at < op->internal.serial;
}

/* Pass on the finished operations at the head of the channel.  One that
 * succeeded before an earlier one failed is stored, but is not acknowledged. */
static void
advance_channel(struct mq_async *async, struct mq_channel *channel)
{
	struct mq_op *op;

	while ((op = channel->internal.first) != NULL &&
	    op->internal.finished) {
		channel->internal.first = op->internal.next_in_channel;
		if (op->internal.failure == NULL && mq_op_is_stopped(op)) {
			set_stopped(op);
			op->in_doubt = true;
		}
		TAILQ_INSERT_TAIL(&async->finished, op, internal.link);
	}
}

void
mq_op_finish(struct mq_async *async, struct mq_op *op,
    const struct mq_error *failure)
{
	struct mq_channel *const channel = mq_op_is_write(op) ? op->channel :
								NULL;

	op->internal.finished = true;
	if (failure != NULL)
		set_failure(op, failure);
	if (channel == NULL) {
		TAILQ_INSERT_TAIL(&async->finished, op, internal.link);
		return;
	}
	if (failure != NULL && channel->stops_on_failure &&
	    !mq_op_is_stopped(op))
		channel->internal.failed_at = op->internal.serial;
	advance_channel(async, channel);
}

bool
mq_op_skip_if_stopped(struct mq_async *async, struct mq_op *op)
{
	if (!mq_op_is_stopped(op))
		return false;
	set_stopped(op);
	mq_op_finish(async, op, NULL);
	return true;
}

void
mq_op_free(struct mq_op *op)
{
	free(op->internal.result);
	op->internal.result = NULL;
}

static void
join_channel(struct mq_channel *channel, struct mq_op *op)
{
	if (channel->internal.first == NULL)
		channel->internal.first = op;
	else
		channel->internal.last->internal.next_in_channel = op;
	channel->internal.last = op;
}

/* Returns false if the operation is finished already. */
static bool
begin(struct mq_async *async, struct mq_op *op)
{
	const bool is_write = mq_op_is_write(op);

	mq_op_free(op);
	memset(&op->internal, 0, sizeof(op->internal));
	op->internal.serial = ++async->serial;
	op->in_doubt = false;
	/* This bypasses the channel, whose earlier writes are the parent's. */
	if (mq_is_inherited(async->forks)) {
		struct mq_error e;

		(void)mq_refuse_inherited(&e);
		set_failure(op, &e);
		op->internal.finished = true;
		TAILQ_INSERT_TAIL(&async->finished, op, internal.link);
		return false;
	}
	if (is_write && op->channel != NULL)
		join_channel(op->channel, op);
	return !is_write || !mq_op_skip_if_stopped(async, op);
}

void
mq_submit_refused(struct mq_async *async, struct mq_op *op,
    const struct mq_error *why)
{
	if (begin(async, op))
		mq_op_finish(async, op, why);
}

void
mq_submit(struct mq_async *async, struct mq_op *op)
{
	const bool is_write = mq_op_is_write(op);
	struct mq_error e;

	if (!begin(async, op))
		return;
	if (mq_op_check(op, &e) == -1)
		mq_op_finish(async, op, &e);
	else
		TAILQ_INSERT_TAIL(is_write ? &async->writes : &async->reads, op,
		    internal.link);
}

static int
claim_consumer(struct mq_op *op, struct mq_error *e)
{
	struct mq_consumer *const consumer = op->consume.consumer;

	if (mq_handle_claim(consumer, e) == 0)
		return 1;
	mq_consumer_close(consumer);
	op->consume.consumer = NULL;
	return -1;
}

int
mq_complete(struct mq_async *async, struct mq_op **op, struct mq_error *e)
{
	struct mq_error *failure;

	if (TAILQ_EMPTY(&async->finished) && !mq_is_inherited(async->forks)) {
		clear_wake(async);
		async->taken = async->serial;
		async->engine->run(async);
	}
	if ((*op = mq_ops_take(&async->finished)) == NULL)
		return 0;
	if ((failure = (*op)->internal.failure) == NULL)
		return (*op)->type == MQ_OP_OPEN ? claim_consumer(*op, e) : 1;
	*e = *failure;
	if (failure != &no_memory)
		free(failure);
	(*op)->internal.failure = NULL;
	return -1;
}

int
mq_poll_fd(const struct mq_async *async)
{
	return async->poll_fd;
}

int64_t
mq_poll_due(const struct mq_async *async)
{
	return TAILQ_EMPTY(&async->finished) ? async->due_us : 0;
}

void
mq_cancel(struct mq_async *async, struct mq_op *op)
{
	if (mq_op_is_write(op) || op->internal.serial == 0 ||
	    op->internal.finished || mq_is_inherited(async->forks))
		return;
	op->internal.cancelled = true;
	if (op->internal.serial <= async->taken)
		async->engine->cancel(async, op);
}
