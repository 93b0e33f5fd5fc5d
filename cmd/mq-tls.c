/* mq-tls: join standard input and output to a server, over TLS. */
#include <signal.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/cli.h"
#include "cli/stdio_stream.h"
#include "client/credentials.h"
#include "wire/connect.h"
#include "wire/relay.h"
#include "wire/tls.h"

static const struct mq_option options[] = {
	{ MQ_LONG_ONLY, "cluster", "URL",
	    "fall back on this cluster's credentials" },
	{ 0 },
};

static int
parse_option(void *cluster, int key, const char *value, struct mq_error *e)
{
	(void)key;
	(void)e;
	*(const char **)cluster = value;
	return 0;
}

static const struct mq_program program = { "mq-tls",
	"[options] -s tls://HOST:PORT",
	"Join standard input and output to a server, over TLS.", options,
	parse_option, false };

static const char *
path_or_null(const char *path)
{
	return path[0] != '\0' ? path : NULL;
}

static int
configure(struct mq_tls_config **config, const char *url, const char *cluster,
    struct mq_error *e)
{
	struct mq_credentials credentials;
	struct mq_tls_files files;

	if (mq_credentials_load(&credentials, url, cluster, e) == -1)
		return -1;
	explicit_bzero(credentials.secret, sizeof(credentials.secret));
	files = (struct mq_tls_files){ path_or_null(credentials.tls_cert),
		path_or_null(credentials.tls_key),
		path_or_null(credentials.tls_ca) };
	return mq_tls_config_load(config, MQ_TLS_CLIENT, &files, e);
}

static int
relay(const struct mq_endpoint *server, const struct mq_tls_config *config,
    int64_t deadline_us, struct mq_error *e)
{
	int fd = mq_connect_tcp(server, deadline_us, e), rc = -1;
	struct mq_stream tls = { .in = fd, .out = fd };
	struct mq_stdio_stream plain;

	if (fd != -1 &&
	    mq_tls_start(&tls, config, server->host, deadline_us, e) == 0 &&
	    mq_stdio_stream_open(&plain, STDIN_FILENO, STDOUT_FILENO, e) == 0) {
		rc = mq_relay(&plain.stream, &tls, e);
		mq_stdio_stream_restore(&plain);
	}
	mq_tls_end(&tls);
	mq_close_fd(&fd);
	return rc;
}

int
main(int argc, char **argv)
{
	struct mq_tls_config *config = NULL;
	struct mq_endpoint server;
	struct mq_cli cli;
	struct mq_error e;
	const char *rest, *cluster = NULL;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, (void *)&cluster);
	mq_cli_refuse_operands(&cli);
	if ((rest = mq_after_scheme(cli.store, "tls://")) == NULL)
		mq_cli_misuse("the store is not tls://HOST:PORT");
	(void)signal(SIGPIPE, SIG_IGN);
	if ((rc = mq_endpoint_parse_whole(&server, rest, &e)) == 0 &&
	    (rc = configure(&config, cli.store, cluster, &e)) == 0)
		rc = relay(&server, config,
		    mq_clock_steady_us() + cli.timeout_us, &e);
	mq_tls_config_free(config);
	return mq_cli_finish(NULL, rc, &e);
}
