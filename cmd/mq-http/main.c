/* mq-http: offer a store over HTTP. */
#include "client.h"

#define CLIENT_TIMEOUT_US (60 * MQ_SECOND)
#define MAX_BUFFERED (256 * MQ_MIB)

enum {
	HOST = MQ_DAEMON_KEYS_END,
	CLIENT_TIMEOUT,
	BUFFERED
};

static const struct mq_option options[] = {
	MQ_GATEWAY_OPTIONS,
	{ HOST, "host", "NAME", "answer to this name without a login" },
	{ CLIENT_TIMEOUT, "client-timeout", "DURATION",
	    "drop a client that is so slow (default 60s)" },
	{ BUFFERED, "max-buffered", "SIZE",
	    "memory for all large bodies (default 256M)" },
	{ 0 },
};

static int
parse_host(struct http_server *s, const char *name, struct mq_error *e)
{
	struct mq_endpoint endpoint;

	if (s->host_count == HOSTS_MAX)
		return mq_refuse(e, EX_USAGE, "more than %d names", HOSTS_MAX);
	s->hosts[s->host_count++] = name;
	return mq_endpoint_parse(&endpoint, mq_bytes_of(name), e);
}

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct http_server *const s = arg;

	switch (key) {
	case HOST:
		return parse_host(s, value, e);
	case CLIENT_TIMEOUT:
		return mq_period_parse(value, &s->client_timeout_us, e);
	case BUFFERED:
		return mq_size_parse(value, &s->max_buffered, e);
	default:
		return mq_daemon_option(&s->gateway.daemon.options, key, value,
		    e);
	}
}

static const struct mq_program program = { "mq-http",
	"[options] [-l ADDRESS]...", "Offer a store over HTTP.", options,
	parse_option, false };

int
main(int argc, char **argv)
{
	struct http_server s = { .gateway = { .daemon = { .arg = &s,
						  .serve = client_serve,
						  .refuse = client_refuse },
				     .start = loop_start,
				     .stop = loop_stop },
		.client_timeout_us = CLIENT_TIMEOUT_US,
		.max_buffered = MAX_BUFFERED };
	struct mq_cli cli;
	struct mq_error e;

	mq_cli_parse(&cli, &program, argc, argv, &s);
	return mq_cli_finish(NULL, mq_gateway_run(&s.gateway, &cli, &e), &e);
}
