/* mq-elect: elect the primary of a broker group through etcd, and keep the
 * other nodes replicating from it. */
#include "base/text.h"
#include "cli/cli.h"
#include "client/dial.h"
#include "cluster/route/node_address.h"
#include "election.h"
#include "failover/switchover.h"

#define LEASE_MIN_US (2 * MQ_SECOND) /* etcd's minimum */
#define LEASE_MAX_US (3600 * MQ_SECOND)
#define MAX_LAG_US (3 * MQ_SECOND)

enum {
	ETCD = MQ_LONG_ONLY,
	BROKER,
	ADVERTISE,
	NAME,
	LEARNER,
	LEASE,
	MAX_LAG,
	STATUS,
	SWITCH_TO,
	FORCE,
	PREFIX,
	CA,
	CERT,
	KEY,
	USER,
	PASSWORD_FILE
};

static const struct mq_option options[] = {
	{ ETCD, "etcd", "URL[,URL]", "the members of etcd" },
	{ BROKER, "broker", "NAME", "the broker group" },
	{ ADVERTISE, "advertise", "ADDRESS", "where this node's mq-serve is" },
	{ NAME, "name", "NODE",
	    "what to call this node (default: its address)" },
	{ LEARNER, "learner", NULL,
	    "copy, but be neither waited for nor elected" },
	{ LEASE, "lease", "DURATION",
	    "hold an election after so long a silence (default 2s)" },
	{ MAX_LAG, "max-lag", "DURATION",
	    "wait so long for a replica (default 3s)" },
	{ STATUS, "status", NULL, "list the group's nodes" },
	{ 'j', "json", NULL, "as JSON Lines" },
	{ SWITCH_TO, "switch-to", "NODE", "make that node the primary" },
	{ FORCE, "force", NULL, "even if it may lack acknowledged writes" },
	{ PREFIX, "etcd-prefix", "PREFIX",
	    "of the keys in etcd (default /mq)" },
	{ CA, "etcd-ca", "FILE", "the authorities for etcd's certificates" },
	{ CERT, "etcd-cert", "FILE", "a certificate to show etcd" },
	{ KEY, "etcd-key", "FILE", "its private key" },
	{ USER, "etcd-user", "NAME", "log in to etcd as this user" },
	{ PASSWORD_FILE, "etcd-password-file", "FILE", "with this password" },
	{ 0 },
};

struct elect_job {
	struct mq_etcd_options etcd;
	struct mq_elector_options node;
	const char *prefix, *broker, *successor;
	bool status, json, force;
	char address[MQ_LOCATION_SIZE], name[MQ_NAME_MAX + 1];
};

static int
parse_lease(const char *value, int64_t *lease_us, struct mq_error *e)
{
	if (mq_period_parse(value, lease_us, e) == -1)
		return -1;
	if (*lease_us < LEASE_MIN_US || *lease_us > LEASE_MAX_US ||
	    *lease_us % MQ_SECOND != 0)
		return mq_refuse(e, EX_USAGE,
		    "give whole seconds, from 2s to 1h");
	return 0;
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct elect_job *const job = arg;
	const char **const texts[] = { &job->prefix, &job->etcd.ca,
		&job->etcd.cert, &job->etcd.key, &job->etcd.user,
		&job->etcd.password_file };

	job->node.learner |= key == LEARNER;
	job->status |= key == STATUS;
	job->json |= key == 'j';
	job->force |= key == FORCE;
	if (key >= PREFIX)
		*texts[key - PREFIX] = value;
	switch (key) {
	case ETCD:
		job->etcd.endpoints = value;
		return 0;
	case BROKER:
		return mq_name_check("broker", job->broker = value, e);
	case ADVERTISE:
		job->node.address = job->address;
		if (mq_node_address(value, job->address, e) == -1)
			return -1;
		return mq_advertised_check(job->address, e);
	case NAME:
		return mq_name_check("node", job->node.name = value, e);
	case SWITCH_TO:
		job->successor = value;
		return 0;
	case LEASE:
		return parse_lease(value, &job->node.lease_us, e);
	case MAX_LAG:
		return mq_period_parse(value, &job->node.max_lag_us, e);
	default:
		return 0;
	}
}

static const struct mq_program program = { "mq-elect",
	"[options] --etcd URL[,URL] --broker NAME --advertise ADDRESS\n"
	"[options] --etcd URL[,URL] --broker NAME --status\n"
	"[options] --etcd URL[,URL] --broker NAME --switch-to NODE",
	"Keep one node of a broker group its primary, and the others copying from it.",
	options, parse_option, false };

static void
check_options(const struct elect_job *job)
{
	const int modes = (job->node.address != NULL) + job->status +
	    (job->successor != NULL);

	if (job->etcd.endpoints == NULL || job->broker == NULL)
		mq_cli_misuse("give --etcd and --broker");
	if (modes != 1)
		mq_cli_misuse(
		    "give one of --advertise, --status and --switch-to");
	if ((job->force && job->successor == NULL) ||
	    (job->json && !job->status))
		mq_cli_misuse(
		    "--force goes with --switch-to, and -j with --status");
	if ((job->etcd.user == NULL) != (job->etcd.password_file == NULL))
		mq_cli_misuse(
		    "--etcd-user and --etcd-password-file go together");
	if (strlen(job->prefix) > MQ_NAME_MAX)
		mq_cli_misuse("--etcd-prefix: at most %d bytes", MQ_NAME_MAX);
}

static int
run_mode(const struct mq_cli *cli, struct elect_job *job,
    struct mq_etcd_state *state, struct mq_error *e)
{
	if (job->status)
		return mq_election_show(state, job->json, e);
	if (job->successor != NULL)
		return mq_switch_over(state, job->successor, job->force,
		    cli->timeout_us, e);
	if (mq_is_url(cli->store))
		mq_cli_misuse("the store must be a directory");
	job->node.etcd = &job->etcd;
	job->node.store = mq_cli_options(cli, true);
	if (job->node.name == NULL)
		job->node.name = mq_node_name(job->address, job->name);
	return mq_election_run(&job->node, state, e);
}

int
main(int argc, char **argv)
{
	struct elect_job job = { .prefix = "/mq",
		.node = {
		    .lease_us = LEASE_MIN_US, .max_lag_us = MAX_LAG_US } };
	struct mq_etcd_state state = { 0 };
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	mq_cli_refuse_operands(&cli);
	check_options(&job);
	state.prefix = job.prefix;
	state.broker = job.broker;
	/* One hung etcd member must not cost a node its lease, so leave time to
	 * try others. */
	job.etcd.patience_us = job.node.address != NULL ?
	    job.node.lease_us / 3 :
	    job.node.lease_us;
	if ((rc = mq_etcd_open(&state.etcd, &job.etcd, &e)) == 0)
		rc = run_mode(&cli, &job, &state, &e);
	mq_etcd_close(state.etcd);
	return mq_cli_finish(NULL, rc, &e);
}
