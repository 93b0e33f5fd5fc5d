/* mq-txn: list, commit, abort and resolve transactions. */
#include "base/text.h"
#include "checkback.h"
#include "cli/subcommand.h"
#include "report/stats.h"

enum {
	OLDER = MQ_LONG_ONLY
};

static const struct mq_option options[] = {
	{ OLDER, "older", "DURATION",
	    "only those that have been open so long" },
	{ 'j', "json", NULL, "print JSON Lines, not a table" },
	{ 0 },
};

struct txn_job {
	int64_t older_us;
	const char *glob;
	bool older_given, json;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct txn_job *const job = arg;

	job->json |= key == 'j';
	job->older_given |= key == OLDER;
	return key == OLDER ? mq_duration_parse(value, &job->older_us, e) : 0;
}

static const struct mq_program program = { "mq-txn",
	"[options] list [GLOB]\n"
	"[options] commit NAME\n"
	"[options] abort NAME\n"
	"[options] resolve [GLOB] -- COMMAND...",
	"Decide the transactions that mq-append --txn has prepared.", options,
	parse_option, true };

enum txn_verb {
	LIST,
	COMMIT,
	ABORT,
	RESOLVE
};

static const struct mq_subcommand verbs[] = {
	[LIST] = { "list", { NULL }, true },
	[COMMIT] = { "commit", { "a transaction" }, false },
	[ABORT] = { "abort", { "a transaction" }, false },
	[RESOLVE] = { "resolve", { NULL }, true },
};

/* Never negative, although the clock may have been set back since the
 * transaction was opened. */
static int64_t
age_us(const struct mq_transaction *txn, int64_t now_us)
{
	return now_us - mq_sooner(txn->opened_us, now_us);
}

static int
list(const struct mq_transaction *txns, size_t count, bool json,
    struct mq_error *e)
{
	const char *const columns[] = { "transaction", "messages", "unsealed",
		"opened", json ? "age_seconds" : "age" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };
	const int64_t now_us = mq_clock_wall_us();

	for (size_t i = 0; i < count; i++) {
		mq_listing_text(&listing, txns[i].name);
		mq_listing_number(&listing, txns[i].messages);
		mq_listing_number(&listing, txns[i].unsealed);
		mq_listing_time(&listing, txns[i].opened_us);
		mq_listing_age(&listing, age_us(&txns[i], now_us));
	}
	return mq_listing_print(&listing, e);
}

/* Select the open transactions that match the glob and --older. List them or,
 * if command is not NULL, resolve them. */
static int
list_or_resolve(struct mq *mq, const struct txn_job *job, char **command,
    struct mq_error *e)
{
	struct mq_buf open = { 0 };
	struct mq_error missing = { 0 };
	int rc = mq_is_showable(mq_txn_list(mq, &open, e), e, &missing) ? 0 :
									  -1;
	struct mq_transaction *const txns = MQ_BUF_ITEMS(&open,
	    struct mq_transaction);
	const int64_t now_us = mq_clock_wall_us();
	size_t count = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&open, *txns); i++)
		if ((age_us(&txns[i], now_us) >= job->older_us ||
			(command != NULL &&
			    mq_is_future(txns[i].opened_us, now_us))) &&
		    mq_glob_matches(job->glob, txns[i].name))
			txns[count++] = txns[i];
	if (rc == 0)
		rc = command == NULL ?
		    list(txns, count, job->json, e) :
		    mq_checkback_resolve(mq, txns, count, command, e);
	mq_buf_free(&open);
	return mq_unless_missing(rc, &missing, e);
}

static int
run(const struct mq_cli *cli, struct txn_job *job, struct mq **mq,
    struct mq_error *e)
{
	const size_t verb = mq_cli_subcommand(cli, verbs, MQ_COUNT(verbs));
	const bool decides = verb == COMMIT || verb == ABORT;

	if (verb == RESOLVE && cli->command == NULL)
		mq_cli_misuse("resolve needs a command after --");
	if (verb != RESOLVE && cli->command != NULL)
		mq_cli_misuse("only resolve takes a command");
	if (cli->operand_count > 2)
		mq_cli_misuse("give only one glob, in quotes");
	job->glob = cli->operand_count == 2 ? cli->operands[1] : "*";
	if (decides && job->older_given)
		mq_cli_misuse("--older is only for list and resolve");
	if ((decides &&
		mq_name_check("transaction", cli->operands[1], e) == -1) ||
	    mq_cli_open(cli, false, mq, e) == -1)
		return -1;
	if (decides)
		return mq_txn_decide(*mq, cli->operands[1], verb == COMMIT, e);
	return list_or_resolve(*mq, job, cli->command, e);
}

int
main(int argc, char **argv)
{
	struct txn_job job = { 0 };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	rc = run(&cli, &job, &mq, &e);
	return mq_cli_finish(mq, rc, &e);
}
