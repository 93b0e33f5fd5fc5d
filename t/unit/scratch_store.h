/* A temporary store whose messages are numbers, and a blocking handle on it.
 * Include this after cmocka.h. */
#ifndef MQ_TEST_SCRATCH_STORE_H
#define MQ_TEST_SCRATCH_STORE_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "mq_submit.h"

#define PATIENCE_US (30 * MQ_SECOND)

static char root[256], path[300];
static struct mq *mq;
static struct mq_error error;

static void
assert_ok(int rc)
{
	if (rc == -1)
		fail_msg("%s", error.what);
}

static void
open_other_handle(void)
{
	const struct mq_options options = { path, true,
		.timeout_us = PATIENCE_US };

	assert_ok(mq_open(&mq, &options, &error));
}

static void
create_store(void)
{
	const char *const tmp = getenv("TMPDIR");

	(void)snprintf(root, sizeof(root), "%s/mq-unit.XXXXXX",
	    tmp != NULL ? tmp : "/tmp");
	assert_non_null(mkdtemp(root));
	(void)snprintf(path, sizeof(path), "%s/store", root);
	open_other_handle();
}

static int
remove_file(const char *name, const struct stat *st, int type, struct FTW *ftw)
{
	(void)st;
	(void)type;
	(void)ftw;
	return remove(name);
}

static int
remove_store(void)
{
	assert_ok(mq_close(mq, &error));
	return nftw(root, remove_file, 16, FTW_DEPTH | FTW_PHYS);
}

/* Store the numbers from first on, as one batch. */
static void
produce(struct mq_producer_options options, int first, int count)
{
	struct mq_producer *producer;

	assert_ok(mq_producer_open(mq, &options, &producer, &error));
	for (int i = first; i < first + count; i++) {
		char body[16];
		struct mq_message message = { .key = mq_bytes_of("") };

		(void)snprintf(body, sizeof(body), "%d", i);
		message.body = mq_bytes_of(body);
		assert_ok(mq_produce(producer, &message, &error));
	}
	assert_ok(mq_producer_send(producer, &error));
	mq_producer_close(producer);
}

static void
append(const char *topic, int first, int count)
{
	produce((struct mq_producer_options){ topic, .flush = MQ_FLUSH_NONE },
	    first, count);
}

static int
number_of(const struct mq_message *message)
{
	char body[16];

	(void)snprintf(body, sizeof(body), "%.*s", MQ_BYTES_ARG(message->body));
	return (int)strtol(body, NULL, 10);
}

#endif
