/* Topics' settings as listings. */
#ifndef MQ_REPORT_TOPIC_ROWS_H
#define MQ_REPORT_TOPIC_ROWS_H

#include "mq.h"

/* A row for each of the names.  missing is as for mq_is_showable. */
int mq_add_topic_list(struct mq *mq, const struct mq_buf *names, bool json,
    struct mq_buf *out, struct mq_error *missing, struct mq_error *e);

/* A row for each setting.  The name "" shows the defaults. */
int mq_add_settings(struct mq *mq, const char *name, bool json,
    struct mq_buf *out, struct mq_error *e);

#endif
