/* A thread for each client, for daemons that serve all clients in one
 * process. */
#ifndef MQ_SERVER_CLIENT_THREADS_H
#define MQ_SERVER_CLIENT_THREADS_H

#include "server/handshake.h"
#include "server/log_limit.h"

struct mq_crew;

int mq_crew_open(struct mq_crew **opened, const struct mq_gate *gate,
    struct mq_throttle *log, struct mq_error *e);

/* Start a thread for a new connection.  On success the thread owns the
 * socket. */
int mq_crew_start(struct mq_crew *crew, const struct mq_gate_arrival *arrival,
    const char *who, struct mq_error *e);

/* mq_crew_fd becomes readable when a thread has ended.  The thread is counted
 * until it is reaped. */
int mq_crew_fd(const struct mq_crew *crew);
void mq_crew_reap(struct mq_crew *crew);
size_t mq_crew_count(const struct mq_crew *crew);

/* Switch to the reloaded access file, and disconnect the users whose entries
 * have changed. */
void mq_crew_reload(struct mq_crew *crew);

/* Ask all threads to end, and after a while shut down their sockets.  Returns
 * how many are still running.  Unless that is 0, nothing that they use may be
 * freed. */
size_t mq_crew_end(struct mq_crew *crew);

/* Identify a client by the current access file.  Call this from the client's
 * thread, or from any thread while that one runs.  The caller gets a reference
 * to *access and must free it.  Without an access file, *access and *user are
 * NULL. */
int mq_crew_identify(struct mq_hand *hand, const struct mq_claim *claim,
    struct mq_access **access, const struct mq_user **user, struct mq_error *e);

#endif
