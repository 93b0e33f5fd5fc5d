/* Rolls made at random, and what must hold of whoever they allow to be elected.
 * FAULT_SEED chooses others. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "failover/candidates.h"

#define NODES 4
#define ROLLS 100000
#define REVISION 7
#define RECORDED_LIFE 1

/* What is true of a node, whether or not it runs. */
struct node {
	struct mq_candidate candidate;
	struct mq_health health;
	bool member, running, intact, willing, claims;
};

static unsigned short chance[3];
static struct node nodes[NODES];
static struct mq_etcd_state roll;

static uint32_t
below(uint32_t bound)
{
	return (uint32_t)nrand48(chance) % bound;
}

static bool
seldom(void)
{
	return below(8) == 0;
}

static void
make_node(struct node *n, size_t number, bool founded)
{
	struct mq_candidate *const c = &n->candidate;
	struct mq_candidacy *const f = &c->candidacy;

	*c = (struct mq_candidate){ .name = { (char)('a' + number) } };
	c->learner = seldom();
	c->abstains = seldom();
	c->at_rest_for = roll.group.revision - seldom();
	f->store_id.bytes[0] = seldom();
	f->election_incarnation = seldom() ? 0 : RECORDED_LIFE + (below(4) > 0);
	f->term = below(3);
	f->end = below(3);
	f->complete = !seldom();
	f->leader_term = seldom() ? below(5) : 0;
	n->health.level = below(2) == 0 ? MQ_HEALTHY : below(MQ_FAILED + 1);
	n->health.room = below(8);
	n->member = founded && (number == 0 || below(3) > 0);
	n->running = !seldom();
	n->intact = n->member && f->election_incarnation == RECORDED_LIFE;
	n->willing = !c->learner && !c->abstains;
	n->claims = n->running && f->election_incarnation != 0 && f->complete &&
	    (founded ? n->member && f->store_id.bytes[0] == 0 : !c->learner);
}

/* Each node reads them in etcd's order, but must not depend on that. */
static void
make_roll(void)
{
	const bool founded = !seldom();
	const size_t first = below(NODES);

	roll.count = 0;
	roll.group = (struct mq_group_record){ .revision = 0 };
	if (founded)
		roll.group = (struct mq_group_record){ REVISION, 1 + below(3),
			.primary = "a" };
	for (size_t i = 0; i < NODES; i++) {
		const size_t number = (first + i) % NODES;
		struct node *const n = &nodes[number];

		make_node(n, number, founded);
		if (n->member)
			mq_in_sync_put(&roll.group, n->candidate.name,
			    RECORDED_LIFE);
		mq_etcd_state_set_health(&roll, n->candidate.name, &n->health);
		if (n->running)
			roll.nodes[roll.count++] = n->candidate;
	}
}

/* By term, then length, then willingness, then health, then name. */
static uint64_t
rank(const struct node *n)
{
	const struct mq_candidacy *const f = &n->candidate.candidacy;

	return (((f->term * 3 + f->end) * 2 + n->willing) * (MQ_FAILED + 1) +
		   MQ_FAILED - n->health.level) *
	    NODES +
	    (uint64_t)(&nodes[NODES - 1] - n);
}

static bool
is_outranked(const struct node *n)
{
	for (const struct node *o = nodes; o < nodes + NODES; o++)
		if (o->running && o->intact && o->willing &&
		    o->health.level < n->health.level)
			return true;
	return false;
}

static bool
deserves(const struct node *n)
{
	if (!n->running || !n->willing)
		return false;
	if (n->intact)
		return !is_outranked(n);
	for (const struct node *o = nodes; o < nodes + NODES; o++) {
		const bool counts = o->member ||
		    (roll.group.revision == 0 && o->running);

		if (counts &&
		    (!o->running || o->intact ||
			o->candidate.at_rest_for != roll.group.revision ||
			(o->claims && rank(o) > rank(n))))
			return false;
	}
	return n->claims;
}

/* No term is used twice, and the winner still waits for every member. */
static void
check_result(const struct mq_candidate *winner)
{
	const struct mq_group_record next = mq_candidate_next_record(&roll,
	    winner);

	assert_string_equal(next.primary, winner->name);
	assert_true(next.term > roll.group.term);
	for (const struct node *n = nodes; n < nodes + NODES; n++) {
		const struct mq_candidacy *const f = &n->candidate.candidacy;
		const struct mq_in_sync_entry *const entry =
		    mq_in_sync_find(&next, n->candidate.name);
		const bool won = strcmp(n->candidate.name, winner->name) == 0;

		assert_true(!n->running ||
		    (next.term > f->term && next.term > f->leader_term));
		assert_int_equal(entry != NULL, n->member || won);
		if (entry != NULL)
			assert_int_equal(entry->election_incarnation,
			    won ? f->election_incarnation : RECORDED_LIFE);
	}
}

static void
just_those_who_hold_everything_may_be_elected(void **state)
{
	const char *const seed = getenv("FAULT_SEED");
	size_t intact = 0, longest = 0, founders = 0;

	(void)state;
	chance[1] = seed != NULL ? (unsigned short)strtoul(seed, NULL, 10) : 1;
	print_message("# seed %u\n", chance[1]);
	for (int i = 0; i < ROLLS; i++) {
		make_roll();
		assert_int_equal(mq_candidates_incumbent(&roll) != NULL,
		    nodes[0].running && nodes[0].intact && nodes[0].willing);
		for (const struct node *n = nodes; n < nodes + NODES; n++) {
			const struct mq_candidate *const known =
			    mq_etcd_state_node(&roll, n->candidate.name);
			struct mq_error why;

			assert_int_equal(mq_candidate_may_lead(&roll, known,
					     &why),
			    deserves(n));
			if (!deserves(n))
				continue;
			check_result(known);
			++*(n->intact	  ? &intact :
				n->member ? &longest :
					    &founders);
		}
	}
	assert_true(intact > 1000 && longest > 1000 && founders > 1000);
}

static void
a_sick_primary_is_replaced_only_by_a_better_member(void **state)
{
	const struct mq_health *const primary = &nodes[0].health;
	size_t replaced[MQ_FAILED + 1] = { 0 };

	(void)state;
	for (int i = 0; i < ROLLS; i++) {
		make_roll();
		if (mq_candidates_incumbent(&roll) == NULL)
			continue;
		for (const struct node *n = nodes + 1; n < nodes + NODES; n++) {
			const bool best = n->running && n->intact &&
			    n->willing && !is_outranked(n);
			const bool overdue = seldom();

			if (!mq_candidate_may_replace(&roll,
				mq_etcd_state_node(&roll, n->candidate.name),
				false, overdue)) {
				assert_false(best &&
				    n->health.level == MQ_HEALTHY &&
				    primary->level > MQ_FULL);
				assert_false(best && overdue &&
				    n->health.level < MQ_UNSERVED &&
				    primary->level >= MQ_UNSERVED);
				continue;
			}
			assert_true(best &&
			    (n->health.level != MQ_SUSPECT || overdue) &&
			    n->health.level < primary->level);
			assert_true(primary->level != MQ_FULL ||
			    n->health.room > 2 * primary->room);
			replaced[primary->level]++;
		}
	}
	assert_true(replaced[MQ_SUSPECT] == 0 && replaced[MQ_FULL] > 0 &&
	    replaced[MQ_DAMAGED] > 0 && replaced[MQ_FAILED] > 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(just_those_who_hold_everything_may_be_elected),
		cmocka_unit_test(
		    a_sick_primary_is_replaced_only_by_a_better_member),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
