/* mq-topic: create, change, show and delete topics, and the store's defaults.
 */
#include <unistd.h>

#include "base/text.h"
#include "cli/creation_notice.h"
#include "cli/diagnostics.h"
#include "cli/subcommand.h"
#include "report/listing.h"
#include "report/topic_rows.h"

static const struct mq_option options[] = {
	{ 'j', "json", NULL, "print JSON Lines, not a table" },
	{ 0 },
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	bool *const json = arg;

	(void)value;
	(void)e;
	*json = key == 'j';
	return 0;
}

static const struct mq_program program = { "mq-topic",
	"[options] list\n"
	"[options] create NAME [KEY=VALUE...]\n"
	"[options] set NAME KEY=VALUE...\n"
	"[options] show NAME\n"
	"[options] delete NAME\n"
	"[options] defaults [KEY=VALUE...]",
	"Manage topics and their settings.", options, parse_option, false };

/* On a terminal, explain when the built-in max-age applies. This goes to
 * standard error, because scripts read the table's columns. */
static void
explain_max_age(struct mq *mq)
{
	struct mq_settings defaults;
	struct mq_error ignored; /* the note is optional */

	if (isatty(STDOUT_FILENO) &&
	    mq_topic_settings(mq, "", &defaults, &ignored) == 0 &&
	    !mq_setting_given(&defaults, MQ_SET_MAX_AGE))
		mq_report(
		    "the built-in max-age applies only to topics that have a group");
}

static int
list(struct mq *mq, bool json, struct mq_error *e)
{
	struct mq_buf names = { 0 }, out = { 0 };
	struct mq_error missing = { 0 };
	int rc = -1;

	if (mq_is_showable(mq_topic_list(mq, &names, e), e, &missing))
		rc = mq_add_topic_list(mq, &names, json, &out, &missing, e);
	rc = mq_unless_missing(mq_print_rows(rc, &out, e), &missing, e);
	if (rc == 0 && !json && names.size > 0)
		explain_max_age(mq);
	mq_buf_free(&names);
	return rc;
}

static int
show(struct mq *mq, const char *name, bool json, struct mq_error *e)
{
	struct mq_buf out = { 0 };

	return mq_print_rows(mq_add_settings(mq, name, json, &out, e), &out, e);
}

enum topic_verb {
	LIST,
	CREATE,
	SET,
	SHOW,
	DELETE,
	DEFAULTS
};

static const struct mq_subcommand verbs[] = {
	[LIST] = { "list", { NULL }, false },
	[CREATE] = { "create", { "a topic" }, true },
	[SET] = { "set", { "a topic", "KEY=VALUE" }, true },
	[SHOW] = { "show", { "a topic" }, false },
	[DELETE] = { "delete", { "a topic" }, false },
	[DEFAULTS] = { "defaults", { NULL }, true },
};

/* Parse the operands from first on as settings. An operand may be the text of a
 * whole file. Refuse a comment that the shell seems to have split into words,
 * because "# key=value" would then set the key. */
static int
parse_settings(const struct mq_cli *cli, size_t first, size_t count,
    struct mq_settings *settings, struct mq_error *e)
{
	for (size_t i = first; i < cli->operand_count; i++) {
		const char *const text = cli->operands[i];
		const struct mq_bytes bare = mq_trimmed(mq_bytes_of(text));

		if (bare.size > 0 && mq_settings_line_is_empty(bare) &&
		    strpbrk(text, " \t\n") == NULL)
			return mq_refuse(e, EX_USAGE,
			    "the comment \"%s\" may have been split into words; give a file of settings in quotes: \"$(cat FILE)\"",
			    text);
		if (mq_settings_parse(settings, text, count, e) == -1)
			return -1;
	}
	return 0;
}

static int
run(const struct mq_cli *cli, bool json, struct mq **mq, struct mq_error *e)
{
	const size_t verb = mq_cli_subcommand(cli, verbs, MQ_COUNT(verbs));
	const bool named = verbs[verb].needs[0] != NULL;
	const char *const name = named ? cli->operands[1] : "";
	const bool changes = verb == DEFAULTS && cli->operand_count > 1;
	struct mq_settings settings = { 0 };

	if (named && mq_name_check("topic", name, e) == -1)
		return -1;
	if (verb == CREATE && mq_is_setting(name))
		mq_cli_misuse("create needs a topic before %s", name);
	if (parse_settings(cli, named ? 2 : 1,
		named ? MQ_TOPIC_SETTINGS : MQ_SETTINGS, &settings, e) == -1)
		return -1;
	if ((verb == SET || changes) &&
	    (settings.given | settings.cleared) == 0 &&
	    settings.placement.brokers[0] == '\0')
		mq_cli_misuse("%s needs KEY=VALUE", verbs[verb].name);
	if ((verb == CREATE || changes ? mq_open_for_writing(cli, mq, e) :
					 mq_cli_open(cli, false, mq, e)) == -1)
		return -1;
	if (verb == LIST)
		return list(*mq, json, e);
	if (verb == CREATE || verb == DELETE)
		return mq_topic_change(*mq,
		    verb == CREATE ? MQ_TOPIC_CREATE : MQ_TOPIC_DELETE, name,
		    &settings, e);
	if (verb == SET || changes)
		return mq_topic_change(*mq, MQ_TOPIC_SET, name, &settings, e);
	return show(*mq, name, json, e);
}

int
main(int argc, char **argv)
{
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	bool json = false;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &json);
	rc = run(&cli, json, &mq, &e);
	return mq_cli_finish(mq, rc, &e);
}
