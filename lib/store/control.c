#include <sys/syscall.h>

#include <limits.h>
#include <linux/futex.h>
#include <linux/time_types.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "store/control.h"

/* On 32-bit systems, only these system calls take a 64-bit time. */
#ifdef SYS_futex_time64
#define FUTEX_CALL SYS_futex_time64
#define CLOCK_CALL SYS_clock_gettime64
#else
#define FUTEX_CALL SYS_futex
#define CLOCK_CALL SYS_clock_gettime
#endif

/* Errors are ignored: the caller checks its condition again in any case. */
void
mq_futex_wait(const mq_word *word, uint32_t seen, uint32_t bits,
    int64_t deadline_us)
{
	const struct timespec left = mq_clock_left(deadline_us);
	struct __kernel_timespec until = { 0 };

	/*
	 * Ask the kernel directly, in case a preloaded library shifts the
	 * clock.
	 */
	(void)syscall(CLOCK_CALL, CLOCK_MONOTONIC, &until);
	until.tv_nsec += left.tv_nsec;
	until.tv_sec += left.tv_sec + until.tv_nsec / 1000000000;
	until.tv_nsec %= 1000000000;
	(void)syscall(FUTEX_CALL, word, FUTEX_WAIT_BITSET, seen, &until, NULL,
	    bits);
}

bool
mq_futex_wake(const mq_word *word, int count, uint32_t bits)
{
	return syscall(FUTEX_CALL, word, FUTEX_WAKE_BITSET, count, NULL, NULL,
		   bits) > 0;
}

uint32_t
mq_topic_bucket(struct mq_bytes topic)
{
	return mq_checksum(0, topic) % MQ_BUCKETS;
}

mq_word *
mq_control_member_changes(struct mq_control *control, struct mq_bytes group)
{
	return &control->member_changes[mq_checksum(0, group) % MQ_BUCKETS];
}

uint32_t
mq_buckets_next(const struct mq_buckets *set, uint32_t from)
{
	for (; set != NULL && from < MQ_BUCKETS; from += 64 - from % 64) {
		const uint64_t rest = set->bits[from / 64] >> from % 64;

		if (rest != 0)
			return from + (uint32_t)__builtin_ctzll(rest);
	}
	return from;
}

uint64_t
mq_ticket_new(void)
{
	uint64_t ticket;

	arc4random_buf(&ticket, sizeof(ticket));
	return ticket | 1;
}

bool
mq_position_raise(_Atomic uint64_t *shared, uint64_t position)
{
	uint64_t before = *shared;

	while (before < position)
		if (atomic_compare_exchange_weak(shared, &before, position))
			return true;
	return false;
}

void
mq_control_wake_writers(struct mq_control *control)
{
	control->acks++;
	if (control->writers_asleep &&
	    atomic_exchange(&control->writers_asleep, 0))
		mq_futex_wake(&control->acks, INT_MAX, UINT32_MAX);
}

void
mq_control_want_sync(struct mq_control *control, uint64_t end)
{
	if (mq_position_raise(&control->sync_wanted, end))
		mq_control_wake_replica_sources(control);
}

void
mq_control_wake_replica_sources(struct mq_control *control)
{
	control->log_news++;
	if (control->replica_sources_asleep &&
	    atomic_exchange(&control->replica_sources_asleep, 0))
		mq_futex_wake(&control->log_news, INT_MAX, UINT32_MAX);
}

/*
 * Consumers with read-only access cannot set a flag to say that they sleep, so
 * we always make the wake call.
 */
void
mq_control_announce(struct mq_control *control, const struct mq_buckets *set)
{
	uint32_t bits = 0;

	mq_control_wake_replica_sources(control);
	for (uint32_t bucket = mq_buckets_next(set, 0); bucket < MQ_BUCKETS;
	     bucket = mq_buckets_next(set, bucket + 1)) {
		control->news[bucket]++;
		mq_futex_wake(&control->news[bucket], INT_MAX, UINT32_MAX);
		bits |= 1U << bucket % 32;
	}
	if (bits != 0) {
		control->any_news++;
		mq_futex_wake(&control->any_news, INT_MAX, bits);
	}
}

const mq_word *
mq_control_channel(const struct mq_control *control,
    const struct mq_buckets *set, uint32_t *bits)
{
	uint32_t count = 0, last = 0;

	*bits = 0;
	for (uint32_t bucket = mq_buckets_next(set, 0); bucket < MQ_BUCKETS;
	     bucket = mq_buckets_next(set, bucket + 1)) {
		*bits |= 1U << bucket % 32;
		last = bucket;
		count++;
	}
	return count == 1 ? &control->news[last] : &control->any_news;
}
