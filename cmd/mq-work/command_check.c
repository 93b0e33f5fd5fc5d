#include "command_check.h"

#include <sys/wait.h>

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#define FAILURES_MAX 5

/* The exit statuses of a shell, env(1) or timeout(1) that cannot run a
 * command. */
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

/* Is the command an interpreter whose script does not exist? Interpreters have
 * no common exit status for that. Only an interpreter's first operand counts:
 * ssh, docker and the like look for a script elsewhere, and later operands may
 * be files that the job is to create. */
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
mq_command_check_diagnose(const struct mq_command *command,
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
mq_command_check_count_failure(struct mq_command_check *check,
    const struct mq_command *command, int status, const char *cause,
    struct mq_error *e)
{
	mq_error_set(&check->fault, status, 0,
	    "%s: %s; the command seems broken, so no attempt is counted",
	    command->argv[0], cause);
	if (++check->failures < FAILURES_MAX)
		return 0;
	*e = check->fault;
	return -1;
}

void
mq_command_check_hold(struct mq_command_check *check, struct mq_ack_batch *acks,
    struct mq_task *task, const char *cause)
{
	struct held held = { .task = *task };

	(void)snprintf(held.cause, sizeof(held.cause), "%s", cause);
	if (mq_buf_room(&check->held, sizeof(held)) == NULL)
		mq_ack_batch_add(acks, task, MQ_RETURN, NULL);
	else
		mq_buf_add(&check->held, &held, sizeof(held));
}

void
mq_command_check_add_verdicts(struct mq_command_check *check,
    struct mq_ack_batch *acks, enum mq_verdict verdict)
{
	struct held *const all = MQ_BUF_ITEMS(&check->held, struct held);

	for (size_t i = 0; i < MQ_BUF_COUNT(&check->held, *all); i++)
		mq_ack_batch_add(acks, &all[i].task, verdict,
		    verdict == MQ_RETRY ? all[i].cause : NULL);
	if (verdict != MQ_EXTEND)
		mq_buf_free(&check->held);
}

void
mq_command_check_pass(struct mq_command_check *check, struct mq_ack_batch *acks)
{
	if (!check->passed)
		mq_command_check_add_verdicts(check, acks, MQ_RETRY);
	check->passed = true;
	check->failures = 0;
}
