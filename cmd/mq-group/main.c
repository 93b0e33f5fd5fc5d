/* mq-group: list, show, move, redrive and delete groups. */
#include "base/text.h"
#include "cli/diagnostics.h"
#include "cli/subcommand.h"
#include "report/group_rows.h"
#include "report/listing.h"
#include "typo.h"

static const struct mq_option options[] = {
	{ 'q', "queue", "N", "seek in this queue only" },
	{ 'n', "dry-run", NULL, "only print where seek would go" },
	{ 'j', "json", NULL, "print JSON Lines, not a table" },
	{ 0 },
};

struct group_job {
	struct mq_seek_options seek;
	bool json;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct group_job *const job = arg;

	job->seek.dry_run |= key == 'n';
	job->json |= key == 'j';
	return key == 'q' ? mq_cli_queue(value, &job->seek.queue, e) : 0;
}

static const struct mq_program program = { "mq-group",
	"[options] list\n"
	"[options] show GROUP\n"
	"[options] seek GROUP TOPIC earliest|latest|current|OFFSET|TIME\n"
	"[options] redrive GROUP\n"
	"[options] delete GROUP",
	"Show and move the cursors of groups, and retry their dead letters.",
	options, parse_option, false };

enum group_verb {
	LIST,
	SHOW,
	SEEK,
	REDRIVE,
	DELETE
};

static const struct mq_subcommand verbs[] = {
	[LIST] = { "list", { NULL }, false },
	[SHOW] = { "show", { "a group" }, false },
	[SEEK] = { "seek",
	    { "a group", "a topic", "earliest, latest, an offset or a time" },
	    false },
	[REDRIVE] = { "redrive", { "a group" }, false },
	[DELETE] = { "delete", { "a group" }, false },
};

/* Show one group, or list all groups if group is NULL. */
static int
show(struct mq *mq, const char *group, bool json, struct mq_error *e)
{
	struct mq_stats stats = { 0 };
	struct mq_error missing = { 0 };
	struct mq_buf out = { 0 };
	int rc = 0;

	if (group != NULL)
		rc = mq_add_group(mq, group, json, &out, &missing, e);
	else if (mq_is_showable(mq_stats(mq, &(struct mq_stats_options){ 0 },
				    &stats, e),
		     e, &missing))
		mq_add_groups(&stats, json, NULL, &out);
	else
		rc = -1;
	mq_stats_free(&stats);
	return mq_unless_missing(mq_print_rows(rc, &out, e), &missing, e);
}

/* A seek found no such topic. Add a hint to *e if the topic looks mistyped, or
 * swapped with the group. */
static void
suggest_topic(struct mq *mq, const struct mq_seek_options *seek,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	struct mq_error ignored; /* the hint is optional */
	const char *name = NULL;

	(void)mq_topic_list(mq, &names, &ignored);
	while ((name = mq_names_next(&names, name)) != NULL &&
	    strcmp(name, seek->group) != 0 && !mq_is_typo(seek->topic, name))
		continue;
	if (name != NULL && strcmp(name, seek->group) == 0)
		mq_error_suffix(e,
		    "; give the group first, and then the topic");
	else if (name != NULL)
		mq_error_suffix(e, "; did you mean %s?", name);
	mq_buf_free(&names);
}

/* A seek gave a group its first cursor. Warn if its name looks like a typo of
 * another group's: the real group would not have moved, and the new one would
 * hold back mq-gc. */
static void
warn_of_typo(struct mq *mq, const struct mq_seek_options *seek)
{
	const struct mq_stats_options wanted = { &seek->topic,
		.topic_count = 1 };
	struct mq_stats stats = { 0 };
	struct mq_error ignored; /* the seek itself has succeeded */
	const struct mq_lag *lag;

	(void)mq_stats(mq, &wanted, &stats, &ignored);
	lag = MQ_BUF_ITEMS(&stats.lags, struct mq_lag);
	for (size_t left = MQ_BUF_COUNT(&stats.lags, *lag); left > 0;
	     left--, lag++)
		if (mq_is_typo(seek->group, lag->group)) {
			mq_reportf("group %s is new to %s; did you mean %s?",
			    seek->group, seek->topic, lag->group);
			break;
		}
	mq_stats_free(&stats);
}

static bool
had_no_cursor(const struct mq_buf *moves)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(moves, struct mq_cursor_move); i++)
		if (MQ_BUF_ITEMS(moves, struct mq_cursor_move)[i].from !=
		    MQ_NO_CURSOR)
			return false;
	return true;
}

static int
seek(struct mq *mq, const struct group_job *job, struct mq_error *e)
{
	struct mq_buf moves = { 0 }, out = { 0 };
	const int rc = mq_group_seek(mq, &job->seek, &moves, e);

	if (rc == -1 && e->status == EX_NOINPUT)
		suggest_topic(mq, &job->seek, e);
	if (rc == 0 && had_no_cursor(&moves))
		warn_of_typo(mq, &job->seek);
	if (rc == 0)
		mq_add_moves(job->seek.topic, &moves, job->json, &out);
	mq_buf_free(&moves);
	return mq_print_rows(rc, &out, e);
}

static int
redrive(struct mq *mq, const char *group, bool json, struct mq_error *e)
{
	struct mq_buf out = { 0 };

	return mq_print_rows(mq_redrive_and_add(mq, group, json, &out, e), &out,
	    e);
}

static int
run(const struct mq_cli *cli, struct group_job *job, struct mq **mq,
    struct mq_error *e)
{
	const size_t verb = mq_cli_subcommand(cli, verbs, MQ_COUNT(verbs));
	const char *const group = verb == LIST ? NULL : cli->operands[1];

	/* If -n were ignored, "delete -n" would delete. */
	if (verb != SEEK &&
	    (job->seek.dry_run || job->seek.queue != MQ_ANY_QUEUE))
		mq_cli_misuse("-n and -q are only for seek");
	if (group != NULL && mq_name_check("group", group, e) == -1)
		return -1;
	if (verb == SEEK) {
		job->seek.group = group;
		job->seek.topic = cli->operands[2];
		if (mq_name_check("topic", job->seek.topic, e) == -1 ||
		    mq_seek_parse(cli->operands[3], &job->seek, e) == -1)
			return -1;
	}
	if (mq_cli_open(cli, false, mq, e) == -1)
		return -1;
	if (verb == REDRIVE)
		return redrive(*mq, group, job->json, e);
	if (verb == DELETE)
		return mq_group_delete(*mq, group, e);
	return verb == SEEK ? seek(*mq, job, e) :
			      show(*mq, group, job->json, e);
}

int
main(int argc, char **argv)
{
	struct group_job job = { .seek.queue = MQ_ANY_QUEUE };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	rc = run(&cli, &job, &mq, &e);
	return mq_cli_finish(mq, rc, &e);
}
