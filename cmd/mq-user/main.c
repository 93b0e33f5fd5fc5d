/* mq-user: add, list and remove the users of an access file. */
#include "access_edit.h"
#include "auth/secret.h"
#include "base/ini.h"
#include "cli/subcommand.h"
#include "rewrite.h"
#include "users.h"

enum {
	NO_SECRET = MQ_LONG_ONLY
};

static const struct mq_option options[] = {
	{ NO_SECRET, "no-secret", NULL, "add a user who logs in another way" },
	{ 'j', "json", NULL, "print JSON Lines, not a table" },
	{ 0 },
};

enum user_verb {
	LIST,
	ADD,
	RENEW,
	REMOVE
};

static const struct mq_subcommand verbs[] = {
	[LIST] = { "list", { "an access file" }, false },
	[ADD] = { "add", { "an access file", "a user" }, true },
	[RENEW] = { "renew", { "an access file", "a user" }, false },
	[REMOVE] = { "remove", { "an access file", "a user" }, false },
};

struct user_job {
	bool no_secret, json;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct user_job *const job = arg;

	(void)value;
	(void)e;
	job->json |= key == 'j';
	job->no_secret |= key == NO_SECRET;
	return 0;
}

static const struct mq_program program = { "mq-user",
	"[options] add FILE NAME [KEY=VALUE...] >CREDENTIALS\n"
	"[options] renew FILE NAME >CREDENTIALS\n"
	"[options] remove FILE NAME\n"
	"[options] list FILE",
	"Keep the users of an access file for mq-serve.", options, parse_option,
	false };

static int
list(const char *path, bool json, struct mq_error *e)
{
	struct mq_access *access;
	int rc;

	if (mq_access_load(&access, path, e) == -1)
		return -1;
	rc = mq_print_users(access, json, e);
	mq_access_free(access);
	return rc;
}

static int
apply(const struct mq_cli *cli, enum user_verb verb,
    struct mq_access_edit *edit, struct mq_error *e)
{
	if (verb == ADD)
		return mq_access_add(edit, cli->operands + 3,
		    cli->operand_count - 3, e);
	return verb == RENEW ? mq_access_renew(edit, e) :
			       mq_access_remove(edit, e);
}

/* Add, renew or remove a user.  secret is the new secret, or NULL. */
static int
change(const struct mq_cli *cli, enum user_verb verb,
    const struct mq_secret *secret, struct mq_error *e)
{
	struct mq_access_edit edit = { .path = cli->operands[1],
		.user = cli->operands[2],
		.hash = secret != NULL ? secret->hash : NULL };
	struct mq_buf text = { 0 };
	struct mq_rewrite file;
	int rc = -1;

	if (mq_rewrite_begin(&file, edit.path, verb == ADD,
		mq_clock_steady_us() + cli->timeout_us, e) == -1 ||
	    (file.fd != -1 && mq_ini_read(file.fd, edit.path, &text, e) == -1))
		goto out;
	edit.before = mq_buf_bytes(&text);
	if (apply(cli, verb, &edit, e) == -1)
		goto out;
	/* Print the secret first, so that it never takes effect if the printing
	 * fails. */
	if (secret != NULL &&
	    mq_print_credentials(cli->store_given ? cli->store : NULL,
		edit.user, secret->text, e) == -1)
		goto out;
	rc = mq_rewrite_commit(&file, mq_buf_bytes(&edit.after), e);
out:
	mq_rewrite_end(&file);
	mq_buf_free(&edit.after);
	mq_buf_free(&text);
	return rc;
}

static int
run(const struct mq_cli *cli, const struct user_job *job, struct mq_error *e)
{
	const enum user_verb verb = mq_cli_subcommand(cli, verbs,
	    MQ_COUNT(verbs));
	struct mq_secret secret;

	if (job->no_secret && verb != ADD)
		mq_cli_misuse("--no-secret is only for add");
	if (cli->store_given && strchr(cli->store, ':') == NULL)
		mq_cli_misuse(
		    "--store must be the URL that the user will give");
	if (verb == LIST)
		return list(cli->operands[1], job->json, e);
	if (verb == REMOVE || job->no_secret)
		return change(cli, verb, NULL, e);
	if (mq_secret_generate(&secret, e) == -1)
		return -1;
	return change(cli, verb, &secret, e);
}

int
main(int argc, char **argv)
{
	struct user_job job = { 0 };
	struct mq_cli cli;
	struct mq_error e;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	return mq_cli_finish(NULL, run(&cli, &job, &e), &e);
}
