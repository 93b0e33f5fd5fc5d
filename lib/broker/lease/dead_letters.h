/* Dead letters: copies of the messages that a group has given up on, kept in
 * the topic GROUP.dead.  Added headers say where each came from, and why it
 * failed. */
#ifndef MQ_BROKER_LEASE_DEAD_LETTERS_H
#define MQ_BROKER_LEASE_DEAD_LETTERS_H

#include "broker/broker.h"

/* Make the name of a group's dead-letter topic.  Fails if it would be too
 * long. */
int mq_dead_letter_topic(const char *group, char name[MQ_NAME_MAX + 1],
    struct mq_error *e);

/* For a build function: add a dead letter, and raise *durability to the level
 * that the dead-letter topic requires.  If the disk has no room, fails with
 * ENOSPC before adding anything, so the unit can continue without the
 * letter. */
int mq_dead_letter_add(struct mq *mq, const char *group,
    const struct mq_message *message, uint32_t attempts, const char *error,
    struct mq_durability *durability, struct mq_error *e);

/* For a build function: add one message as a frame.  The caller sets the head's
 * topic, generation and queue, and any options with their fields. */
int mq_unit_add_message(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_message *message, struct mq_error *e);

/* Turn a dead letter back into the original message, in place.  Its topic name
 * is stored in topic, and its original headers in headers.  Returns false if
 * the letter's headers do not say where it came from. */
bool mq_dead_letter_restore(struct mq_message *letter,
    char topic[MQ_NAME_MAX + 1], struct mq_buf *headers);

#endif
