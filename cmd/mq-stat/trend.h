/* How a survey's rows have changed over the last few surveys. */
#ifndef MQ_STAT_TREND_H
#define MQ_STAT_TREND_H

#include "mq.h"

#define MQ_TREND_SAMPLES 16
#define MQ_TREND_TEXT_SIZE (3 * MQ_TREND_SAMPLES + 1)

struct mq_trend {
	double rate; /* messages a second: into a topic, or out to a group */
	size_t count;
	double
	    samples[MQ_TREND_SAMPLES]; /* of a topic's rate or a group's lag */
};

/* All zeros to begin. */
struct mq_trends {
	struct mq_survey survey;
	int64_t taken_us;	    /* on the steady clock */
	struct mq_buf topics, lags; /* struct mq_trend, for the survey's */
};

/* Take another survey.  One that lacks a broker group is kept, but fails. */
int mq_trends_update(struct mq_trends *trends, struct mq *mq,
    const struct mq_survey_options *options, struct mq_error *e);
void mq_trends_free(struct mq_trends *trends);

/* A bar for each sample, the latest on the right, scaled to the highest. */
void mq_trend_graph(const struct mq_trend *trend, bool utf8,
    char text[MQ_TREND_TEXT_SIZE]);

#endif
