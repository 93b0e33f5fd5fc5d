/* What every daemon does alike: it takes connections from its standard files,
 * from systemd or from sockets of its own, and serves each in a process or a
 * thread. */
#ifndef MQ_SERVER_DAEMON_H
#define MQ_SERVER_DAEMON_H

#include "auth/access.h"
#include "server/daemon_options.h"
#include "wire/listen.h"

/* A client, in the process or thread that serves it. */
struct mq_guest {
	struct mq_stream stream;
	struct mq_claim claim;		/* what the transport knows */
	const struct mq_access *access; /* NULL if there is no such file */
	int signal_fd;	 /* SIGHUP is for reloading, any other for ending */
	int greeting_fd; /* to close once it is identified; or -1 */
	struct mq_hand
	    *hand; /* in a thread, in place of access; see client_threads.h */
};

struct mq_daemon {
	struct mq_daemon_options options;
	void *arg;
	bool in_threads;       /* it must listen, and has no chores */
	const char *directory; /* of its store; NULL if that is not local */

	int (*serve)(void *arg, const struct mq_guest *, struct mq_error *);
	/* In place of that, without waiting: tell a client why not. */
	void (*refuse)(const struct mq_stream *, const struct mq_error *);

	/* These are only for a daemon that listens, and may be NULL.  The first
	 * runs before any client is accepted.  Each other has a process of its
	 * own, which is ended at any moment, and started again if it ends. */
	int (*prepare)(void *arg, const struct mq_listener *first,
	    struct mq_error *);
	int (*keep_house)(void *arg, struct mq_error *);
	int (*keep_registered)(void *arg, struct mq_error *);
};

/* Returns once stopped, idle for long enough, or done with its only client. */
int mq_daemon_run(const struct mq_daemon *daemon, struct mq_error *e);

#endif
