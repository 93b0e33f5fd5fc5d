/* Append each line of the input as an operation of its own.
 *
 * submitter TIMEOUT-MS TOPIC...
 *
 * The lines go to the topics in turn, through one channel.  Each is printed
 * once it is stored, followed by its id.  A line that comes with the last one
 * is submitted with it, so that the engine may merge them. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "base/lines.h"
#include "mq_submit.h"

#define LINES_MAX 1024

struct line {
	struct mq_op op;
	struct mq_message message;
	struct mq_appended result;
};

static struct mq_error e;

static void
await_all(struct mq_async *async, size_t count)
{
	struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };
	char id[MQ_ID_TEXT_SIZE];
	struct mq_op *op;

	while (count > 0) {
		const int rc = mq_complete(async, &op, &e);

		if (rc == -1)
			errx(e.status, "%s", e.what);
		if (rc == 0 && mq_poll(&ready, 1, mq_poll_due(async)) == -1)
			err(EX_OSERR, "poll");
		if (rc == 0)
			continue;
		mq_id_format(&op->append.results->id, id);
		printf("%.*s %s\n", MQ_BYTES_ARG(op->append.messages->body),
		    id);
		count--;
	}
	if (fflush(stdout) == EOF)
		err(EX_IOERR, "write");
}

int
main(int argc, char **argv)
{
	static struct line lines[LINES_MAX];
	static char input[LINES_MAX];
	struct mq_channel channel = { .stops_on_failure = true };
	struct mq_options options = { .store = getenv("MQ_STORE") };
	struct mq_async *async;
	size_t turn = 0;
	ssize_t size;

	if (argc < 3 || options.store == NULL)
		errx(EX_USAGE, "usage: submitter TIMEOUT-MS TOPIC...");
	options.timeout_us = strtonum(argv[1], 1, INT32_MAX, NULL) * MQ_MS;
	if (mq_async_open(&async, &options, &e) == -1)
		errx(e.status, "%s", e.what);
	while ((size = read(STDIN_FILENO, input, sizeof(input))) > 0) {
		struct mq_bytes text = mq_bytes_at(input, (size_t)size);
		size_t count = 0;

		if (input[size - 1] != '\n')
			errx(EX_DATAERR, "a line is cut short");
		while (text.size > 0) {
			struct line *const line = &lines[count++];

			line->message.body = mq_lines_split_one(&text, '\n');
			line->message.body.size--;
			line->op = (struct mq_op){ MQ_OP_APPEND,
				.append = { argv[2 +
						turn++ % (size_t)(argc - 2)],
				    &line->message, 1,
				    .results = &line->result },
				.channel = &channel };
			mq_submit(async, &line->op);
		}
		await_all(async, count);
	}
	if (size == -1)
		err(EX_IOERR, "read");
	if (mq_async_close(async, &e) == -1)
		errx(e.status, "%s", e.what);
	return 0;
}
