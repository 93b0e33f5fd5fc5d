/* mq-gc: expire old messages and free their space. */
#include <inttypes.h>

#include "cli/cli.h"
#include "cli/diagnostics.h"
#include "report/listing.h"

enum {
	MAX_AGE = MQ_LONG_ONLY,
	MAX_SIZE,
	PACK_AFTER,
	DROP_UNREAD
};

static const struct mq_option options[] = {
	{ MAX_AGE, "max-age", "DURATION",
	    "expire what is older (7d with a group)" },
	{ MAX_SIZE, "max-size", "SIZE", "expire the oldest of a larger topic" },
	{ DROP_UNREAD, "drop-unread", NULL, "even what a group has not read" },
	{ PACK_AFTER, "pack-after", "DURATION",
	    "compress segments that are older" },
	{ 'n', "dry-run", NULL, "only report what would be done" },
	{ 'v', "verbose", NULL, "report what was done" },
	{ 'j', "json", NULL, "report in JSON Lines, not a table" },
	{ 0 },
};

struct gc_job {
	struct mq_gc_options gc;
	bool verbose, json;
};

/* Set the value to use for topics that do not have this setting themselves. */
static int
set_fallback(struct mq_settings *settings, enum mq_setting setting,
    const char *value, struct mq_error *e)
{
	settings->given |= 1U << setting;
	return mq_setting_parse(setting, value, &settings->value[setting], e);
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct gc_job *const job = arg;

	switch (key) {
	case MAX_AGE:
		return set_fallback(&job->gc.fallbacks, MQ_SET_MAX_AGE, value,
		    e);
	case MAX_SIZE:
		return set_fallback(&job->gc.fallbacks, MQ_SET_MAX_SIZE, value,
		    e);
	case DROP_UNREAD:
		return set_fallback(&job->gc.fallbacks, MQ_SET_UNREAD, "drop",
		    e);
	case PACK_AFTER:
		return mq_duration_parse(value, &job->gc.pack_after_us, e);
	default:
		job->gc.dry_run |= key == 'n';
		job->json |= key == 'j';
		job->verbose = true;
		return 0;
	}
}

static const struct mq_program program = { "mq-gc", "[options]",
	"Expire old messages and give back their space.  A topic's own settings\n"
	"come before these options.",
	options, parse_option, false };

static int
print_report(const struct gc_job *job, const struct mq_gc_report *report,
    struct mq_error *e)
{
	static const char *const columns[] = { "topic", "expired", "bytes" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = job->json };
	const struct mq_gc_topic *const topics = MQ_BUF_ITEMS(&report->topics,
	    struct mq_gc_topic);

	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&report->topics, struct mq_gc_topic); i++) {
		mq_listing_text(&listing, topics[i].name);
		mq_listing_number(&listing, topics[i].messages);
		mq_listing_number(&listing, topics[i].bytes);
	}
	if (mq_listing_print(&listing, e) == -1)
		return -1;
	if (report->segments > 0)
		mq_reportf("%s %" PRIu64 " segment%s from %" PRIu64
			   " bytes to %s%" PRIu64,
		    job->gc.dry_run ? "would pack" : "packed", report->segments,
		    report->segments == 1 ? "" : "s", report->bytes_before,
		    job->gc.dry_run ? "at most about " : "",
		    report->bytes_after);
	return 0;
}

int
main(int argc, char **argv)
{
	struct gc_job job = { .gc.pack_after_us = MQ_NEVER };
	struct mq_gc_report report = { 0 };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	mq_cli_refuse_operands(&cli);
	if ((rc = mq_cli_open(&cli, false, &mq, &e)) == 0 &&
	    (rc = mq_gc(mq, &job.gc, &report, &e)) == 0 && job.verbose)
		rc = print_report(&job, &report, &e);
	mq_buf_free(&report.topics);
	return mq_cli_finish(mq, rc, &e);
}
