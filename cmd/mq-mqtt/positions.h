/*
 * Positions in the log.  A cluster has one log for each broker group, so a
 * reader's positions are a buffer with one struct mq_bookmark for each.  A
 * "place" is the bookmark of a single message.
 */
#ifndef MQ_MQTT_POSITIONS_H
#define MQ_MQTT_POSITIONS_H

#include "model/bookmark.h"

/* Have the positions moved past the message at this place? */
bool positions_passed(const struct mq_buf *positions,
    const struct mq_bookmark *place);

/* Have the positions reached the goal in every broker group of the goal? */
bool positions_reached(const struct mq_buf *positions,
    const struct mq_buf *goal);

/* Move the position in the place's broker group forward (advance) or back
 * (lower) to the place, unless it is already beyond it in that direction.  A
 * broker group that has no position yet is given one. */
void positions_advance(struct mq_buf *positions,
    const struct mq_bookmark *place);
void positions_lower(struct mq_buf *positions, const struct mq_bookmark *place);
void positions_advance_all(struct mq_buf *positions, const struct mq_buf *to);

/* Advance to just after the message at this place. */
void positions_advance_past(struct mq_buf *positions,
    const struct mq_bookmark *place);

/* Is there only one log, so that its order is the order of reading? */
bool positions_are_single(const struct mq_buf *positions);

void positions_encode(const struct mq_buf *positions, struct mq_buf *out);
void positions_decode(struct mq_decoder *d, struct mq_buf *positions);

#endif
