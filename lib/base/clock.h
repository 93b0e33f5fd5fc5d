/* Two clocks, in microseconds: the calendar, and one for deadlines. */
#ifndef MQ_BASE_CLOCK_H
#define MQ_BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MQ_MS INT64_C(1000)
#define MQ_SECOND (1000 * MQ_MS)
#define MQ_NEVER INT64_MAX

/* A stored time further ahead of the clock than this was a mistake. */
#define MQ_CLOCK_SLACK_US (60 * MQ_SECOND)

static inline bool
mq_is_future(int64_t stored_us, int64_t now_us)
{
	return stored_us > now_us &&
	    (uint64_t)stored_us - (uint64_t)now_us > MQ_CLOCK_SLACK_US;
}

int64_t mq_clock_wall_us(void);
int64_t mq_clock_steady_us(void);

/* When the calendar will show this time, unless it is set meanwhile. */
int64_t mq_clock_steady_at(int64_t wall_us);

/* What is left until a steady deadline; zero once it has passed. */
struct timespec mq_clock_left(int64_t deadline_us);

static inline int64_t
mq_sooner(int64_t a_us, int64_t b_us)
{
	return a_us < b_us ? a_us : b_us;
}

#endif
