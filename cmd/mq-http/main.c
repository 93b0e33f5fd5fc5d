/* mq-http: offer a store over HTTP. */
#include "client.h"

#define CLIENT_TIMEOUT_US (60 * MQ_SECOND)
#define MAX_BUFFERED (256 * MQ_MIB)

enum {
	CLIENT_TIMEOUT = MQ_DAEMON_KEYS_END,
	BUFFERED
};

static const struct mq_option options[] = {
	MQ_GATEWAY_OPTIONS,
	MQ_HOST_OPTION,
	{ CLIENT_TIMEOUT, "client-timeout", "DURATION",
	    "drop a client that is so slow (default 60s)" },
	{ BUFFERED, "max-buffered", "SIZE",
	    "memory for all large bodies (default 256M)" },
	{ 0 },
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct http_server *const s = arg;

	switch (key) {
	case CLIENT_TIMEOUT:
		return mq_period_parse(value, &s->client_timeout_us, e);
	case BUFFERED:
		return mq_size_parse(value, &s->max_buffered, e);
	default:
		return mq_daemon_option(&s->config.options, key, value, e);
	}
}

static const struct mq_program program = { "mq-http",
	"[options] [-l ADDRESS]...", "Offer a store over HTTP.", options,
	parse_option, false };

int
main(int argc, char **argv)
{
	struct mq_protocol protocol = client_protocol;
	struct http_server s = { { &protocol, .arg = &s, .start = server_start,
				     .stop = server_stop },
		CLIENT_TIMEOUT_US, MAX_BUFFERED, .stop_us = MQ_NEVER };
	struct mq_cli cli;
	struct mq_error e;

	mq_cli_parse(&cli, &program, argc, argv, &s);
	mq_cli_refuse_operands(&cli);
	mq_daemon_options_finish(&s.config.options);
	s.config.store = mq_cli_options(&cli, true);
	s.config.store.observer.progress = NULL;
	protocol.stall_us = s.client_timeout_us;
	return mq_cli_finish(NULL, mq_server_run(&s.config, &e), &e);
}
