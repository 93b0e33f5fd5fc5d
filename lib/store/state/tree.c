/*
 * In a leaf page, each slot is an item.  In an inner page, each slot is a lower
 * bound and the number of a child page; the first slot's child takes everything
 * below the second slot's bound.  Pages are never merged, only freed when
 * empty.
 */
#include "store/state/tree.h"

#include "log/error_codes.h"

#define DEPTH_MAX 12
#define NO_PAGE 0

struct root {
	uint64_t page;
	uint64_t pages; /* how many were ever used; numbered from 1 */
	uint64_t spare; /* first free page; its count field links to the next */
};

/* The path from the root to where an item is, or would be inserted. */
struct tree_path {
	struct mq_state *state;
	struct root root;
	size_t depth;
	struct step {
		uint64_t number;
		size_t slot;
		struct mq_page page;
	} steps[DEPTH_MAX];
};

static struct mq_key
root_key(void)
{
	return mq_key_of(MQ_KIND_ROOT, mq_bytes_of(""));
}

static size_t
slot_words(const struct mq_page *page)
{
	return MQ_ITEM_WORDS + (page->height > 0);
}

static uint64_t *
slot_at(struct mq_page *page, size_t slot)
{
	return page->word + slot * slot_words(page);
}

static int
compare_items(const uint64_t *a, const uint64_t *b)
{
	size_t i = 0;

	while (i < MQ_ITEM_WORDS - 1 && a[i] == b[i])
		i++;
	return mq_order(a[i], b[i]);
}

int
mq_item_order(const void *left, const void *right)
{
	const struct mq_item *const a = left, *const b = right;

	return compare_items(a->word, b->word);
}

/*
 * In a leaf, the number of slots that are less than the item.  In an inner
 * page, the number that are less than or equal to it.
 */
static size_t
search_page(struct mq_page *page, const struct mq_item *item)
{
	size_t low = page->height > 0, high = (size_t)page->count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (compare_items(slot_at(page, middle), item->word) <
		    (page->height > 0))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int
fail_lost_page(struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_TABLE, "the state table has lost a page");
}

static int
load_page(struct mq_state *state, uint64_t number, struct mq_page *page,
    struct mq_error *e)
{
	const int found = mq_state_get(state, mq_key_at(MQ_KIND_PAGE, number),
	    page, sizeof(*page), e);

	return found == 0 ? fail_lost_page(e) : found;
}

static int
save_page(struct mq_state *state, uint64_t number, const struct mq_page *page,
    struct mq_error *e)
{
	return mq_state_put(state, mq_key_at(MQ_KIND_PAGE, number), page,
	    sizeof(*page), e);
}

/*
 * Fill in the path to an item.  Returns 1 if the item is in the tree.  An empty
 * tree gives a depth of 0.
 */
static int
descend(struct tree_path *path, struct mq_state *state,
    const struct mq_item *item, struct mq_error *e)
{
	path->state = state;
	path->depth = 0;
	if (mq_state_get(state, root_key(), &path->root, sizeof(path->root),
		e) == -1)
		return -1;
	for (uint64_t number = path->root.page; number != NO_PAGE;) {
		struct step *const step = &path->steps[path->depth++];
		struct mq_page *const page = &step->page;

		if (load_page(state, step->number = number, page, e) == -1)
			return -1;
		if (path->depth == DEPTH_MAX || page->count == 0 ||
		    page->count > MQ_PAGE_WORDS / slot_words(page))
			return fail_lost_page(e);
		step->slot = search_page(page, item);
		if (page->height == 0)
			return step->slot < page->count &&
			    compare_items(slot_at(page, step->slot),
				item->word) == 0;
		number = slot_at(page, --step->slot)[MQ_ITEM_WORDS];
	}
	return 0;
}

static int
save_root(struct tree_path *path, struct mq_error *e)
{
	return mq_state_put(path->state, root_key(), &path->root,
	    sizeof(path->root), e);
}

/* Store a page under a free number, and set *number to that. */
static int
allocate_page(struct tree_path *path, const struct mq_page *page,
    uint64_t *number, struct mq_error *e)
{
	struct mq_page spare;

	if ((*number = path->root.spare) == NO_PAGE)
		*number = ++path->root.pages;
	else if (load_page(path->state, *number, &spare, e) == -1)
		return -1;
	else
		path->root.spare = spare.count;
	return save_page(path->state, *number, page, e);
}

static void
insert_slot(struct mq_page *page, size_t slot, const uint64_t *words)
{
	const size_t size = slot_words(page) * sizeof(uint64_t);

	memmove(slot_at(page, slot + 1), slot_at(page, slot),
	    ((size_t)page->count++ - slot) * size);
	memcpy(slot_at(page, slot), words, size);
}

/*
 * Split a full page and insert the slot given in words.  On return, words is
 * the slot that the parent needs for the new right page.  Items mostly arrive
 * in ascending order, so we split at the insertion point; but never at the very
 * end, or descending items would get a page each.
 */
static int
split_page(struct tree_path *path, struct step *step,
    uint64_t words[MQ_ITEM_WORDS + 1], struct mq_error *e)
{
	struct mq_page *const left = &step->page;
	const size_t count = (size_t)left->count;
	const size_t cut = (size_t)mq_min(mq_max(step->slot, count / 2),
	    count - count / 8);
	struct mq_page right = { count - cut, .height = left->height };

	memcpy(right.word, slot_at(left, cut),
	    (count - cut) * slot_words(left) * sizeof(uint64_t));
	left->count = cut;
	if (step->slot > cut)
		insert_slot(&right, step->slot - cut, words);
	else
		insert_slot(left, step->slot, words);
	memcpy(words, right.word, sizeof(struct mq_item));
	if (save_page(path->state, step->number, left, e) == -1)
		return -1;
	return allocate_page(path, &right, &words[MQ_ITEM_WORDS], e);
}

/* Add a new root above the old one, if any, and insert the slot in it. */
static int
add_root(struct tree_path *path, const uint64_t words[MQ_ITEM_WORDS + 1],
    struct mq_error *e)
{
	struct mq_page top = { 0 };

	if (path->root.page != NO_PAGE) {
		top.height = path->steps[0].page.height + 1;
		top.count = 1;
		top.word[MQ_ITEM_WORDS] = path->root.page;
	}
	insert_slot(&top, (size_t)top.count, words);
	return allocate_page(path, &top, &path->root.page, e);
}

/*
 * The next item after the path's end, or else the lower bound of the next leaf;
 * NULL if there is neither.
 */
static const uint64_t *
next_bound(struct tree_path *path)
{
	for (size_t level = path->depth; level > 0; level--) {
		struct step *const step = &path->steps[level - 1];
		const size_t slot = step->slot + (step->page.height > 0);

		if (slot < step->page.count)
			return slot_at(&step->page, slot);
	}
	return NULL;
}

/*
 * How many of the items, in ascending order, fit in the leaf at the path's end.
 */
static size_t
count_fitting(struct tree_path *path, const struct mq_item *items, size_t count)
{
	const uint64_t *const bound = next_bound(path);
	const size_t room = MQ_PAGE_WORDS / MQ_ITEM_WORDS -
	    (size_t)path->steps[path->depth - 1].page.count;
	size_t n = 1;

	while (n < count && n < room &&
	    compare_items(items[n - 1].word, items[n].word) < 0 &&
	    (bound == NULL || compare_items(items[n].word, bound) < 0))
		n++;
	return n;
}

int
mq_tree_add(struct mq_state *state, struct mq_item item, struct mq_error *e)
{
	return mq_tree_add_some(state, &item, 1, e);
}

int
mq_tree_add_some(struct mq_state *state, const struct mq_item *items,
    size_t count, struct mq_error *e)
{
	uint64_t words[MQ_ITEM_WORDS + 1] = { 0 };
	struct tree_path path;
	const int found = descend(&path, state, items, e);

	if (found != 0)
		return found == 1 ? 0 : -1;
	if (count > 1 && path.depth > 0 &&
	    (count = count_fitting(&path, items, count)) > 1) {
		struct step *const leaf = &path.steps[path.depth - 1];

		for (size_t i = 0; i < count; i++)
			insert_slot(&leaf->page, leaf->slot + i, items[i].word);
		return save_page(state, leaf->number, &leaf->page, e) == -1 ?
		    -1 :
		    (int)count;
	}
	memcpy(words, items, sizeof(*items));
	for (size_t level = path.depth; level > 0; level--) {
		struct step *const step = &path.steps[level - 1];

		step->slot += step->page.height > 0;
		if (step->page.count <
		    MQ_PAGE_WORDS / slot_words(&step->page)) {
			insert_slot(&step->page, step->slot, words);
			if (save_page(state, step->number, &step->page, e) ==
				-1 ||
			    (level < path.depth && save_root(&path, e) == -1))
				return -1;
			return 1;
		}
		if (split_page(&path, step, words, e) == -1)
			return -1;
	}
	return add_root(&path, words, e) == -1 || save_root(&path, e) == -1 ?
	    -1 :
	    1;
}

/* Remove count items at the path's end, freeing any pages that become empty. */
static int
remove_items(struct tree_path *path, size_t count, struct mq_error *e)
{
	for (size_t level = path->depth; level > 0; level--, count = 1) {
		struct step *const step = &path->steps[level - 1];
		struct mq_page *const page = &step->page;

		if ((page->count -= count) > 0) {
			memmove(slot_at(page, step->slot),
			    slot_at(page, step->slot + count),
			    ((size_t)page->count - step->slot) *
				slot_words(page) * sizeof(uint64_t));
			if (save_page(path->state, step->number, page, e) == -1)
				return -1;
			return level < path->depth ? save_root(path, e) : 0;
		}
		page->count = path->root.spare;
		path->root.spare = step->number;
		if (save_page(path->state, step->number, page, e) == -1)
			return -1;
	}
	path->root.page = NO_PAGE;
	return save_root(path, e);
}

int
mq_tree_remove(struct mq_state *state, struct mq_item item, struct mq_error *e)
{
	struct tree_path path;
	const int found = descend(&path, state, &item, e);

	return found == 1 && remove_items(&path, 1, e) == -1 ? -1 : found;
}

int
mq_tree_remove_below(struct mq_state *state, struct mq_item limit,
    struct mq_error *e)
{
	const struct mq_item start = { { limit.word[0] } };
	struct mq_item first;
	struct tree_path path;
	int rc;

	while ((rc = mq_tree_find(state, start, &first, e)) == 1 &&
	    compare_items(first.word, limit.word) < 0) {
		struct step *leaf;

		if ((rc = descend(&path, state, &first, e)) != 1)
			return rc == 0 ? fail_lost_page(e) : -1;
		leaf = &path.steps[path.depth - 1];
		if (remove_items(&path,
			search_page(&leaf->page, &limit) - leaf->slot, e) == -1)
			return -1;
	}
	return rc == -1 ? -1 : 0;
}

int
mq_tree_clear(struct mq_state *state, struct mq_error *e)
{
	struct root root;

	if (mq_state_get(state, root_key(), &root, sizeof(root), e) == -1)
		return -1;
	for (uint64_t number = 1; number <= root.pages; number++)
		if (mq_state_remove(state, mq_key_at(MQ_KIND_PAGE, number),
			sizeof(struct mq_page), e) == -1)
			return -1;
	return mq_state_remove(state, root_key(), sizeof(root), e);
}

int
mq_tree_room(struct mq_state *state, uint64_t *items, struct mq_error *e)
{
	struct root root;

	if (mq_state_get(state, root_key(), &root, sizeof(root), e) == -1)
		return -1;
	*items = root.pages * (MQ_PAGE_WORDS / MQ_ITEM_WORDS);
	return 0;
}

int
mq_tree_is_used(struct mq_state *state, struct mq_error *e)
{
	struct root root;

	return mq_state_get(state, root_key(), &root, sizeof(root), e) == -1 ?
	    -1 :
	    root.page != NO_PAGE;
}

/*
 * Load the leaf for items->from, and advance from to the start of the next
 * leaf.
 */
static int
next_leaf(struct mq_items *items, struct mq_error *e)
{
	struct tree_path path;

	if (descend(&path, items->state, &items->from, e) == -1)
		return -1;
	items->last_leaf = true;
	items->at = items->leaf.count = 0;
	for (size_t level = 0; level < path.depth; level++) {
		struct step *const step = &path.steps[level];

		if (step->page.height == 0) {
			items->leaf = step->page;
			items->at = step->slot;
		} else if (step->slot + 1 < step->page.count) {
			memcpy(&items->from,
			    slot_at(&step->page, step->slot + 1),
			    sizeof(items->from));
			items->last_leaf = false;
		}
	}
	return 0;
}

int
mq_items_next(struct mq_items *items, struct mq_item *item, struct mq_error *e)
{
	if (!items->started)
		items->list = items->from.word[0];
	items->started = true;
	while (items->at == items->leaf.count) {
		if (items->last_leaf ||
		    (items->list != 0 && items->from.word[0] != items->list))
			return 0;
		if (next_leaf(items, e) == -1)
			return -1;
	}
	memcpy(item, slot_at(&items->leaf, items->at), sizeof(*item));
	if (items->list != 0 && item->word[0] != items->list)
		return 0;
	items->at++;
	return 1;
}

int
mq_tree_find(struct mq_state *state, struct mq_item from, struct mq_item *item,
    struct mq_error *e)
{
	struct mq_items items = { state, .from = from };

	return mq_items_next(&items, item, e);
}
