/* What each frame does to the state.  Writing and replay both go through
 * here, which is why a rebuild gives what the writers left. */
#ifndef MQ_STORE_STATE_APPLY_H
#define MQ_STORE_STATE_APPLY_H

#include "log/frame.h"
#include "store/state/state.h"

/* Stage the frame's effects and move *tail past it; the caller puts the tail
 * when done.  Where the head suffices, the body is not looked at. */
int mq_derive(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e);

#endif
