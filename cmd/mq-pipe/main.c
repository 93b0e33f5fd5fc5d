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
	MQ_INPUT_OPTIONS,
	{ 'z', "compress", NULL, "compress with zstd" },
	{ 0 },
};

struct pipe_job {
	struct mq_consumer_options from;
	struct mq_filter_input to_filter;
	struct mq_filter_output to;
	struct mq_output_loop loop;
	struct mq_input from_filter;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct pipe_job *const job = arg;

	switch (key) {
	case 'g':
		job->from.group = value;
		return mq_name_check("group", value, e);
	case 'f':
		job->from.follow = true;
		return 0;
	case IDLE:
		job->from.follow = true;
		return mq_duration_parse(value, &job->loop.idle_us, e);
	case BATCH:
		return mq_number_parse(value, 1, INT64_MAX,
		    &job->loop.batch_max, e);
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
		if (mq_input_parse_option(&job->from_filter, key, value, e) ==
		    -1)
			return -1;
		return mq_output_choose(&job->loop.output, key, value, e);
	default:
		return mq_input_parse_option(&job->from_filter, key, value, e);
	}
}

static const struct mq_program program = { "mq-pipe",
	"-g GROUP [options] FROM TO -- FILTER...",
	"Pass the messages of one topic through a filter into another, exactly once.",
	options, parse_option, true };

/* Check that the options and operands fit together, and complete the job. */
static int
check_options(const struct mq_cli *cli, struct pipe_job *job,
    struct mq_error *e)
{
	struct mq_command filter;
	const char *from, *to;

	if (job->from.group == NULL)
		mq_cli_misuse("name a group with -g");
	if (cli->operand_count < 2)
		mq_cli_misuse("name two topics");
	if (cli->operand_count > 2 || cli->command == NULL)
		mq_cli_misuse("give two topics, then -- and a filter");
	mq_input_check_options(&job->from_filter);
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
	job->to.options.input_topic = from;
	job->loop.command = cli->command;
	job->loop.follow = job->from.follow;
	return 0;
}

static int
run(const struct mq_cli *cli, struct pipe_job *job, struct mq_error *e)
{
	struct mq_output_loop *const loop = &job->loop;
	struct mq_input *const from_filter = &job->from_filter;
	int rc;

	if ((job->from.cancel_fd = mq_stop_catch(e)) == -1)
		return -1;
	if ((rc = mq_open_wait(cli, &job->from, loop->idle_us, &loop->mq, e)) !=
	    1)
		return rc;
	/* Open the consumer first, so that a misspelt FROM does not create
	 * TO. */
	if (mq_consumer_open(loop->mq, &job->from, &loop->consumer, e) == -1)
		return -1;
	mq_report_missing_topics(cli, loop->mq, &job->from);
	from_filter->mq = job->to.mq = loop->mq;
	rc = 0;
	if (!loop->follow || mq_filter_output_has_input(&job->to))
		rc = mq_filter_output_select(&job->to, 0,
		    &from_filter->producer, e);
	if (rc == 0 && (rc = mq_output_run(loop, e)) == 0 &&
	    from_filter->producer != NULL)
		mq_input_warn(from_filter);
	mq_filter_output_close(&job->to);
	mq_consumer_close(loop->consumer);
	return rc;
}

int
main(int argc, char **argv)
{
	struct pipe_job job = {
		.from = { .queue = MQ_ANY_QUEUE, .until_us = MQ_NEVER },
		.to_filter = { &job.loop, .output = &job.to },
		.to.options = { .queue = MQ_ANY_QUEUE,
		    .flush = MQ_FLUSH_ASYNC,
		    .atomic = true },
		.loop = { .commits = MQ_COMMIT_PROVEN,
		    .from_filter = &job.from_filter,
		    .batch_max = UINT64_MAX,
		    .left = UINT64_MAX,
		    .idle_us = MQ_NEVER,
		    .fetch = mq_filter_input_fetch,
		    .fetch_arg = &job.to_filter },
	};
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	(void)signal(SIGPIPE, SIG_IGN); /* a filter may stop reading */
	if ((rc = check_options(&cli, &job, &e)) == 0)
		rc = run(&cli, &job, &e);
	mq_output_free(&job.loop.output);
	mq_filter_input_free(&job.to_filter);
	mq_input_free(&job.from_filter);
	if ((rc = mq_cli_finish(job.loop.mq, rc, &e)) == 0)
		mq_stop_raise();
	return rc;
}
