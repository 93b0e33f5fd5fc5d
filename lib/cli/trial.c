#include "cli/trial.h"

#include <sys/wait.h>

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define STRIKES_MAX 5

/* What a shell, env(1) or timeout(1) exits with if it cannot run a command. */
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

struct held {
	struct mq_task task;
	char cause[MQ_CAUSE_SIZE];
};

/* Interpreters have no common exit status for a script that is missing. */
static bool
is_missing_script(const char *argument)
{
	static const char *const suffixes[] = { ".awk", ".cjs", ".jar", ".jq",
		".js", ".lua", ".mjs", ".php", ".pl", ".py", ".rb", ".sh",
		".ts" };
	const char *const dot = strrchr(argument, '.');

	if (dot == NULL || strpbrk(argument, " \t\n=:") != NULL)
		return false;
	for (size_t i = 0; i < MQ_COUNT(suffixes); i++)
		if (strcmp(dot, suffixes[i]) == 0)
			return access(argument, F_OK) == -1 && errno == ENOENT;
	return false;
}

int
mq_trial_diagnose(const struct mq_command *command,
    const struct mq_process *process)
{
	const int status = WIFEXITED(process->status) ?
	    WEXITSTATUS(process->status) :
	    0;

	if (status == STATUS_NOT_EXECUTABLE)
		return EX_NOPERM;
	if (status == STATUS_NOT_FOUND)
		return EX_NOINPUT;
	for (char *const *arg = command->argv + 1; status != 0 && *arg != NULL;
	     arg++)
		if (is_missing_script(*arg))
			return EX_NOINPUT;
	return 0;
}

int
mq_trial_strike(struct mq_trial *trial, const struct mq_command *command,
    int status, const char *cause, struct mq_error *e)
{
	mq_error_set(&trial->fault, status, 0,
	    "%s: %s; the command seems broken, so no attempt is counted",
	    command->argv[0], cause);
	if (++trial->strikes < STRIKES_MAX)
		return 0;
	*e = trial->fault;
	return -1;
}

void
mq_trial_hold(struct mq_trial *trial, struct mq_results *results,
    struct mq_task *task, const char *cause)
{
	struct held held = { .task = *task };

	(void)snprintf(held.cause, sizeof(held.cause), "%s", cause);
	if (mq_buf_room(&trial->held, sizeof(held)) == NULL)
		mq_results_note(results, task, MQ_RETURN, NULL);
	else
		mq_buf_add(&trial->held, &held, sizeof(held));
}

void
mq_trial_note(struct mq_trial *trial, struct mq_results *results,
    enum mq_verdict verdict)
{
	struct held *const all = MQ_BUF_ITEMS(&trial->held, struct held);

	for (size_t i = 0; i < MQ_BUF_COUNT(&trial->held, *all); i++)
		mq_results_note(results, &all[i].task, verdict,
		    verdict == MQ_RETRY ? all[i].cause : NULL);
	if (verdict != MQ_EXTEND)
		mq_buf_free(&trial->held);
}

void
mq_trial_pass(struct mq_trial *trial, struct mq_results *results)
{
	if (!trial->passed)
		mq_trial_note(trial, results, MQ_RETRY);
	trial->passed = true;
	trial->strikes = 0;
}
