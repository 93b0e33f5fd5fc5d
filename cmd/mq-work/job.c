#include "job.h"

#include <sys/mman.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <regex.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"

/* Matches {} or one of GNU parallel's variants, alone or in a file name or
 * URL. */
#define PLACEHOLDER "[[:alnum:]_./:=?@-]*[{][./]{0,2}[}][[:alnum:]_./-]*"

/* Matches the programs that give {} a meaning of their own. */
#define USES_BRACES "(^|[ /|;(])(xargs|parallel|find|fd|jq|[gm]?awk)($| )"

static bool
is_job_variable(const char *entry)
{
	static const char *const names[] = { "MQ_TOPIC=", "MQ_QUEUE=",
		"MQ_OFFSET=", "MQ_ID=", "MQ_GROUP=", "MQ_ATTEMPT=", "MQ_KEY=",
		"MQ_TAG=" };

	for (size_t i = 0; i < MQ_COUNT(names); i++)
		if (strncmp(entry, names[i], strlen(names[i])) == 0)
			return true;
	return false;
}

static void
add_entry(struct mq_environment *env, const char *entry)
{
	mq_buf_add(&env->entries, &entry, sizeof(entry));
}

static void
copy_environ(struct mq_environment *env)
{
	for (char **entry = environ; *entry != NULL; entry++)
		if (!is_job_variable(*entry))
			add_entry(env, *entry);
	env->inherited_bytes = env->entries.size;
}

static void
warn_left_out(struct mq_environment *env, const struct mq_message *message,
    const char *names, const char *why)
{
	if (!env->warned)
		mq_reportf("%s, queue %" PRIu32 ", offset %" PRIu64
			   ": %s left out, here and wherever else %s",
		    message->topic, message->queue, message->offset, names,
		    why);
	env->warned = true;
}

static void
add_label(struct mq_environment *env, const struct mq_message *message,
    const char *name, struct mq_bytes value)
{
	if (value.data == NULL)
		return;
	if (memchr(value.data, '\0', value.size) != NULL)
		warn_left_out(env, message, name, "it holds a NUL");
	else
		mq_buf_printf(&env->text, "%s=%.*s%c", name,
		    MQ_BYTES_ARG(value), '\0');
}

static int
build_environment(struct mq_environment *env, const struct mq_job *job,
    bool labels, struct mq_error *e)
{
	const struct mq_message *const message = &job->message;
	struct mq_buf *const text = &env->text;
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&message->id, id);
	mq_buf_clear(text);
	mq_buf_printf(text, "MQ_TOPIC=%s%c", message->topic, '\0');
	mq_buf_printf(text, "MQ_QUEUE=%" PRIu32 "%c", message->queue, '\0');
	mq_buf_printf(text, "MQ_OFFSET=%" PRIu64 "%c", message->offset, '\0');
	mq_buf_printf(text, "MQ_ID=%s%c", id, '\0');
	mq_buf_printf(text, "MQ_GROUP=%s%c", job->lease.group, '\0');
	mq_buf_printf(text, "MQ_ATTEMPT=%" PRIu32 "%c", message->attempt, '\0');
	if (labels) {
		add_label(env, message, "MQ_KEY", message->key);
		add_label(env, message, "MQ_TAG", message->tag);
	}
	if (mq_buf_check(text, e) == -1)
		return -1;

	if (env->entries.size == 0)
		copy_environ(env);
	env->entries.size = env->inherited_bytes;
	for (const char *entry = NULL;
	     (entry = mq_names_next(text, entry)) != NULL;)
		add_entry(env, entry);
	add_entry(env, NULL);
	return mq_buf_check(&env->entries, e);
}

/* Return a descriptor that already holds the whole body, so that we never wait
 * for the job to read: a pipe if the body fits, or else a file in memory. */
static int
open_body(struct mq_bytes body, struct mq_error *e)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return mq_fail(e, errno, "make a pipe for the body");
	if (body.size <= PIPE_BUF ||
	    (ssize_t)body.size <= fcntl(ends[1], F_GETPIPE_SZ)) {
		if (mq_write_all(ends[1], body) == -1)
			mq_close_fd(&ends[0]);
	} else {
		mq_close_fd(&ends[0]);
		if ((ends[0] = memfd_create("mq-body", MFD_CLOEXEC)) != -1 &&
		    mq_write_at(ends[0], body, 0) == -1)
			mq_close_fd(&ends[0]);
	}
	mq_close_fd(&ends[1]);
	return ends[0] != -1 ? ends[0] : mq_fail(e, errno, "pass on the body");
}

int
mq_job_start(struct mq_process *process, const struct mq_command *command,
    struct mq_environment *env, const struct mq_job *job, struct mq_error *e)
{
	int input = open_body(job->message.body, e), rc;

	if (input == -1)
		return -1;
	/* Only execve knows whether the environment fits. If it does not, try
	 * again without MQ_KEY and MQ_TAG. */
	for (bool labels = true;; labels = false) {
		if ((rc = build_environment(env, job, labels, e)) == 0)
			rc = mq_process_start(process, command,
			    MQ_BUF_ITEMS(&env->entries, char *), input, -1, e);
		if (rc == 0 && !labels)
			warn_left_out(env, &job->message, "MQ_KEY and MQ_TAG",
			    "they are too long");
		if (rc == 0 || e->code != E2BIG || !labels)
			break;
	}
	mq_close_fd(&input);
	return rc;
}

static bool
matches(const char *pattern, const char *text)
{
	regex_t regex;
	bool found;

	if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return false;
	found = regexec(&regex, text, 0, NULL, 0) == 0;
	regfree(&regex);
	return found;
}

int
mq_job_check_command(char *const *argv, struct mq_error *e)
{
	bool found = false;

	for (size_t i = 1; !found && argv[i] != NULL; i++)
		found = strchr(argv[i], '{') != NULL &&
		    !matches("^(-d|--data.*|--json)$", argv[i - 1]) &&
		    (matches("^" PLACEHOLDER "$", argv[i]) ||
			(i > 1 && matches("sh$", argv[i - 2]) &&
			    matches("^-[a-z]*c$", argv[i - 1]) &&
			    matches("[ <>]\"?" PLACEHOLDER "\"?($|[ ;|&])",
				argv[i])));
	for (size_t i = 0; found && argv[i] != NULL; i++)
		found = !matches(USES_BRACES, argv[i]);
	if (!found)
		return 0;
	return mq_refuse(e, EX_USAGE,
	    "{} is not replaced: the body is on standard input; to pass it as an argument, use xargs -0 -I {} COMMAND...");
}

void
mq_environment_free(struct mq_environment *env)
{
	mq_buf_free(&env->entries);
	mq_buf_free(&env->text);
}
