/* The server core's limits and deadlines, on a simulated clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "simulation.h"

#define LIMIT (8 * MQ_MIB)

static int
set_up(void **state)
{
	(void)state;
	sim_start(LIMIT);
	return 0;
}

static int
tear_down(void **state)
{
	(void)state;
	sim_finish();
	return 0;
}

static struct client *
log_in(size_t index)
{
	struct client *const c = sim_connect(index);

	sim_send(c, LOG_IN, 0, 0);
	sim_run(0);
	return c;
}

static void
passes_packets_that_arrive_byte_by_byte(void **state)
{
	struct client *const c = log_in(0);

	(void)state;
	sim_send(c, REPLY, 10, 100);
	sim_send(c, KEEP, 10, 3000);
	sim_send(c, SHARE, 5000, 0);
	sim_send(c, TASK, 600000, 1);
	while (c->input_read < c->input.size) {
		c->allowance = 1;
		sim_run(100);
	}
	assert_int_equal(c->packets, 5);
	assert_int_equal(c->received, 605010);
}

static void
serves_all_that_came_before_the_clients_end(void **state)
{
	struct client *const c = sim_connect(0);

	(void)state;
	sim_send(c, LOG_IN, 0, 0);
	for (int i = 0; i < 100; i++) {
		sim_send(c, KEEP, 1000, 5000);
		sim_send(c, REPLY, 7, 0);
	}
	c->shut_down = true;
	sim_run(MQ_SECOND);
	assert_int_equal(c->received, 700);
	assert_int_equal(c->frees, 1);
	assert_int_equal(c->close_code, 0);
}

static void
an_idle_connection_has_no_buffers(void **state)
{
	struct client *const c = log_in(0);
	const size_t idle = sim.server.memory.used;

	(void)state;
	sim_send(c, REPLY, MQ_MIB, MQ_MIB);
	sim_run(0);
	assert_int_equal(c->received, MQ_MIB);
	assert_int_equal(sim.server.memory.used, idle);
	sim_run(3600 * MQ_SECOND);
	assert_int_equal(c->closes, 0);
}

static void
closes_a_client_that_does_not_log_in(void **state)
{
	struct client *const c = sim_connect(0);

	(void)state;
	sim_run(4900 * MQ_MS);
	assert_int_equal(c->closes, 0);
	sim_run(200 * MQ_MS);
	assert_int_equal(c->close_code, ETIMEDOUT);
	assert_int_equal(c->reports, 1);
}

static void
closes_clients_that_stall(void **state)
{
	struct client *const sender = log_in(0), *const reader = log_in(1);

	(void)state;
	sim_send(sender, REPLY, 0, MQ_MIB);
	sender->allowance = 100000;
	sim_send(reader, REPLY, 100, 0);
	reader->window = 10;
	sim_run(29 * MQ_SECOND);
	assert_int_equal(sender->closes + reader->closes, 0);
	sim_run(2 * MQ_SECOND);
	assert_int_equal(sender->close_code, ETIMEDOUT);
	assert_int_equal(reader->close_code, ETIMEDOUT);
}

static void
a_pause_does_not_count_as_silence(void **state)
{
	struct client *const c = log_in(0);

	(void)state;
	sim_send(c, TIMEOUTS, MQ_SECOND, 0);
	sim_send(c, KEEP, 60 * MQ_SECOND, 0);
	sim_run(60900 * MQ_MS);
	assert_int_equal(c->closes, 0);
	sim_run(200 * MQ_MS);
	assert_int_equal(c->close_code, ETIMEDOUT);
}

static void
stops_reading_a_client_that_reads_no_replies(void **state)
{
	struct client *const c = log_in(0);

	(void)state;
	c->window = 0;
	for (int i = 0; i < 10000; i++)
		sim_send(c, REPLY, 10000, 0);
	sim_run(MQ_SECOND);
	assert_true(sim.most_used < 2 * MQ_MIB);
	c->window = UINT64_MAX;
	sim_run(0);
	assert_int_equal(c->received, 10000 * 10000);
}

static void
may_stall_on_messages_but_not_on_replies(void **state)
{
	struct client *const c = log_in(0);

	(void)state;
	mq_connection_allow_stall(mq_list_first(&sim.server, MQ_LIST_ALL),
	    true);
	c->window = 0;
	sim_send(c, STREAM, 10 * MQ_MIB, 0);
	sim_run(100 * MQ_SECOND);
	assert_int_equal(c->closes, 0);
	sim_send(c, REPLY, MQ_MIB, 0);
	sim_run(31 * MQ_SECOND);
	assert_int_equal(c->close_code, ETIMEDOUT);
}

static void
reads_a_client_that_is_behind_with_messages(void **state)
{
	struct client *const c = log_in(0);

	(void)state;
	c->window = 0;
	sim_send(c, SHARE, 4 * MQ_MIB, 0);
	sim_run(MQ_SECOND);
	sim_send(c, REPLY, 0, 10);
	sim_run(0);
	assert_int_equal(c->packets, 3);
}

static void
a_busy_client_does_not_delay_another(void **state)
{
	struct client *const busy = log_in(0), *const other = log_in(1);

	(void)state;
	sim_send(busy, STREAM, 100 * MQ_MIB, 0);
	for (int i = 0; i < 100; i++)
		sim_send(busy, REPLY, 0, 100000);
	sim_send(other, REPLY, 1, 0);
	sim_turn();
	assert_int_equal(other->received, 1);
	assert_true(busy->received < MQ_MIB && busy->input_read < MQ_MIB);
	sim_run(0);
	assert_int_equal(busy->received, 100 * MQ_MIB);
}

static void
check_stalled_uploads(enum command command)
{
	struct client *const small = log_in(0), *const large = log_in(1);

	for (size_t i = 2; i < 10; i++) {
		struct client *const c = log_in(i);

		sim_send(c, command, 0, 2 * MQ_MIB);
		c->allowance = 2 * MQ_MIB;
	}
	sim_run(0);
	sim_send(small, REPLY, 1, 100);
	sim_send(large, command, 0, 3 * MQ_MIB);
	sim_run(0);
	assert_int_equal(small->received, 1);
	sim_run(15 * MQ_SECOND);
	assert_int_equal(large->packets, 2);
	assert_int_equal(small->closes + large->closes, 0);
	assert_true(sim.most_used <= LIMIT);
}

static void
stalled_uploads_give_way(void **state)
{
	(void)state;
	check_stalled_uploads(REPLY);
}

static void
stalled_uploads_of_unknown_size_give_way(void **state)
{
	(void)state;
	check_stalled_uploads(UNANNOUNCED);
}

static void
uploads_that_do_not_fit_together_take_turns(void **state)
{
	(void)state;
	for (size_t i = 0; i < 8; i++)
		log_in(i);
	for (size_t i = 0; i < 8; i++)
		sim_send(&sim.clients[i], i % 2 ? UNANNOUNCED : KEEP, 0,
		    3 * MQ_MIB);
	sim_run(15 * MQ_SECOND);
	for (size_t i = 0; i < 8; i++) {
		assert_int_equal(sim.clients[i].packets, 2);
		assert_int_equal(sim.clients[i].closes, 0);
	}
}

static void
stalled_readers_give_way(void **state)
{
	struct client *const good = log_in(0);

	(void)state;
	for (size_t i = 1; i < CLIENTS; i++) {
		struct client *const c = log_in(i);

		c->window = 0;
		sim_send(c, STREAM, 100 * MQ_MIB, 0);
	}
	sim_run(0);
	sim_send(good, STREAM, 20 * MQ_MIB, 0);
	sim_run(5 * MQ_SECOND);
	assert_int_equal(good->received, 20 * MQ_MIB);
	assert_true(sim.most_used <= LIMIT + MQ_MIB);
}

static void
a_reader_does_not_queue_behind_stalled_ones(void **state)
{
	struct client *const good = log_in(0);

	(void)state;
	sim.message_bytes = 2 * MQ_MIB;
	for (size_t i = 1; i < CLIENTS; i++) {
		struct client *const c = log_in(i);

		c->window = 0;
		sim_send(c, STREAM, 100 * MQ_MIB, 0);
	}
	sim_run(0);
	sim_send(good, STREAM, 1, 0);
	sim_run(3 * MQ_SECOND);
	assert_int_equal(good->received, 1);
}

static void
refuses_a_packet_that_could_never_fit(void **state)
{
	struct client *const known = log_in(0), *const unknown = log_in(1);

	(void)state;
	sim_send(known, REPLY, 0, LIMIT);
	sim_send(unknown, UNANNOUNCED, 0, LIMIT);
	sim_run(0);
	assert_int_equal(known->reports + unknown->reports, 2);
	assert_int_equal(known->frees + unknown->frees, 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(passes_packets_that_arrive_byte_by_byte),
		TEST(serves_all_that_came_before_the_clients_end),
		TEST(an_idle_connection_has_no_buffers),
		TEST(closes_a_client_that_does_not_log_in),
		TEST(closes_clients_that_stall),
		TEST(a_pause_does_not_count_as_silence),
		TEST(stops_reading_a_client_that_reads_no_replies),
		TEST(may_stall_on_messages_but_not_on_replies),
		TEST(reads_a_client_that_is_behind_with_messages),
		TEST(a_busy_client_does_not_delay_another),
		TEST(stalled_uploads_give_way),
		TEST(stalled_uploads_of_unknown_size_give_way),
		TEST(uploads_that_do_not_fit_together_take_turns),
		TEST(stalled_readers_give_way),
		TEST(a_reader_does_not_queue_behind_stalled_ones),
		TEST(refuses_a_packet_that_could_never_fit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
