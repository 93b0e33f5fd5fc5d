#include "replicate_child.h"

#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "client/subprocess.h"
#include "cluster/route/node_address.h"

#define PAUSE_US (250 * MQ_MS)

/* The pause after an I/O error, so that a dead disk does not flood the log. */
#define DISK_PAUSE_US (2 * MQ_SECOND)

/* The pause after an error that only an operator can fix. */
#define LONG_PAUSE_US (10 * MQ_SECOND)

/* Reap the child.  Returns 1 if it has ended. */
static int
reap(struct mq_replicate_child *c, bool wait, struct mq_error *e)
{
	pid_t pid;

	do
		pid = waitpid(c->process.pid, &c->process.status,
		    wait ? 0 : WNOHANG);
	while (pid == -1 && errno == EINTR);
	if (pid == -1)
		return mq_fail(e, errno, "wait for mq-replicate");
	if (pid != 0)
		c->process.pid = 0;
	return pid != 0;
}

int
mq_replicate_child_stop(void *child, struct mq_error *e)
{
	struct mq_replicate_child *const c = child;

	c->start_us = 0;
	if (c->process.pid == 0)
		return 0;
	mq_process_kill(&c->process);
	return reap(c, true, e) == -1 ? -1 : 0;
}

static int
start_child(struct mq_replicate_child *c, struct mq_error *e)
{
	char path[PATH_MAX], term[MQ_UNITS_TEXT_SIZE];
	char timeout[MQ_UNITS_TEXT_SIZE];
	const char *const argv[] = { mq_sibling_program("mq-replicate", path),
		"--follow", "--term", term, "--name", c->name, "--timeout",
		timeout, "--", c->source, c->store, NULL };
	struct mq_command command;
	int input, rc;

	c->start_us = mq_clock_steady_us() + LONG_PAUSE_US;
	(void)snprintf(term, sizeof(term), "%" PRIu64, c->term);
	mq_duration_format(c->timeout_us, timeout);
	if (mq_command_find(&command, mq_unconst(argv), e) == -1)
		return -1;
	if ((input = open("/dev/null", O_RDONLY | O_CLOEXEC)) == -1)
		return mq_fail(e, errno, "open /dev/null");
	rc = mq_process_start(&c->process, &command, environ, input, -1, e);
	mq_close_fd(&input);
	return rc;
}

static int64_t
pause_after(int status)
{
	const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;

	if (code >= EX_NOPERM)
		return LONG_PAUSE_US;
	return code == EX_IOERR ? DISK_PAUSE_US : PAUSE_US;
}

int
mq_replicate_child_restart(struct mq_replicate_child *c, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int ended;

	if (c->process.pid == 0)
		return c->term != 0 && now_us >= c->start_us ?
		    start_child(c, e) :
		    0;
	if ((ended = reap(c, false, e)) == 1)
		c->start_us = now_us + pause_after(c->process.status);
	return ended == -1 ? -1 : 0;
}

/* The address comes from etcd and is validated, so that whoever can write to
 * etcd cannot make us run a command or open a directory. */
int
mq_replicate_child_follow(void *child, const char *address, uint64_t term,
    struct mq_error *e)
{
	struct mq_replicate_child *const c = child;
	char source[MQ_LOCATION_SIZE] = "";

	if (address != NULL && mq_node_address(address, source, e) == -1) {
		mq_error_prefix(e, "the primary's address");
		return -1;
	}
	if (term == c->term && strcmp(source, c->source) == 0)
		return 0;
	c->term = term;
	memcpy(c->source, source, sizeof(source));
	return mq_replicate_child_stop(c, e) == -1 ?
	    -1 :
	    mq_replicate_child_restart(c, e);
}
