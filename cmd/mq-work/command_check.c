#include "command_check.h"

#include <sys/wait.h>

#include <errno.h>
#include <fnmatch.h>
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

static bool
matches_any(const char *const *globs, const char *text)
{
	while (*globs != NULL && fnmatch(*globs, text, 0) != 0)
		globs++;
	return *globs != NULL;
}

/* Interpreters have no common exit status for a script that is missing.  Only
 * an interpreter's first operand counts: ssh, docker and the like look for a
 * script elsewhere, and later operands may be files that the job is to make. */
static bool
lacks_script(char *const *argv)
{
	static const char *const interpreters[] = { "awk", "[gmn]awk", "bash",
		"bun", "dash", "deno", "java", "jq", "lua*", "node", "nodejs",
		"perl*", "php*", "python*", "ruby*", "sh", "tsx", "[kz]sh",
		NULL };
	static const char *const scripts[] = { "*.awk", "*.[cm]js", "*.jar",
		"*.j[qs]", "*.lua", "*.php", "*.p[ly]", "*.rb", "*.sh", "*.ts",
		NULL };
	const char *const slash = strrchr(argv[0], '/');

	if (!matches_any(interpreters, slash != NULL ? slash + 1 : argv[0]))
		return false;
	do
		argv++;
	while (*argv != NULL && (**argv == '-' || strcmp(*argv, "run") == 0));
	return *argv != NULL && strpbrk(*argv, " \t\n=:") == NULL &&
	    matches_any(scripts, *argv) && access(*argv, F_OK) == -1 &&
	    errno == ENOENT;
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
	return status != 0 && lacks_script(command->argv) ? EX_NOINPUT : 0;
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
