/* mq-serve: offer a store to clients elsewhere. */
#include "base/text.h"
#include "client/dial.h"
#include "heartbeat.h"
#include "server/daemon.h"
#include "server/native/session.h"
#include "server/store_privacy.h"

enum {
	READ_ONLY = MQ_DAEMON_KEYS_END,
	NAMES,
	BROKER,
	ADVERTISE
};

static const struct mq_option options[] = {
	MQ_DAEMON_OPTIONS,
	{ READ_ONLY, "read-only", NULL, "refuse every change to the store" },
	{ NAMES, "names", "LIST", "register with these name servers" },
	{ BROKER, "broker", "NAME", "as a node of this broker group" },
	{ ADVERTISE, "advertise", "ADDRESS", "that clients reach here" },
	{ 0 },
};

struct serve_job {
	struct mq_cli cli;
	struct mq_daemon daemon;
	bool read_only;
	const char *advertise;
	struct mq_heartbeat_config heartbeat;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct serve_job *const job = arg;

	switch (key) {
	case READ_ONLY:
		job->read_only = true;
		return 0;
	case NAMES:
		return mq_name_servers_parse(&job->heartbeat.servers, value, e);
	case BROKER:
		job->heartbeat.broker = value;
		return mq_name_check("broker", value, e);
	case ADVERTISE:
		job->advertise = value;
		return 0;
	default:
		return mq_daemon_option(&job->daemon.options, key, value, e);
	}
}

static const struct mq_program program = { "mq-serve",
	"[options] [-l ADDRESS]...\n[options] --stdio",
	"Offer a store to clients elsewhere.", options, parse_option, false };

static int
serve(void *arg, const struct mq_daemon_client *guest, struct mq_error *e)
{
	const struct serve_job *const job = arg;
	const struct mq_service service = { .store = job->cli.store,
		.clustered = job->heartbeat.broker != NULL,
		.read_only = job->read_only,
		.access = guest->access,
		.access_path = job->daemon.options.access,
		.signal_fd = guest->signal_fd,
		.hello_fd = guest->hello_fd };

	return mq_session_run(&service, &guest->stream, &guest->claim, e);
}

/* Before serving, check that the store opens, creating it if necessary.  It is
 * closed again, because forked sessions that shared the handle would share its
 * locks. */
static int
prepare(void *arg, const struct mq_listener *first, struct mq_error *e)
{
	struct serve_job *const job = arg;
	struct mq *mq;

	if (job->heartbeat.broker != NULL &&
	    mq_heartbeat_set_address(&job->heartbeat, job->advertise, first,
		e) == -1)
		return -1;
	if (mq_cli_open(&job->cli, !job->read_only, &mq, e) == -1)
		return -1;
	return mq_close(mq, e);
}

/* The background job that keeps the key index up to date. */
static int
keep_indexed(void *arg, struct mq_error *e)
{
	const struct serve_job *const job = arg;
	struct mq *mq;

	if (mq_cli_open(&job->cli, false, &mq, e) == -1)
		return -1;
	return mq_index_follow(mq, e);
}

static int
keep_registered(void *arg, struct mq_error *e)
{
	const struct serve_job *const job = arg;
	const struct mq_options store = mq_cli_options(&job->cli, false);

	return mq_heartbeat_run(&job->heartbeat, &store, job->read_only, e);
}

static void
check_registration(const struct serve_job *job)
{
	const bool has_names = job->heartbeat.servers.count > 0;

	if (has_names != (job->heartbeat.broker != NULL))
		mq_cli_misuse("--names and --broker need each other");
	if (job->advertise != NULL && !has_names)
		mq_cli_misuse("--advertise needs --names and --broker");
	if (has_names && job->daemon.options.stdio)
		mq_cli_misuse("--stdio and --names exclude each other");
}

int
main(int argc, char **argv)
{
	struct serve_job job = { .daemon = { .arg = &job,
				     .serve = serve,
				     .refuse = mq_session_refuse,
				     .prepare = prepare } };
	struct mq_error e;

	mq_cli_parse(&job.cli, &program, argc, argv, &job);
	mq_cli_refuse_operands(&job.cli);
	mq_daemon_options_finish(&job.daemon.options);
	if (mq_is_url(job.cli.store))
		mq_cli_misuse("the store to serve must be a directory");
	check_registration(&job);
	job.daemon.directory = job.cli.store;
	if (job.daemon.options.access != NULL &&
	    mq_store_privacy_check(job.cli.store, &e) == -1)
		return mq_cli_finish(NULL, -1, &e);
	if (job.heartbeat.broker != NULL)
		job.daemon.keep_registered = keep_registered;
	if (!job.read_only)
		job.daemon.keep_house = keep_indexed;
	return mq_cli_finish(NULL, mq_daemon_run(&job.daemon, &e), &e);
}
