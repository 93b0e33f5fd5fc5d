/* Neither quota ever waits for a lock, or leaves anything to clean up when a
 * process is killed.
 *
 * Connections are counted by byte-range locks on the store's directory.  Each
 * user has a range of one-byte slots, and each connection locks one.  They are
 * read locks, so they need no write permission and no disk space, and there is
 * no lock file that someone could delete.
 *
 * The rate is a token bucket, kept as one word in run/quota/USER: the time up
 * to which the user's allowance has been spent.  A connection that cannot map
 * that file uses a private bucket with an equal share of the rate. */
#include <bsd/stdlib.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "auth/quota.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "store/control.h"

#define SECOND_NS INT64_C(1000000000)
#define BURST_NS SECOND_NS
#define DEBT_MAX_NS (SECOND_NS * 86400 * 365) /* keeps the sums in range */
#define RECHECK_US MQ_SECOND
#define ROUNDS 4 /* passes over the slots, when others race us */

struct bucket {
	_Atomic int64_t spent_ns; /* on the host's steady clock */
	mq_word boot;		  /* which boot that clock belongs to */
};

struct mq_quota {
	const struct mq_dir *dir;
	char user[MQ_NAME_MAX + 1];
	struct mq_limits limits;

	int fd; /* the directory, opened again so the lock is ours */
	off_t first_slot;

	struct mq_mapping shared;
	struct bucket own;
	uint32_t sharers; /* connections sharing the rate, if using own */
	int64_t recheck_us;
	int64_t offset_us; /* our steady clock minus the host's */
};

static struct flock
slot_lock(short type, off_t first, off_t count)
{
	return (struct flock){ .l_type = type,
		.l_whence = SEEK_SET,
		.l_start = first,
		.l_len = count };
}

/* Returns 1 if another connection has locked one of these slots, and sets
 * *which to it. */
static int
find_locked(int fd, off_t first, off_t count, off_t *which)
{
	struct flock lock = slot_lock(F_WRLCK, first, count);

	if (fcntl(fd, F_OFD_GETLK, &lock) == -1)
		return -1;
	*which = lock.l_start;
	return lock.l_type != F_UNLCK;
}

/* Returns 1 if we got the slot.  Read locks do not exclude each other, so we
 * check again after locking: of two connections that race, at least one sees
 * the other and backs off. */
static int
try_slot(int fd, off_t slot, bool *raced)
{
	struct flock lock = slot_lock(F_RDLCK, slot, 1);
	off_t which;
	int taken;

	if ((taken = find_locked(fd, slot, 1, &which)) != 0)
		return taken == 1 ? 0 : -1;
	if (fcntl(fd, F_OFD_SETLK, &lock) == -1 ||
	    (taken = find_locked(fd, slot, 1, &which)) == -1)
		return -1;
	if (taken == 0)
		return 1;
	*raced = true;
	lock.l_type = F_UNLCK;
	return fcntl(fd, F_OFD_SETLK, &lock);
}

static int
lock_slot(struct mq_quota *q, struct mq_error *e)
{
	const uint32_t count = q->limits.connections > 0 ?
	    q->limits.connections :
	    MQ_CONNECTIONS_MAX;
	bool raced = true;
	int rc = 0;

	for (int round = 0; round < ROUNDS && raced && rc == 0; round++) {
		const uint32_t start = arc4random_uniform(count);

		raced = false;
		for (uint32_t i = 0; i < count && rc == 0; i++)
			rc = try_slot(q->fd,
			    q->first_slot + (start + i) % count, &raced);
	}
	if (rc == -1)
		return mq_fail(e, errno, "count the connections of user %s",
		    q->user);
	if (rc == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "user %s is over quota: connections = %" PRIu32, q->user,
		    count);
	return 0;
}

/* Count the other connections' slots in a range.  Slots are chosen at random,
 * which keeps the recursion shallow. */
static uint32_t
count_others(int fd, off_t first, off_t end) /* NOLINT: bounded */
{
	off_t slot;

	if (first >= end || find_locked(fd, first, end - first, &slot) != 1)
		return 0;
	if (slot < first)
		slot = first;
	return count_others(fd, first, slot) + 1 +
	    count_others(fd, slot + 1, end);
}

/* The offset of our time namespace's monotonic clock, or 0 outside one. */
static int64_t
read_clock_offset_us(void)
{
	static const char word[] = "monotonic";
	int fd = open("/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
	char text[128] = { 0 }, *rest;
	int64_t seconds;

	if (fd != -1)
		(void)mq_read_at(fd, text, sizeof(text) - 1, 0);
	mq_close_fd(&fd);
	if (strncmp(text, word, strlen(word)) != 0)
		return 0;
	seconds = strtoll(text + strlen(word), &rest, 10);
	return seconds * MQ_SECOND + strtoll(rest, NULL, 10) / 1000;
}

static bool
map_bucket(struct mq_quota *q)
{
	char name[MQ_PATH_SIZE];
	struct mq_identity identity;
	struct mq_error ignored;
	struct bucket *bucket;
	uint64_t mount;
	uint32_t boot;

	mq_mapping_close(&q->shared);
	(void)snprintf(name, sizeof(name), "run/quota/%s", q->user);
	if (mq_identity_read(&identity, &mount, q->fd, &ignored) == -1 ||
	    mq_mapping_share(&q->shared, q->dir, name, sizeof(*bucket),
		&ignored) == -1)
		return false;
	bucket = q->shared.base;
	boot = mq_checksum(0,
	    mq_bytes_at(identity.boot, sizeof(identity.boot)));
	if (bucket->boot != boot) {
		bucket->spent_ns = 0;
		bucket->boot = boot;
	}
	return true;
}

/* Check the shared bucket, about once a second: its file may have been deleted,
 * or may now be possible to create. */
static void
recheck_bucket(struct mq_quota *q, int64_t now_us)
{
	q->recheck_us = now_us + RECHECK_US;
	q->sharers = 1;
	if (!mq_mapping_intact(&q->shared) && !map_bucket(q))
		q->sharers += count_others(q->fd, q->first_slot,
		    q->first_slot + MQ_CONNECTIONS_MAX);
}

int
mq_quota_open(struct mq_quota **quota, const struct mq_dir *dir,
    const struct mq_user *user, struct mq_error *e)
{
	struct mq_limits limits = { 0 };
	struct mq_quota *q;

	*quota = NULL;
	if (user != NULL)
		limits = mq_user_limits(user);
	if (limits.bytes_per_second == 0 && limits.connections == 0)
		return 0;
	if ((q = calloc(1, sizeof(*q))) == NULL)
		return mq_fail(e, errno, "count a connection");
	q->dir = dir;
	q->limits = limits;
	q->offset_us = read_clock_offset_us();
	(void)snprintf(q->user, sizeof(q->user), "%s", mq_user_name(user));
	q->first_slot = (off_t)mq_checksum(0, mq_bytes_of(q->user)) *
	    MQ_CONNECTIONS_MAX;
	/* The private bucket starts empty, or reconnecting would refill it. */
	q->own.spent_ns = (mq_clock_steady_us() - q->offset_us) * 1000;
	if ((q->fd = mq_file_open(dir, ".", O_RDONLY | O_DIRECTORY, e)) == -1 ||
	    lock_slot(q, e) == -1) {
		mq_quota_close(q);
		return -1;
	}
	*quota = q;
	return 0;
}

static int
refuse_bytes(const struct mq_quota *q, struct mq_error *e)
{
	char rate[MQ_UNITS_TEXT_SIZE];

	mq_size_format(q->limits.bytes_per_second, rate);
	return mq_refuse(e, EX_TEMPFAIL,
	    "user %s is over quota: bytes-per-second = %s", q->user, rate);
}

static int64_t
cost_ns(const struct mq_quota *q, uint64_t bytes)
{
	const double ns = (double)bytes * q->sharers * (double)SECOND_NS /
	    (double)q->limits.bytes_per_second;

	return ns < (double)DEBT_MAX_NS ? (int64_t)ns : DEBT_MAX_NS;
}

int
mq_quota_charge(struct mq_quota *q, uint64_t bytes, int64_t deadline_us,
    int64_t *resume_us, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	struct bucket *bucket;
	int64_t now_ns, spent_ns, next_ns;

	*resume_us = now_us;
	if (q == NULL || q->limits.bytes_per_second == 0)
		return 0;
	if (now_us >= q->recheck_us)
		recheck_bucket(q, now_us);
	bucket = q->shared.base != NULL ? q->shared.base : &q->own;
	now_ns = (now_us - q->offset_us) * 1000;
	spent_ns = bucket->spent_ns;
	do {
		if (spent_ns > now_ns &&
		    spent_ns / 1000 + q->offset_us > deadline_us)
			return refuse_bytes(q, e);
		next_ns = mq_sooner(spent_ns, now_ns + DEBT_MAX_NS);
		if (next_ns < now_ns - BURST_NS)
			next_ns = now_ns - BURST_NS;
		next_ns += cost_ns(q, bytes);
	} while (!atomic_compare_exchange_weak(&bucket->spent_ns, &spent_ns,
	    next_ns));
	if (next_ns > now_ns)
		*resume_us = next_ns / 1000 + q->offset_us;
	return 0;
}

void
mq_quota_close(struct mq_quota *q)
{
	if (q == NULL)
		return;
	mq_mapping_close(&q->shared);
	mq_close_fd(&q->fd);
	free(q);
}
