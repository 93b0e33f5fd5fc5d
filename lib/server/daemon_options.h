/* The command-line options that all daemons share. */
#ifndef MQ_SERVER_DAEMON_OPTIONS_H
#define MQ_SERVER_DAEMON_OPTIONS_H

#include "cli/cli.h"
#include "server/browser.h"
#include "wire/tls.h"

#define MQ_LISTEN_MAX 32

/* A daemon numbers its own options from MQ_DAEMON_KEYS_END. */
enum {
	MQ_KEY_STDIO = MQ_LONG_ONLY,
	MQ_KEY_USER,
	MQ_KEY_ACCESS,
	MQ_KEY_TLS_CERT,
	MQ_KEY_TLS_KEY,
	MQ_KEY_TLS_CA,
	MQ_KEY_PLAINTEXT,
	MQ_KEY_FLUSH,
	MQ_KEY_MAX_CONNECTIONS,
	MQ_KEY_MAX_MEMORY,
	MQ_KEY_IDLE_EXIT,
	MQ_KEY_HOST,
	MQ_KEY_ORIGIN,
	MQ_DAEMON_KEYS_END
};

/* clang-format off */
#define MQ_LISTEN_OPTION \
	{ 'l', "listen", "ADDRESS", "listen at a path, or at HOST:PORT" }
#define MQ_IDLE_EXIT_OPTION \
	{ MQ_KEY_IDLE_EXIT, "idle-exit", "DURATION", \
	    "exit after so long without a client" }
#define MQ_GATEWAY_FLUSH_OPTION \
	{ MQ_KEY_FLUSH, "flush", "LEVEL", \
	    "none, async or sync (the default)" }
#define MQ_HOST_OPTION \
	{ MQ_KEY_HOST, "host", "NAME", "answer to this name without a login" }
#define MQ_WEBSOCKET_OPTIONS \
	MQ_HOST_OPTION, \
	{ MQ_KEY_ORIGIN, "origin", "ORIGIN", \
	    "let its web pages connect by WebSocket" }

#define MQ_HANDSHAKE_OPTIONS \
	{ MQ_KEY_ACCESS, "access", "FILE", "the users and their rights" }, \
	{ MQ_KEY_TLS_CERT, "tls-cert", "FILE", \
	    "speak TLS, with this certificate" }, \
	{ MQ_KEY_TLS_KEY, "tls-key", "FILE", "its private key" }, \
	{ MQ_KEY_TLS_CA, "tls-ca", "FILE", \
	    "the authorities for clients' certificates" }, \
	{ MQ_KEY_PLAINTEXT, "plaintext", NULL, \
	    "take secrets off loopback without TLS" }, \
	{ MQ_KEY_MAX_CONNECTIONS, "max-connections", "N", \
	    "refuse clients past so many (default 16384)" }, \
	{ MQ_KEY_MAX_MEMORY, "max-memory", "SIZE", \
	    "hold so much for all clients (default 256M)" }

#define MQ_GATEWAY_OPTIONS \
	MQ_LISTEN_OPTION, MQ_GATEWAY_FLUSH_OPTION, MQ_HANDSHAKE_OPTIONS, \
	MQ_IDLE_EXIT_OPTION

#define MQ_DAEMON_OPTIONS \
	MQ_LISTEN_OPTION, \
	{ MQ_KEY_STDIO, "stdio", NULL, \
	    "serve one client on standard input and output" }, \
	{ MQ_KEY_USER, "user", "NAME", "take that client for this user" }, \
	MQ_HANDSHAKE_OPTIONS, \
	MQ_IDLE_EXIT_OPTION
/* clang-format on */

/* Options that were not given are zero. */
struct mq_daemon_options {
	const char *listen[MQ_LISTEN_MAX];
	size_t listen_count;
	bool stdio;
	const char *user;
	const char *access;
	struct mq_tls_files tls;
	bool plaintext;
	bool flush_given;
	enum mq_flush flush; /* before a gateway acknowledges a write */
	uint64_t max_connections;
	uint64_t max_memory;
	int64_t idle_exit_us;
	struct mq_browser_options browser;
};

int mq_daemon_option(struct mq_daemon_options *o, int key, const char *value,
    struct mq_error *e);

/* Call after the last option, to fill in the defaults.  Exits on a usage
 * error. */
void mq_daemon_options_finish(struct mq_daemon_options *o);

#endif
