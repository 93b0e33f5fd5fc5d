/* Formatting for people: rounded numbers, and text fitted to a terminal. */
#ifndef MQ_REPORT_HUMAN_H
#define MQ_REPORT_HUMAN_H

#include "base/buf.h"

struct mq_human {
	char text[32];
};

struct mq_human mq_human_size(uint64_t bytes); /* 512, 1.5k, 128M */
struct mq_human mq_human_rate(double rate);    /* 0.02, 4.5, 120, 1.2M */
struct mq_human mq_human_age(int64_t us);      /* 0s, 250ms, 5m03s, 2d04h */
struct mq_human mq_human_latency(int64_t us);  /* 85us, 1.2ms, 4.2s, 5m03s */

/* The width of UTF-8 text in terminal columns.  A character may take 0, 1 or
 * 2. */
size_t mq_human_width(const char *text);

/* The longest prefix of the text that fits in that many columns. */
struct mq_bytes mq_human_clip(struct mq_bytes text, size_t width);

#endif
