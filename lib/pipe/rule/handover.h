/* Between an mq-tail that is waiting for its pipeline to end, and a later one
 * of the same group and topics.
 *
 * The earlier one still owns its queues.  In a loop such as
 *
 *     while :; do mq-tail -g g t; sleep 1; done | jq . | worker
 *
 * that pipeline never ends, so the earlier one hands over: it says how far it
 * has printed, and leaves.  The later one prints from there, and commits both
 * parts together.  Any other later one just waits for an earlier one that is
 * about to commit.  They meet at a socket in the abstract namespace, if they
 * run as the same user. */
#ifndef MQ_PIPE_RULE_HANDOVER_H
#define MQ_PIPE_RULE_HANDOVER_H

#include <sys/socket.h>
#include <sys/un.h>

#include "mq.h"

struct mq_handover {
	struct sockaddr_un address;
	int listener;	       /* or -1 */
	struct mq_buf printed; /* for each queue, how far it has been printed */
	struct mq_buf by_source; /* size_t: 1 + its index in printed; or 0 */
};

struct mq_handover_call {
	int connection;
	pid_t pid;
	bool may_take_over; /* it shares by queue, and commits */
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

/* Take a call from a later mq-tail.  Returns false if there is none, or if it
 * is another user's.  The caller waits until it is declined or we exit. */
bool mq_handover_accept(const struct mq_handover *handover,
    struct mq_handover_call *call);

/* Let the caller go on, as another member of the group. */
void mq_handover_decline(struct mq_handover_call *call);

/* Hand over.  Leave the connection open, so that it ends only as we exit. */
void mq_handover_send(const struct mq_handover *handover,
    const struct mq_handover_call *call);

/* The listener stays open, so that callers wait until we have exited. */
void mq_handover_free(struct mq_handover *handover);

#endif
