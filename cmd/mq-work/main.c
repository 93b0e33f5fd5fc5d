/* mq-work: run a command for each message, with retries and dead letters. */
#include <errno.h>
#include <signal.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/open_wait.h"
#include "cli/stop.h"
#include "pool.h"

#define ATTEMPTS_DEFAULT 5
#define GRACE_US (2 * MQ_SECOND)
#define LEASE_US (30 * MQ_SECOND)
#define LEASE_MIN_US (100 * MQ_MS)

enum {
	IDLE = MQ_LONG_ONLY,
	KEY_BASE64,
	ORDERED,
	TIMEOUT,
	KILL_AFTER,
	ATTEMPTS,
	BACKOFF,
	LEASE,
	COPROCESS,
	WINDOW,
	FLUSH
};

static const struct mq_option options[] = {
	{ 'g', "group", "GROUP", "share the messages with this group" },
	{ 'f', "follow", NULL, "wait for more" },
	{ IDLE, "idle", "DURATION", "follow until there is so long a silence" },
	{ 'm', "max", "N", "stop after N attempts in all" },
	{ 'q', "queue", "N", "only this queue" },
	{ 't', "tag", "TAG[,TAG]", "only messages with one of these tags" },
	{ 'k', "key", "KEY", "only messages with this key" },
	{ KEY_BASE64, "key-base64", "KEY", "the same, with the key in base64" },
	{ 'H', "header", "NAME=VALUE", "only messages with this header" },
	{ 'P', "parallel", "N", "run up to N commands at once (default 1)" },
	{ ORDERED, "ordered", NULL, "one message of a queue at a time" },
	{ TIMEOUT, "timeout", "DURATION", "end an attempt that takes longer" },
	{ KILL_AFTER, "kill-after", "DURATION",
	    "follow SIGTERM with SIGKILL (default 2s)" },
	{ ATTEMPTS, "attempts", "N", "then move it to GROUP.dead (default 5)" },
	{ BACKOFF, "backoff", "DURATION",
	    "wait to retry, doubling up to 10m (default 1s)" },
	{ LEASE, "lease", "DURATION",
	    "keep a message so long if we die (default 30s)" },
	{ COPROCESS, "coprocess", NULL,
	    "COMMAND answers each line: ok, retry or dead" },
	{ WINDOW, "window", "N",
	    "give it up to N messages at once (default 1)" },
	{ '0', "null", NULL, "end each body for it with NUL, not newline" },
	{ 'j', "json", NULL, "give it JSON envelopes" },
	{ FLUSH, "flush", "LEVEL", "flush results: none, async or sync" },
	{ 0 },
};

struct work {
	struct mq_consumer_options read;
	struct mq_pool pool;
	struct mq_buf tags, headers;
	bool forever;
};

static int
parse_at_least(const char *text, int64_t min_us, int64_t *us,
    struct mq_error *e)
{
	char least[MQ_UNITS_TEXT_SIZE];

	if (mq_duration_parse(text, us, e) == -1)
		return -1;
	if (*us >= min_us)
		return 0;
	mq_duration_format(min_us, least);
	return mq_refuse(e, EX_USAGE, "\"%s\" is less than %s", text, least);
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct work *const work = arg;
	struct mq_consumer_options *const read = &work->read;
	struct mq_pool *const pool = &work->pool;
	struct mq_worker_shared *const shared = &pool->shared;
	uint64_t number = 0;
	int rc;

	switch (key) {
	case 'g':
		read->group = value;
		return mq_name_check("group", value, e);
	case 'f':
		work->forever = true;
		return 0;
	case IDLE:
		return mq_duration_parse(value, &pool->idle_us, e);
	case 'm':
		return mq_number_parse(value, 0, INT64_MAX, &pool->max, e);
	case 'q':
		return mq_cli_queue(value, &read->queue, e);
	case 't':
		return mq_cli_tags(&work->tags, value, e);
	case 'k':
	case KEY_BASE64:
		return mq_cli_key(&read->filter.key, value, key == KEY_BASE64,
		    e);
	case 'H':
		return mq_cli_header(&work->headers, value, e);
	case 'P':
		rc = mq_number_parse(value, 1, MQ_POOL_MAX, &number, e);
		pool->size = (size_t)number;
		return rc;
	case ORDERED:
		read->sharing = MQ_IN_ORDER;
		return 0;
	case TIMEOUT:
		return parse_at_least(value, MQ_MS, &shared->timeout_us, e);
	case KILL_AFTER:
		return mq_duration_parse(value, &shared->grace_us, e);
	case ATTEMPTS:
		rc = mq_number_parse(value, 1, MQ_ATTEMPTS_MAX, &number, e);
		read->attempts = (uint32_t)number;
		return rc;
	case BACKOFF:
		return mq_duration_parse(value, &shared->acks.backoff_us, e);
	case LEASE:
		return parse_at_least(value, LEASE_MIN_US, &read->lease_us, e);
	case COPROCESS:
		shared->coprocess = true;
		return 0;
	case WINDOW:
		rc = mq_number_parse(value, 1, MQ_WINDOW_MAX, &number, e);
		shared->window = (size_t)number;
		return rc;
	case FLUSH:
		return mq_cli_flush(value, &read->flush, e);
	default:
		if (shared->output.form != 0 && shared->output.form != key)
			mq_cli_misuse("give only one of -0 and -j");
		return mq_output_choose(&shared->output, key, value, e);
	}
}

static const struct mq_program program = { "mq-work",
	"-g GROUP [options] TOPIC... -- COMMAND...",
	"Run a command for each message, and again if it fails.", options,
	parse_option, true };

/* Check that the options and operands fit together, and complete the
 * settings. */
static int
check_options(const struct mq_cli *cli, struct work *work, struct mq_error *e)
{
	struct mq_consumer_options *const read = &work->read;
	struct mq_pool *const pool = &work->pool;

	if (read->group == NULL)
		mq_cli_misuse("name a group with -g");
	if (cli->command == NULL)
		mq_cli_misuse("name a topic, and then a command after --");
	if (pool->shared.output.form != 0 && !pool->shared.coprocess)
		mq_cli_misuse("-%c needs --coprocess%s",
		    pool->shared.output.form,
		    pool->shared.output.form == 'j' ?
			"; -P N runs N jobs at once" :
			"; a job gets one whole body as its input");
	if (pool->shared.window != 0 && !pool->shared.coprocess)
		mq_cli_misuse(
		    "--window needs --coprocess; -P N runs N jobs at once");
	if (mq_job_check_command(cli->command, e) == -1)
		return -1;
	for (size_t i = 0; i < cli->operand_count; i++)
		if (mq_topic_pattern_check(cli->operands[i], e) == -1)
			return -1;
	read->topics = cli->operands;
	read->topic_count = cli->operand_count;
	read->filter.tags = mq_buf_bytes(&work->tags);
	read->filter.headers = mq_buf_bytes(&work->headers);
	read->follow = work->forever || pool->idle_us != MQ_NEVER;
	read->commit_later = true;
	read->drain = !read->follow;
	pool->shared.window = mq_max(pool->shared.window, 1);
	pool->shared.acks.flush = read->flush;
	pool->shared.acks.lease_us = read->lease_us;
	pool->shared.acks.attempts = read->attempts;
	return 0;
}

static int
run(const struct mq_cli *cli, struct work *work, struct mq_error *e)
{
	struct mq_pool *const pool = &work->pool;
	int rc;

	if ((rc = mq_pool_open(pool, cli->command, e)) == 0)
		rc = mq_open_wait(cli, &work->read, pool->idle_us,
		    &pool->shared.acks.mq, e);
	work->read.cancel_fd = pool->shared.epoll_fd;
	if (rc == 1 &&
	    (rc = mq_open_reader(cli, &work->read, &pool->shared.acks.mq,
		 &pool->consumer, e)) == 0) {
		rc = mq_pool_run(pool, e);
		mq_consumer_close(pool->consumer);
	}
	mq_pool_close(pool);
	return rc == 1 && work->forever ? 0 : rc;
}

int
main(int argc, char **argv)
{
	struct work work = {
		.read = { .queue = MQ_ANY_QUEUE,
		    .cancel_fd = -1,
		    .until_us = MQ_NEVER,
		    .flush = MQ_FLUSH_ASYNC,
		    .sharing = MQ_BY_LEASE,
		    .lease_us = LEASE_US,
		    .attempts = ATTEMPTS_DEFAULT },
		.pool = { .shared = { .timeout_us = MQ_NEVER,
			      .grace_us = GRACE_US,
			      .acks = { .backoff_us = MQ_BACKOFF_DEFAULT_US } },
		    .size = 1,
		    .max = UINT64_MAX,
		    .idle_us = MQ_NEVER },
	};
	struct mq_cli cli;
	struct mq_error e;
	bool reader_gone;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &work);
	(void)signal(SIGPIPE, SIG_IGN); /* a coprocess may die */
	if ((rc = check_options(&cli, &work, &e)) == 0)
		rc = run(&cli, &work, &e);
	reader_gone = rc == -1 && e.code == EPIPE;
	mq_buf_free(&work.tags);
	mq_buf_free(&work.headers);
	rc = mq_cli_finish(work.pool.shared.acks.mq, reader_gone ? 0 : rc, &e);
	if (rc == 0 && reader_gone)
		mq_stop_die(SIGPIPE); /* as the command did */
	return rc;
}
