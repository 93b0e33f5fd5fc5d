/* mq-replicate: copy a store to a replica, or promote a replica. */
#include <errno.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/path_check.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/stop.h"
#include "client/dial.h"
#include "cluster/route/node_address.h"
#include "replicate.h"
#include "wire/address.h"

enum {
	DEMOTE = MQ_LONG_ONLY,
	RESEED,
	NAME,
	PRIMARY,
	TERM,
	PROMOTE,
	FORGET
};

static const struct mq_option options[] = {
	{ 'f', "follow", NULL, "go on copying as FROM grows" },
	{ DEMOTE, "demote", NULL, "in doubt, set aside what only TO has" },
	{ RESEED, "reseed", NULL, "copy everything afresh" },
	{ NAME, "name", "NAME", "what FROM is to call the replica" },
	{ PRIMARY, "primary", "STORE", "where the replica is to send writers" },
	{ TERM, "term", "N", "for mq-elect: FROM is the primary of this term" },
	{ PROMOTE, "promote", NULL, "make STORE the primary" },
	{ FORGET, "forget", "NAME",
	    "have STORE keep nothing for that replica" },
	{ 0 },
};

struct replicate_job {
	struct mq_replication copy;
	bool copies; /* an option that applies only to copying was given */
	bool promote;
	const char *forget;
};

/* Check the value of --primary.  Other users will open it, from other
 * directories, so it must be absolute and must not run a command. */
static int
check_primary(const char *store, struct mq_error *e)
{
	const char *const path = mq_is_url(store) ?
	    mq_after_scheme(store, "unix:") :
	    store;
	char url[MQ_LOCATION_SIZE];

	if (strpbrk(store, "\r\n") != NULL)
		return mq_refuse(e, EX_USAGE, "it cannot hold a line ending");
	if (mq_after_scheme(store, "exec:") != NULL ||
	    (path != NULL && path[0] != '/'))
		return mq_refuse(e, EX_USAGE,
		    "give an absolute path, or a URL other than exec:");
	if (path != NULL)
		return path == store ? mq_store_path_check(path, e) :
				       mq_socket_path_check(path, e);
	if (mq_after_scheme(store, "ssh://") != NULL ||
	    mq_after_scheme(store, "cluster://") != NULL)
		return 0;
	return mq_node_address(store, url, e);
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct replicate_job *const job = arg;

	job->copies |= key != PROMOTE && key != FORGET;
	job->copy.follow |= key == 'f';
	job->copy.demote |= key == DEMOTE;
	job->copy.reseed |= key == RESEED;
	job->promote |= key == PROMOTE;
	switch (key) {
	case NAME:
		return mq_name_check("replica", job->copy.name = value, e);
	case FORGET:
		return mq_name_check("replica", job->forget = value, e);
	case PRIMARY:
		return check_primary(job->copy.primary = value, e);
	case TERM:
		return mq_number_parse(value, 1, INT64_MAX, &job->copy.term, e);
	default:
		return 0;
	}
}

static const struct mq_program program = { "mq-replicate",
	"[options] FROM TO\n--promote [STORE]\n--forget NAME [STORE]",
	"Make the store TO a copy of FROM, with its groups, delays and transactions.",
	options, parse_option, false };

static int
copy(const struct mq_cli *cli, struct replicate_job *job, struct mq_error *e)
{
	struct mq_replication *const copy = &job->copy;

	if (cli->operand_count != 2 || cli->store_given)
		mq_cli_misuse("name two stores, FROM and TO, without -s");
	if (copy->term != 0 && mq_is_url(cli->operands[1]))
		mq_cli_misuse("with --term, TO must be a directory");
	/* Check the path now, since TO is opened only after FROM has been
	 * reached. */
	if (!mq_is_url(cli->operands[1]) &&
	    mq_store_path_check(cli->operands[1], e) == -1)
		return -1;
	copy->from = mq_cli_options(cli, false);
	copy->to = mq_cli_options(cli, true);
	copy->from.store = cli->operands[0];
	copy->to.store = cli->operands[1];
	/* A daemon must survive SIGHUP, even though this one has nothing to
	 * reload. */
	if (copy->follow && signal(SIGHUP, SIG_IGN) == SIG_ERR)
		return mq_fail(e, errno, "ignore SIGHUP");
	if ((copy->stop_fd = mq_stop_catch(e)) == -1)
		return -1;
	/* With --term, mq-elect is the service and notifies systemd.  The 1
	 * unsets the variable, so that a helper process cannot notify in our
	 * name. */
	if (copy->follow && copy->term == 0)
		(void)sd_notify(1, "READY=1");
	return mq_replicate(copy, e);
}

static int
promote_or_forget(struct mq_cli *cli, const struct replicate_job *job,
    struct mq **mq, struct mq_error *e)
{
	if (job->copies || (job->promote && job->forget != NULL))
		mq_cli_misuse("--promote and --forget each go alone");
	if (cli->operand_count > (cli->store_given ? 0 : 1))
		mq_cli_misuse("name one store");
	if (cli->operand_count == 1)
		cli->store = cli->operands[0];
	if (mq_cli_open(cli, false, mq, e) == -1)
		return -1;
	return job->promote ? mq_promote(*mq, 0, e) :
			      mq_forget_replica(*mq, job->forget, e);
}

int
main(int argc, char **argv)
{
	struct replicate_job job = { 0 };
	struct mq *mq = NULL;
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	for (size_t i = 0; i < cli.operand_count; i++)
		if (cli.operands[i][0] == '\0')
			mq_cli_misuse("a store's name is empty");
	rc = job.promote || job.forget != NULL ?
	    promote_or_forget(&cli, &job, &mq, &e) :
	    copy(&cli, &job, &e);
	/* A signal is the normal end of --follow.  A single copy that was
	 * interrupted dies by the signal, so that it does not seem to have
	 * succeeded. */
	if ((rc = mq_cli_finish(mq, rc, &e)) == 0 && !job.copy.follow)
		mq_stop_raise();
	return rc;
}
