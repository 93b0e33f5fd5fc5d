/* A program that carries a connection on its standard input and output.
 *
 * It stays in our process group, so that it can prompt at the terminal, but
 * ignores the terminal's SIGINT and SIGHUP, so that we can finish first.  It
 * gets SIGTERM when the thread that started it ends; processes of its own see
 * only the end of their input.  Its standard error is a file in memory, which
 * never blocks and is kept whole until the helper is seen out. */
#ifndef MQ_CLIENT_SUBPROCESS_H
#define MQ_CLIENT_SUBPROCESS_H

#include <limits.h>

#include "client/dial.h"

/* The arguments are those of /bin/sh, ended by NULL. */
int mq_helper_start(struct mq_link *link, const char *const *argv,
    struct mq_error *e);

/* Once its stream is closed, see it out, by force if it lingers.  Returns -1
 * with its last words if it failed of itself. */
int mq_helper_end(struct mq_link *link, struct mq_error *e);

/* The program of that name beside the running one, which is of the same
 * version; or else the name itself, for a search of PATH. */
const char *mq_sibling_program(const char *name, char path[PATH_MAX]);

#endif
