/* The epochs and the repairs of the log, by which two logs are compared. */
#ifndef MQ_STORE_STATE_HISTORY_H
#define MQ_STORE_STATE_HISTORY_H

#include "log/frame.h"
#include "log/log.h"
#include "model/replica.h"
#include "store/state/state.h"

/* What an epoch frame, and the padding of a repair, do to the state. */
int mq_epoch_derive(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e);
int mq_repair_derive(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);

/* Fill the buffer with those before end: struct mq_epoch, and the positions of
 * the first and last byte of each padding. */
int mq_epochs_list(struct mq_state *state, uint64_t end, struct mq_buf *epochs,
    struct mq_error *e);
int mq_repairs_list(struct mq_state *state, uint64_t end,
    struct mq_buf *positions, struct mq_error *e);

#define MQ_CUT_UNCONFIRMED \
	"write to store %s: the end of the log was cut before its replicas had it"

/* Returns 1 if the log, which reaches end, has not been cut at or before the
 * witness, and 0 if it has.  What has merely expired counts as kept. */
int mq_history_keeps(struct mq_state *state, struct mq_log *log, uint64_t end,
    const struct mq_witness *witness, struct mq_error *e);

#endif
