/* The threads of a daemon whose clients share one process, a thread each. */
#ifndef MQ_SERVER_CLIENT_THREADS_H
#define MQ_SERVER_CLIENT_THREADS_H

#include "server/handshake.h"
#include "server/log_limit.h"

struct mq_crew;

int mq_crew_open(struct mq_crew **opened, const struct mq_gate *gate,
    struct mq_throttle *log, struct mq_error *e);

/* On success the socket is the crew's. */
int mq_crew_start(struct mq_crew *crew, const struct mq_gate_arrival *arrival,
    const char *who, struct mq_error *e);

/* Readable when a thread has ended.  It counts until it is reaped. */
int mq_crew_fd(const struct mq_crew *crew);
void mq_crew_reap(struct mq_crew *crew);
size_t mq_crew_count(const struct mq_crew *crew);

/* Take up the gate's access file, and cut off the users that it has changed. */
void mq_crew_reload(struct mq_crew *crew);

/* Ask them all to end, and after a while cut them off.  Returns how many still
 * run; unless none does, nothing that they use may be freed. */
size_t mq_crew_end(struct mq_crew *crew);

/* From a guest's thread, or any while that runs: find who it is by the present
 * access file.  *access is held for the caller; both are NULL with no file. */
int mq_crew_identify(struct mq_hand *hand, const struct mq_claim *claim,
    struct mq_access **access, const struct mq_user **user, struct mq_error *e);

#endif
