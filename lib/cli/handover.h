/* Between an mq-tail that is waiting for its pipeline to end, and a later one
 *of the same group and topics.
 *
 * The earlier one still owns its queues.  In a loop such as
 *
 *	while :; do mq-tail -g g t; sleep 1; done | jq . | worker
 *
 * that pipeline never ends, so the earlier one hands over: it says how far it
 *has printed, and leaves.  The later one prints from there, and commits both
 *parts together.  Any other later one just waits for an earlier one that is
 *about to commit.  They meet at a socket in the abstract namespace, if they run
 *as the same user. */
#ifndef MQ_CLI_HANDOVER_H
#define MQ_CLI_HANDOVER_H

#include <sys/socket.h>
#include <sys/un.h>

#include "mq.h"

struct mq_handover {
	struct sockaddr_un address;
	int listener;	       /* or -1 */
	struct mq_buf printed; /* for each queue, how far it has been printed */
	struct mq_buf by_source; /* size_t: 1 + its index in printed; or 0 */
};

/* Call it before joining the group.  It returns once any earlier mq-tail has
 * answered, and then printed is not empty if that has handed over. */
int mq_handover_begin(struct mq_handover *handover, const char *store,
    const struct mq_consumer_options *options, struct mq_error *e);

/* The offset up to which the source has been printed.  NULL until one of its
 * messages has been given to mq_handover_identify. */
uint64_t *mq_handover_offset(const struct mq_handover *handover,
    uint32_t source);
int mq_handover_identify(struct mq_handover *handover, uint32_t source,
    const struct mq_message *message, struct mq_error *e);

/* Start taking calls at the listener, unless another mq-tail already does. */
void mq_handover_listen(struct mq_handover *handover);

/* Take a call, and hand over if the function says so of the caller's process.
 * Returns true if it has; the caller goes on when we exit. */
bool mq_handover_answer(struct mq_handover *handover,
    bool (*is_successor)(const void *arg, pid_t pid), const void *arg);

/* The listener stays open, so that callers wait until we have left the group.
 */
void mq_handover_free(struct mq_handover *handover);

#endif
