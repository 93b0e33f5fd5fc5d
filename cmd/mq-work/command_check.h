/* Telling a broken command from bad messages.  A typo in the command fails
 * every message, and would make dead letters of a whole topic.
 *
 * Until the command has been seen to work, a failure that points at the command
 * is held back, and other messages are tried.  If one of those gets an ordinary
 * result, the held failures count as attempts after all.  If a few fail in the
 * same way, or no other is left, mq-work stops and returns them all. */
#ifndef MQ_WORK_COMMAND_CHECK_H
#define MQ_WORK_COMMAND_CHECK_H

#include "ack_batch.h"
#include "cli/process.h"

#define MQ_CAUSE_SIZE 256

/* All zeros to begin. */
struct mq_trial {
	bool passed;
	struct mq_buf held;    /* failed tasks, each with its cause */
	uint32_t strikes;      /* failures of the command in a row */
	struct mq_error fault; /* the last of them */
};

/* The exit status for mq-work if the way in which the reaped process ended says
 * that the command could not be run; otherwise 0. */
int mq_trial_diagnose(const struct mq_command *command,
    const struct mq_process *process);

/* Count a failure of the command.  Returns -1, with the exit status given, if
 * that is one too many. */
int mq_trial_strike(struct mq_trial *trial, const struct mq_command *command,
    int status, const char *cause, struct mq_error *e);

/* Keep a task that failed for that reason, with no verdict yet. */
void mq_trial_hold(struct mq_trial *trial, struct mq_results *results,
    struct mq_task *task, const char *cause);

/* The command works, so the held tasks have had their attempts. */
void mq_trial_pass(struct mq_trial *trial, struct mq_results *results);

/* Note MQ_EXTEND or MQ_RETURN for each held task. */
void mq_trial_note(struct mq_trial *trial, struct mq_results *results,
    enum mq_verdict verdict);

#endif
