/*
 * Tell a broken command from bad messages. A typo in the command fails every
 * message, and would dead-letter a whole topic.
 *
 * Until the command has been seen to work, a failure that points at the command
 * gets no verdict, and other messages are tried. If one of those gets an
 * ordinary result, the held failures count as attempts after all. If a few more
 * fail in the same way, or no other message is left, mq-work stops and returns
 * them all to the group.
 */
#ifndef MQ_WORK_COMMAND_CHECK_H
#define MQ_WORK_COMMAND_CHECK_H

#include "ack_batch.h"
#include "cli/process.h"

#define MQ_CAUSE_SIZE 256

/* Starts zeroed. passed is set once the command has been seen to work. */
struct mq_command_check {
	bool passed;
	struct mq_buf held;    /* failed tasks, each with its cause */
	uint32_t failures;     /* consecutive failures of the command */
	struct mq_error fault; /* the last such failure */
};

/* If the reaped process ended in a way that shows the command could not be run,
 * return the exit status for mq-work. Otherwise return 0. */
int mq_command_check_diagnose(const struct mq_command *command,
    const struct mq_process *process);

/* Count a failure of the command. After too many in a row, fails with the given
 * exit status. */
int mq_command_check_count_failure(struct mq_command_check *check,
    const struct mq_command *command, int status, const char *cause,
    struct mq_error *e);

/* Hold a task that failed with the given cause, without a verdict for now. */
void mq_command_check_hold(struct mq_command_check *check,
    struct mq_ack_batch *acks, struct mq_task *task, const char *cause);

/* Record that the command works. Held tasks now count as failed attempts. */
void mq_command_check_pass(struct mq_command_check *check,
    struct mq_ack_batch *acks);

/* Add the verdict MQ_EXTEND or MQ_RETURN for every held task. */
void mq_command_check_add_verdicts(struct mq_command_check *check,
    struct mq_ack_batch *acks, enum mq_verdict verdict);

#endif
