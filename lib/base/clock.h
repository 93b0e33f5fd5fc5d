/* Two clocks, both in microseconds.  The wall clock (CLOCK_REALTIME) counts
 * from 1970 and can be set.  The steady clock (CLOCK_MONOTONIC) never jumps,
 * and is used for deadlines. */
#ifndef MQ_BASE_CLOCK_H
#define MQ_BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MQ_MS INT64_C(1000)
#define MQ_SECOND (1000 * MQ_MS)
#define MQ_NEVER INT64_MAX

/* A stored time that is more than this far ahead of the wall clock is assumed
 * to come from a clock that was wrong.  mq_is_future tests for that. */
#define MQ_CLOCK_SLACK_US (60 * MQ_SECOND)

static inline bool
mq_is_future(int64_t stored_us, int64_t now_us)
{
	return stored_us > now_us &&
	    (uint64_t)stored_us - (uint64_t)now_us > MQ_CLOCK_SLACK_US;
}

int64_t mq_clock_wall_us(void);
int64_t mq_clock_steady_us(void);

/* Convert a wall-clock time to the steady clock, assuming that nobody sets the
 * wall clock meanwhile.  MQ_NEVER stays MQ_NEVER. */
int64_t mq_clock_steady_at(int64_t wall_us);

/* The time left until a steady-clock deadline, or zero once it has passed. */
struct timespec mq_clock_left(int64_t deadline_us);

static inline int64_t
mq_sooner(int64_t a_us, int64_t b_us)
{
	return a_us < b_us ? a_us : b_us;
}

#endif
