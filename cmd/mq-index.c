/* mq-index: bring the derived files up to date, or rebuild them. */
#include <errno.h>

#include "cli/cli.h"

enum {
	REBUILD = MQ_LONG_ONLY
};

static const struct mq_option options[] = {
	{ 'f', "follow", NULL, "go on indexing keys as messages come" },
	{ REBUILD, "rebuild", NULL, "make every derived file again" },
	{ 0 },
};

struct index_job {
	bool follow, rebuild;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct index_job *const job = arg;

	(void)value;
	(void)e;
	job->follow |= key == 'f';
	job->rebuild |= key == REBUILD;
	return 0;
}

static const struct mq_program program = { "mq-index", "[options]",
	"Bring the key index and the other derived files up to date.", options,
	parse_option, false };

int
main(int argc, char **argv)
{
	struct index_job job = { 0 };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	mq_cli_refuse_operands(&cli);
	if ((rc = mq_cli_open(&cli, false, &mq, &e)) == 0) {
		rc = mq_index(mq, job.rebuild, &e);
		/* With -f a full disk is not fatal: the follower waits for
		 * space. */
		if (job.follow &&
		    (rc == 0 || (e.code == ENOSPC && !job.rebuild)))
			rc = mq_index_follow(mq, &e);
	}
	return mq_cli_finish(mq, rc, &e);
}
