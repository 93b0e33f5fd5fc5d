/* A heap of sources, for merging their frames by position. */
#ifndef MQ_BROKER_CONSUME_HEAP_H
#define MQ_BROKER_CONSUME_HEAP_H

#include "base/buf.h"

struct mq_ranked {
	uint64_t rank; /* the least is on top */
	uint32_t source;
};

void mq_heap_push(struct mq_buf *heap, struct mq_ranked item);

/* False if it is empty. */
bool mq_heap_pop(struct mq_buf *heap, struct mq_ranked *top);

#endif
