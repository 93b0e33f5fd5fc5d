/* mq-serve: offer a store to clients elsewhere. */
#include "base/text.h"
#include "client/dial.h"
#include "heartbeat.h"
#include "server/core/task.h"
#include "server/native/session.h"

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
	struct mq_server_config config;
	struct mq_service service;
	const char *advertise;
	struct mq_heartbeat_config heartbeat;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct serve_job *const job = arg;

	switch (key) {
	case READ_ONLY:
		job->config.read_only = true;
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
		return mq_daemon_option(&job->config.options, key, value, e);
	}
}

static const struct mq_program program = { "mq-serve",
	"[options] [-l ADDRESS]...\n[options] --stdio",
	"Offer a store to clients elsewhere.", options, parse_option, false };

/* Keep the key index up to date.  The process may exit at any point in that. */
static int
keep_indexed(void *arg, int cancel_fd, struct mq_error *e)
{
	const struct serve_job *const job = arg;
	struct mq_error ignored; /* the first failure is the one to log */
	struct mq *mq;

	(void)cancel_fd;
	if (mq_cli_open(&job->cli, false, &mq, e) == -1)
		return -1;
	(void)mq_index_follow(mq, e);
	(void)mq_close(mq, &ignored);
	return -1;
}

static int
set_address(void *service, const struct mq_listener *first, struct mq_error *e)
{
	struct serve_job *const job = MQ_CONTAINER(service, struct serve_job,
	    service);

	return job->heartbeat.broker == NULL ?
	    0 :
	    mq_heartbeat_set_address(&job->heartbeat, job->advertise, first, e);
}

static int
start(struct mq_server *server, struct mq *mq, const struct mq_listener *first,
    struct mq_error *e)
{
	struct serve_job *const job =
	    MQ_CONTAINER(mq_server_config(server)->arg, struct serve_job,
		service);

	(void)mq;
	if (first == NULL)
		return 0;
	if (job->heartbeat.broker != NULL &&
	    mq_heartbeat_start(&job->heartbeat, server, e) == -1)
		return -1;
	return job->config.read_only ?
	    0 :
	    mq_server_background(server, "housekeeping", keep_indexed, job, e);
}

static void
check_registration(const struct serve_job *job)
{
	const bool has_names = job->heartbeat.servers.count > 0;

	if (has_names != (job->heartbeat.broker != NULL))
		mq_cli_misuse("--names and --broker need each other");
	if (job->advertise != NULL && !has_names)
		mq_cli_misuse("--advertise needs --names and --broker");
	if (has_names && job->config.options.stdio)
		mq_cli_misuse("--stdio and --names exclude each other");
}

int
main(int argc, char **argv)
{
	/* Background threads may outlive this function. */
	static struct serve_job job = { .config = { &mq_native_protocol,
					    .serves_one = true,
					    .arg = &job.service, .start = start,
					    .check_listener = set_address } };
	struct mq_error e;

	mq_cli_parse(&job.cli, &program, argc, argv, &job);
	mq_cli_refuse_operands(&job.cli);
	mq_daemon_options_finish(&job.config.options);
	if (mq_is_url(job.cli.store))
		mq_cli_misuse("the store to serve must be a directory");
	check_registration(&job);
	job.config.store = mq_cli_options(&job.cli, !job.config.read_only);
	job.config.store.check = mq_service_adopt;
	job.config.store.check_arg = &job.service;
	job.service.clustered = job.heartbeat.broker != NULL;
	TAILQ_INIT(&job.service.writers);
	return mq_cli_finish(NULL, mq_server_run(&job.config, &e), &e);
}
