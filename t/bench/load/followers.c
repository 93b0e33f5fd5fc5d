/*
 * followers URL COUNT
 *
 * Hold COUNT consumers that follow the empty topic t, every second one in a
 * group of its own, and print "ready" once they are all open.
 */
#include <err.h>
#include <poll.h>
#include <stdlib.h>

#include "../wire.h"
#include "mq_submit.h"

struct follower {
	struct mq_op op;
	struct mq_consumer_options options;
	char group[32];
};

static struct mq_async *async;
static struct mq_error error;

static void
open_follower(struct follower *f, size_t number)
{
	static const char *const topics[] = { "t" };

	(void)snprintf(f->group, sizeof(f->group), "g%zu", number);
	f->options = (struct mq_consumer_options){ topics, 1, MQ_ANY_QUEUE,
		.until_us = MQ_NEVER, .follow = true,
		.group = number % 2 == 0 ? f->group : NULL, .cancel_fd = -1 };
	f->op = (struct mq_op){ MQ_OP_OPEN, .consume.options = &f->options };
	mq_submit(async, &f->op);
}

static void
await_messages(struct mq_op *op)
{
	struct mq_batch batch;
	const int rc = mq_fetch(op->consume.consumer, &batch, &error);

	if (rc != 0)
		errx(1, "%s", rc == -1 ? error.what : "the topic is not empty");
	op->type = MQ_OP_FETCH;
	op->deadline_us = MQ_NEVER;
	mq_submit(async, op);
}

static void
await_results(void)
{
	struct pollfd fd = { mq_poll_fd(async), POLLIN, 0 };
	const int64_t due_us = mq_poll_due(async);
	const struct timespec left = mq_clock_left(due_us);

	if (ppoll(&fd, 1, due_us == MQ_NEVER ? NULL : &left, NULL) == -1)
		err(1, "poll");
}

int
main(int argc, char *argv[])
{
	struct follower *all;
	size_t count, opened = 0;

	if (argc != 3)
		errx(64, "usage: followers URL COUNT");
	count = parse_count(argv[2]);
	if ((all = calloc(count, sizeof(*all))) == NULL)
		err(1, "allocate the followers");
	if (mq_async_open(&async,
		&(struct mq_options){ argv[1], .timeout_us = 10 * MQ_SECOND },
		&error) == -1)
		errx(1, "%s", error.what);
	open_follower(&all[0], 0);
	for (;;) {
		struct mq_op *op;
		const int rc = mq_complete(async, &op, &error);

		if (rc == -1)
			errx(1, "%s", error.what);
		if (rc == 0) {
			await_results();
			continue;
		}
		if (op->type == MQ_OP_OPEN && ++opened < count)
			open_follower(&all[opened], opened);
		else if (op->type == MQ_OP_OPEN &&
		    (puts("ready") == EOF || fflush(stdout) == EOF))
			err(1, "print");
		await_messages(op);
	}
}
