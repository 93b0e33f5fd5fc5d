/* A name server's table and a client's merging: the cases that take hours, many
 * brokers or a lying server to reach with the programs. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "../../cmd/mq-names/registry.h"
#include "cluster/route/routes_internal.h"

#define DAY (24 * 3600 * MQ_SECOND)

static struct mq_registry *one, *other;
static struct mq_route_table known, answers[2];
static int64_t now_us;
static struct mq_error e;

static int
set_up(void **state)
{
	(void)state;
	now_us = 100 * DAY;
	return mq_registry_open(&one, 0, now_us, &e) |
	    mq_registry_open(&other, MQ_SECOND, now_us, &e);
}

static int
tear_down(void **state)
{
	(void)state;
	mq_registry_close(one);
	mq_registry_close(other);
	mq_route_table_free(&known);
	mq_route_table_free(&answers[0]);
	mq_route_table_free(&answers[1]);
	return 0;
}

/* Of a node whose store's id is its group's name. */
static struct mq_heartbeat
beat_of(const char *broker, int port, bool primary, uint64_t term,
    const char *topics)
{
	struct mq_heartbeat beat = { broker,
		.node = { .primary = primary, .term = term, .end = 100 },
		.digest = mq_list_digest(mq_bytes_of(topics)),
		.list = mq_bytes_of(topics) };

	memcpy(&beat.store_id, broker, strlen(broker));
	(void)snprintf(beat.node.address, sizeof(beat.node.address),
	    "tcp://127.0.0.1:%d", port);
	return beat;
}

static int
hear(struct mq_registry *r, struct mq_heartbeat beat)
{
	return mq_registry_heartbeat(r, &beat, 1, now_us, &e);
}

static const struct mq_route_table *
ask(struct mq_registry *r)
{
	struct mq_route_table *const answer = &answers[r == other];

	mq_route_table_free(answer);
	assert_int_equal(mq_registry_read(r, answer, now_us, &e), 0);
	return answer;
}

/* The second may be NULL. */
static void
learn(struct mq_registry *first, struct mq_registry *second)
{
	const struct mq_route_table *const both[] = { ask(first),
		second != NULL ? ask(second) : NULL };

	assert_int_equal(mq_route_table_merge(&known, both,
			     second != NULL ? 2 : 1, now_us, &e),
	    0);
}

/* The port of the primary, or "none". */
static const char *
primary_of(const struct mq_route_table *atlas, const char *broker)
{
	const struct mq_route_entry *const group = mq_route_table_find(atlas,
	    broker);

	if (group == NULL || group->retired)
		return "gone";
	return mq_route_is_live(&group->route) ?
	    strrchr(mq_node_at(&group->route, 0)->address, ':') + 1 :
	    "none";
}

static uint64_t
count_topics(struct mq_registry *r, const char *topic)
{
	struct mq_buf found = { 0 };
	uint64_t count = 0;

	assert_int_equal(mq_registry_holders(r, topic,
			     &(struct mq_rights_check){ 0 }, &found, &e),
	    0);
	for (size_t i = 0; i < MQ_BUF_COUNT(&found, struct mq_topic_holder);
	     i++)
		count += MQ_BUF_ITEMS(&found, struct mq_topic_holder)[i].topics;
	mq_buf_free(&found);
	return count;
}

static void
ranks_by_term_and_then_by_life(void **state)
{
	(void)state;
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "t 1\n")), 0);
	assert_int_equal(hear(one, beat_of("a", 2, true, 2, "t 1\n")), 0);
	assert_string_equal(primary_of(ask(one), "a"), "2");
	now_us += MQ_SILENCE_US;
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "u 1\n")), 0);
	assert_string_equal(primary_of(ask(one), "a"), "none");
	assert_int_equal(count_topics(one, "t"), 1);
	assert_int_equal(hear(one, beat_of("a", 3, true, 2, "t 1\n")), 0);
	assert_string_equal(primary_of(ask(one), "a"), "3");
}

static void
keeps_topics_from_a_replica_that_is_behind(void **state)
{
	struct mq_heartbeat behind = beat_of("a", 2, false, 1, "");

	(void)state;
	behind.node.end--;
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "t 1\n")), 0);
	now_us += MQ_SILENCE_US;
	assert_int_equal(hear(one, behind), 0);
	assert_int_equal(count_topics(one, "t"), 1);
}

static void
wants_a_list_only_when_it_has_changed(void **state)
{
	struct mq_heartbeat bare = beat_of("a", 1, true, 1, "t 1\n");

	(void)state;
	bare.list = mq_bytes_of(NULL);
	assert_int_equal(hear(one, bare), 1);
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "t 1\n")), 0);
	assert_int_equal(hear(one, bare), 0);
	bare.digest++;
	assert_int_equal(hear(one, bare), 1);
}

static void
retires_only_an_empty_group_by_itself(void **state)
{
	(void)state;
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "t 1\n")), 0);
	assert_int_equal(hear(one, beat_of("b", 2, true, 1, "")), 0);
	now_us += MQ_ABSENCE_US;
	learn(one, NULL);
	assert_string_equal(primary_of(&known, "b"), "none");
	now_us += MQ_SILENCE_US;
	learn(one, NULL);
	assert_string_equal(primary_of(&known, "b"), "gone");
	now_us += 30 * DAY;
	learn(one, NULL);
	assert_string_equal(primary_of(&known, "a"), "none");
}

static void
refuses_past_its_limits(void **state)
{
	char name[16];

	(void)state;
	for (int i = 0; i <= MQ_NODES_MAX; i++)
		assert_int_equal(hear(one, beat_of("a", i, false, 1, "t 1\n")),
		    i < MQ_NODES_MAX ? 0 : -1);
	assert_non_null(strstr(e.what, "at most 32 nodes"));
	for (int i = 1; i <= MQ_BROKERS_MAX; i++) {
		(void)snprintf(name, sizeof(name), "g%d", i);
		assert_int_equal(hear(one, beat_of(name, 1, true, 1, "t 1\n")),
		    i < MQ_BROKERS_MAX ? 0 : -1);
	}
	assert_non_null(strstr(e.what, "at most 1024 broker groups"));
	now_us += MQ_SILENCE_US;
	assert_int_equal(hear(one, beat_of("a", 99, false, 1, "t 1\n")), 0);
	assert_int_equal(mq_registry_retire(one, "g1", now_us, &e), 0);
	assert_int_equal(hear(one, beat_of(name, 1, true, 1, "t 1\n")), 0);
	assert_int_equal(count_topics(one, "t"), MQ_BROKERS_MAX);
}

static void
make_list(struct mq_buf *list, char letter)
{
	for (int i = 0; i < 10000; i++)
		mq_buf_printf(list, "%c%04d 1\n", letter, i);
	assert_false(list->failed);
}

static void
finds_each_of_many_topics(void **state)
{
	struct mq_buf list = { 0 };
	char name[16];

	(void)state;
	make_list(&list, 't');
	assert_int_equal(hear(one, beat_of("a", 1, true, 1, (char *)list.data)),
	    0);
	for (int i = 0; i < 10000; i += 101) {
		(void)snprintf(name, sizeof(name), "t%04d", i);
		assert_int_equal(count_topics(one, name), 1);
	}
	assert_int_equal(count_topics(one, "t000"), 0);
	assert_int_equal(count_topics(one, "t99990"), 0);
	assert_int_equal(count_topics(one, "t12*"), 100);
	assert_int_equal(count_topics(one, "*7"), 1000);
	assert_int_equal(count_topics(one, "t[12]00?"), 20);
	mq_buf_free(&list);
}

static void *
alternate(void *arg)
{
	const struct mq_heartbeat *const beats = arg;

	for (int i = 0; i < 200; i++)
		if (hear(one, beats[i % 2]) == -1)
			abort();
	return NULL;
}

static void
shows_whole_lists_to_another_thread(void **state)
{
	struct mq_buf lists[2] = { { 0 } };
	struct mq_heartbeat beats[2];
	pthread_t thread;

	(void)state;
	for (int i = 0; i < 2; i++) {
		make_list(&lists[i], (char)('t' + i));
		beats[i] = beat_of("a", 1, true, 1, (char *)lists[i].data);
	}
	assert_int_equal(hear(one, beats[0]), 0);
	assert_int_equal(pthread_create(&thread, NULL, alternate, beats), 0);
	for (int round = 0; round < 100; round++)
		assert_int_equal(count_topics(one, "*"), 10000);
	assert_int_equal(pthread_join(thread, NULL), 0);
	mq_buf_free(&lists[0]);
	mq_buf_free(&lists[1]);
}

static void
takes_no_ignorance_for_a_fact(void **state)
{
	(void)state;
	assert_int_equal(hear(one, beat_of("a", 2, true, 2, "t 1\n")), 0);
	assert_int_equal(hear(one, beat_of("b", 3, true, 1, "u 1\n")), 0);
	learn(one, NULL);
	learn(other, NULL);
	assert_string_equal(primary_of(&known, "a"), "2");
	assert_string_equal(primary_of(&known, "b"), "3");
	now_us += MQ_SECOND;
	assert_int_equal(hear(other, beat_of("a", 1, true, 1, "t 1\n")), 0);
	learn(other, one);
	assert_string_equal(primary_of(&known, "a"), "2");
	learn(other, NULL);
	assert_string_equal(primary_of(&known, "a"), "none");
	assert_string_equal(primary_of(&known, "b"), "none");
	assert_int_equal(mq_route_table_find(&known, "a")->term, 2);
	now_us += DAY;
	assert_int_equal(hear(other, beat_of("a", 1, true, 1, "t 1\n")), 0);
	learn(other, NULL);
	assert_string_equal(primary_of(&known, "a"), "1");
	assert_string_equal(primary_of(&known, "b"), "gone");
}

static void
changes_stores_only_on_good_authority(void **state)
{
	struct mq_heartbeat stray = beat_of("a", 2, true, 0, "");

	(void)state;
	stray.store_id.bytes[1] = 1;
	assert_int_equal(hear(one, beat_of("a", 1, true, 5, "t 1\n")), 0);
	assert_int_equal(hear(other, stray), 0);
	learn(one, NULL);
	learn(other, NULL);
	assert_string_equal(primary_of(&known, "a"), "1");
	now_us += MQ_SECOND;
	learn(other, one);
	assert_string_equal(primary_of(&known, "a"), "1");
	learn(other, NULL);
	assert_string_equal(primary_of(&known, "a"), "2");
}

static bool
gets_through(const char *address, bool local)
{
	struct mq_buf fields = { 0 };
	struct mq_codec c = mq_encoder(&fields);
	struct mq_route_table heard = { 0 };
	bool taken;

	assert_int_equal(hear(one, beat_of("a", 1, true, 1, "")), 0);
	(void)snprintf(mq_node_at(&mq_route_table_at(ask(one), 0)->route, 0)
			   ->address,
	    MQ_LOCATION_SIZE, "%s", address);
	mq_code_route_table(&c, &answers[0], true);
	c = mq_decoder_of(mq_buf_bytes(&fields));
	mq_code_route_table(&c, &heard, local);
	assert_false(c.in.bad);
	taken = mq_node_count(&mq_route_table_at(&heard, 0)->route) == 1;
	mq_route_table_free(&heard);
	mq_buf_free(&fields);
	return taken;
}

static void
takes_no_address_that_runs_a_command(void **state)
{
	(void)state;
	assert_true(gets_through("tls://[::1]:1", false));
	assert_true(gets_through("unix:/run/mq.sock", true));
	assert_false(gets_through("unix:/run/mq.sock", false));
	assert_false(gets_through("exec:true", true));
	assert_false(gets_through("ssh://host/store", true));
	assert_false(gets_through("tls://-o:1", true));
	assert_false(gets_through("/var/lib/mq", true));
	assert_true(mq_is_local_url("tls://[::1]:1"));
	assert_false(mq_is_local_url("tcp://127.example.com:1"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(ranks_by_term_and_then_by_life),
		TEST(keeps_topics_from_a_replica_that_is_behind),
		TEST(wants_a_list_only_when_it_has_changed),
		TEST(retires_only_an_empty_group_by_itself),
		TEST(refuses_past_its_limits),
		TEST(finds_each_of_many_topics),
		TEST(shows_whole_lists_to_another_thread),
		TEST(takes_no_ignorance_for_a_fact),
		TEST(changes_stores_only_on_good_authority),
		TEST(takes_no_address_that_runs_a_command),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
