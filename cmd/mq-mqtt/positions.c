#include "positions.h"

#define COUNT(marks) MQ_BUF_COUNT(marks, struct mq_bookmark)
#define ITEM(marks, i) (&MQ_BUF_ITEMS(marks, struct mq_bookmark)[i])

static bool
is_before(const struct mq_bookmark *a, const struct mq_bookmark *b)
{
	return a->position != b->position ? a->position < b->position :
					    a->offset < b->offset;
}

bool
marks_passed(const struct mq_buf *marks, const struct mq_bookmark *place)
{
	const struct mq_bookmark *const mark = mq_bookmark_find(marks,
	    place->store);

	return mark != NULL && is_before(place, mark);
}

bool
marks_reached(const struct mq_buf *marks, const struct mq_buf *goal)
{
	for (size_t i = 0; i < COUNT(goal); i++) {
		const struct mq_bookmark *const mark = mq_bookmark_find(marks,
		    ITEM(goal, i)->store);

		if (mark == NULL || is_before(mark, ITEM(goal, i)))
			return false;
	}
	return true;
}

static void
move(struct mq_buf *marks, const struct mq_bookmark *place, bool on)
{
	struct mq_bookmark *const mark = mq_bookmark_find(marks, place->store);

	if (mark == NULL)
		mq_buf_add(marks, place, sizeof(*place));
	else if (is_before(mark, place) == on)
		*mark = *place;
}

void
marks_raise(struct mq_buf *marks, const struct mq_bookmark *place)
{
	move(marks, place, true);
}

void
marks_lower(struct mq_buf *marks, const struct mq_bookmark *place)
{
	move(marks, place, false);
}

void
marks_raise_all(struct mq_buf *marks, const struct mq_buf *to)
{
	for (size_t i = 0; i < COUNT(to); i++)
		marks_raise(marks, ITEM(to, i));
}

void
marks_pass(struct mq_buf *marks, const struct mq_bookmark *place)
{
	struct mq_bookmark after = *place;

	after.offset++;
	marks_raise(marks, &after);
}

void
marks_encode(const struct mq_buf *marks, struct mq_buf *out)
{
	mq_buf_add_varint(out, COUNT(marks));
	for (size_t i = 0; i < COUNT(marks); i++) {
		mq_buf_add_varint(out, ITEM(marks, i)->store);
		mq_bookmark_encode(ITEM(marks, i), out);
	}
	out->failed |= marks->failed;
}

void
marks_decode(struct mq_decoder *d, struct mq_buf *marks)
{
	mq_buf_clear(marks);
	for (uint64_t left = mq_take_varint(d); left > 0 && !d->bad; left--) {
		struct mq_bookmark mark = { .store = (uint32_t)mq_take_up_to(d,
						UINT32_MAX) };

		mq_bookmark_decode(d, &mark);
		marks_raise(marks, &mark);
	}
	d->bad |= marks->failed;
}
