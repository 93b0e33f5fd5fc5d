/*
 * Applying a frame to the state.  Writers and replay both use this code, which
 * is why a rebuild arrives at the same state as the writers did.
 */
#ifndef MQ_STORE_STATE_APPLY_H
#define MQ_STORE_STATE_APPLY_H

#include "log/frame.h"
#include "store/state/state.h"

/*
 * Stage the frame's effects, and advance *tail past the frame.  The caller
 * stores the tail with mq_state_put_tail after its last frame.  The body is not
 * needed if mq_frame_head_suffices.
 */
int mq_apply_frame(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e);

#endif
