/* A few stores are written to, rebooted, copied, promoted and made to follow at
 * random.  The model keeps every frame, and so knows what the epochs can only
 * imply.  FAULT_SEED chooses other steps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "broker/replica/divergence.h"

#define STORES 4
#define STEPS 40 /* each adds two frames at most */
#define HISTORIES 3000

enum kind {
	DATA,
	EPOCH,
	PROMOTION
};

/* A frame is one byte long.  No two that were written apart are alike. */
struct frame {
	enum kind kind;
	uint32_t serial;
};

struct store {
	struct frame log[2 * STEPS];
	size_t end;
	uint8_t lineage;
	bool replica, resting;
};

static unsigned short chance[3];
static uint32_t serials;
static size_t verdicts[MQ_FORKED + 1];

static uint32_t
below(size_t bound)
{
	return (uint32_t)((size_t)nrand48(chance) % bound);
}

static void
add(struct store *s, enum kind kind)
{
	s->log[s->end++] = (struct frame){ kind, ++serials };
	s->resting = false;
}

static void
describe(const struct store *s, struct mq_description *d)
{
	*d = (struct mq_description){ .store_id.bytes = { s->lineage },
		.replica = s->replica,
		.resting = s->resting,
		.end = s->end };
	for (size_t at = 0; at < s->end; at++) {
		struct mq_epoch epoch = { .position = at };

		if (s->log[at].kind == DATA)
			continue;
		epoch.number = ++d->epoch;
		epoch.term = d->term += s->log[at].kind == PROMOTION;
		mq_le_put(epoch.id.bytes, s->log[at].serial, 4);
		mq_buf_add(&d->epochs, &epoch, sizeof(epoch));
	}
}

static enum mq_divergence
judge(const struct store *source, const struct store *target, uint64_t *fork)
{
	struct mq_description from, to;
	enum mq_divergence verdict;

	describe(source, &from);
	describe(target, &to);
	verdict = mq_divergence_of(&from, &to, fork);
	mq_description_free(&from);
	mq_description_free(&to);
	return verdict;
}

static size_t
common_frames(const struct store *a, const struct store *b)
{
	size_t at = 0;

	while (at < a->end && at < b->end &&
	    a->log[at].serial == b->log[at].serial)
		at++;
	return at;
}

static bool
is_promoted_since(const struct store *s, size_t fork)
{
	for (size_t at = fork; at < s->end; at++)
		if (s->log[at].kind == PROMOTION)
			return true;
	return false;
}

/* Neither has been promoted since they parted. */
static void
check_equals(const struct store *source, const struct store *target,
    size_t fork, enum mq_divergence verdict)
{
	const bool loses = target->end > fork;

	if (!target->replica && (loses || !target->resting || source->replica))
		assert_int_equal(verdict, MQ_STILL_PRIMARY);
	else if (!target->replica) /* made with cp, or rebooted */
		assert_int_equal(verdict,
		    source->resting && source->end == fork ? MQ_STILL_PRIMARY :
							     MQ_FOLLOWS);
	else if (!loses)
		assert_int_equal(verdict, MQ_FOLLOWS);
	else if (source->end == fork)
		assert_int_equal(verdict, MQ_AHEAD);
	else if (source->log[fork].kind == DATA)
		assert_int_equal(verdict, MQ_FORKED);
	else if (!source->replica) /* it has gone on without a lost tail */
		assert_int_equal(verdict, MQ_FOLLOWS);
	else
		assert_true(verdict == MQ_FOLLOWS || verdict == MQ_FORKED);
}

static void
check_pair(const struct store *source, const struct store *target)
{
	const size_t fork = common_frames(source, target);
	uint64_t found;
	const enum mq_divergence verdict = judge(source, target, &found);

	verdicts[verdict]++;
	assert_int_equal(found, fork);
	if (target->end == 0)
		assert_int_equal(verdict, MQ_FOLLOWS);
	else if (source->lineage != target->lineage)
		assert_int_equal(verdict, MQ_FOREIGN);
	else if (!is_promoted_since(target, fork) &&
	    !is_promoted_since(source, fork))
		check_equals(source, target, fork, verdict);
	else if (!is_promoted_since(target, fork))
		assert_int_equal(verdict, MQ_FOLLOWS);
	else if (is_promoted_since(source, fork))
		assert_int_equal(verdict, MQ_BOTH_PROMOTED);
	else if (source->replica && target->replica && source->end == fork)
		assert_int_equal(verdict, MQ_AHEAD); /* it may yet catch up */
	else
		assert_int_equal(verdict, MQ_NEWER);

	/* Whichever way round they are named, at most one gives way. */
	if (verdict == MQ_FOLLOWS && target->end > fork && source->end > fork)
		assert_int_not_equal(judge(target, source, &found), MQ_FOLLOWS);
}

/* The copy may be cut short anywhere. */
static void
follow(const struct store *source, struct store *target, bool demote)
{
	uint64_t fork;
	const enum mq_divergence verdict = judge(source, target, &fork);

	if (verdict != MQ_FOLLOWS &&
	    (!demote || verdict == MQ_FOREIGN || verdict == MQ_NEWER))
		return;
	*target = *source;
	target->replica = target->resting = true;
	if (below(2) == 0)
		target->end -= below(source->end - fork + 1);
}

static void
take_step(struct store *s, const struct store *other)
{
	const uint32_t choice = below(20);

	if (choice < 8 && !s->replica) {
		if (s->resting)
			add(s, EPOCH);
		add(s, DATA);
	} else if (choice < 14 && s != other) {
		follow(other, s, below(4) == 0);
	} else if (choice == 14) {
		add(s, PROMOTION);
		s->replica = false;
	} else if (choice == 15 && s != other) { /* cp -a */
		*s = *other;
		s->resting = true;
	} else if (choice > 15) { /* a reboot; a promotion is on the disk */
		for (uint32_t lost = below(3); lost > 0 && s->end > 0 &&
		     (s->replica || s->log[s->end - 1].kind != PROMOTION);
		     lost--)
			s->end--;
		s->resting = true;
	}
}

static void
verdicts_agree_with_a_model(void **unused)
{
	const char *const given = getenv("FAULT_SEED");
	const unsigned long seed = given != NULL ? strtoul(given, NULL, 10) : 1;

	(void)unused;
	print_message("# FAULT_SEED=%lu\n", seed);
	chance[1] = (unsigned short)seed;
	chance[2] = (unsigned short)(seed >> 16);
	for (int history = 0; history < HISTORIES; history++) {
		struct store stores[STORES];

		for (uint8_t i = 0; i < STORES; i++)
			stores[i] = (struct store){ .lineage = i,
				.resting = true };
		for (int step = 0; step < STEPS; step++) {
			struct store *const s = &stores[below(STORES)];

			take_step(s, &stores[below(STORES)]);
			for (size_t i = 0; i < STORES; i++)
				if (s != &stores[i]) {
					check_pair(s, &stores[i]);
					check_pair(&stores[i], s);
				}
		}
	}
	for (size_t i = 0; i < MQ_COUNT(verdicts); i++)
		assert_true(verdicts[i] > 100);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(verdicts_agree_with_a_model),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
