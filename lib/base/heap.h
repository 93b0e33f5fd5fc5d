/* A binary min-heap, kept in a struct mq_buf as an array of items.  The first
 * item has the lowest rank.  An empty buffer is an empty heap. */
#ifndef MQ_BASE_HEAP_H
#define MQ_BASE_HEAP_H

#include "base/buf.h"

struct mq_heap_item {
	uint64_t rank;
	uint32_t index; /* of the ranked object, in an array of the caller's */
};

/* Running out of memory sets heap->failed; see mq_buf_check. */
void mq_heap_push(struct mq_buf *heap, struct mq_heap_item item);

/* Remove the item of lowest rank.  Returns false if the heap is empty. */
bool mq_heap_pop(struct mq_buf *heap, struct mq_heap_item *top);

#endif
