#include <stdlib.h>

#include "base/clock.h"

static int64_t
read_clock(clockid_t clock)
{
	struct timespec now;

	if (clock_gettime(clock, &now) == -1)
		abort(); /* Linux always has both of our clocks */
	return now.tv_sec * MQ_SECOND + now.tv_nsec / 1000;
}

int64_t
mq_clock_wall_us(void)
{
	return read_clock(CLOCK_REALTIME);
}

int64_t
mq_clock_steady_us(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

struct timespec
mq_clock_left(int64_t deadline_us)
{
	const int64_t now_us = mq_clock_steady_us();
	const int64_t left_us = deadline_us > now_us ? deadline_us - now_us : 0;

	return (struct timespec){ (time_t)(left_us / MQ_SECOND),
		(long)(left_us % MQ_SECOND * 1000) };
}

int64_t
mq_clock_steady_at(int64_t wall_us)
{
	const int64_t left_us = wall_us - mq_clock_wall_us();
	const int64_t now_us = mq_clock_steady_us();

	return wall_us == MQ_NEVER || left_us > MQ_NEVER - now_us ?
	    MQ_NEVER :
	    now_us + left_us;
}
