/* The server's side of mq-protocol(7).  A session serves one client, with
 * blocking calls, in a process of its own. */
#ifndef MQ_SERVER_NATIVE_SESSION_H
#define MQ_SERVER_NATIVE_SESSION_H

#include "auth/access.h"
#include "base/observer.h"
#include "wire/stream.h"

/* How long a client has to send its hello. */
#define MQ_HELLO_TIMEOUT_US (5 * MQ_SECOND)

/* The server's configuration, as a session needs it. */
struct mq_service {
	const char *store; /* a directory */
	bool read_only;
	bool clustered; /* serving as a node of a broker group */
	const struct mq_access *access; /* NULL lets anyone do anything */
	const char *access_path;

	/* A signalfd, or -1.  On SIGHUP the session rereads the access file,
	 * and ends if its user has changed.  Any other signal ends it. */
	int signal_fd;

	/* If not -1, the session closes this once the client has logged in. */
	int hello_fd;
};

/* Run a session.  claim holds what the transport knows about the client.
 * Returns 0 once the client has gone or a signal has come.  Otherwise returns
 * -1 with an error for the log, which has also been sent to the client if
 * possible.  SIGPIPE must be ignored. */
int mq_session_run(const struct mq_service *service,
    const struct mq_stream *stream, const struct mq_claim *claim,
    struct mq_error *e);

/* Tell a client why it gets no session, without blocking. */
void mq_session_refuse(const struct mq_stream *stream,
    const struct mq_error *why);

#endif
