#include "store/replica/election.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include <bsd/string.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "store/kvfile.h"
#include "store/lock.h"
#include "store/reserve.h"

#define NAME "elected"
#define FAILURE_NAME "run/failure"

static void
parse_line(void *arg, const char *key, const char *value)
{
	struct mq_election_file *const enrolment = arg;

	if (strcmp(key, "broker") == 0)
		(void)strlcpy(enrolment->broker, value,
		    sizeof(enrolment->broker));
	enrolment->joined |= strcmp(key, "joined") == 0;
}

int
mq_election_file_read(const struct mq_dir *dir,
    struct mq_election_file *enrolment, struct mq_error *e)
{
	int found;

	*enrolment = (struct mq_election_file){ .elected = false };
	found = mq_kvfile_read(dir, NAME, parse_line, enrolment, e);
	enrolment->elected = found == 1;
	return found == -1 ? -1 : 0;
}

int
mq_election_file_write(const struct mq_dir *dir,
    const struct mq_election_file *enrolment, struct mq_error *e)
{
	char text[2 * MQ_NAME_MAX];

	(void)snprintf(text, sizeof(text), "broker %s\n%s", enrolment->broker,
	    enrolment->joined ? "joined\n" : "");
	return mq_kvfile_write(dir, NAME, enrolment->elected ? text : NULL, e);
}

void
mq_election_renew(struct mq_control *control)
{
	struct mq_election_state *const election = &control->election;

	election->leadership = MQ_NOT_LEADER;
	election->election_incarnation = mq_ticket_new();
	election->term_start = UINT64_MAX;
	election->high_watermark = election->durable = 0;
}

int
mq_election_load(struct mq_store *store, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	struct mq_election_file enrolment;

	if (mq_election_file_read(&store->dir, &enrolment, e) == -1)
		return -1;
	if (enrolment.elected == (control->election.leadership != MQ_UNELECTED))
		return 0;
	if (enrolment.elected)
		mq_election_renew(control);
	else
		control->election.leadership = MQ_UNELECTED;
	control->topics_version++; /* the default for "replicas" changes */
	return 0;
}

int
mq_election_need_idle(const struct mq_store *store, struct mq_error *e)
{
	const int running = mq_presence_test(store, MQ_PRESENCE_ELECT, e);

	if (running == 1)
		return mq_refuse(e, EX_CONFIG,
		    "change the role of %s: mq-elect decides that; use mq-elect --switch-to, or stop it first",
		    store->dir.path);
	return running;
}

int
mq_election_leave(struct mq_store *store, struct mq_error *e)
{
	struct mq_election_file enrolment;

	if (mq_election_need_idle(store, e) == -1 ||
	    mq_election_file_read(&store->dir, &enrolment, e) == -1)
		return -1;
	if (enrolment.elected) {
		enrolment.elected = false;
		if (mq_election_file_write(&store->dir, &enrolment, e) == -1)
			return -1;
		mq_notice(&store->observer, "%s is no longer under mq-elect",
		    store->dir.path);
	}
	return mq_election_load(store, e);
}

int
mq_store_leadership(const struct mq_store *store, struct mq_error *e)
{
	struct mq_election_file enrolment;

	if (store->view == MQ_VIEW_SHARED) {
		const uint32_t leadership = store->control->election.leadership;

		/*
		 * A control page that cannot be read is all zeros, which means
		 * MQ_UNELECTED.  Believing that would let a writer skip waiting
		 * for the in-sync set.
		 */
		if (leadership != MQ_UNELECTED ||
		    store->control_file.failure == 0)
			return (int)leadership;
	}
	if (mq_election_file_read(&store->dir, &enrolment, e) == -1)
		return -1;
	return enrolment.elected ? MQ_NOT_LEADER : MQ_UNELECTED;
}

/* EPERM is what an immutable file gives; EUCLEAN and EBADMSG are how file
 * systems report their own corruption. */
static bool
is_disk_error(const struct mq_error *e)
{
	const int code = e->code;

	return mq_is_disk_full(e) || code == EIO || code == EROFS ||
	    code == EFBIG || code == EPERM || code == EUCLEAN ||
	    code == EBADMSG || code == MQ_IN_DOUBT;
}

bool
mq_election_record_failure(const struct mq_store *store,
    const struct mq_error *failure)
{
	struct mq_error ignored; /* mq-elect's probe would fail too */
	int fd;

	if (!is_disk_error(failure) ||
	    mq_store_leadership(store, &ignored) == MQ_UNELECTED)
		return false;
	fd = mq_file_open(&store->dir, FAILURE_NAME,
	    O_WRONLY | O_CREAT | O_TRUNC, &ignored);
	if (fd != -1)
		(void)dprintf(fd, "%s %s\n",
		    mq_is_disk_full(failure) ? "full" : "failed",
		    failure->what);
	mq_close_fd(&fd);
	return true;
}

static void
parse_failure_line(void *failure, const char *key, const char *value)
{
	if (strcmp(key, "full") == 0)
		mq_error_set(failure, EX_TEMPFAIL, ENOSPC, "%s", value);
	else if (strcmp(key, "failed") == 0)
		mq_error_set(failure, EX_IOERR, EIO, "%s", value);
}

/* An empty file is left in place: its writer has not filled it yet. */
bool
mq_election_collect_failure(const struct mq_dir *dir, struct mq_error *failure)
{
	struct mq_error found = { .status = 0 };
	struct mq_error ignored; /* mq-elect's probe would fail too */

	(void)mq_kvfile_read(dir, FAILURE_NAME, parse_failure_line, &found,
	    &ignored);
	if (found.status == 0)
		return false;
	(void)mq_file_remove(dir, FAILURE_NAME, &ignored);
	*failure = found;
	return true;
}
