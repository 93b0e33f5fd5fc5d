/* mq-check: verify a store, salvage it, or print its frames. */
#include <errno.h>
#include <stdio.h>

#include "cli/cli.h"

enum {
	REPAIR = MQ_LONG_ONLY,
	DUMP
};

static const struct mq_option options[] = {
	{ REPAIR, "repair", NULL, "step over damage, saving its bytes" },
	{ DUMP, "dump", NULL, "print a line for each frame of the log" },
	{ 0 },
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	int *const action = arg;

	(void)value;
	(void)e;
	if (*action != 0 && *action != key)
		mq_cli_misuse("give only one of --repair and --dump");
	*action = key;
	return 0;
}

static const struct mq_program program = { "mq-check", "[options]",
	"Verify every byte of a store.  Exit 1 if it is damaged.", options,
	parse_option, false };

static int
print_line(void *arg, struct mq_bytes line, struct mq_error *e)
{
	(void)arg;
	if (fwrite(line.data, 1, line.size, stdout) != line.size)
		return mq_fail(e, errno, "write standard output");
	return 0;
}

int
main(int argc, char **argv)
{
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int action = 0, rc;

	mq_cli_parse(&cli, &program, argc, argv, &action);
	mq_cli_refuse_operands(&cli);
	if ((rc = mq_cli_open(&cli, false, &mq, &e)) == 0)
		rc = action == DUMP ? mq_dump(mq, print_line, NULL, &e) :
				      mq_check(mq, action == REPAIR, &e);
	if (fflush(stdout) == EOF && rc != -1)
		rc = mq_fail(&e, errno, "write standard output");
	return mq_cli_finish(mq, rc, &e);
}
