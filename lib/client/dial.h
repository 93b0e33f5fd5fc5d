/* Reaching a remote store: from its URL to a byte stream. */
#ifndef MQ_CLIENT_DIAL_H
#define MQ_CLIENT_DIAL_H

#include <stdint.h>

#include "base/error.h"
#include "wire/stream.h"

struct mq_link {
	struct mq_stream stream; /* in is -1 when there is none */
	bool confidential;	 /* encrypted, or it stays on this machine */
	pid_t helper;		 /* 0 for a socket */
	int helper_errors;	 /* its standard error */
};

/* Is it a URL, of whatever scheme, and not a directory? */
bool mq_is_url(const char *store);

/* The stream is one socket, or two with a helper.  A failure names the URL,
 * less any password, and is EX_UNAVAILABLE if it may pass.  With a helper,
 * success means only that it has been started.  The cluster, which may be NULL,
 * is as for mq_credentials_load. */
int mq_dial(struct mq_link *link, const char *url, const char *cluster,
    int64_t deadline_us, struct mq_error *e);

/* Before hanging up on a server that is stuck: do not wait for its helper. */
void mq_link_abandon(struct mq_link *link);

/* Close it, and see a helper out.  If the helper had failed and why is not
 * NULL, that is set to its last words: EX_UNAVAILABLE, or what it exited with
 * if trying again cannot help.  Returns true if it set why. */
bool mq_hang_up(struct mq_link *link, const char *url, struct mq_error *why);

#endif
