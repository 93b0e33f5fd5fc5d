/* The main loop of a daemon that listens for connections. */
#ifndef MQ_SERVER_ACCEPTOR_H
#define MQ_SERVER_ACCEPTOR_H

#include "server/handshake.h"

/* Serve each client in a process or a thread, until a signal or the idle limit
 * stops the daemon.  Then close the listeners and wait for the clients to
 * end. */
int mq_acceptor_run(struct mq_handshake *handshake, struct mq_buf *listeners,
    struct mq_error *e);

#endif
