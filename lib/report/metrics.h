/* A store's statistics in the Prometheus text format. */
#ifndef MQ_REPORT_METRICS_H
#define MQ_REPORT_METRICS_H

#include "report/stats.h"

void mq_add_metrics(const struct mq_store_stats *store_stats,
    struct mq_buf *out);

/* Add the metrics of mq-http's own requests, from an array of struct
 * mq_request_counts. */
void mq_add_http_metrics(const struct mq_buf *requests, struct mq_buf *out);

int mq_print_metrics(const struct mq_store_stats *store_stats,
    struct mq_error *e);

#endif
