/* The listings of mq-topic: topics and their settings.  mq-stat's table of
 * topics is in stats.c. */
#ifndef MQ_REPORT_TOPIC_ROWS_H
#define MQ_REPORT_TOPIC_ROWS_H

#include "mq.h"

/* Add a row for each of the NUL-terminated names.  For missing, see
 * mq_is_showable in listing.h. */
int mq_add_topic_list(struct mq *mq, const struct mq_buf *names, bool json,
    struct mq_buf *out, struct mq_error *missing, struct mq_error *e);

/* Add a row for each setting of the topic, or of the store's defaults if name
 * is "". */
int mq_add_settings(struct mq *mq, const char *name, bool json,
    struct mq_buf *out, struct mq_error *e);

#endif
