/* Groups' places, and changes to them, as listings. */
#ifndef MQ_REPORT_GROUP_ROWS_H
#define MQ_REPORT_GROUP_ROWS_H

#include "mq.h"

/* A row for each group and topic.  type may be NULL. */
void mq_add_groups(const struct mq_survey *, bool json, const char *type,
    struct mq_buf *out);

/* A row for each queue that the group reads. */
int mq_add_group(struct mq *, const char *group, bool json, struct mq_buf *out,
    struct mq_error *missing, struct mq_error *);

/* Each does it, and adds the rows that tell the outcome. */
int mq_redrive_and_add(struct mq *, const char *group, bool json,
    struct mq_buf *out, struct mq_error *);
int mq_seek_and_add(struct mq *, const struct mq_seek_options *, bool json,
    struct mq_buf *out, struct mq_error *);

/* A row for each struct mq_move of a seek. */
void mq_add_moves(const char *topic, const struct mq_buf *moves, bool json,
    struct mq_buf *out);

/* earliest, latest, current, an offset or a time. */
int mq_seek_parse(const char *, struct mq_seek_options *, struct mq_error *);

#endif
