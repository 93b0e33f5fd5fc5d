/* Submit the writes that the input describes, and print how each ends.
 *
 * performer [-b]
 *
 * A line is "CHANNEL FLUSH REPLICAS BODY": a letter; n, a or s; a digit; and a
 * message for the topic t, or "-" for a flush.  Lines that come together are
 * submitted together.  With -b they go to mq_perform instead.  The answer is
 * "BODY stored", "BODY failed" or "BODY in doubt". */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "mq_submit.h"

#define INPUT_MAX 256
#define BODY_AT 6
#define REPLICAS_TIMEOUT_US (200 * MQ_MS)

struct line {
	struct mq_op op; /* first, as mq_complete returns it */
	struct mq_message message;
};

static struct mq_error e;

static void
parse(struct mq_bytes text, struct line *line)
{
	static struct mq_channel channels['z' - 'a' + 1];
	const uint8_t *const c = text.data;

	if (text.size < BODY_AT + 2 || c[0] < 'a' || c[0] > 'z')
		errx(EX_DATAERR, "a line is malformed");
	line->message.body = mq_bytes_at(c + BODY_AT, text.size - BODY_AT - 1);
	line->op = (struct mq_op){ c[BODY_AT] == '-' ? MQ_OP_FLUSH :
						       MQ_OP_APPEND,
		.append = { "t", &line->message, 1 },
		.replicas = (uint32_t)(c[4] - '0'),
		.channel = &channels[c[0] - 'a'],
		.timeout_us = c[4] != '0' ? REPLICAS_TIMEOUT_US : 0 };
	if (c[2] != 'n')
		line->op.flush = c[2] == 's' ? MQ_FLUSH_SYNC : MQ_FLUSH_ASYNC;
}

static void
answer(const struct line *line, bool failed)
{
	const char *const how = line->op.in_doubt ? "in doubt" : "failed";

	if (failed)
		warnx("%s", e.what);
	if (printf("%.*s %s\n", MQ_BYTES_ARG(line->message.body),
		failed ? how : "stored") < 0 ||
	    fflush(stdout) == EOF)
		err(EX_IOERR, "write");
}

static void
await_one(struct mq_async *async)
{
	struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };
	struct mq_op *op;
	int rc;

	while ((rc = mq_complete(async, &op, &e)) == 0)
		if (mq_poll(&ready, 1, mq_poll_due(async)) == -1)
			err(EX_OSERR, "poll");
	answer((struct line *)op, rc == -1);
}

int
main(int argc, char **argv)
{
	static struct line lines[INPUT_MAX];
	static char input[INPUT_MAX];
	const struct mq_options options = { .store = getenv("MQ_STORE") };
	const bool blocks = argc == 2 && strcmp(argv[1], "-b") == 0;
	struct mq_async *async = NULL;
	struct mq *mq = NULL;
	ssize_t size;

	if (argc != 1 + blocks || options.store == NULL)
		errx(EX_USAGE, "usage: performer [-b]");
	if ((blocks ? mq_open(&mq, &options, &e) :
		      mq_async_open(&async, &options, &e)) == -1)
		errx(e.status, "%s", e.what);
	while ((size = read(STDIN_FILENO, input, sizeof(input))) > 0) {
		struct mq_bytes text = mq_bytes_at(input, (size_t)size);
		size_t count = 0;

		while (text.size > 0) {
			struct line *const line = &lines[count++];

			parse(mq_lines_split_one(&text, '\n'), line);
			if (blocks)
				answer(line,
				    mq_perform(mq, &line->op, &e) == -1);
			else
				mq_submit(async, &line->op);
		}
		while (!blocks && count-- > 0)
			await_one(async);
	}
	if (size == -1)
		err(EX_IOERR, "read");
	if (mq_close(mq, &e) == -1 || mq_async_close(async, &e) == -1)
		errx(e.status, "%s", e.what);
	return 0;
}
