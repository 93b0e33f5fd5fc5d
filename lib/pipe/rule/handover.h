/*
 * Hand over from an mq-tail that is waiting for its pipeline to end, to a later
 * mq-tail with the same group and topics.
 *
 * The earlier one still owns its queues. In a loop such as
 *
 *	while :; do mq-tail -g g t; sleep 1; done | jq . | worker
 *
 * the pipeline never ends, so the earlier one tells the later how far it has
 * printed, and exits. The later one prints from there, and commits both parts
 * together. In other cases the later one just waits for an earlier one that is
 * about to commit.
 *
 * The two talk over a Unix socket in the abstract namespace, and only if they
 * run as the same user.
 */
#ifndef MQ_PIPE_RULE_HANDOVER_H
#define MQ_PIPE_RULE_HANDOVER_H

#include <sys/socket.h>
#include <sys/un.h>

#include "mq.h"

struct mq_handover {
	struct sockaddr_un address;
	int listener;	       /* or -1 */
	struct mq_buf printed; /* for each queue, how far it has been printed */
	/* size_t for each of the consumer's queues: 1 + its index in printed;
	 * or 0. */
	struct mq_buf by_source;
};

/* A connection from a later mq-tail. */
struct mq_handover_call {
	int connection;
	pid_t pid;
	bool may_take_over; /* it shares by queue and commits */
};

/* Contact any earlier mq-tail, and wait for its answer. Call this before
 * joining the group. If the earlier one handed over, printed is not empty
 * afterwards. store_id, if not NULL, tells apart stores that have the same
 * name: where an exec: address leads can depend on the environment. */
int mq_handover_begin(struct mq_handover *handover, const char *store,
    const struct mq_id *store_id, const struct mq_consumer_options *options,
    struct mq_error *e);

/* Return a pointer to the offset up to which the consumer's queue number source
 * has been printed. NULL until mq_handover_identify has seen one of that
 * queue's messages. */
uint64_t *mq_handover_offset(const struct mq_handover *handover,
    uint32_t source);
/* Learn from a message which topic and queue the number source stands for. */
int mq_handover_identify(struct mq_handover *handover, uint32_t source,
    const struct mq_message *message, struct mq_error *e);

/* Start listening for a later mq-tail, unless another process already is. */
void mq_handover_listen(struct mq_handover *handover);

/* Accept a connection from a later mq-tail. Returns false if there is none, or
 * if it is another user's. That mq-tail waits until we decline it or exit. */
bool mq_handover_accept(const struct mq_handover *handover,
    struct mq_handover_call *call);

/* Let the later mq-tail go on as an ordinary member of the group. */
void mq_handover_decline(struct mq_handover_call *call);

/* Hand over by sending the printed offsets. The connection is left open, so
 * that it ends only when we exit. */
void mq_handover_send(const struct mq_handover *handover,
    const struct mq_handover_call *call);

/* Free the buffers. The listener stays open, so that a later mq-tail waits
 * until we have exited. */
void mq_handover_free(struct mq_handover *handover);

#endif
