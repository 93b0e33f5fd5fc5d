/* Dead letters: copies, in the topic GROUP.dead, of the messages that a group
 * has given up on.  Headers say where each came from, and why. */
#ifndef MQ_BROKER_LEASE_DEAD_LETTERS_H
#define MQ_BROKER_LEASE_DEAD_LETTERS_H

#include "broker/broker.h"

/* Fails if the group's name is too long to have one. */
int mq_dead_topic(const char *group, char name[MQ_NAME_MAX + 1],
    struct mq_error *e);

/* These are for build functions.  The first raises the demand to what the dead
 * letters' topic demands.  If the disk has no room for the letter, it fails
 * with ENOSPC before it adds anything, and the unit may go on without it. */
int mq_dead_add(struct mq *mq, const char *group,
    const struct mq_message *message, uint32_t attempts, const char *error,
    struct mq_demand *demand, struct mq_error *e);

/* Add one message as a frame, given the head's place, options and their fields.
 */
int mq_unit_add_message(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_message *message, struct mq_error *e);

/* Make a dead letter the message that it was, with its topic's name in the
 * space given and its own headers in the buffer.  False if it does not say. */
bool mq_dead_revive(struct mq_message *letter, char topic[MQ_NAME_MAX + 1],
    struct mq_buf *headers);

#endif
