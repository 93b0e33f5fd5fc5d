/*
 * A sorted set of items, for what the state must find in order, such as timers
 * by time and leases by offset.  It is a B+ tree whose pages are records of the
 * state, so it is staged, committed, saved and replayed with everything else.
 * One tree holds many lists; an item's first word says which list it is in.
 *
 * A search reads several records, so it needs the write lock or a private copy
 * of the state.
 */
#ifndef MQ_STORE_STATE_TREE_H
#define MQ_STORE_STATE_TREE_H

#include "store/state/state.h"

#define MQ_ITEM_WORDS 5
#define MQ_PAGE_WORDS 192

/* Items are compared word by word.  word[0] is a list's id, from mq_list. */
struct mq_item {
	uint64_t word[MQ_ITEM_WORDS];
};

/* Compare two items, for qsort. */
int mq_item_order(const void *left, const void *right);

enum mq_list_kind {
	MQ_LIST_TIMERS = 1, /* owner: a topic's generation */
	MQ_LIST_PREPARED,   /* owner: a transaction */
	MQ_LIST_RUNS,	    /* owner: an in-flight record; by offset */
	MQ_LIST_DEADLINES   /* the same runs, by deadline */
};

#define MQ_LIST_OWNER_MAX ((UINT64_C(1) << 56) - 1)

static inline uint64_t
mq_list(enum mq_list_kind kind, uint64_t owner)
{
	return (uint64_t)kind << 56 | owner;
}

/* Add or remove an item.  Returns 1, or 0 if there was nothing to change. */
int mq_tree_add(struct mq_state *state, struct mq_item item,
    struct mq_error *e);
int mq_tree_remove(struct mq_state *state, struct mq_item item,
    struct mq_error *e);

/*
 * Add the first item, and as many of the following ones as belong directly
 * after it in the same page.  Returns the number added, or 0 if the first was
 * already there.
 */
int mq_tree_add_some(struct mq_state *state, const struct mq_item *items,
    size_t count, struct mq_error *e);

/* Remove all items of limit's list that sort before limit. */
int mq_tree_remove_below(struct mq_state *state, struct mq_item limit,
    struct mq_error *e);

int mq_tree_clear(struct mq_state *state, struct mq_error *e);

/* Set *items to the capacity of all the tree's pages, including free ones. */
int mq_tree_room(struct mq_state *state, uint64_t *items, struct mq_error *e);

/* Returns 1 if the tree is not empty.  Unlike the rest, this needs no lock. */
int mq_tree_is_used(struct mq_state *state, struct mq_error *e);

/* Returns 1 with the first item at or after from in the same list, or 0. */
int mq_tree_find(struct mq_state *state, struct mq_item from,
    struct mq_item *item, struct mq_error *e);

struct mq_page {
	uint64_t count;
	uint64_t height; /* 0 for a leaf */
	uint64_t word[MQ_PAGE_WORDS];
};

/*
 * An iterator over the list that from is in, starting at from, or over all
 * lists if from is zeros.  Set state and from, and zero the rest.  Items
 * already returned may be removed during the iteration.
 */
struct mq_items {
	struct mq_state *state;
	struct mq_item from;
	uint64_t context; /* for the caller's use */
	bool started, last_leaf;
	uint64_t list;
	size_t at;
	struct mq_page leaf;
};

/* Returns 1 with the next item, or 0 at the end. */
int mq_items_next(struct mq_items *items, struct mq_item *item,
    struct mq_error *e);

#endif
