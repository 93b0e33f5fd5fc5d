#include "broker/group/balance.h"

#include <errno.h>
#include <stdlib.h>

struct member_load {
	size_t load; /* queues assigned to the member */
	/* The plan's entries before this index may include one that it can give
	 * away. */
	size_t untried;
};

struct balancer {
	const struct mq_members *member_list;
	uint32_t members;
	struct member_load *loads;
	struct mq_assignment *plan;
	size_t queues;
};

static int
queue_order(const void *key, const void *item)
{
	const struct mq_queue_id *const a = key;
	const struct mq_assignment *const b = item;
	const int order = mq_order(a->generation, b->queue.generation);

	return order != 0 ? order : mq_order(a->number, b->queue.number);
}

struct mq_assignment *
mq_assignment_find(const struct mq_buf *plan, struct mq_queue_id queue)
{
	return mq_buf_find(plan, sizeof(struct mq_assignment), queue_order,
	    &queue);
}

/* Fill the plan with every queue that some member wants, sorted, each once. */
static int
list_queues(const struct mq_members *member_list, struct mq_buf *plan,
    struct mq_error *e)
{
	struct mq_assignment next = { { 0, 0 }, MQ_NOBODY, MQ_NOBODY, false };
	struct mq_buf all = { 0 };
	int rc;

	for (size_t i = 0; i < mq_members_count(member_list); i++)
		mq_buf_add_bytes(&all,
		    mq_buf_bytes(&mq_members_at(member_list, i)->wants));
	rc = mq_queue_ranges_sort(&all, e);
	mq_buf_clear(plan);
	for (size_t i = 0; i < MQ_BUF_COUNT(&all, struct mq_queue_range); i++) {
		const struct mq_queue_range range = MQ_BUF_ITEMS(&all,
		    struct mq_queue_range)[i];

		if (next.queue.generation != range.generation ||
		    next.queue.number < range.first)
			next.queue = (struct mq_queue_id){ range.generation,
				range.first };
		for (; next.queue.number < range.first + range.count;
		     next.queue.number++)
			mq_buf_add(plan, &next, sizeof(next));
	}
	mq_buf_free(&all);
	return rc == -1 ? -1 : mq_buf_check(plan, e);
}

static bool
wants(const struct balancer *s, uint32_t member, struct mq_queue_id queue)
{
	return mq_queue_ranges_contain(&mq_members_at(s->member_list, member)
					    ->wants,
	    queue);
}

static void
assign(const struct balancer *s, struct mq_assignment *assignment,
    uint32_t member)
{
	if (assignment->assignee != MQ_NOBODY)
		s->loads[assignment->assignee].load--;
	assignment->assignee = member;
	s->loads[member].load++;
}

static void
keep_with_owner(const struct balancer *s, struct mq_assignment *assignment)
{
	for (uint32_t i = 0; i < s->members; i++) {
		if (!mq_queue_ranges_contain(&mq_members_at(s->member_list, i)
						  ->owns,
			assignment->queue))
			continue;
		assignment->owner = i;
		if (!assignment->round_robin && wants(s, i, assignment->queue))
			assign(s, assignment, i);
		return;
	}
}

/* Fill readers with the members that read the topic as a spread topic, sorted
 * by id, and return their number.  Sets *turn to the topic's starting point. */
static uint32_t
list_readers(const struct balancer *s, uint64_t generation, uint32_t *readers,
    uint64_t *turn)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < s->members; i++) {
		const struct mq_member *const member =
		    mq_members_at(s->member_list, i);
		const struct mq_spread_topic *const spread_topics =
		    MQ_BUF_ITEMS(&member->spread_topics,
			struct mq_spread_topic);
		size_t j = 0;
		uint32_t at = count;

		while (j <
			MQ_BUF_COUNT(&member->spread_topics, *spread_topics) &&
		    spread_topics[j].generation != generation)
			j++;
		if (j == MQ_BUF_COUNT(&member->spread_topics, *spread_topics))
			continue;
		*turn = spread_topics[j].turn;
		for (; at > 0 &&
		     mq_members_at(s->member_list, readers[at - 1])->id >
			 member->id;
		     at--)
			readers[at] = readers[at - 1];
		readers[at] = i;
		count++;
	}
	return count;
}

/* Assign the queues of spread topics round-robin.  If a member does not want
 * its queue, the next member that does gets it. */
static void
assign_round_robin(const struct balancer *s, uint32_t *readers)
{
	uint32_t count = 0;
	uint64_t turn = 0;

	for (size_t i = 0; i < s->queues; i++) {
		struct mq_assignment *const assignment = &s->plan[i];
		const struct mq_queue_id queue = assignment->queue;

		if (i == 0 ||
		    queue.generation != s->plan[i - 1].queue.generation)
			count = list_readers(s, queue.generation, readers,
			    &turn);
		for (uint32_t j = 0; j < count && !assignment->round_robin;
		     j++) {
			const uint32_t reader =
			    readers[(turn + queue.number + j) % count];

			if ((assignment->round_robin = wants(s, reader, queue)))
				assignment->assignee = reader;
		}
	}
}

/* Assign the queue to the least loaded member that wants it, if that member's
 * load is below bound.  Returns whether it did. */
static bool
assign_to_least_loaded(const struct balancer *s,
    struct mq_assignment *assignment, size_t bound)
{
	uint32_t least = MQ_NOBODY;

	for (uint32_t i = 0; i < s->members; i++) {
		if (s->loads[i].load < bound &&
		    wants(s, i, assignment->queue)) {
			least = i;
			bound = s->loads[i].load;
		}
	}
	if (least != MQ_NOBODY)
		assign(s, assignment, least);
	return least != MQ_NOBODY;
}

/* Returns the busiest member that has at least two queues and some left to try,
 * or MQ_NOBODY.  A tie goes to the member that joined last. */
static uint32_t
busiest(const struct balancer *s)
{
	uint32_t most = MQ_NOBODY;
	size_t load = 2;

	for (uint32_t i = 0; i < s->members; i++) {
		if (s->loads[i].untried > 0 && s->loads[i].load >= load) {
			most = i;
			load = s->loads[i].load;
		}
	}
	return most;
}

/* Make one pass over each member's queues, moving them to less loaded members.
 * Returns whether any moved.  Always taking from the busiest member avoids
 * making a member give up one queue only to receive another. */
static bool
even_out(const struct balancer *s)
{
	bool moved = false;
	uint32_t giver;

	for (uint32_t i = 0; i < s->members; i++)
		s->loads[i].untried = s->queues;
	while ((giver = busiest(s)) != MQ_NOBODY) {
		struct member_load *const member_load = &s->loads[giver];
		bool given = false;

		while (!given && member_load->untried > 0) {
			struct mq_assignment *const assignment =
			    &s->plan[--member_load->untried];

			given = assignment->assignee == giver &&
			    !assignment->round_robin &&
			    assign_to_least_loaded(s, assignment,
				member_load->load - 1);
		}
		moved |= given;
	}
	return moved;
}

int
mq_balance(const struct mq_members *member_list, struct mq_buf *plan,
    struct mq_error *e)
{
	struct balancer s = { member_list,
		.members = (uint32_t)mq_members_count(member_list) };
	uint32_t *readers;

	if (list_queues(member_list, plan, e) == -1)
		return -1;
	if (s.members == 0)
		return 0;
	if ((s.loads = calloc(s.members, sizeof(*s.loads))) == NULL ||
	    (readers = calloc(s.members, sizeof(*readers))) == NULL) {
		free(s.loads);
		return mq_fail(e, ENOMEM, "balance group %s",
		    member_list->group);
	}
	s.plan = MQ_BUF_ITEMS(plan, struct mq_assignment);
	s.queues = MQ_BUF_COUNT(plan, struct mq_assignment);
	assign_round_robin(&s, readers);
	free(readers);
	for (size_t i = 0; i < s.queues; i++)
		keep_with_owner(&s, &s.plan[i]);
	for (size_t i = 0; i < s.queues; i++)
		if (s.plan[i].assignee == MQ_NOBODY)
			(void)assign_to_least_loaded(&s, &s.plan[i], SIZE_MAX);
	/* This loop ends, because each move lowers the sum of the squares of
	 * the loads. */
	while (even_out(&s))
		continue;
	free(s.loads);
	return 0;
}
