/* Listings of groups' cursors and lag, and of the results of a seek or a
 * redrive.  The mq_add_ functions add a table, or its JSON Lines, to out. */
#ifndef MQ_REPORT_GROUP_ROWS_H
#define MQ_REPORT_GROUP_ROWS_H

#include "mq.h"

/* A row for each group and topic.  type is the "type" member of each JSON
 * object, or NULL for none. */
void mq_add_groups(const struct mq_stats *stats, bool json, const char *type,
    struct mq_buf *out);

/* A row for each queue that the group reads.  For missing, see mq_is_showable
 * in listing.h. */
int mq_add_group(struct mq *mq, const char *group, bool json,
    struct mq_buf *out, struct mq_error *missing, struct mq_error *e);

/* Perform the redrive or the seek, and add rows that show the result. */
int mq_redrive_and_add(struct mq *mq, const char *group, bool json,
    struct mq_buf *out, struct mq_error *e);
int mq_seek_and_add(struct mq *mq, const struct mq_seek_options *seek,
    bool json, struct mq_buf *out, struct mq_error *e);

/* A row for each struct mq_cursor_move of a seek. */
void mq_add_moves(const char *topic, const struct mq_buf *moves, bool json,
    struct mq_buf *out);

/* Parse the position of a seek: earliest, latest, current, an offset or a
 * time. */
int mq_seek_parse(const char *text, struct mq_seek_options *seek,
    struct mq_error *e);

#endif
