/* A slot of a leaf is an item.  A slot of any other page is the least item that
 * may lie under a child, and that child's number; the first slot takes all that
 * is below the second.  Pages are never merged, only freed once empty. */
#include "store/state/tree.h"

#include "log/error_codes.h"

#define DEPTH_MAX 12
#define NO_PAGE 0

struct root {
	uint64_t page;
	uint64_t pages; /* ever used; they are numbered from 1 */
	uint64_t spare; /* the first free one, whose count is the next */
};

/* The way from the root to where an item is or would be. */
struct path {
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
width(const struct mq_page *page)
{
	return MQ_ITEM_WORDS + (page->height > 0);
}

static uint64_t *
slot_at(struct mq_page *page, size_t slot)
{
	return page->word + slot * width(page);
}

static int
compare(const uint64_t *a, const uint64_t *b)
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

	return compare(a->word, b->word);
}

/* How many slots are below the item; or, above a leaf, not above it. */
static size_t
rank(struct mq_page *page, const struct mq_item *item)
{
	size_t low = page->height > 0, high = (size_t)page->count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (compare(slot_at(page, middle), item->word) <
		    (page->height > 0))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int
broken(struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_TABLE, "the state table has lost a page");
}

static int
load(struct mq_state *state, uint64_t number, struct mq_page *page,
    struct mq_error *e)
{
	const int found = mq_state_get(state, mq_key_at(MQ_KIND_PAGE, number),
	    page, sizeof(*page), e);

	return found == 0 ? broken(e) : found;
}

static int
save(struct mq_state *state, uint64_t number, const struct mq_page *page,
    struct mq_error *e)
{
	return mq_state_put(state, mq_key_at(MQ_KIND_PAGE, number), page,
	    sizeof(*page), e);
}

/* Returns 1 if the leaf has the item.  An empty tree leaves a depth of 0. */
static int
descend(struct path *path, struct mq_state *state, const struct mq_item *item,
    struct mq_error *e)
{
	path->state = state;
	path->depth = 0;
	if (mq_state_get(state, root_key(), &path->root, sizeof(path->root),
		e) == -1)
		return -1;
	for (uint64_t number = path->root.page; number != NO_PAGE;) {
		struct step *const step = &path->steps[path->depth++];
		struct mq_page *const page = &step->page;

		if (load(state, step->number = number, page, e) == -1)
			return -1;
		if (path->depth == DEPTH_MAX || page->count == 0 ||
		    page->count > MQ_PAGE_WORDS / width(page))
			return broken(e);
		step->slot = rank(page, item);
		if (page->height == 0)
			return step->slot < page->count &&
			    compare(slot_at(page, step->slot), item->word) == 0;
		number = slot_at(page, --step->slot)[MQ_ITEM_WORDS];
	}
	return 0;
}

static int
save_root(struct path *path, struct mq_error *e)
{
	return mq_state_put(path->state, root_key(), &path->root,
	    sizeof(path->root), e);
}

/* Save a new page, and set *number. */
static int
allocate(struct path *path, const struct mq_page *page, uint64_t *number,
    struct mq_error *e)
{
	struct mq_page spare;

	if ((*number = path->root.spare) == NO_PAGE)
		*number = ++path->root.pages;
	else if (load(path->state, *number, &spare, e) == -1)
		return -1;
	else
		path->root.spare = spare.count;
	return save(path->state, *number, page, e);
}

static void
insert(struct mq_page *page, size_t slot, const uint64_t *words)
{
	const size_t size = width(page) * sizeof(uint64_t);

	memmove(slot_at(page, slot + 1), slot_at(page, slot),
	    ((size_t)page->count++ - slot) * size);
	memcpy(slot_at(page, slot), words, size);
}

/* Put the slot in a full page, and leave in words the slot for its new
 * neighbour.  Items mostly come in rising order, so the cut follows them; but
 * not to the end, or falling ones would each get a page. */
static int
split(struct path *path, struct step *step, uint64_t words[MQ_ITEM_WORDS + 1],
    struct mq_error *e)
{
	struct mq_page *const left = &step->page;
	const size_t count = (size_t)left->count;
	const size_t cut = (size_t)mq_min(mq_max(step->slot, count / 2),
	    count - count / 8);
	struct mq_page right = { count - cut, .height = left->height };

	memcpy(right.word, slot_at(left, cut),
	    (count - cut) * width(left) * sizeof(uint64_t));
	left->count = cut;
	if (step->slot > cut)
		insert(&right, step->slot - cut, words);
	else
		insert(left, step->slot, words);
	memcpy(words, right.word, sizeof(struct mq_item));
	if (save(path->state, step->number, left, e) == -1)
		return -1;
	return allocate(path, &right, &words[MQ_ITEM_WORDS], e);
}

/* A new root, over the old one if there was one. */
static int
grow(struct path *path, const uint64_t words[MQ_ITEM_WORDS + 1],
    struct mq_error *e)
{
	struct mq_page top = { 0 };

	if (path->root.page != NO_PAGE) {
		top.height = path->steps[0].page.height + 1;
		top.count = 1;
		top.word[MQ_ITEM_WORDS] = path->root.page;
	}
	insert(&top, (size_t)top.count, words);
	return allocate(path, &top, &path->root.page, e);
}

/* The least item, or bound of a later leaf, after where the path ends. */
static const uint64_t *
next_bound(struct path *path)
{
	for (size_t level = path->depth; level > 0; level--) {
		struct step *const step = &path->steps[level - 1];
		const size_t slot = step->slot + (step->page.height > 0);

		if (slot < step->page.count)
			return slot_at(&step->page, slot);
	}
	return NULL;
}

/* How many of the items rise, and fit in the leaf where the path ends. */
static size_t
count_fitting(struct path *path, const struct mq_item *items, size_t count)
{
	const uint64_t *const bound = next_bound(path);
	const size_t room = MQ_PAGE_WORDS / MQ_ITEM_WORDS -
	    (size_t)path->steps[path->depth - 1].page.count;
	size_t n = 1;

	while (n < count && n < room &&
	    compare(items[n - 1].word, items[n].word) < 0 &&
	    (bound == NULL || compare(items[n].word, bound) < 0))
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
	struct path path;
	const int found = descend(&path, state, items, e);

	if (found != 0)
		return found == 1 ? 0 : -1;
	if (count > 1 && path.depth > 0 &&
	    (count = count_fitting(&path, items, count)) > 1) {
		struct step *const leaf = &path.steps[path.depth - 1];

		for (size_t i = 0; i < count; i++)
			insert(&leaf->page, leaf->slot + i, items[i].word);
		return save(state, leaf->number, &leaf->page, e) == -1 ?
		    -1 :
		    (int)count;
	}
	memcpy(words, items, sizeof(*items));
	for (size_t level = path.depth; level > 0; level--) {
		struct step *const step = &path.steps[level - 1];

		step->slot += step->page.height > 0;
		if (step->page.count < MQ_PAGE_WORDS / width(&step->page)) {
			insert(&step->page, step->slot, words);
			if (save(state, step->number, &step->page, e) == -1 ||
			    (level < path.depth && save_root(&path, e) == -1))
				return -1;
			return 1;
		}
		if (split(&path, step, words, e) == -1)
			return -1;
	}
	return grow(&path, words, e) == -1 || save_root(&path, e) == -1 ? -1 :
									  1;
}

/* Take so many items out of the leaf, from where the path ends. */
static int
remove_items(struct path *path, size_t count, struct mq_error *e)
{
	for (size_t level = path->depth; level > 0; level--, count = 1) {
		struct step *const step = &path->steps[level - 1];
		struct mq_page *const page = &step->page;

		if ((page->count -= count) > 0) {
			memmove(slot_at(page, step->slot),
			    slot_at(page, step->slot + count),
			    ((size_t)page->count - step->slot) * width(page) *
				sizeof(uint64_t));
			if (save(path->state, step->number, page, e) == -1)
				return -1;
			return level < path->depth ? save_root(path, e) : 0;
		}
		page->count = path->root.spare;
		path->root.spare = step->number;
		if (save(path->state, step->number, page, e) == -1)
			return -1;
	}
	path->root.page = NO_PAGE;
	return save_root(path, e);
}

int
mq_tree_remove(struct mq_state *state, struct mq_item item, struct mq_error *e)
{
	struct path path;
	const int found = descend(&path, state, &item, e);

	return found == 1 && remove_items(&path, 1, e) == -1 ? -1 : found;
}

int
mq_tree_remove_below(struct mq_state *state, struct mq_item limit,
    struct mq_error *e)
{
	const struct mq_item start = { { limit.word[0] } };
	struct mq_item first;
	struct path path;
	int rc;

	while ((rc = mq_tree_find(state, start, &first, e)) == 1 &&
	    compare(first.word, limit.word) < 0) {
		struct step *leaf;

		if ((rc = descend(&path, state, &first, e)) != 1)
			return rc == 0 ? broken(e) : -1;
		leaf = &path.steps[path.depth - 1];
		if (remove_items(&path, rank(&leaf->page, &limit) - leaf->slot,
			e) == -1)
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

/* Take the leaf of items->from, and move that on to where the next begins. */
static int
next_leaf(struct mq_items *items, struct mq_error *e)
{
	struct path path;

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
