/* A subprocess that carries a connection on its standard input and output: ssh,
 * mq-tls, or the command of an exec: URL.  Error messages call it "the helper".
 *
 * It stays in our process group, so that it can prompt at the terminal, but
 * ignores the terminal's SIGINT and SIGHUP, so that we can finish first.  If
 * the main thread started it, it gets SIGTERM when we exit.  Otherwise it only
 * sees the end of its input, as its own children do.  Its standard error is a
 * file in memory, so writing there never blocks, and we read it after the
 * subprocess has exited. */
#ifndef MQ_CLIENT_SUBPROCESS_H
#define MQ_CLIENT_SUBPROCESS_H

#include <limits.h>

#include "client/dial.h"

/* Run /bin/sh with argv, which ends with NULL, and connect link to it. */
int mq_subprocess_start(struct mq_transport *link, const char *const *argv,
    struct mq_error *e);

/* After closing the stream, wait for the subprocess, and kill it if it does not
 * exit soon.  If it failed by itself, returns -1 with the last line of its
 * standard error. */
int mq_subprocess_end(struct mq_transport *link, struct mq_error *e);

/* The path of the named program in the running program's directory, where it
 * will be of the same version.  If it is not there, returns name, to be
 * searched for in PATH. */
const char *mq_sibling_program(const char *name, char path[PATH_MAX]);

#endif
