/*
 * The log's history: where its epochs start and where repairs have changed it.
 * Two logs are compared by these to find where they diverge.
 */
#ifndef MQ_STORE_STATE_HISTORY_H
#define MQ_STORE_STATE_HISTORY_H

#include "log/frame.h"
#include "log/log.h"
#include "model/replica.h"
#include "store/state/state.h"

/* Apply an epoch frame, or a repair's padding frame, to the state. */
int mq_epoch_apply(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e);
int mq_repair_apply(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);

/*
 * List the epochs (as struct mq_epoch) or the repairs that lie before end.  A
 * repair is listed as two positions: the first and last byte of its padding.
 */
int mq_epochs_list(struct mq_state *state, uint64_t end, struct mq_buf *epochs,
    struct mq_error *e);
int mq_repairs_list(struct mq_state *state, uint64_t end,
    struct mq_buf *positions, struct mq_error *e);

#define MQ_CUT_UNCONFIRMED \
	"write to store %s: the end of the log was cut before its replicas had it"

/*
 * Returns 1 if the given frame has not been truncated from the log, and 0 if it
 * has.  end is the log's current end.  A frame that has merely expired counts
 * as still there.
 */
int mq_history_contains(struct mq_state *state, struct mq_log *log,
    uint64_t end, const struct mq_frame_marker *marker, struct mq_error *e);

#endif
