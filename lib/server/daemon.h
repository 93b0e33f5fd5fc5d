/* What all daemons share: accepting connections on standard input and output,
 * from systemd or on their own sockets, and serving each in a process or a
 * thread. */
#ifndef MQ_SERVER_DAEMON_H
#define MQ_SERVER_DAEMON_H

#include "auth/access.h"
#include "server/daemon_options.h"
#include "wire/listen.h"

/* A connected client, as seen by the process or thread that serves it. */
struct mq_daemon_client {
	struct mq_stream stream;
	struct mq_claim claim; /* its identity according to the transport */
	const struct mq_access *access; /* NULL without an access file */
	int signal_fd; /* SIGHUP means reload; any other signal means stop */
	int hello_fd;  /* close it once the client is identified; or -1 */
	struct mq_client_thread

	    /* Set instead of access in a threaded daemon; see client_threads.h.
	     */
	    *client_thread;
};

struct mq_daemon {
	struct mq_daemon_options options;
	void *arg;

	/* Serve clients in threads; such a daemon must listen, and has no
	 * background tasks. */
	bool in_threads;

	const char *directory; /* of the store; NULL if the store is remote */

	int (*serve)(void *arg, const struct mq_daemon_client *,
	    struct mq_error *);
	/* Called instead of serve, to tell a client why it is refused.  Must
	 * not block. */
	void (*refuse)(const struct mq_stream *, const struct mq_error *);

	/* These apply only to a daemon that listens, and may be NULL.  The
	 * function prepare runs before any client is accepted.  The other two
	 * are background tasks.  Each runs in its own process, which may be
	 * killed at any moment and is restarted if it ends. */
	int (*prepare)(void *arg, const struct mq_listener *first,
	    struct mq_error *);
	int (*keep_house)(void *arg, struct mq_error *);
	int (*keep_registered)(void *arg, struct mq_error *);
};

/* Run the daemon until a signal stops it, it has been idle for long enough, or
 * its only client is done. */
int mq_daemon_run(const struct mq_daemon *daemon, struct mq_error *e);

#endif
