#include "positions.h"

#define COUNT(positions) MQ_BUF_COUNT(positions, struct mq_bookmark)
#define ITEM(positions, i) (&MQ_BUF_ITEMS(positions, struct mq_bookmark)[i])

static bool
is_before(const struct mq_bookmark *a, const struct mq_bookmark *b)
{
	return a->position != b->position ? a->position < b->position :
					    a->offset < b->offset;
}

bool
positions_passed(const struct mq_buf *positions,
    const struct mq_bookmark *place)
{
	const struct mq_bookmark *const bookmark = mq_bookmark_find(positions,
	    place->store);

	return bookmark != NULL && is_before(place, bookmark);
}

bool
positions_reached(const struct mq_buf *positions, const struct mq_buf *goal)
{
	for (size_t i = 0; i < COUNT(goal); i++) {
		const struct mq_bookmark *const bookmark =
		    mq_bookmark_find(positions, ITEM(goal, i)->store);

		if (bookmark == NULL || is_before(bookmark, ITEM(goal, i)))
			return false;
	}
	return true;
}

static void
move_position(struct mq_buf *positions, const struct mq_bookmark *place,
    bool forward)
{
	struct mq_bookmark *const bookmark = mq_bookmark_find(positions,
	    place->store);

	if (bookmark == NULL)
		mq_buf_add(positions, place, sizeof(*place));
	else if (is_before(bookmark, place) == forward)
		*bookmark = *place;
}

void
positions_advance(struct mq_buf *positions, const struct mq_bookmark *place)
{
	move_position(positions, place, true);
}

void
positions_lower(struct mq_buf *positions, const struct mq_bookmark *place)
{
	move_position(positions, place, false);
}

void
positions_advance_all(struct mq_buf *positions, const struct mq_buf *to)
{
	for (size_t i = 0; i < COUNT(to); i++)
		positions_advance(positions, ITEM(to, i));
}

void
positions_advance_past(struct mq_buf *positions,
    const struct mq_bookmark *place)
{
	struct mq_bookmark after = *place;

	after.offset++;
	positions_advance(positions, &after);
}

bool
positions_are_single(const struct mq_buf *positions)
{
	return COUNT(positions) == 1;
}

void
positions_encode(const struct mq_buf *positions, struct mq_buf *out)
{
	mq_buf_add_varint(out, COUNT(positions));
	for (size_t i = 0; i < COUNT(positions); i++) {
		mq_buf_add_varint(out, ITEM(positions, i)->store);
		mq_bookmark_encode(ITEM(positions, i), out);
	}
	out->failed |= positions->failed;
}

void
positions_decode(struct mq_decoder *d, struct mq_buf *positions)
{
	mq_buf_clear(positions);
	for (uint64_t left = mq_decode_varint(d); left > 0 && !d->bad; left--) {
		struct mq_bookmark bookmark = {
			.store = (uint32_t)mq_decode_up_to(d, UINT32_MAX)
		};

		mq_bookmark_decode(d, &bookmark);
		positions_advance(positions, &bookmark);
	}
	d->bad |= positions->failed;
}
