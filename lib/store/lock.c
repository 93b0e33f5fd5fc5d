#include "store/lock.h"

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "log/error_codes.h"
#include "store/view.h"

/* How often a waiter tries again, since a holder that dies wakes nobody. */
#define RETRY_US (20 * MQ_MS)
#define GIVE_WAY_US 200
#define SPIN_US 10
#define NO_WAIT_US MQ_MS
#define YIELDS 3

/*
 * The byte range of a lock.  The kernel does not report who holds an open file
 * description lock, so the holder uses its pid as the range's length.
 */
static struct flock
lock_range(enum mq_lock lock, short type, off_t length)
{
	return (struct flock){ .l_type = type,
		.l_whence = SEEK_SET,
		.l_start = (off_t)lock << 32,
		.l_len = length };
}

/*
 * A pid is meaningful only in its own namespace.  So a process that has taken a
 * lock also keeps a read lock on one byte of the store's directory, at an
 * offset that encodes its pid and its namespace.  These locks are not on the
 * format file, because so many of them would slow every write.
 */
#define PIDS_START (INT64_C(1) << 60)
#define NAMESPACES (INT64_C(1) << 32)

static struct flock
pid_bytes(short type, uint64_t pid, off_t first, off_t count)
{
	return (struct flock){ .l_type = type,
		.l_whence = SEEK_SET,
		.l_start = PIDS_START + (off_t)(pid % (1 << 24)) * NAMESPACES +
		    first,
		.l_len = count };
}

/* A number for our pid namespace, from 1 to NAMESPACES - 2. */
static off_t
pid_namespace(void)
{
	struct stat st;

	return stat("/proc/self/ns/pid", &st) == -1 ?
	    1 :
	    (off_t)(st.st_ino % (uint64_t)(NAMESPACES - 2)) + 1;
}

static void
show_pid(struct mq_store *store)
{
	struct flock ours = pid_bytes(F_RDLCK, (uint64_t)store->pid,
	    pid_namespace(), 1);

	(void)fcntl(store->dir.fd, F_OFD_SETLK, &ours);
	store->pid_shown = true;
}

static bool
is_shown(const struct mq_dir *dir, uint64_t pid, off_t first, off_t end)
{
	struct flock theirs = pid_bytes(F_WRLCK, pid, first, end - first);

	return fcntl(dir->fd, F_OFD_GETLK, &theirs) == 0 &&
	    theirs.l_type != F_UNLCK;
}

struct mq_process_name
mq_process_name(const struct mq_dir *dir, uint64_t pid)
{
	const off_t ours = pid_namespace();
	struct mq_process_name name;

	if (!is_shown(dir, pid, 0, ours) &&
	    !is_shown(dir, pid, ours + 1, NAMESPACES))
		(void)snprintf(name.text, sizeof(name.text), "process %" PRIu64,
		    pid);
	else
		(void)snprintf(name.text, sizeof(name.text),
		    "a process in %s pid namespace (%" PRIu64 " there)",
		    is_shown(dir, pid, ours, ours + 1) ? "this or another" :
							 "another",
		    pid);
	return name;
}

/*
 * Delay Ctrl-Z until we hold no lock, or it would stop every other writer too.
 */
static void
block_stop_signals(struct mq_store *store)
{
	sigset_t stops;

	if (store->locks_held++ > 0)
		return;
	(void)sigemptyset(&stops);
	(void)sigaddset(&stops, SIGTSTP);
	(void)sigaddset(&stops, SIGTTIN);
	(void)sigaddset(&stops, SIGTTOU);
	(void)pthread_sigmask(SIG_BLOCK, &stops, &store->unlocked_signals);
}

static void
restore_signals(struct mq_store *store)
{
	if (--store->locks_held > 0)
		return;
	store->log.heartbeat = NULL;
	(void)pthread_sigmask(SIG_SETMASK, &store->unlocked_signals, NULL);
}

int
mq_lock_try(struct mq_store *store, enum mq_lock lock,
    struct mq_lock_waiter *wait, struct mq_error *e)
{
	struct flock ours = lock_range(lock, F_WRLCK, store->pid);
	int rc = 0;

	if (!store->pid_shown)
		show_pid(store);
	if (wait != NULL && store->control != NULL)
		wait->releases = store->control->releases[lock];
	block_stop_signals(store);
	if (fcntl(store->format.fd, F_OFD_SETLK, &ours) == 0) {
		if (store->control != NULL)
			store->log.heartbeat = &store->control->heartbeat;
		if (store->stall.lock == (int)lock)
			store->stall.since_us = 0;
		return 1;
	}
	if (errno != EAGAIN && errno != EACCES)
		rc = mq_file_fail(e, &store->dir, "lock", "format");
	restore_signals(store);
	return rc;
}

/*
 * Returns 1 if another handle holds the lock, and then sets *holder to its pid.
 */
static int
find_holder(const struct mq_store *store, enum mq_lock lock, long *holder,
    struct mq_error *e)
{
	struct flock theirs = lock_range(lock, F_WRLCK, 1);

	if (fcntl(store->format.fd, F_OFD_GETLK, &theirs) == -1)
		return mq_file_fail(e, &store->dir, "lock", "format");
	*holder = theirs.l_pid > 0 ? theirs.l_pid : (long)theirs.l_len;
	return theirs.l_type != F_UNLCK;
}

int
mq_lock_is_held(const struct mq_store *store, enum mq_lock lock,
    struct mq_error *e)
{
	long holder;

	return find_holder(store, lock, &holder, e);
}

static int
fail_timed_out(const struct mq_store *store, enum mq_lock lock,
    int64_t waited_us, struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];
	long holder;
	const int held = find_holder(store, lock, &holder, e);

	if (held != 1)
		return held;
	mq_duration_format(waited_us, waited);
	mq_error_set(e, EX_TEMPFAIL, EBUSY,
	    "lock %s: %s has held it for %s without progress; resume or end "
	    "that process",
	    store->dir.path,
	    mq_process_name(&store->dir, (uint64_t)holder).text, waited);
	return -1;
}

int
mq_lock_fail_stalled(const struct mq_store *store, int64_t waited_us,
    struct mq_error *e)
{
	return fail_timed_out(store, (enum mq_lock)store->stall.lock, waited_us,
	    e);
}

/*
 * Each holding of a lock is a numbered round.  A sleeper uses the futex bit of
 * the round whose end it waits for.
 */
static uint32_t
round_bit(uint32_t round)
{
	return 1U << round % 32;
}

/*
 * A value that changes when the lock changes hands, or its holder reports
 * progress.
 */
static uint32_t
progress_counter(const struct mq_control *control, enum mq_lock lock)
{
	return control == NULL ? 0 :
				 control->heartbeat + control->releases[lock];
}

/*
 * Spin briefly, then yield a few times, and return true if the write lock was
 * released meanwhile.  A write usually takes less time than going to sleep and
 * being woken.  If it takes longer, the writer may be waiting for our CPU.  If
 * every waiter slept at once, each release would have to wake one.
 */
static bool
spin_until_released(const struct mq_control *control, uint32_t round,
    int64_t now_us)
{
	int yields = 0;

	while (control->releases[MQ_LOCK_WRITE] == round) {
		if (mq_clock_steady_us() < now_us + SPIN_US)
			continue;
		if (yields++ == YIELDS)
			return false;
		(void)sched_yield();
	}
	return true;
}

/*
 * With no_wait, a handle still waits briefly for a holder that makes progress.
 * If it only tried now and then, a busy writer could keep it out for ever.
 */
static int
limit_wait(struct mq_store *store, enum mq_lock lock,
    struct mq_lock_waiter *wait, int64_t now_us, struct mq_error *e)
{
	const uint32_t progress = progress_counter(store->control, lock);
	const bool moved = store->stall.since_us == 0 ||
	    store->stall.lock != (int)lock || store->stall.progress != progress;

	if (moved) {
		store->stall.progress = progress;
		store->stall.since_us = now_us;
		store->stall.lock = (int)lock;
	}
	if (wait->give_up_us == 0)
		wait->give_up_us = now_us + (moved ? NO_WAIT_US : 0);
	if (now_us < wait->give_up_us)
		return 0;
	if (now_us - store->stall.since_us < store->timeout_us ||
	    mq_lock_fail_stalled(store, store->timeout_us, e) == 0)
		mq_error_set(e, EX_UNAVAILABLE, MQ_WOULD_WAIT,
		    "lock %s: it is in use", store->dir.path);
	return -1;
}

int
mq_lock_wait(struct mq_store *store, enum mq_lock lock,
    struct mq_lock_waiter *wait, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_control *control;

	if (store->control == NULL && store->view == MQ_VIEW_NONE &&
	    mq_view_map_control(store, e) == -1)
		return -1;
	control = store->control;
	if (store->no_wait) {
		if (limit_wait(store, lock, wait, now_us, e) == -1)
			return -1;
	} else if (wait->deadline_us == 0 ||
	    wait->heartbeat != progress_counter(control, lock)) {
		wait->heartbeat = progress_counter(control, lock);
		wait->deadline_us = now_us + store->timeout_us;
	} else if (now_us >= wait->deadline_us) {
		return fail_timed_out(store, lock, store->timeout_us, e);
	}
	if (control == NULL || !store->format.writable) {
		(void)mq_poll(NULL, 0, now_us + MQ_MS);
		return 0;
	}
	if (lock == MQ_LOCK_WRITE &&
	    spin_until_released(control, wait->releases, now_us))
		return 0;
	control->waiters[lock]++;
	mq_futex_wait(&control->releases[lock], wait->releases,
	    round_bit(wait->releases + wait->next_round),
	    store->no_wait ? wait->give_up_us : now_us + RETRY_US);
	control->waiters[lock]--;
	return 0;
}

int
mq_lock_acquire(struct mq_store *store, enum mq_lock lock, struct mq_error *e)
{
	struct mq_lock_waiter wait = { 0 };
	int rc = mq_lock_try(store, lock, NULL, e);

	if (rc != 0)
		return rc == -1 ? -1 : 0;
	/* Waiting uses the control page, which may have been replaced. */
	if (lock == MQ_LOCK_WRITE && mq_view_map_control(store, e) == -1)
		return -1;
	while ((rc = mq_lock_try(store, lock, &wait, e)) == 0)
		if (mq_lock_wait(store, lock, &wait, e) == -1)
			return -1;
	return rc == -1 ? -1 : 0;
}

void
mq_lock_release(struct mq_store *store, enum mq_lock lock)
{
	struct flock ours = lock_range(lock, F_UNLCK, INT32_MAX);
	struct mq_control *const control = store->control;

	/* Unlocking a whole range needs no memory, so it cannot fail. */
	(void)fcntl(store->format.fd, F_OFD_SETLK, &ours);
	if (control != NULL) {
		const uint32_t round = control->releases[lock]++;
		const bool flush = lock == MQ_LOCK_FLUSH;

		/*
		 * Wake one waiter to take the lock next and then, after a
		 * flush, all those that it covered.
		 */
		if (control->waiters[lock] > 0)
			mq_futex_wake(&control->releases[lock], 1,
			    flush ? ~round_bit(round) : UINT32_MAX);
		if (control->waiters[lock] > 0 && flush)
			mq_futex_wake(&control->releases[lock], INT_MAX,
			    round_bit(round));
	}
	restore_signals(store);
}

void
mq_lock_yield(const struct mq_store *store)
{
	if (store->control != NULL &&
	    store->control->waiters[MQ_LOCK_WRITE] > 0)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + GIVE_WAY_US);
}

void
mq_lock_decline(struct mq_store *store, enum mq_lock lock,
    const struct mq_lock_waiter *wait)
{
	struct mq_control *const control = store->control;

	if (wait->next_round && control->releases[lock] == wait->releases + 1)
		mq_futex_wake(&control->releases[lock], 1, UINT32_MAX);
}

int
mq_lock_acquire_rest(struct mq_store *store, struct mq_error *e)
{
	if (mq_lock_acquire(store, MQ_LOCK_SNAPSHOT, e) == -1)
		return -1;
	if (mq_lock_acquire(store, MQ_LOCK_FLUSH, e) == 0)
		return 0;
	mq_lock_release(store, MQ_LOCK_SNAPSHOT);
	return -1;
}

void
mq_lock_release_rest(struct mq_store *store)
{
	mq_lock_release(store, MQ_LOCK_FLUSH);
	mq_lock_release(store, MQ_LOCK_SNAPSHOT);
}

/* The layout lock has two bytes. */
enum layout_byte {
	LAYOUT_BYTE,
	REBUILD_BYTE,
	LAYOUT_BYTES
};

static int
lock_layout_byte(const struct mq_store *store, enum layout_byte byte,
    short type, bool wait, struct mq_error *e)
{
	struct flock ours = lock_range(MQ_LOCKS, type, 1);

	ours.l_start += byte;
	while (fcntl(store->format.fd, wait ? F_OFD_SETLKW : F_OFD_SETLK,
		   &ours) == -1) {
		if (errno == EAGAIN || errno == EACCES)
			return 0;
		if (errno != EINTR)
			return mq_file_fail(e, &store->dir, "lock", "format");
	}
	return 1;
}

int
mq_layout_lock(const struct mq_store *store, enum mq_layout how,
    struct mq_error *e)
{
	const bool shared = how == MQ_LAYOUT_READ || how == MQ_LAYOUT_REBUILD;
	int rc = how == MQ_LAYOUT_REBUILD ?
	    lock_layout_byte(store, REBUILD_BYTE, F_WRLCK, true, e) :
	    1;

	if (rc == 1)
		rc = lock_layout_byte(store, LAYOUT_BYTE,
		    shared ? F_RDLCK : F_WRLCK, how != MQ_LAYOUT_TRY, e);
	if (rc == -1 && how == MQ_LAYOUT_REBUILD)
		mq_layout_unlock(store);
	return rc;
}

void
mq_layout_unlock(const struct mq_store *store)
{
	struct flock ours = lock_range(MQ_LOCKS, F_UNLCK, LAYOUT_BYTES);

	(void)fcntl(store->format.fd, F_OFD_SETLK, &ours);
}

static struct flock
presence_byte(uint32_t presence, short type)
{
	struct flock byte = lock_range(MQ_LOCKS + 1, type, 1);

	byte.l_start += presence;
	return byte;
}

int
mq_presence_show(const struct mq_store *store, uint32_t presence,
    struct mq_error *e)
{
	struct flock ours = presence_byte(presence, F_RDLCK);

	if (fcntl(store->format.fd, F_OFD_SETLK, &ours) == -1)
		return mq_file_fail(e, &store->dir, "lock", "format");
	return 0;
}

void
mq_presence_hide(const struct mq_store *store, uint32_t presence)
{
	struct flock ours = presence_byte(presence, F_UNLCK);

	(void)fcntl(store->format.fd, F_OFD_SETLK, &ours);
}

int
mq_presence_test(const struct mq_store *store, uint32_t presence,
    struct mq_error *e)
{
	struct flock theirs = presence_byte(presence, F_WRLCK);

	if (fcntl(store->format.fd, F_OFD_GETLK, &theirs) == -1)
		return mq_file_fail(e, &store->dir, "lock", "format");
	return theirs.l_type != F_UNLCK;
}
