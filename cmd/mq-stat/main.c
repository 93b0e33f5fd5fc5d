/* mq-stat: what the topics hold, and which groups are behind. */
#include <errno.h>

#include "base/io.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "dashboard.h"
#include "lag_limit.h"
#include "report/metrics.h"
#include "report/stats.h"
#include "screen.h"

#define INTERVAL_MIN_US (10 * MQ_MS)

enum {
	PROMETHEUS = MQ_LONG_ONLY,
	WATCH,
	INTERVAL,
	MAX_LAG
};

static const struct mq_option options[] = {
	{ 'j', "json", NULL, "print JSON Lines, not tables" },
	{ PROMETHEUS, "prometheus", NULL, "print Prometheus metrics" },
	{ WATCH, "watch", NULL, "keep showing the figures as they change" },
	{ INTERVAL, "interval", "DURATION", "watch so often (default 1s)" },
	{ MAX_LAG, "max-lag", "N|DURATION",
	    "exit 1 if a group is further behind" },
	{ 0 },
};

struct stat_job {
	struct mq_dashboard_options watch;
	bool json, prometheus, watching;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct stat_job *const job = arg;

	job->json |= key == 'j';
	job->prometheus |= key == PROMETHEUS;
	job->watching |= key == WATCH || key == INTERVAL;
	if (key == MAX_LAG)
		return mq_lag_limit_parse(value, &job->watch.limit, e);
	if (key != INTERVAL)
		return 0;
	if (mq_duration_parse(value, &job->watch.interval_us, e) == -1)
		return -1;
	if (job->watch.interval_us < INTERVAL_MIN_US)
		return mq_refuse(e, EX_USAGE, "it must be at least 10ms");
	return 0;
}

static const struct mq_program program = { "mq-stat", "[options] [TOPIC...]",
	"Show what the topics hold, and how far behind each group is.", options,
	parse_option, false };

/* Print the statistics. Returns 1 if a group is too far behind, else 0 or
 * -1. */
static int
print_once(struct mq *mq, const struct stat_job *job, struct mq_error *e)
{
	struct mq_store_stats store_stats = { 0 };
	struct mq_error missing = { 0 };
	int rc = mq_store_stats_collect(mq, &job->watch.stats, &store_stats,
	    &missing, e);

	if (rc == 0)
		rc = job->prometheus ? mq_print_metrics(&store_stats, e) :
				       mq_print_store(job->watch.store,
					   &store_stats, job->json, e);
	if (rc == 0)
		rc = mq_report_laggards(&store_stats.stats, &job->watch.limit);
	mq_store_stats_free(&store_stats);
	return mq_unless_missing(rc, &missing, e);
}

/* --watch without the live view: print at every interval, until an error or a
 * signal. */
static int
print_repeatedly(struct mq *mq, struct stat_job *job, struct mq_error *e)
{
	for (;;) {
		const int64_t due_us = mq_clock_steady_us() +
		    job->watch.interval_us;

		if (print_once(mq, job, e) == -1) {
			if (e->code != EHOSTDOWN)
				return -1;
			mq_report(e->what);
		}
		if (!job->json && mq_cli_print(mq_bytes_of("\n"), e) == -1)
			return -1;
		if (mq_poll(NULL, 0, due_us) == -1)
			return mq_fail(e, errno, "wait");
		job->watch.stats.may_be_missing = true;
	}
}

static int
run(const struct mq_cli *cli, struct stat_job *job, struct mq **mq,
    struct mq_error *e)
{
	if (job->json && job->prometheus)
		mq_cli_misuse("give only one of --json and --prometheus");
	for (size_t i = 0; i < cli->operand_count; i++)
		if (mq_topic_pattern_check(cli->operands[i], e) == -1)
			return -1;
	job->watch.store = cli->store;
	job->watch.stats.topics = cli->operands;
	job->watch.stats.topic_count = cli->operand_count;
	if (mq_cli_open(cli, false, mq, e) == -1)
		return -1;
	if (!job->watching)
		return print_once(*mq, job, e);
	if (job->json || job->prometheus || !mq_screen_possible())
		return print_repeatedly(*mq, job, e);
	return mq_dashboard(*mq, &job->watch, e);
}

int
main(int argc, char **argv)
{
	struct stat_job job = { .watch = { .interval_us = MQ_SECOND,
				    .limit = { UINT64_MAX, MQ_NEVER } } };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	rc = run(&cli, &job, &mq, &e);
	rc = mq_cli_finish(mq, rc, &e);
	mq_stop_raise();
	return rc;
}
