#include "base/heap.h"

void
mq_heap_push(struct mq_buf *heap, struct mq_heap_item item)
{
	size_t at = MQ_BUF_COUNT(heap, struct mq_heap_item);
	struct mq_heap_item *items;

	mq_buf_add(heap, &item, sizeof(item));
	if (heap->failed)
		return;
	items = MQ_BUF_ITEMS(heap, struct mq_heap_item);
	for (; at > 0 && items[(at - 1) / 2].rank > item.rank;
	     at = (at - 1) / 2)
		items[at] = items[(at - 1) / 2];
	items[at] = item;
}

bool
mq_heap_pop(struct mq_buf *heap, struct mq_heap_item *top)
{
	struct mq_heap_item *const items = MQ_BUF_ITEMS(heap,
	    struct mq_heap_item);
	size_t count = MQ_BUF_COUNT(heap, struct mq_heap_item), at = 0;

	if (count == 0)
		return false;
	*top = items[0];
	heap->size = --count * sizeof(*items);
	for (size_t child = 1; child < count; child = 2 * at + 1) {
		if (child + 1 < count &&
		    items[child + 1].rank < items[child].rank)
			child++;
		if (items[count].rank <= items[child].rank)
			break;
		items[at] = items[child];
		at = child;
	}
	items[at] = items[count];
	return true;
}
