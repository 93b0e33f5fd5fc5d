#include "failover/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <unistd.h>

#include <bsd/string.h>

#include "base/io.h"
#include "base/text.h"
#include "client/remote.h"
#include "store/check/damage.h"
#include "store/replica/election.h"
#include "store/reserve.h"
#include "store/view.h"

#define PROBE_FILE "run/probe"

/* The timeout for mq-serve, in leases.  It is long enough for the monitor to
 * notice the wait before it ends. */
#define SERVER_LEASES 2

/* A writer's error counts for this many leases, since no probe can show that
 * its cause is gone. */
#define FAILURE_LEASES 5

/* With less free space than this, the store refuses ordinary batches. */
#define LEAST_ROOM (256 * MQ_KIB)

/* A write that fails with this much free space has hit a quota, not a full
 * disk. */
#define AMPLE_ROOM MQ_GIB

void
mq_health_set(struct mq_health *health, enum mq_health_level level,
    const char *problem)
{
	bool valid;

	health->level = level;
	(void)strlcpy(health->problem, problem, sizeof(health->problem));
	valid = mq_is_utf8(mq_bytes_of(health->problem));
	for (char *c = health->problem; *c != '\0'; c++)
		if ((uint8_t)*c < ' ' || (!valid && (uint8_t)*c > '~'))
			*c = '?';
}

static void
set_error(struct mq_health *health, const struct mq_error *e)
{
	mq_health_set(health, mq_is_disk_full(e) ? MQ_FULL : MQ_FAILED,
	    e->what);
}

/* A server that refuses our credentials, or has too many clients, counts as
 * healthy, since it does answer. */
bool
mq_probe_server(struct mq_probe_state *probe, struct mq_health *health)
{
	const struct mq_options options = { probe->address,
		.timeout_us = SERVER_LEASES * probe->lease_us };
	struct mq_error e;
	struct mq_remote *const remote = mq_remote_make(&options, NULL, NULL,
	    &e);

	if (remote == NULL ||
	    (mq_remote_try_connecting(remote, &e) == -1 &&
		e.status != EX_NOPERM && e.status != EX_CONFIG &&
		e.status != EX_TEMPFAIL)) {
		mq_error_prefix(&e, "mq-serve");
		mq_health_set(health, MQ_UNSERVED, e.what);
	}
	if (remote != NULL)
		(void)mq_remote_close((struct mq *)(void *)remote, &e);
	return true;
}

static bool
open_store(struct mq_store *store, const struct mq_probe_state *probe,
    struct mq_health *health)
{
	struct mq_error e;

	*store = (struct mq_store){ .timeout_us = probe->lease_us };
	if (mq_store_open(store, probe->store, false, &e) == 0)
		return true;
	set_error(health, &e);
	return false;
}

static int
write_block(const struct mq_dir *dir, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	int fd = mq_file_open(dir, PROBE_FILE, O_WRONLY | O_CREAT, e);
	int rc = 0;

	if (fd == -1)
		return -1;
	if (mq_write_at(fd, mq_bytes_at(&now_us, sizeof(now_us)), 0) == -1)
		rc = mq_file_fail(e, dir, "write", PROBE_FILE);
	else if (fdatasync(fd) == -1)
		rc = mq_file_fail(e, dir, "sync", PROBE_FILE);
	mq_close_fd(&fd);
	return rc;
}

bool
mq_probe_disk(struct mq_probe_state *probe, struct mq_health *health)
{
	struct mq_store store;
	struct mq_error e;

	if (!open_store(&store, probe, health))
		return true;
	if (write_block(&store.dir, &e) == -1 ||
	    mq_store_need_write(&store, &e) == -1)
		set_error(health, &e);
	mq_store_close(&store);
	return true;
}

bool
mq_probe_store(struct mq_probe_state *probe, struct mq_health *health)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_store store;
	struct mq_error e;
	int damaged;

	if (!open_store(&store, probe, health))
		return true;
	if (mq_election_collect_failure(&store.dir, &probe->failure))
		probe->failure_until_us = now_us +
		    FAILURE_LEASES * probe->lease_us;
	if ((damaged = mq_damage_is_marked(&store.dir, &e)) == -1 ||
	    mq_reserve_room(&store.dir, probe->min_free, &health->room, &e) ==
		-1)
		set_error(health, &e);
	else if (damaged)
		mq_health_set(health, MQ_DAMAGED, MQ_DAMAGED_PROBLEM);
	else if (health->room < LEAST_ROOM)
		mq_health_set(health, MQ_FULL, "its disk is full");
	else if (now_us < probe->failure_until_us)
		set_error(health, &probe->failure);
	if (health->level == MQ_FULL && health->room >= AMPLE_ROOM)
		health->room = 0;
	mq_store_close(&store);
	return true;
}

/* Return a number that changes whenever the lock is released.  It also changes
 * while the holder of the write lock is doing long work, which would take as
 * long on any other node.  It stays 0 while there is no control page. */
static uint32_t
read_progress(const struct mq_dir *dir, enum mq_lock lock)
{
	struct mq_error ignored;
	int fd = mq_file_open(dir, MQ_CONTROL_FILE, O_RDONLY, &ignored);
	uint32_t releases = 0, heartbeat = 0;

	if (fd == -1)
		return 0;
	(void)mq_read_at(fd, &releases, sizeof(releases),
	    offsetof(struct mq_control, releases) + lock * sizeof(mq_word));
	if (lock == MQ_LOCK_WRITE)
		(void)mq_read_at(fd, &heartbeat, sizeof(heartbeat),
		    offsetof(struct mq_control, heartbeat));
	mq_close_fd(&fd);
	return releases + heartbeat;
}

static bool
probe_lock(struct mq_probe_state *probe, enum mq_lock lock,
    struct mq_health *health)
{
	const bool was_held = probe->held;
	const uint32_t before = probe->progress;
	struct mq_store store;
	struct mq_error e;
	int held;

	if (!open_store(&store, probe, health))
		return true;
	if ((held = mq_lock_is_held(&store, lock, &e)) == -1)
		set_error(health, &e);
	if ((probe->held = held == 1))
		probe->progress = read_progress(&store.dir, lock);
	mq_store_close(&store);
	return !probe->held || (was_held && probe->progress != before);
}

bool
mq_probe_write_lock(struct mq_probe_state *probe, struct mq_health *health)
{
	return probe_lock(probe, MQ_LOCK_WRITE, health);
}

bool
mq_probe_flush_lock(struct mq_probe_state *probe, struct mq_health *health)
{
	return probe_lock(probe, MQ_LOCK_FLUSH, health);
}
