/* A map from positions in the output to offsets in queues. Once the output is
 * proven up to some byte, it tells which offsets may be committed. A queue is
 * identified by its number in the consumer, as in batch->source. */
#ifndef MQ_PIPE_OUTPUT_OFFSETS_H
#define MQ_PIPE_OUTPUT_OFFSETS_H

#include "mq.h"

/* Entries in order of output position. A zeroed struct is empty. */
struct mq_output_offsets {
	struct mq_buf list;
	size_t first;	    /* entries before this one are done */
	size_t thinned;	    /* number of entries after the last thinning */
	struct mq_buf seen; /* while thinning, a flag for each queue */
};

/* Record that the output up to position end contains all of the queue's
 * messages before offset. */
void mq_output_offsets_add(struct mq_output_offsets *offsets, uint64_t end,
    uint32_t source, uint64_t offset);

/* Drop unneeded entries, to bound memory. The caller promises that no position
 * strictly between after and until will ever be proven, so only each queue's
 * last entry in that range is needed. Does nothing until enough have piled
 * up. */
void mq_output_offsets_thin(struct mq_output_offsets *offsets, uint64_t after,
    uint64_t until);

/* Call mq_done for the entries up to position proven. Returns 1 if there were
 * any, 0 if not, and -1 on error. */
int mq_output_offsets_mark_done(struct mq_output_offsets *offsets,
    uint64_t proven, struct mq_consumer *consumer, struct mq_error *e);

void mq_output_offsets_free(struct mq_output_offsets *offsets);

#endif
