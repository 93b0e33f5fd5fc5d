/* A thread for each client, for daemons that serve all clients in one
 * process. */
#ifndef MQ_SERVER_CLIENT_THREADS_H
#define MQ_SERVER_CLIENT_THREADS_H

#include "server/handshake.h"
#include "server/log_limit.h"

struct mq_client_threads;

int mq_client_threads_open(struct mq_client_threads **opened,
    const struct mq_handshake *handshake, struct mq_log_limit *log,
    struct mq_error *e);

/* Start a thread for a new connection.  On success the thread owns the
 * socket. */
int mq_client_threads_start(struct mq_client_threads *threads,
    const struct mq_new_connection *arrival, const char *who,
    struct mq_error *e);

/* mq_client_threads_fd becomes readable when a thread has ended.  The thread is
 * counted until it is reaped. */
int mq_client_threads_fd(const struct mq_client_threads *threads);
void mq_client_threads_reap(struct mq_client_threads *threads);
size_t mq_client_threads_count(const struct mq_client_threads *threads);

/* Switch to the reloaded access file, and disconnect the users whose entries
 * have changed. */
void mq_client_threads_reload(struct mq_client_threads *threads);

/* Ask all threads to end, and after a while shut down their sockets.  Returns
 * how many are still running.  Unless that is 0, nothing that they use may be
 * freed. */
size_t mq_client_threads_end(struct mq_client_threads *threads);

/* Identify a client by the current access file.  Call this from the client's
 * thread, or from any thread while that one runs.  The caller gets a reference
 * to *access and must free it.  Without an access file, *access and *user are
 * NULL. */
int mq_client_thread_identify(struct mq_client_thread *client_thread,
    const struct mq_claim *claim, struct mq_access **access,
    const struct mq_user **user, struct mq_error *e);

#endif
