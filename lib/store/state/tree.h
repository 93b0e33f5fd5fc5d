/* A sorted set of items, for what the state must find in order: timers by their
 * time, leases by their offset.  It is a B+ tree whose pages are records of the
 * state, so it is staged, published, saved and replayed with the rest.
 *
 * One search reads several records, so it needs the write lock or a private
 * copy of the state. */
#ifndef MQ_STORE_STATE_TREE_H
#define MQ_STORE_STATE_TREE_H

#include "store/state/state.h"

#define MQ_ITEM_WORDS 5
#define MQ_PAGE_WORDS 192

/* Ordered word by word.  The first names a list, and is made by mq_list. */
struct mq_item {
	uint64_t word[MQ_ITEM_WORDS];
};

/* That order, for qsort. */
int mq_item_order(const void *left, const void *right);

enum mq_list_kind {
	MQ_LIST_TIMERS = 1, /* of a topic's generation */
	MQ_LIST_PREPARED,   /* of a transaction */
	MQ_LIST_RUNS,	    /* of a ledger, by offset */
	MQ_LIST_DEADLINES   /* the same runs, by time */
};

#define MQ_LIST_OWNER_MAX ((UINT64_C(1) << 56) - 1)

static inline uint64_t
mq_list(enum mq_list_kind kind, uint64_t owner)
{
	return (uint64_t)kind << 56 | owner;
}

/* Each returns 1, or 0 if it was so already. */
int mq_tree_add(struct mq_state *state, struct mq_item item,
    struct mq_error *e);
int mq_tree_remove(struct mq_state *state, struct mq_item item,
    struct mq_error *e);

/* Add the first item, and as many of the next as go straight after it in the
 * same page.  Returns how many, or 0 if the first was there already. */
int mq_tree_add_some(struct mq_state *state, const struct mq_item *items,
    size_t count, struct mq_error *e);

/* Remove all that comes before the limit in its list, a page at a time. */
int mq_tree_remove_below(struct mq_state *state, struct mq_item limit,
    struct mq_error *e);

int mq_tree_clear(struct mq_state *state, struct mq_error *e);

/* How many items its pages could hold, counting those that are free. */
int mq_tree_room(struct mq_state *state, uint64_t *items, struct mq_error *e);

/* Returns 1 if it has any item.  This alone needs no lock. */
int mq_tree_is_used(struct mq_state *state, struct mq_error *e);

/* Returns 1 with the first item of from's list that is not below it, or 0. */
int mq_tree_find(struct mq_state *state, struct mq_item from,
    struct mq_item *item, struct mq_error *e);

struct mq_page {
	uint64_t count;
	uint64_t height; /* 0 for a leaf */
	uint64_t word[MQ_PAGE_WORDS];
};

/* Walks the list of from, or all lists if that is zeros.  Set the first two and
 * leave the rest zeros.  The items already given may be removed meanwhile. */
struct mq_items {
	struct mq_state *state;
	struct mq_item from;
	uint64_t context; /* the caller's own */
	bool started, last_leaf;
	uint64_t list;
	size_t at;
	struct mq_page leaf;
};

/* Returns 1 with the next, or 0. */
int mq_items_next(struct mq_items *items, struct mq_item *item,
    struct mq_error *e);

#endif
