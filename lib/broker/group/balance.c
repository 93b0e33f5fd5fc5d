#include "broker/group/balance.h"

#include <errno.h>
#include <stdlib.h>

struct tally {
	size_t load;	/* queues to which the member is heir */
	size_t untried; /* the plan up to here may hold one it can give away */
};

struct scales {
	const struct mq_roster *roster;
	uint32_t members;
	struct tally *tallies;
	struct mq_allotment *plan;
	size_t queues;
};

static int
queue_order(const void *key, const void *item)
{
	const struct mq_queue_id *const a = key;
	const struct mq_allotment *const b = item;
	const int order = mq_order(a->generation, b->queue.generation);

	return order != 0 ? order : mq_order(a->number, b->queue.number);
}

struct mq_allotment *
mq_allotment_of(const struct mq_buf *plan, struct mq_queue_id queue)
{
	return mq_buf_find(plan, sizeof(struct mq_allotment), queue_order,
	    &queue);
}

/* In order, and each once however many want it. */
static int
list_queues(const struct mq_roster *roster, struct mq_buf *plan,
    struct mq_error *e)
{
	struct mq_allotment next = { { 0, 0 }, MQ_NOBODY, MQ_NOBODY, false };
	struct mq_buf all = { 0 };
	int rc;

	for (size_t i = 0; i < mq_roster_size(roster); i++)
		mq_buf_add_bytes(&all,
		    mq_buf_bytes(&mq_roster_member(roster, i)->wants));
	rc = mq_spans_sort(&all, e);
	mq_buf_clear(plan);
	for (size_t i = 0; i < MQ_BUF_COUNT(&all, struct mq_span); i++) {
		const struct mq_span span = MQ_BUF_ITEMS(&all,
		    struct mq_span)[i];

		if (next.queue.generation != span.generation ||
		    next.queue.number < span.first)
			next.queue = (struct mq_queue_id){ span.generation,
				span.first };
		for (; next.queue.number < span.first + span.count;
		     next.queue.number++)
			mq_buf_add(plan, &next, sizeof(next));
	}
	mq_buf_free(&all);
	return rc == -1 ? -1 : mq_buf_check(plan, e);
}

static bool
wants(const struct scales *s, uint32_t member, struct mq_queue_id queue)
{
	return mq_spans_hold(&mq_roster_member(s->roster, member)->wants,
	    queue);
}

static void
allot(const struct scales *s, struct mq_allotment *allotment, uint32_t member)
{
	if (allotment->heir != MQ_NOBODY)
		s->tallies[allotment->heir].load--;
	allotment->heir = member;
	s->tallies[member].load++;
}

static void
keep(const struct scales *s, struct mq_allotment *allotment)
{
	for (uint32_t i = 0; i < s->members; i++) {
		if (!mq_spans_hold(&mq_roster_member(s->roster, i)->owns,
			allotment->queue))
			continue;
		allotment->owner = i;
		if (!allotment->dealt && wants(s, i, allotment->queue))
			allot(s, allotment, i);
		return;
	}
}

/* Fill players with the members that read the topic as a spread one, by id, and
 * return how many. */
static uint32_t
seat_players(const struct scales *s, uint64_t generation, uint32_t *players,
    uint64_t *turn)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < s->members; i++) {
		const struct mq_member *const member =
		    mq_roster_member(s->roster, i);
		const struct mq_deal *const deals = MQ_BUF_ITEMS(&member->deals,
		    struct mq_deal);
		size_t j = 0;
		uint32_t at = count;

		while (j < MQ_BUF_COUNT(&member->deals, *deals) &&
		    deals[j].generation != generation)
			j++;
		if (j == MQ_BUF_COUNT(&member->deals, *deals))
			continue;
		*turn = deals[j].turn;
		for (; at > 0 &&
		     mq_roster_member(s->roster, players[at - 1])->id >
			 member->id;
		     at--)
			players[at] = players[at - 1];
		players[at] = i;
		count++;
	}
	return count;
}

/* A queue that is dealt to one who does not want it goes to the next who does.
 */
static void
deal(const struct scales *s, uint32_t *players)
{
	uint32_t count = 0;
	uint64_t turn = 0;

	for (size_t i = 0; i < s->queues; i++) {
		struct mq_allotment *const allotment = &s->plan[i];
		const struct mq_queue_id queue = allotment->queue;

		if (i == 0 ||
		    queue.generation != s->plan[i - 1].queue.generation)
			count = seat_players(s, queue.generation, players,
			    &turn);
		for (uint32_t j = 0; j < count && !allotment->dealt; j++) {
			const uint32_t player =
			    players[(turn + queue.number + j) % count];

			if ((allotment->dealt = wants(s, player, queue)))
				allotment->heir = player;
		}
	}
}

/* Give the queue to the least loaded that wants it, if its load is below the
 * bound; and say whether there was one. */
static bool
offer(const struct scales *s, struct mq_allotment *allotment, size_t bound)
{
	uint32_t least = MQ_NOBODY;

	for (uint32_t i = 0; i < s->members; i++) {
		if (s->tallies[i].load < bound &&
		    wants(s, i, allotment->queue)) {
			least = i;
			bound = s->tallies[i].load;
		}
	}
	if (least != MQ_NOBODY)
		allot(s, allotment, least);
	return least != MQ_NOBODY;
}

/* Of those with queues left to try; in a tie, the latest. */
static uint32_t
busiest(const struct scales *s)
{
	uint32_t most = MQ_NOBODY;
	size_t load = 2;

	for (uint32_t i = 0; i < s->members; i++) {
		if (s->tallies[i].untried > 0 && s->tallies[i].load >= load) {
			most = i;
			load = s->tallies[i].load;
		}
	}
	return most;
}

/* One pass over each member's queues, and whether any moved.  Taking always
 * from the busiest spares a member giving up one queue only to get another. */
static bool
level(const struct scales *s)
{
	bool moved = false;
	uint32_t giver;

	for (uint32_t i = 0; i < s->members; i++)
		s->tallies[i].untried = s->queues;
	while ((giver = busiest(s)) != MQ_NOBODY) {
		struct tally *const tally = &s->tallies[giver];
		bool given = false;

		while (!given && tally->untried > 0) {
			struct mq_allotment *const allotment =
			    &s->plan[--tally->untried];

			given = allotment->heir == giver && !allotment->dealt &&
			    offer(s, allotment, tally->load - 1);
		}
		moved |= given;
	}
	return moved;
}

int
mq_balance(const struct mq_roster *roster, struct mq_buf *plan,
    struct mq_error *e)
{
	struct scales s = { roster,
		.members = (uint32_t)mq_roster_size(roster) };
	uint32_t *players;

	if (list_queues(roster, plan, e) == -1)
		return -1;
	if (s.members == 0)
		return 0;
	if ((s.tallies = calloc(s.members, sizeof(*s.tallies))) == NULL ||
	    (players = calloc(s.members, sizeof(*players))) == NULL) {
		free(s.tallies);
		return mq_fail(e, ENOMEM, "balance group %s", roster->group);
	}
	s.plan = MQ_BUF_ITEMS(plan, struct mq_allotment);
	s.queues = MQ_BUF_COUNT(plan, struct mq_allotment);
	deal(&s, players);
	free(players);
	for (size_t i = 0; i < s.queues; i++)
		keep(&s, &s.plan[i]);
	for (size_t i = 0; i < s.queues; i++)
		if (s.plan[i].heir == MQ_NOBODY)
			(void)offer(&s, &s.plan[i], SIZE_MAX);
	/* It ends, as each move lowers the sum of the loads' squares. */
	while (level(&s))
		continue;
	free(s.tallies);
	return 0;
}
