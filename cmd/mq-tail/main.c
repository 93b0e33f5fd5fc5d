/* mq-tail: print messages or give them to a command, and commit a group's
 * cursors. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "cli/open_wait.h"
#include "cli/stop.h"
#include "client/remote.h"
#include "cluster/cluster.h"
#include "lease_output.h"
#include "pipe/output.h"

#define SETTLE_US (5 * MQ_SECOND)
#define ATTEMPTS_DEFAULT 5

enum {
	IDLE = MQ_LONG_ONLY,
	SINCE,
	UNTIL,
	PEEK,
	ONCE,
	KEY_BASE64,
	SETTLE,
	STUCK,
	LEASE,
	ATTEMPTS,
	BATCH,
	FLUSH
};

static const struct mq_option options[] = {
	{ 'g', "group", "GROUP", "resume at this group's cursor, and commit" },
	{ 'f', "follow", NULL, "wait for more" },
	{ IDLE, "idle", "DURATION", "follow until there is so long a silence" },
	{ 'm', "max", "N", "stop after N messages" },
	{ 'n', "last", "N", "start N messages before the end" },
	{ 'o', "offset", "OFFSET", "start at this offset" },
	{ SINCE, "since", "TIME",
	    "start at the first stored at or after TIME" },
	{ UNTIL, "until", "TIME", "stop at the first stored after TIME" },
	{ 'q', "queue", "N", "only this queue" },
	{ 't', "tag", "TAG[,TAG]", "only messages with one of these tags" },
	{ 'k', "key", "KEY", "only messages with this key" },
	{ KEY_BASE64, "key-base64", "KEY", "the same, with the key in base64" },
	{ 'H', "header", "NAME=VALUE", "only messages with this header" },
	MQ_OUTPUT_OPTIONS,
	{ PEEK, "peek", NULL, "never commit" },
	{ ONCE, "at-most-once", NULL, "commit before printing" },
	{ SETTLE, "settle", "DURATION",
	    "trust a reader that lives so long (default 5s)" },
	{ STUCK, "stuck", "DURATION",
	    "yield queues after so long stuck (default 30s)" },
	{ LEASE, "lease", "DURATION",
	    "lease each message, for mq-ack to settle" },
	{ ATTEMPTS, "attempts", "N", "leases before it is dead (default 5)" },
	{ FLUSH, "flush", "LEVEL", "flush commits: none, async or sync" },
	{ BATCH, "batch", "N", "run COMMAND once for each N messages" },
	{ 0 },
};

struct tail_job {
	struct mq_consumer_options read;
	struct mq_output_loop loop;
	struct mq_buf tags, headers;
	uint64_t attempts; /* 0 if not given */
	uint64_t missed;   /* messages that expired before they were read */
	bool at_most_once, flush_given;
};

static void
set_start(struct mq_consumer_options *read, enum mq_start start)
{
	if (read->start != MQ_START_OLDEST && read->start != start)
		mq_cli_misuse("give only one of -n, -o and --since");
	read->start = start;
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct tail_job *const job = arg;
	struct mq_consumer_options *const read = &job->read;
	struct mq_output_loop *const loop = &job->loop;

	switch (key) {
	case 'g':
		read->group = value;
		return mq_name_check("group", value, e);
	case 'f':
		read->follow = true;
		return 0;
	case IDLE:
		read->follow = true;
		return mq_duration_parse(value, &loop->idle_us, e);
	case 'm':
		return mq_number_parse(value, 0, INT64_MAX, &loop->left, e);
	case 'n':
	case 'o':
		set_start(read, key == 'n' ? MQ_START_LAST : MQ_START_OFFSET);
		return mq_number_parse(value, 0, INT64_MAX, &read->count, e);
	case SINCE:
		set_start(read, MQ_START_TIME);
		return mq_time_parse(value, mq_clock_wall_us(), &read->since_us,
		    e);
	case UNTIL:
		return mq_time_parse(value, mq_clock_wall_us(), &read->until_us,
		    e);
	case 'q':
		return mq_cli_queue(value, &read->queue, e);
	case 't':
		return mq_cli_tags(&job->tags, value, e);
	case 'k':
	case KEY_BASE64:
		return mq_cli_key(&read->filter.key, value, key == KEY_BASE64,
		    e);
	case 'H':
		return mq_cli_header(&job->headers, value, e);
	case PEEK:
		read->peek = true;
		return 0;
	case ONCE:
		job->at_most_once = true;
		return 0;
	case SETTLE:
		return mq_duration_parse(value, &loop->settle_us, e);
	case STUCK:
		return mq_period_parse(value, &read->stuck_us, e);
	case LEASE:
		read->sharing = MQ_BY_LEASE;
		return mq_period_parse(value, &read->lease_us, e);
	case ATTEMPTS:
		return mq_number_parse(value, 1, MQ_ATTEMPTS_MAX,
		    &job->attempts, e);
	case FLUSH:
		job->flush_given = true;
		return mq_cli_flush(value, &read->flush, e);
	case BATCH:
		return mq_number_parse(value, 1, INT64_MAX, &loop->batch_max,
		    e);
	default:
		return mq_output_choose(&loop->output, key, value, e);
	}
}

static const struct mq_program program = { "mq-tail",
	"[options] TOPIC... [-- COMMAND...]",
	"Print the messages of topics, or give them to a command.", options,
	parse_option, true };

static void
check_lease_options(const struct mq_cli *cli, struct tail_job *job)
{
	struct mq_consumer_options *const read = &job->read;

	if (read->group == NULL)
		mq_cli_misuse("--lease needs -g");
	if (read->peek || job->at_most_once || read->until_us != MQ_NEVER)
		mq_cli_misuse(
		    "--lease excludes --peek, --at-most-once and --until");
	if (cli->command != NULL)
		mq_cli_misuse(
		    "--lease takes no command: mq-work runs one for each message");
	read->attempts = job->attempts > 0 ? (uint32_t)job->attempts :
					     ATTEMPTS_DEFAULT;
}

/* Check that the options and operands fit together, and complete the job. */
static int
check_options(const struct mq_cli *cli, struct tail_job *job,
    struct mq_error *e)
{
	struct mq_consumer_options *const read = &job->read;
	struct mq_output_loop *const loop = &job->loop;

	if (cli->operand_count == 0)
		mq_cli_misuse("name a topic");
	if (read->sharing == MQ_BY_LEASE)
		check_lease_options(cli, job);
	else if (job->attempts > 0)
		mq_cli_misuse("--attempts needs --lease");
	if (job->at_most_once && !mq_options_commit(read))
		mq_cli_misuse("--at-most-once needs -g, and excludes --peek");
	if (loop->batch_max != UINT64_MAX && cli->command == NULL)
		mq_cli_misuse("--batch needs a command after --");
	if (mq_options_commit(read) &&
	    mq_output_check_commit(&loop->output, e) == -1)
		return -1;
	for (size_t i = 0; i < cli->operand_count; i++)
		if (mq_topic_pattern_check(cli->operands[i], e) == -1)
			return -1;
	read->missed = &job->missed;
	read->topics = cli->operands;
	read->topic_count = cli->operand_count;
	read->filter.tags = mq_buf_bytes(&job->tags);
	read->filter.headers = mq_buf_bytes(&job->headers);
	/* Unless the commit is synced, a power cut could undo it and deliver
	 * the messages twice. */
	if (job->at_most_once && !job->flush_given)
		read->flush = MQ_FLUSH_SYNC;
	read->commit_later = !job->at_most_once;
	loop->command = cli->command;
	loop->follow = read->follow;
	if (mq_options_commit(read))
		loop->commits = job->at_most_once ? MQ_COMMIT_FIRST :
						    MQ_COMMIT_PROVEN;
	return 0;
}

static int
print_leases(struct tail_job *job, struct mq_error *e)
{
	struct mq_output_loop *const loop = &job->loop;
	const struct mq_lease_output leases = { .mq = loop->mq,
		.consumer = loop->consumer,
		.output = &loop->output,
		.max = loop->left,
		.idle_us = loop->idle_us,
		.flush = job->read.flush,
		.lease_us = job->read.lease_us };

	return mq_lease_output_run(&leases, e);
}

/* NULL for a directory or a cluster, whose name identifies the store. */
static const struct mq_id *
served_store_id(const struct mq_cli *cli, struct mq *mq)
{
	return mq_is_url(cli->store) && !mq_is_cluster_url(cli->store) ?
	    &mq_remote_of(mq)->store_id :
	    NULL;
}

static int
tail(const struct mq_cli *cli, struct tail_job *job, struct mq_error *e)
{
	struct mq_output_loop *const loop = &job->loop;
	int stop_fd = -1, rc;

	if (loop->commits == MQ_COMMIT_PROVEN && cli->command == NULL &&
	    job->read.sharing == MQ_BY_QUEUE &&
	    mq_output_prepare_pipeline(loop, e) == -1)
		return -1;
	/* With nothing to commit, stop signals need not be caught. */
	if ((loop->commits != MQ_COMMIT_NEVER &&
		(stop_fd = mq_stop_catch(e)) == -1) ||
	    (job->read.follow &&
		(job->read.cancel_fd = mq_output_cancel_fd(stop_fd, e)) == -1))
		return -1;
	if ((rc = mq_open_wait(cli, &job->read, loop->idle_us, &loop->mq, e)) !=
	    1)
		return rc;
	if (job->read.group != NULL &&
	    mq_handover_begin(&loop->handover, cli->store,
		served_store_id(cli, loop->mq), &job->read, e) == -1)
		return -1;
	if (mq_open_reader(cli, &job->read, &loop->mq, &loop->consumer, e) ==
	    -1)
		return -1;
	rc = job->read.sharing == MQ_BY_LEASE ? print_leases(job, e) :
						mq_output_run(loop, e);
	mq_consumer_close(loop->consumer);
	if (rc == 0 && job->missed > 0)
		return mq_refuse(e, EX_IOERR,
		    "the output lacks %" PRIu64 " message%s that expired "
		    "unread; a group (-g) makes mq-gc keep them",
		    job->missed, job->missed == 1 ? "" : "s");
	return rc;
}

int
main(int argc, char **argv)
{
	struct tail_job job = {
		.read = { .queue = MQ_ANY_QUEUE,
		    .until_us = MQ_NEVER,
		    .cancel_fd = -1 },
		.loop = { .batch_max = UINT64_MAX,
		    .left = UINT64_MAX,
		    .idle_us = MQ_NEVER,
		    .settle_us = SETTLE_US },
	};
	struct mq_cli cli;
	struct mq_error e;
	bool reader_gone;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	(void)signal(SIGPIPE, SIG_IGN); /* we must still commit afterwards */
	if ((rc = check_options(&cli, &job, &e)) == 0)
		rc = tail(&cli, &job, &e);
	reader_gone = rc == -1 && e.code == EPIPE;
	mq_output_free(&job.loop.output);
	mq_handover_free(&job.loop.handover);
	mq_buf_free(&job.tags);
	mq_buf_free(&job.headers);
	rc = mq_cli_finish(job.loop.mq, reader_gone ? 0 : rc, &e);
	if (rc == 0)
		mq_stop_raise();
	if (rc == 0 && reader_gone)
		mq_stop_die(SIGPIPE); /* as cat would */
	return rc;
}
