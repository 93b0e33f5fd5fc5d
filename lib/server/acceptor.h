/* A listening daemon's main loop. */
#ifndef MQ_SERVER_ACCEPTOR_H
#define MQ_SERVER_ACCEPTOR_H

#include "server/handshake.h"

/* Fork a process for each client, until stopped or idle for long enough.  Then
 * close the listeners, and see the processes out. */
int mq_acceptor_run(struct mq_gate *gate, struct mq_buf *listeners,
    struct mq_error *e);

#endif
