#include "trend.h"

#include <errno.h>
#include <stdlib.h>

#include "report/stats.h"

/* Find row in the previous statistics, and copy its trend to *trend. Returns
 * the previous row, or NULL if the row is new. */
static const void *
find_previous(const void *row, size_t size, mq_order_fn *order,
    const struct mq_buf *rows, const struct mq_buf *trends,
    struct mq_trend *trend)
{
	const uint8_t *const old = mq_buf_find(rows, size, order, row);

	if (old != NULL)
		*trend = MQ_BUF_ITEMS(trends,
		    struct mq_trend)[(size_t)(old - rows->data) / size];
	return old;
}

/* A count can fall, when a group seeks back or a topic is recreated. That gives
 * a rate of 0. */
static double
rate_of(uint64_t before, uint64_t after, int64_t elapsed_us)
{
	if (after <= before || elapsed_us <= 0)
		return 0;
	return (double)(after - before) * MQ_SECOND / (double)elapsed_us;
}

static void
add_sample(struct mq_trend *trend, double sample)
{
	memmove(trend->samples, trend->samples + 1,
	    sizeof(trend->samples) - sizeof(sample));
	trend->samples[MQ_TREND_SAMPLES - 1] = sample;
	trend->count += trend->count < MQ_TREND_SAMPLES;
}

static void
follow_topics(const struct mq_trends *last, struct mq_trends *next)
{
	const struct mq_topic_stats *const topics =
	    MQ_BUF_ITEMS(&next->stats.topics, struct mq_topic_stats);

	for (size_t i = 0; i < MQ_BUF_COUNT(&next->stats.topics, *topics);
	     i++) {
		struct mq_trend trend = { .rate = mq_recent_rate(&topics[i]) };
		const struct mq_topic_stats *const old =
		    find_previous(&topics[i], sizeof(*old), mq_topic_order,
			&last->stats.topics, &last->topics, &trend);

		if (old != NULL)
			trend.rate = rate_of(old->appended, topics[i].appended,
			    next->taken_us - last->taken_us);
		add_sample(&trend, trend.rate);
		mq_buf_add(&next->topics, &trend, sizeof(trend));
	}
}

static void
follow_lags(const struct mq_trends *last, struct mq_trends *next)
{
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&next->stats.lags,
	    struct mq_lag);

	for (size_t i = 0; i < MQ_BUF_COUNT(&next->stats.lags, *lags); i++) {
		struct mq_trend trend = { 0 };
		const struct mq_lag *const old = find_previous(&lags[i],
		    sizeof(*old), mq_lag_order, &last->stats.lags, &last->lags,
		    &trend);

		if (old != NULL)
			trend.rate = rate_of(old->end - old->messages,
			    lags[i].end - lags[i].messages,
			    next->taken_us - last->taken_us);
		add_sample(&trend, (double)lags[i].messages);
		mq_buf_add(&next->lags, &trend, sizeof(trend));
	}
}

int
mq_trends_update(struct mq_trends *trends, struct mq *mq,
    const struct mq_stats_options *options, struct mq_error *e)
{
	struct mq_trends next = { .taken_us = mq_clock_steady_us() };
	const int whole = mq_stats(mq, options, &next.stats, e);
	const int rc = whole == -1 && e->code != EHOSTDOWN ? -1 : 0;

	if (rc == 0) {
		follow_topics(trends, &next);
		follow_lags(trends, &next);
	}
	if (rc == -1 || mq_buf_check(&next.topics, e) == -1 ||
	    mq_buf_check(&next.lags, e) == -1) {
		mq_trends_free(&next);
		return -1;
	}
	mq_trends_free(trends);
	*trends = next;
	return whole;
}

void
mq_trends_free(struct mq_trends *trends)
{
	mq_stats_free(&trends->stats);
	mq_buf_free(&trends->topics);
	mq_buf_free(&trends->lags);
}

void
mq_trend_graph(const struct mq_trend *trend, bool utf8,
    char text[MQ_TREND_TEXT_SIZE])
{
	static const char *const bars[2][8] = {
		{ "_", ".", ":", "-", "=", "+", "*", "#" },
		{ "\u2581", "\u2582", "\u2583", "\u2584", "\u2585", "\u2586",
		    "\u2587", "\u2588" },
	};
	double highest = 0;

	for (size_t i = 0; i < MQ_TREND_SAMPLES; i++)
		if (trend->samples[i] > highest)
			highest = trend->samples[i];
	for (size_t i = 0; i < MQ_TREND_SAMPLES; i++) {
		const double sample = trend->samples[i];
		/* Only zero gets the lowest bar. */
		const int level = sample > 0 ?
		    (int)(1.5 + 6 * sample / highest) :
		    0;

		text = stpcpy(text,
		    i + trend->count < MQ_TREND_SAMPLES ? " " :
							  bars[utf8][level]);
	}
}
