/* Serving one client: blocking code over a byte stream, in a process of its
 * own.
 */
#ifndef MQ_SERVER_NATIVE_SESSION_H
#define MQ_SERVER_NATIVE_SESSION_H

#include "auth/access.h"
#include "base/observer.h"
#include "wire/stream.h"

/* A client has so long to say who it is. */
#define MQ_GREETING_US (5 * MQ_SECOND)

struct mq_service {
	const char *store; /* a directory */
	bool read_only;
	bool clustered;			/* as a node of a broker group */
	const struct mq_access *access; /* NULL lets anyone do anything */
	const char *access_path;

	/* A signalfd, or -1.  SIGHUP has the access file read again, and ends
	 * the session if its user has changed; any other signal ends it. */
	int signal_fd;
	/* If not -1, it is closed once the client has been identified. */
	int greeting_fd;
};

/* The claim has what the transport knows.  Returns 0 once the client has gone
 * or a signal has come; or -1 with a line for the log, which the client has
 * been told if it could be.  SIGPIPE must be ignored. */
int mq_session_run(const struct mq_service *service,
    const struct mq_stream *stream, const struct mq_claim *claim,
    struct mq_error *e);

/* In place of a session, and without waiting: tell a client why it gets none.
 */
void mq_session_refuse(const struct mq_stream *stream,
    const struct mq_error *why);

#endif
