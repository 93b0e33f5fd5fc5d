/* How each topic's rate and each group's lag have changed over the last few
 * refreshes, for the dashboard's graphs. */
#ifndef MQ_STAT_TREND_H
#define MQ_STAT_TREND_H

#include "mq.h"

#define MQ_TREND_SAMPLES 16
#define MQ_TREND_TEXT_SIZE (3 * MQ_TREND_SAMPLES + 1)

struct mq_trend {
	double rate; /* messages a second: into a topic, or out to a group */
	size_t count;
	/* A topic's rate or a group's lag, oldest first. */
	double samples[MQ_TREND_SAMPLES];
};

/* The latest statistics with their trends. Starts zeroed. */
struct mq_trends {
	struct mq_stats stats;
	int64_t taken_us; /* on the steady clock */
	/* Struct mq_trend for each row of the statistics. */
	struct mq_buf topics, lags;
};

/* Fetch new statistics and extend the trends. If a broker group is down, keeps
 * the partial result but fails with EHOSTDOWN. */
int mq_trends_update(struct mq_trends *trends, struct mq *mq,
    const struct mq_stats_options *options, struct mq_error *e);
void mq_trends_free(struct mq_trends *trends);

/* Draw a bar for each sample, the latest on the right, scaled to the
 * highest. */
void mq_trend_graph(const struct mq_trend *trend, bool utf8,
    char text[MQ_TREND_TEXT_SIZE]);

#endif
