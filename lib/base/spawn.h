/* Starting a program.  Every program that mq runs is started by mq_spawn. */
#ifndef MQ_BASE_SPAWN_H
#define MQ_BASE_SPAWN_H

#include <sys/types.h>

#include <limits.h>

/* How the child is tied to this process.  A command or a job gets the default
 * actions for SIGPIPE and SIGXFSZ, which mq's programs ignore. */
enum mq_spawn_kind {
	/* Shares our process group and signal mask, and may outlive us. */
	MQ_SPAWN_COMMAND,
	/* Leads a new process group, and gets SIGKILL when the calling thread
	 * ends. */
	MQ_SPAWN_JOB,
	/* Carries a connection, as ssh does.  It ignores SIGINT and SIGHUP, and
	 * inherits no other signal action and no descriptor above 2.  If the
	 * main thread starts it, it gets SIGTERM when we end. */
	MQ_SPAWN_TRANSPORT
};

struct mq_spawn {
	enum mq_spawn_kind kind;
	const char *path;
	char *const *argv, *const *environment;
	int fds[3]; /* its standard input, output and error; -1 passes ours on
		     */
};

/* Search PATH for an executable file, unless the name has a slash.  Returns 0,
 * or the errno that running it would give. */
int mq_find_program(const char *name, char path[PATH_MAX]);

/* Returns the child's pid once it has called execve.  Otherwise returns -1
 * with errno set, and leaves no child to wait for. */
pid_t mq_spawn(const struct mq_spawn *spawn);

#endif
