/* mq-pipe: pass a topic through a filter into another, exactly once. */
#include <signal.h>

#include "base/text.h"
#include "cli/open_wait.h"
#include "cli/process.h"
#include "cli/stop.h"
#include "filter_input.h"
#include "pipe/input_options.h"

enum {
	IDLE = MQ_LONG_ONLY,
	BATCH,
	STUCK,
	FLUSH,
	REPLICAS
};

static const struct mq_option options[] = {
	{ 'g', "group", "GROUP", "resume at this group's cursor, and move it" },
	{ 'f', "follow", NULL, "wait for more" },
	{ IDLE, "idle", "DURATION", "follow until there is so long a silence" },
	{ BATCH, "batch", "N", "run FILTER once for each N messages" },
	{ STUCK, "stuck", "DURATION",
	    "yield queues after so long frozen (default 30s)" },
	{ FLUSH, "flush", "LEVEL", "none, async (the default) or sync" },
	{ REPLICAS, "replicas", "N",
	    "a step ends once N replicas hold it too" },
	{ '0', "null", NULL, "messages end in NUL, in and out" },
	{ 'j', "json", NULL, "messages are JSON envelopes, in and out" },
	MQ_FEED_OPTIONS,
	{ 'z', "compress", NULL, "compress with zstd" },
	{ 0 },
};

struct job {
	struct mq_consumer_options from;
	struct mq_pipe_input input;
	struct mq_pipe_output to;
	struct mq_delivery delivery;
	struct mq_feed feed;
};

static int
take(void *arg, int key, const char *value, struct mq_error *e)
{
	struct job *const job = arg;

	switch (key) {
	case 'g':
		job->from.group = value;
		return mq_name_check("group", value, e);
	case 'f':
		job->from.follow = true;
		return 0;
	case IDLE:
		job->from.follow = true;
		return mq_duration_parse(value, &job->delivery.idle_us, e);
	case BATCH:
		return mq_number_parse(value, 1, INT64_MAX,
		    &job->delivery.batch_max, e);
	case STUCK:
		return mq_period_parse(value, &job->from.stuck_us, e);
	case REPLICAS:
		return mq_cli_replicas(value, &job->to.options.replicas, e);
	case FLUSH:
		return mq_cli_flush(value, &job->to.options.flush, e);
	case 'z':
		job->to.options.compress = true;
		return 0;
	case '0':
	case 'j':
		if (mq_feed_choose(&job->feed, key, value, e) == -1)
			return -1;
		return mq_output_choose(&job->delivery.output, key, value, e);
	default:
		return mq_feed_choose(&job->feed, key, value, e);
	}
}

static const struct mq_program program = { "mq-pipe",
	"-g GROUP [options] FROM TO -- FILTER...",
	"Pass the messages of one topic through a filter into another, exactly once.",
	options, take, true };

/* Settle what the options mean together. */
static int
prepare(const struct mq_cli *cli, struct job *job, struct mq_error *e)
{
	struct mq_command filter;
	const char *from, *to;

	if (job->from.group == NULL)
		mq_cli_misuse("name a group with -g");
	if (cli->operand_count < 2)
		mq_cli_misuse("name two topics");
	if (cli->operand_count > 2 || cli->command == NULL)
		mq_cli_misuse("give two topics, then -- and a filter");
	mq_feed_check_options(&job->feed);
	from = cli->operands[0];
	to = cli->operands[1];
	if (mq_topic_pattern_check(from, e) == -1 ||
	    mq_name_check("topic", to, e) == -1)
		return -1;
	if (mq_is_glob(from) ? mq_glob_matches(from, to) :
			       strcmp(from, to) == 0)
		mq_cli_misuse("it would read its own output from topic %s", to);
	if (mq_command_find(&filter, cli->command, e) == -1)
		return -1;
	job->from.topics = cli->operands;
	job->from.topic_count = 1;
	job->from.flush = job->to.options.flush;
	job->to.options.topic = to;
	job->to.options.beside = from;
	job->delivery.command = cli->command;
	job->delivery.follow = job->from.follow;
	return 0;
}

static int
run(const struct mq_cli *cli, struct job *job, struct mq_error *e)
{
	struct mq_delivery *const d = &job->delivery;
	struct mq_feed *const feed = &job->feed;
	int rc;

	if ((job->from.cancel_fd = mq_stop_catch(e)) == -1)
		return -1;
	if ((rc = mq_await_store(cli, &job->from, d->idle_us, &d->mq, e)) != 1)
		return rc;
	/* First, so that a misspelt FROM creates no TO. */
	if (mq_consumer_open(d->mq, &job->from, &d->consumer, e) == -1)
		return -1;
	mq_report_missing_topics(cli, d->mq, &job->from);
	feed->mq = job->to.mq = d->mq;
	rc = 0;
	if (!d->follow || mq_pipe_output_has_input(&job->to))
		rc = mq_pipe_output_select(&job->to, 0, &feed->producer, e);
	if (rc == 0 && (rc = mq_deliver(d, e)) == 0 && feed->producer != NULL)
		mq_feed_warn(feed);
	mq_pipe_output_close(&job->to);
	mq_consumer_close(d->consumer);
	return rc;
}

int
main(int argc, char **argv)
{
	struct job job = {
		.from = { .queue = MQ_ANY_QUEUE, .until_us = MQ_NEVER },
		.input = { &job.delivery, .output = &job.to },
		.to.options = { .queue = MQ_ANY_QUEUE,
		    .flush = MQ_FLUSH_ASYNC,
		    .atomic = true },
		.delivery = { .commits = MQ_COMMIT_PROVEN,
		    .feed = &job.feed,
		    .batch_max = UINT64_MAX,
		    .left = UINT64_MAX,
		    .idle_us = MQ_NEVER,
		    .fetch = mq_pipe_input_fetch,
		    .fetch_arg = &job.input },
	};
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	(void)signal(SIGPIPE, SIG_IGN); /* a filter may stop reading */
	if ((rc = prepare(&cli, &job, &e)) == 0)
		rc = run(&cli, &job, &e);
	mq_output_free(&job.delivery.output);
	mq_pipe_input_free(&job.input);
	mq_feed_free(&job.feed);
	if ((rc = mq_cli_finish(job.delivery.mq, rc, &e)) == 0)
		mq_stop_raise();
	return rc;
}
