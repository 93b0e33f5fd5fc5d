/* The writes of the engine for a directory: merging, refusals, sequences, and
 * what happens when a sync fails, the lock is stuck or replicas are missing. */
#include <sys/file.h>
#include <sys/syscall.h>

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/io.h"
#include "broker/broker.h"
#include "log/error_codes.h"
#include "store/index/unique_file.h"
#include "store/lock.h"
#include "store/replica/replicas.h"

#define MESSAGES_MAX 8
#define PATIENCE_US (60 * MQ_SECOND)

struct request {
	struct mq_op op;
	struct mq_message messages[MESSAGES_MAX];
	struct mq_appended results[MESSAGES_MAX];
	int rc; /* from mq_complete, or 0 */
	struct mq_error error;
};

static char root[256], path[300];
static struct mq_options options;
static struct mq_async *async;
static struct mq *mq; /* a second handle */
static struct mq_error error;
static atomic_int failing_syncs, checks;
static atomic_bool syncs_stall;

/* The library's handler for SIGBUS, which cmocka replaces. */
static struct sigaction library_action;

/* This replaces the C library's. */
int
fdatasync(int fd)
{
	while (syncs_stall)
		(void)poll(NULL, 0, 1);
	if (failing_syncs == 0)
		return (int)syscall(SYS_fdatasync, fd);
	failing_syncs--;
	errno = EIO;
	return -1;
}

static int
count_check(void *arg, struct mq *opened, struct mq_error *e)
{
	(void)arg;
	(void)opened;
	(void)e;
	checks++;
	return 0;
}

static int
remove_entry(const char *name, const struct stat *st, int type, struct FTW *at)
{
	(void)st;
	(void)type;
	(void)at;
	return remove(name);
}

static void
remove_tree(const char *name)
{
	assert_int_equal(nftw(name, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

static int
open_store(void **unused)
{
	const char *const temporary = getenv("TMPDIR");

	(void)unused;
	(void)snprintf(root, sizeof(root), "%s/engine.XXXXXX",
	    temporary != NULL ? temporary : "/tmp");
	assert_non_null(mkdtemp(root));
	(void)snprintf(path, sizeof(path), "%s/store", root);
	options = (struct mq_options){ path, true, PATIENCE_US,
		.check = count_check };
	assert_int_equal(mq_open(&mq, &options, &error), 0);
	assert_int_equal(mq_async_open(&async, &options, &error), 0);
	checks = 0;
	return 0;
}

static int
close_store(void **unused)
{
	(void)unused;
	syncs_stall = false;
	failing_syncs = 0;
	assert_int_equal(mq_async_close(async, &error), 0);
	assert_int_equal(mq_check(mq, false, &error), 0);
	assert_int_equal(mq_close(mq, &error), 0);
	remove_tree(root);
	return 0;
}

/* Make an append with a message for each letter of bodies. */
static struct request *
prepare(struct request *r, const char *topic, const char *bodies)
{
	*r = (struct request){ .op = { MQ_OP_APPEND,
				   .append = { topic, r->messages,
				       strlen(bodies),
				       .results = r->results } } };
	for (size_t i = 0; bodies[i] != '\0'; i++)
		r->messages[i].body = mq_bytes_at(bodies + i, 1);
	return r;
}

static void
submit(struct request *r)
{
	r->rc = 0;
	mq_submit(async, &r->op);
}

static void
collect(void)
{
	struct mq_op *op;
	int rc;

	while ((rc = mq_complete(async, &op, &error)) != 0) {
		struct request *const r = MQ_CONTAINER(op, struct request, op);

		r->rc = rc;
		r->error = rc == -1 ? error : (struct mq_error){ 0 };
	}
}

static int
await(const struct request *r)
{
	const int64_t deadline_us = mq_clock_steady_us() + PATIENCE_US;

	for (collect(); r->rc == 0; collect()) {
		struct pollfd ready = { mq_poll_fd(async), .events = POLLIN };

		(void)mq_poll(&ready, 1,
		    mq_sooner(deadline_us, mq_poll_due(async)));
		assert_true(mq_clock_steady_us() < deadline_us);
	}
	return r->rc;
}

static int
run(struct request *r)
{
	submit(r);
	return await(r);
}

static void
succeed(struct request *r)
{
	if (run(r) == -1)
		fail_msg("%s", r->error.what);
}

static void
append(const char *topic, const char *bodies, enum mq_flush flush)
{
	struct request r;

	prepare(&r, topic, bodies)->op.flush = flush;
	succeed(&r);
}

static void
expect_bodies(const char *topic, uint32_t queue, const char *expected)
{
	struct mq_queue_offsets from = { topic, .queue = queue };
	struct mq_op op = { MQ_OP_READ, .queues = { &from, .count = 1 } };
	char bodies[64] = "";

	assert_int_equal(mq_perform(mq, &op, &error), 0);
	assert_true(op.queues.message_count < sizeof(bodies));
	for (size_t i = 0; i < op.queues.message_count; i++)
		bodies[i] = (char)op.queues.messages[i].body.data[0];
	mq_op_free(&op);
	assert_string_equal(bodies, expected);
}

static void
create_topic(const char *name, const char *text)
{
	struct mq_settings settings = { 0 };

	assert_int_equal(mq_settings_parse(&settings, text, MQ_TOPIC_SETTINGS,
			     &error),
	    0);
	assert_int_equal(mq_topic_change(mq, MQ_TOPIC_CREATE, name, &settings,
			     &error),
	    0);
}

static void
expect_same_results(const struct request *a, const struct request *b)
{
	assert_int_equal(a->op.append.duplicates, b->op.append.duplicates);
	for (size_t i = 0; i < a->op.append.count; i++) {
		assert_memory_equal(&a->results[i].id, &b->results[i].id,
		    sizeof(struct mq_id));
		assert_int_equal(a->results[i].offset, b->results[i].offset);
		assert_int_equal(a->results[i].queue, b->results[i].queue);
		assert_int_equal(a->results[i].duplicate,
		    b->results[i].duplicate);
	}
}

static void
waiting_writes_share_a_unit_and_a_sync(void **unused)
{
	static const char letters[] = "abcdefghijklmnop";
	struct request r[16];
	uint32_t commits;

	(void)unused;
	append("even", "0", MQ_FLUSH_NONE);
	append("odd", "1", MQ_FLUSH_SYNC);
	expect_bodies("odd", 0, "1");
	commits = mq->store.control->sequence / 2;
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		prepare(&r[i], i % 2 == 0 ? "even" : "odd", "?")->op.flush =
		    MQ_FLUSH_SYNC;
		r[i].messages[0].body.data = (const uint8_t *)&letters[i];
		submit(&r[i]);
	}
	syncs_stall = true;
	collect();
	for (size_t i = 0; i < MQ_COUNT(r); i++)
		assert_int_equal(r[i].rc, 0);
	syncs_stall = false;
	assert_int_equal(await(&r[0]), 1);
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		assert_int_equal(r[i].rc, 1);
		assert_int_equal(r[i].results[0].offset, 1 + i / 2);
	}
	assert_int_equal(mq->store.control->sequence / 2, commits + 1);
	assert_int_equal(mq->store.control->flushed, mq->store.control->end);
	expect_bodies("even", 0, "0acegikmo");
	expect_bodies("odd", 0, "1bdfhjlnp");
}

static void
a_refused_write_leaves_its_neighbours(void **unused)
{
	struct mq_queue_offsets beyond = { "t", .offset = 99 };
	struct request r[6], second;

	(void)unused;
	append("t", "a", MQ_FLUSH_NONE);
	prepare(&r[0], "t", "b");
	prepare(&r[1], "t", "X")->op.append.has_queue = true;
	r[1].op.append.queue = 7;
	prepare(&r[2], "t", "c");
	prepare(&r[3], "t", "Y")->op.with = &second.op;
	second.op = (struct mq_op){ MQ_OP_SET_CURSORS,
		.queues = { &beyond, 1, .group = "g" } };
	prepare(&r[4], "missing", "Z")->op.append.must_exist = true;
	prepare(&r[5], "t", "d");
	for (size_t i = 0; i < MQ_COUNT(r); i++)
		submit(&r[i]);
	assert_int_equal(await(&r[5]), 1);
	assert_int_equal(r[1].error.status, EX_USAGE);
	assert_int_equal(r[3].error.status, EX_DATAERR);
	assert_false(r[3].op.in_doubt);
	assert_int_equal(r[4].error.code, MQ_MISPLACED);
	assert_int_equal(r[5].results[0].offset, 3);
	expect_bodies("t", 0, "abcd");
}

static void
consumers_still_write_beside_appends_that_lack_room(void **unused)
{
	struct mq_queue_offsets cursor = { "t", .offset = 1 };
	struct mq_settings settings = { 0 };
	struct request before, after,
	    commit = { .op = { MQ_OP_SET_CURSORS,
			   .queues = { &cursor, 1, .group = "g" } } };

	(void)unused;
	assert_int_equal(mq_perform(mq, &prepare(&before, "t", "a")->op,
			     &error),
	    0);
	assert_int_equal(mq_settings_parse(&settings, "min-free=1000T",
			     MQ_SETTINGS, &error),
	    0);
	assert_int_equal(mq_topic_change(mq, MQ_TOPIC_SET, "", &settings,
			     &error),
	    0);
	submit(prepare(&before, "t", "X"));
	submit(&commit);
	assert_int_equal(run(prepare(&after, "t", "Y")), -1);
	assert_int_equal(after.error.code, ENOSPC);
	assert_int_equal(before.error.code, ENOSPC);
	assert_false(before.op.in_doubt);
	assert_int_equal(commit.rc, 1);
	expect_bodies("t", 0, "a");
}

static void
a_channel_stops_after_a_refusal(void **unused)
{
	struct mq_channel channel = { .stops_on_failure = true };
	struct request r[3];

	(void)unused;
	prepare(&r[0], "t", "a");
	prepare(&r[1], "missing", "X")->op.append.must_exist = true;
	prepare(&r[2], "t", "Y");
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		r[i].op.channel = &channel;
		submit(&r[i]);
	}
	assert_int_equal(await(&r[2]), -1);
	assert_int_equal(r[2].error.code, ECANCELED);
	expect_bodies("t", 0, "a");
}

/* The last two appends cannot be merged with those before them. */
static void
unique_ids_hold_within_a_turn(void **unused)
{
	struct request r[4];

	(void)unused;
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		prepare(&r[i], "t", "ab")->messages[0].unique =
		    mq_bytes_of("once");
		r[i].op.append.compress = i == 2;
		submit(&r[i]);
	}
	for (size_t i = 0; i < MQ_COUNT(r); i++) {
		assert_int_equal(await(&r[i]), 1);
		assert_int_equal(r[i].op.append.duplicates, i > 0);
		assert_int_equal(r[i].results[0].duplicate, i > 0);
		assert_memory_equal(&r[i].results[0].id, &r[0].results[0].id,
		    sizeof(struct mq_id));
	}
	expect_bodies("t", 0, "abbbb");
}

static void
unique_ids_hold_within_an_atomic_unit(void **unused)
{
	struct request first, second;

	(void)unused;
	prepare(&first, "t", "a")->messages[0].unique = mq_bytes_of("once");
	prepare(&second, "t", "X")->messages[0].unique = mq_bytes_of("once");
	first.op.with = &second.op;
	first.op.append.transaction = "x";
	assert_int_equal(run(&first), -1);
	assert_non_null(strstr(first.error.what,
	    "held by the open transaction x"));
	first.op.append.transaction = NULL;
	second.op.append.compress = true;
	succeed(&first);
	assert_true(second.results[0].duplicate);
	assert_memory_equal(&second.results[0].id, &first.results[0].id,
	    sizeof(struct mq_id));
	expect_bodies("t", 0, "a");
}

static void
a_busy_table_of_unique_ids_holds_up_only_its_appends(void **unused)
{
	char pattern[sizeof(path) + 64];
	struct request r;
	glob_t tables;
	int fd;

	(void)unused;
	prepare(&r, "t", "a")->messages[0].unique = mq_bytes_of("once");
	succeed(&r);
	(void)snprintf(pattern, sizeof(pattern),
	    "%s/" MQ_UNIQUE_DIR "/*" MQ_UNIQUE_SUFFIX, path);
	assert_int_equal(glob(pattern, 0, NULL, &tables), 0);
	fd = open(tables.gl_pathv[0], O_RDONLY | O_CLOEXEC);
	globfree(&tables);
	assert_int_equal(flock(fd, LOCK_EX), 0);
	submit(&r);
	append("t", "b", MQ_FLUSH_NONE);
	assert_int_equal(r.rc, 0);
	assert_int_equal(close(fd), 0);
	assert_int_equal(await(&r), 1);
	assert_true(r.results[0].duplicate);
	expect_bodies("t", 0, "ab");
}

static void
a_transaction_is_prepared_and_decided_in_one_turn(void **unused)
{
	struct request prepared, plain,
	    commit = { .op = { MQ_OP_DECIDE, .decide = { "x", true } } };

	(void)unused;
	prepare(&prepared, "t", "bc")->op.append.transaction = "x";
	submit(&prepared);
	submit(prepare(&plain, "t", "a"));
	succeed(&commit);
	assert_int_equal(prepared.results[0].offset, MQ_NO_OFFSET);
	expect_bodies("t", 0, "abc");
	commit.op.decide.commit = false;
	assert_int_equal(run(&commit), -1);
	assert_int_equal(commit.error.code, ECANCELED);
}

static void
delayed_messages_that_are_due_come_first(void **unused)
{
	struct request r;

	(void)unused;
	prepare(&r, "t", "a")->op.append.delay_us = 1;
	succeed(&r);
	succeed(prepare(&r, "t", "b"));
	assert_int_equal(r.results[0].offset, 1);
	expect_bodies("t", 0, "ab");
}

static void
removing_a_cursor_keeps_the_others(void **unused)
{
	struct mq_queue_offsets queues[] = { { "t", .offset = 1 },
		{ "u", .offset = 2 } };
	struct request r = { .op = { MQ_OP_SET_CURSORS,
				 .queues = { queues, 2, .group = "g" } } };

	(void)unused;
	append("t", "ab", MQ_FLUSH_NONE);
	append("u", "ab", MQ_FLUSH_NONE);
	succeed(&r);
	queues[0].offset = MQ_NO_CURSOR;
	r.op.queues.count = 1;
	succeed(&r);
	queues[0].offset = queues[1].offset = 0;
	r.op.type = MQ_OP_OFFSETS;
	r.op.queues.count = 2;
	succeed(&r);
	assert_int_equal(queues[0].offset, MQ_NO_CURSOR);
	assert_int_equal(queues[1].offset, 2);
}

static struct request *
numbered(struct request *r, uint32_t epoch, uint64_t number)
{
	prepare(r, "t", "abc")->op.append.sequence =
	    (struct mq_sequence){ { { 7 } }, epoch, .number = number };
	r->messages[0].unique = mq_bytes_of("once");
	r->messages[1].key = mq_bytes_of("one");
	r->messages[2].key = mq_bytes_of("three");
	return r;
}

static void
the_last_five_appends_can_be_repeated(void **unused)
{
	struct request first[7], again;
	uint64_t end;

	(void)unused;
	create_topic("t", "queues=4");
	for (size_t i = 0; i < 6; i++)
		submit(numbered(&first[i], 1, 3 * i));
	succeed(numbered(&again, 1, 15));
	expect_same_results(&again, &first[5]);
	assert_int_equal(again.op.append.duplicates, 1);

	assert_int_equal(mq_async_close(async, &error), 0);
	assert_int_equal(mq_index(mq, true, &error), 0);
	assert_int_equal(mq_async_open(&async, &options, &error), 0);
	end = mq->store.control->end;
	for (size_t i = 1; i < 6; i++) {
		succeed(numbered(&again, 1, 3 * i));
		expect_same_results(&again, &first[i]);
	}
	for (uint64_t number = 0; number < 24; number += 7) {
		assert_int_equal(run(numbered(&again, 1, number)), -1);
		assert_int_equal(again.error.code, MQ_OUT_OF_SEQUENCE);
	}
	assert_int_equal(mq->store.control->end, end);

	assert_int_equal(run(numbered(&again, 2, 18)), -1);
	assert_int_equal(again.error.code, MQ_OUT_OF_SEQUENCE);
	succeed(numbered(&first[6], 2, 0));
	assert_true(mq->store.control->end > end);
	assert_int_equal(run(numbered(&again, 1, 18)), -1);
	assert_int_equal(again.error.code, MQ_PRODUCER_FENCED);
	assert_int_equal(mq_perform(mq, &numbered(&again, 2, 0)->op, &error),
	    0);
	expect_same_results(&again, &first[6]);
}

static void
a_repeat_outlives_its_topic_and_packing(void **unused)
{
	const struct mq_gc_options pack_all = { .pack_after_us = 0 };
	struct mq_settings small = { 0 };
	struct mq_gc_report report = { 0 };
	struct request first[5], again;
	static const uint8_t filler[MQ_MIB];

	(void)unused;
	assert_int_equal(mq_settings_parse(&small, "segment-size=1M",
			     MQ_SETTINGS, &error),
	    0);
	assert_int_equal(mq_topic_change(mq, MQ_TOPIC_SET, "", &small, &error),
	    0);
	for (size_t i = 0; i < MQ_COUNT(first); i++)
		succeed(numbered(&first[i], 0, 3 * i));
	prepare(&again, "t", "?")->messages[0].body = mq_bytes_at(filler,
	    sizeof(filler));
	succeed(&again);
	append("other", "a", MQ_FLUSH_SYNC);
	assert_int_equal(mq_topic_change(mq, MQ_TOPIC_DELETE, "t", &small,
			     &error),
	    0);
	assert_int_equal(mq_gc(mq, &pack_all, &report, &error), 0);
	assert_true(report.bytes_after < report.bytes_before / 2);
	mq_buf_free(&report.topics);
	for (size_t i = 0; i < MQ_COUNT(first); i++) {
		numbered(&again, 0, 3 * i)->op.append.must_exist = true;
		succeed(&again);
		expect_same_results(&again, &first[i]);
	}
}

static void
a_repeat_waits_for_the_flush(void **unused)
{
	struct request r;

	(void)unused;
	assert_int_equal(mq_perform(mq, &numbered(&r, 0, 0)->op, &error), 0);
	assert_true(mq->store.control->flushed < mq->store.control->end);
	numbered(&r, 0, 0)->op.flush = MQ_FLUSH_SYNC;
	succeed(&r);
	assert_int_equal(mq->store.control->flushed, mq->store.control->end);
}

static void
an_async_write_is_flushed_without_the_caller(void **unused)
{
	const int64_t deadline_us = mq_clock_steady_us() + PATIENCE_US;

	(void)unused;
	append("t", "a", MQ_FLUSH_ASYNC);
	expect_bodies("t", 0, "a");
	while (mq->store.control->flushed < mq->store.control->end) {
		assert_true(mq_clock_steady_us() < deadline_us);
		(void)poll(NULL, 0, 10);
	}
}

static void
async_writes_wait_once_their_flush_is_overdue(void **unused)
{
	const int64_t deadline_us = mq_clock_steady_us() + PATIENCE_US;
	struct request r;

	(void)unused;
	append("t", "a", MQ_FLUSH_SYNC);
	syncs_stall = true;
	append("t", "b", MQ_FLUSH_ASYNC);
	do {
		assert_true(mq_clock_steady_us() < deadline_us);
		(void)poll(NULL, 0, 10);
		prepare(&r, "t", "c")->op.flush = MQ_FLUSH_ASYNC;
		submit(&r);
		collect();
	} while (r.rc == 1);
	assert_int_equal(r.rc, 0);
	syncs_stall = false;
	assert_int_equal(await(&r), 1);
	assert_int_equal(mq_store_refresh(&mq->store, &error), 0);
	assert_int_equal(mq->store.control->flushed, mq->store.control->end);
}

static void
a_failed_sync_is_never_acknowledged(void **unused)
{
	struct mq_channel early = { 0 }, late = { 0 };
	struct request r,
	    flush = { .op = { MQ_OP_FLUSH, .flush = MQ_FLUSH_SYNC } };

	(void)unused;
	prepare(&r, "t", "a")->op.channel = &early;
	succeed(&r);
	append("t", "b", MQ_FLUSH_SYNC);
	prepare(&r, "t", "c")->op.channel = &late;
	succeed(&r);

	failing_syncs = 1;
	prepare(&r, "t", "d")->op.flush = MQ_FLUSH_SYNC;
	assert_int_equal(run(&r), -1);
	assert_int_equal(r.error.status, EX_IOERR);
	assert_true(r.op.in_doubt);

	/* Only the channel whose write that sync was to cover is told, once. */
	append("t", "e", MQ_FLUSH_SYNC);
	assert_int_equal(checks, 2);
	flush.op.channel = &early;
	succeed(&flush);
	flush.op.channel = &late;
	assert_int_equal(run(&flush), -1);
	assert_int_equal(flush.error.status, EX_IOERR);
	succeed(&flush);
}

static void
closing_reports_a_failed_flush(void **unused)
{
	(void)unused;
	append("t", "a", MQ_FLUSH_SYNC);
	failing_syncs = 1;
	append("t", "b", MQ_FLUSH_ASYNC);
	assert_int_equal(mq_async_close(async, &error), -1);
	assert_int_equal(error.status, EX_IOERR);
	async = NULL;
}

static atomic_int sleeper_id;

static void *
sleep_for_news(void *word)
{
	sleeper_id = (int)syscall(SYS_gettid);
	mq_futex_wait(word, *(mq_word *)word, UINT32_MAX,
	    mq_clock_steady_us() + 2 * PATIENCE_US);
	sleeper_id = -1;
	return NULL;
}

static bool
is_asleep(int id)
{
	char name[64], line[256] = "";
	FILE *file;

	(void)snprintf(name, sizeof(name), "/proc/self/task/%d/stat", id);
	if ((file = fopen(name, "re")) == NULL)
		return false;
	assert_non_null(fgets(line, sizeof(line), file));
	assert_int_equal(fclose(file), 0);
	return strstr(line, ") S ") != NULL;
}

static void
a_wakeup_that_was_put_off_comes_later(void **unused)
{
	const int64_t deadline_us = mq_clock_steady_us() + PATIENCE_US;
	pthread_t sleeper;

	(void)unused;
	assert_int_equal(mq_store_refresh(&mq->store, &error), 0);
	do {
		append("t", "a", MQ_FLUSH_NONE);
		assert_true(mq_clock_steady_us() < deadline_us);
	} while (mq_poll_due(async) > mq_clock_steady_us() + MQ_SECOND);
	assert_int_equal(pthread_create(&sleeper, NULL, sleep_for_news,
			     &mq->store.control
				  ->news[mq_topic_bucket(mq_bytes_of("t"))]),
	    0);
	while (!is_asleep(sleeper_id))
		(void)poll(NULL, 0, 1);
	while (sleeper_id != -1) {
		assert_true(mq_clock_steady_us() < deadline_us);
		(void)poll(NULL, 0, 1);
		collect();
	}
	assert_int_equal(pthread_join(sleeper, NULL), 0);
}

/* The engine writes a busy consume queue through a mapping. */
static void
a_truncated_consume_queue_loses_nothing(void **unused)
{
	char file[sizeof(path) + 64];

	(void)unused;
	assert_int_equal(sigaction(SIGBUS, &library_action, NULL), 0);
	for (int i = 0; i < 8; i++)
		append("t", "a", MQ_FLUSH_NONE);
	expect_bodies("t", 0, "aaaaaaaa");
	(void)snprintf(file, sizeof(file), "%s/queues/t/0/%020d", path, 0);
	assert_int_equal(truncate(file, 0), 0);
	append("t", "b", MQ_FLUSH_NONE);
	assert_int_equal(mq_close(mq, &error), 0);
	assert_int_equal(mq_open(&mq, &options, &error), 0);
	expect_bodies("t", 0, "aaaaaaaab");
}

static void
a_stuck_lock_blocks_nobody_and_times_out(void **unused)
{
	struct request patient, hasty;

	(void)unused;
	append("t", "a", MQ_FLUSH_NONE);
	assert_int_equal(mq_store_lock(&mq->store, &error), 0);
	submit(prepare(&patient, "t", "b"));
	prepare(&hasty, "t", "X")->op.timeout_us = 30 * MQ_MS;
	assert_int_equal(run(&hasty), -1);
	assert_int_equal(hasty.error.code, EBUSY);
	assert_false(hasty.op.in_doubt);
	assert_int_equal(patient.rc, 0);
	mq_store_unlock(&mq->store);
	assert_int_equal(await(&patient), 1);
	expect_bodies("t", 0, "ab");
}

static void
a_missing_replica_holds_up_only_its_channel(void **unused)
{
	struct mq_channel channel = { 0 };
	struct request lacking, behind;

	(void)unused;
	append("t", "a", MQ_FLUSH_NONE);
	prepare(&lacking, "t", "X")->op.channel = &channel;
	lacking.op.replicas = 1;
	lacking.op.timeout_us = PATIENCE_US;
	submit(&lacking);
	prepare(&behind, "t", "c")->op.channel = &channel;
	submit(&behind);
	append("t", "b", MQ_FLUSH_SYNC);
	assert_int_equal(lacking.rc, 0);
	expect_bodies("t", 0, "ab");

	lacking.op.timeout_us = 1;
	assert_int_equal(await(&behind), 1);
	assert_int_equal(lacking.error.status, EX_TEMPFAIL);
	assert_non_null(strstr(lacking.error.what, "0 of 1 are attached"));
	assert_false(lacking.op.in_doubt);
	expect_bodies("t", 0, "abc");
}

static void
report(struct mq_attachment *replica, uint64_t written, uint64_t flushed)
{
	const struct mq_replica_progress holding = {
		.written = written, .flushed = flushed, .complete = true
	};

	assert_int_equal(mq_attachment_report(replica, &mq->store, &holding,
			     false, &error),
	    0);
}

static void
a_write_waits_until_its_replica_has_it(void **unused)
{
	const struct mq_replica_progress nothing = { .complete = true };
	struct mq_attachment replica = { .fd = -1 };
	struct request synced, plain, hasty;
	uint64_t end;

	(void)unused;
	append("t", "a", MQ_FLUSH_NONE);
	prepare(&synced, "t", "b")->op.flush = MQ_FLUSH_SYNC;
	synced.op.replicas = prepare(&plain, "t", "c")->op.replicas = 1;
	submit(&synced);
	submit(&plain);
	collect();
	assert_int_equal(mq_store_lock(&mq->store, &error), 0);
	assert_int_equal(mq_attachment_open(&replica, &mq->store, "r", &nothing,
			     true, &error),
	    0);
	mq_store_unlock(&mq->store);
	assert_int_equal(mq_attachment_register(&replica, &mq->store, "r",
			     &nothing, &error),
	    0);

	prepare(&hasty, "t", "d")->op.replicas = 1;
	hasty.op.timeout_us = 100 * MQ_MS;
	assert_int_equal(run(&hasty), -1);
	assert_non_null(strstr(hasty.error.what, "0 of 1 have confirmed"));
	assert_true(hasty.op.in_doubt);
	append("other", "a", MQ_FLUSH_SYNC);
	assert_int_equal(plain.rc, 0);

	end = mq->store.control->end;
	report(&replica, end, 0);
	assert_int_equal(await(&plain), 1);
	assert_int_equal(synced.rc, 0);
	assert_true(mq->store.control->sync_wanted > 0);
	report(&replica, end, end);
	assert_int_equal(await(&synced), 1);
	mq_attachment_close(&replica, &mq->store);
}

/* This is what a recovery finds after another process's sync has failed. */
static void
a_write_that_a_recovery_cuts_off_is_not_acknowledged(void **unused)
{
	char name[MQ_PATH_SIZE], file[sizeof(path) + MQ_PATH_SIZE];
	struct request r;
	uint64_t end;

	(void)unused;
	append("t", "a", MQ_FLUSH_SYNC);
	assert_int_equal(mq_store_refresh(&mq->store, &error), 0);
	end = mq->store.control->end;
	assert_int_equal(mq_lock_acquire(&mq->store, MQ_LOCK_FLUSH, &error), 0);
	prepare(&r, "t", "X")->op.flush = MQ_FLUSH_SYNC;
	submit(&r);
	collect();
	assert_true(mq->store.control->end > end);
	mq_segment_name(0, false, name);
	(void)snprintf(file, sizeof(file), "%s/%s", path, name);
	assert_int_equal(truncate(file, (off_t)end), 0);
	mq->store.control->flush_failed = 1;
	mq_lock_release(&mq->store, MQ_LOCK_FLUSH);
	assert_int_equal(await(&r), -1);
	assert_non_null(strstr(r.error.what, "the disk lost messages"));
	append("t", "b", MQ_FLUSH_SYNC);
	expect_bodies("t", 0, "ab");
}

static void
a_replaced_store_is_opened_again(void **unused)
{
	struct mq_channel keeps = { .keeps_store = true }, follows = { 0 };
	struct request r;

	(void)unused;
	prepare(&r, "t", "a")->op.channel = &keeps;
	succeed(&r);
	r.op.channel = &follows;
	succeed(&r);
	assert_int_equal(mq_close(mq, &error), 0);
	remove_tree(path);
	assert_int_equal(run(prepare(&r, "t", "X")), -1);
	assert_int_equal(r.error.status, EX_UNAVAILABLE);

	assert_int_equal(mq_open(&mq, &options, &error), 0);
	checks = 0;
	prepare(&r, "t", "Y")->op.channel = &keeps;
	assert_int_equal(run(&r), -1);
	assert_int_equal(r.error.code, MQ_REPLACED);
	prepare(&r, "t", "b")->op.channel = &follows;
	succeed(&r);
	assert_int_equal(checks, 1);
	expect_bodies("t", 0, "b");
}

#define TEST(name) \
	cmocka_unit_test_setup_teardown(name, open_store, close_store)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(waiting_writes_share_a_unit_and_a_sync),
		TEST(a_refused_write_leaves_its_neighbours),
		TEST(consumers_still_write_beside_appends_that_lack_room),
		TEST(a_channel_stops_after_a_refusal),
		TEST(unique_ids_hold_within_a_turn),
		TEST(unique_ids_hold_within_an_atomic_unit),
		TEST(a_busy_table_of_unique_ids_holds_up_only_its_appends),
		TEST(a_transaction_is_prepared_and_decided_in_one_turn),
		TEST(delayed_messages_that_are_due_come_first),
		TEST(removing_a_cursor_keeps_the_others),
		TEST(the_last_five_appends_can_be_repeated),
		TEST(a_repeat_outlives_its_topic_and_packing),
		TEST(a_repeat_waits_for_the_flush),
		TEST(an_async_write_is_flushed_without_the_caller),
		TEST(async_writes_wait_once_their_flush_is_overdue),
		TEST(a_failed_sync_is_never_acknowledged),
		TEST(closing_reports_a_failed_flush),
		TEST(a_wakeup_that_was_put_off_comes_later),
		TEST(a_truncated_consume_queue_loses_nothing),
		TEST(a_stuck_lock_blocks_nobody_and_times_out),
		TEST(a_missing_replica_holds_up_only_its_channel),
		TEST(a_write_waits_until_its_replica_has_it),
		TEST(a_write_that_a_recovery_cuts_off_is_not_acknowledged),
		TEST(a_replaced_store_is_opened_again),
	};

	if (open_store(NULL) != 0 ||
	    mq_store_refresh(&mq->store, &error) == -1 ||
	    sigaction(SIGBUS, NULL, &library_action) == -1 ||
	    close_store(NULL) != 0)
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
