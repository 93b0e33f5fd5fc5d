/* Places in the log, as buffers with a bookmark for each broker group. */
#ifndef MQ_MQTT_POSITIONS_H
#define MQ_MQTT_POSITIONS_H

#include "model/bookmark.h"

/* Is the message at this place before the marks? */
bool marks_passed(const struct mq_buf *marks, const struct mq_bookmark *place);

/* Is none of them before its fellow in the goal? */
bool marks_reached(const struct mq_buf *marks, const struct mq_buf *goal);

/* Move on, or back, to a place, unless they are beyond it already. */
void marks_raise(struct mq_buf *marks, const struct mq_bookmark *place);
void marks_lower(struct mq_buf *marks, const struct mq_bookmark *place);
void marks_raise_all(struct mq_buf *marks, const struct mq_buf *to);

/* Move on to just after the message at this place. */
void marks_pass(struct mq_buf *marks, const struct mq_bookmark *place);

void marks_encode(const struct mq_buf *marks, struct mq_buf *out);
void marks_decode(struct mq_decoder *d, struct mq_buf *marks);

#endif
