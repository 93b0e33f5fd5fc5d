/* Connecting to a remote store: from its URL to a byte stream. */
#ifndef MQ_CLIENT_DIAL_H
#define MQ_CLIENT_DIAL_H

#include <stdint.h>

#include "base/error.h"
#include "wire/stream.h"

/* A connection: either a socket, or a subprocess such as ssh (see
 * subprocess.h). */
struct mq_transport {
	struct mq_stream stream; /* in is -1 when disconnected */
	bool confidential;	 /* encrypted, or within this machine */
	pid_t helper;		 /* the subprocess; 0 for a socket */
	int helper_errors;	 /* the subprocess's standard error */
};

/* Is the store named by a URL, of any scheme, and not by a directory? */
bool mq_is_url(const char *store);

/* Connect.  The stream is one socket, or a socket for each direction with a
 * subprocess, and then success means only that the subprocess has started.  An
 * error names the URL without any password, and is EX_UNAVAILABLE if trying
 * again may help.  cluster is as for mq_credentials_load. */
int mq_dial(struct mq_transport *link, const char *url, const char *cluster,
    int64_t deadline_us, struct mq_error *e);

/* Kill the subprocess, if any.  Call this before mq_transport_close when the
 * server is stuck, so as not to wait for the subprocess to exit. */
void mq_transport_abandon(struct mq_transport *link);

/* Close the connection and wait for its subprocess, if any.  If that failed and
 * why is not NULL, set *why to its last line of standard error and return true.
 * The status is EX_UNAVAILABLE unless the exit code shows that trying again
 * cannot help. */
bool mq_transport_close(struct mq_transport *link, const char *url,
    struct mq_error *why);

#endif
