/* mq-stomp: offer a store to STOMP clients. */
#include "session.h"

#define MAX_BODY (16 * MQ_MIB)
#define MAX_TRANSACTION (64 * MQ_MIB)
#define MAX_SUBSCRIPTIONS 65536
#define ATTEMPTS_DEFAULT 5
#define LEASE_US (30 * MQ_SECOND)
#define LEASE_MIN_US (100 * MQ_MS)

enum {
	ATTEMPTS = MQ_DAEMON_KEYS_END,
	BACKOFF,
	LEASE,
	BODY,
	TRANSACTION,
	SUBSCRIPTIONS
};

static const struct mq_option options[] = {
	MQ_GATEWAY_OPTIONS,
	MQ_WEBSOCKET_OPTIONS,
	{ ATTEMPTS, "attempts", "N", "then move it to GROUP.dead (default 5)" },
	{ BACKOFF, "backoff", "DURATION",
	    "wait to retry, doubling up to 10m (default 1s)" },
	{ LEASE, "lease", "DURATION",
	    "keep a message so long if we die (default 30s)" },
	{ BODY, "max-body", "SIZE", "refuse a larger body (default 16M)" },
	{ TRANSACTION, "max-transaction", "SIZE",
	    "memory for a client's open ones (default 64M)" },
	{ SUBSCRIPTIONS, "max-subscriptions", "N",
	    "of all clients together (default 65536)" },
	{ 0 },
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct gateway *const s = arg;

	switch (key) {
	case ATTEMPTS:
		return mq_number_parse(value, 1, MQ_ATTEMPTS_MAX, &s->attempts,
		    e);
	case BACKOFF:
		return mq_duration_parse(value, &s->backoff_us, e);
	case LEASE:
		if (mq_duration_parse(value, &s->lease_us, e) == -1)
			return -1;
		return s->lease_us >= LEASE_MIN_US ?
		    0 :
		    mq_refuse(e, EX_USAGE, "\"%s\" is less than 100ms", value);
	case BODY:
		if (mq_size_parse(value, &s->max_body, e) == -1)
			return -1;
		return s->max_body <= MQ_BODY_MAX ?
		    0 :
		    mq_refuse(e, EX_USAGE, "\"%s\" is more than 1G", value);
	case TRANSACTION:
		return mq_size_parse(value, &s->max_transaction, e);
	case SUBSCRIPTIONS:
		return mq_number_parse(value, 0, INT32_MAX,
		    &s->max_subscriptions, e);
	default:
		return mq_daemon_option(&s->config.options, key, value, e);
	}
}

static const struct mq_program program = { "mq-stomp",
	"[options] [-l ADDRESS]...", "Offer a store to STOMP clients.", options,
	parse_option, false };

int
main(int argc, char **argv)
{
	struct gateway s = { .config = { &stomp_protocol, .arg = &s,
				 .start = sweeper_start, .stop = sweeper_stop },
		.max_body = MAX_BODY,
		.max_transaction = MAX_TRANSACTION,
		.max_subscriptions = MAX_SUBSCRIPTIONS,
		.attempts = ATTEMPTS_DEFAULT,
		.lease_us = LEASE_US,
		.backoff_us = MQ_BACKOFF_DEFAULT_US };
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &s);
	mq_cli_refuse_operands(&cli);
	mq_daemon_options_finish(&s.config.options);
	s.config.store = mq_cli_options(&cli, true);
	rc = mq_server_run(&s.config, &e);
	mq_buf_free(&s.frame.headers);
	mq_buf_free(&s.scratch);
	return mq_cli_finish(NULL, rc, &e);
}
