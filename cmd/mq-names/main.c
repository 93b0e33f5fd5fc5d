/* mq-names: tell clients where the brokers of a cluster are. */
#include <stdlib.h>

#include "admin.h"
#include "base/text.h"
#include "base/units.h"
#include "client/dial.h"
#include "name_service.h"

enum {
	WARM_UP = MQ_DAEMON_KEYS_END,
	LIST,
	FORGET
};

static const struct mq_option options[] = {
	MQ_LISTEN_OPTION,
	MQ_HANDSHAKE_OPTIONS,
	{ WARM_UP, "warm-up", "DURATION",
	    "allow the brokers so long to register (2s)" },
	{ LIST, "list", NULL, "print what a name server knows" },
	{ 't', "topic", "TOPIC", "list the groups that hold such topics" },
	{ 'j', "json", NULL, "list as JSON, an object a line" },
	{ FORGET, "forget", "BROKER", "retire a group that has been stopped" },
	{ 0 },
};

struct names_job {
	struct mq_cli cli;
	struct mq_server_config config;
	int64_t warm_up_us;
	bool serves, lists, json;
	const char *topic, *forget;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct names_job *const job = arg;

	switch (key) {
	case LIST:
		job->lists = true;
		return 0;
	case 't':
		job->topic = value;
		return 0;
	case 'j':
		job->json = true;
		return 0;
	case FORGET:
		job->forget = value;
		return mq_name_check("broker", value, e);
	case WARM_UP:
		job->serves = true;
		return mq_duration_parse(value, &job->warm_up_us, e);
	default:
		job->serves = true;
		return mq_daemon_option(&job->config.options, key, value, e);
	}
}

static const struct mq_program program = { "mq-names",
	"[options] [-l ADDRESS]...\n--list [-j] [-t TOPIC] [CLUSTER]\n"
	"--forget BROKER [CLUSTER]",
	"Tell clients where the brokers of a cluster are.", options,
	parse_option, false };

static int
run_daemon(struct names_job *job, struct mq_error *e)
{
	struct mq_registry *registry;
	int rc;

	if (job->cli.operand_count > 0 || job->cli.store_given)
		mq_cli_misuse(
		    "a cluster is named only for --list and --forget");
	if (job->config.options.listen_count == 0 &&
	    getenv("LISTEN_FDS") == NULL)
		mq_cli_misuse("nowhere to serve: give --listen");
	mq_daemon_options_finish(&job->config.options);
	if (mq_registry_open(&registry, job->warm_up_us, mq_clock_steady_us(),
		e) == -1)
		return -1;
	job->config.arg = registry;
	rc = mq_server_run(&job->config, e);
	mq_registry_close(registry);
	return rc;
}

static int
run_client(const struct names_job *job, struct mq_error *e)
{
	const struct mq_cli *const cli = &job->cli;
	struct mq_name_servers servers;

	if (job->serves || (job->lists && job->forget != NULL))
		mq_cli_misuse(
		    "serving, --list and --forget exclude each other");
	if (cli->operand_count > 1 ||
	    (cli->operand_count == 0 && !mq_is_url(cli->store)))
		mq_cli_misuse(
		    "give one cluster: cluster://HOST:PORT[,HOST:PORT...]");
	if (mq_name_servers_parse(&servers,
		cli->operand_count > 0 ? cli->operands[0] : cli->store,
		e) == -1)
		return -1;
	if (job->lists)
		return mq_names_admin_list(&servers, job->topic, job->json,
		    cli->timeout_us, e);
	return mq_names_admin_forget(&servers, job->forget, cli->timeout_us, e);
}

int
main(int argc, char **argv)
{
	struct names_job job = { .config.protocol = &mq_names_protocol,
		.warm_up_us = 2 * MQ_HEARTBEAT_INTERVAL_US };
	struct mq_error e;

	/* mq-names has no store, so it must not fail for lack of a default
	 * one. */
	(void)setenv("MQ_STORE", "none", 0);
	mq_cli_parse(&job.cli, &program, argc, argv, &job);
	if (!job.lists && (job.json || job.topic != NULL))
		mq_cli_misuse("--json and --topic need --list");
	return mq_cli_finish(NULL,
	    job.lists || job.forget != NULL ? run_client(&job, &e) :
					      run_daemon(&job, &e),
	    &e);
}
