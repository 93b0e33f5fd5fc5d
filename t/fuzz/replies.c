/* The input's first byte picks a client's task, and the rest is all that its
 * server says.  With $MQ_STORE the task is done on that store instead, which is
 * how seeds are recorded. */
#include <sys/mman.h>

#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "client/dial.h"
#include "fuzz.h"
#include "mq_submit.h"

#define ROUNDS_MAX 64

static const char *const topics[] = { "t", "u*" };
static struct mq_wire server;
static int connections;
static struct mq_error e;

int real_dial(struct mq_transport *, const char *, const char *, int64_t,
    struct mq_error *) __asm__("__real_mq_dial");
int fake_dial(struct mq_transport *, const char *, const char *, int64_t,
    struct mq_error *) __asm__("__wrap_mq_dial");

/* A second connection hears the same again, and there is no third. */
int
fake_dial(struct mq_transport *link, const char *url, const char *cluster,
    int64_t deadline_us, struct mq_error *failure)
{
	const struct mq_bytes said = mq_buf_bytes(&server.out);

	if (getenv("MQ_STORE") != NULL)
		return real_dial(link, url, cluster, deadline_us, failure);
	if (++connections > 2)
		return mq_refuse(failure, EX_CONFIG, "no more");
	*link = (struct mq_transport){ { memfd_create("server", 0),
					   .out = open("/dev/null", O_WRONLY) },
		.helper_errors = -1 };
	require(pwrite(link->stream.in, said.data, said.size, 0) ==
		(ssize_t)said.size,
	    "cannot write the input");
	mq_close_fd(&server.stream.out);
	server.stream.out = link->stream.out;
	return 0;
}

/* So that a pointer to memory that is not ours shows. */
static void
touch(struct mq_bytes bytes)
{
	static volatile uint8_t sum;

	for (size_t i = 0; i < bytes.size; i++)
		sum ^= bytes.data[i];
}

static void
touch_message(const struct mq_message *m)
{
	const struct mq_bytes parts[] = { mq_bytes_of(m->topic), m->body,
		m->key, m->tag, m->headers, m->unique };

	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		touch(parts[i]);
}

static struct mq_consumer *
consume(struct mq *mq, struct mq_consumer_options options)
{
	struct mq_consumer *c;

	options.topics = topics;
	options.topic_count = MQ_COUNT(topics);
	options.queue = MQ_ANY_QUEUE;
	options.until_us = MQ_NEVER;
	options.cancel_fd = -1;
	return mq_consumer_open(mq, &options, &c, &e) == 0 ? c : NULL;
}

static void
fetch_all(struct mq_consumer *c)
{
	struct mq_message message;
	struct mq_batch batch;

	for (int i = 0; i < ROUNDS_MAX && mq_fetch(c, &batch, &e) == 1; i++) {
		touch(batch.lines);
		while (mq_next(c, &message, &e) == 1)
			touch_message(&message);
		mq_done(c, batch.source, batch.next_offset);
	}
}

static void
tail_with(struct mq *mq, struct mq_consumer_options options)
{
	struct mq_consumer *const c = consume(mq, options);

	if (c == NULL)
		return;
	fetch_all(c);
	(void)mq_wait(c, mq_clock_steady_us(), &e);
	(void)mq_commit(c, &e);
	mq_consumer_close(c);
}

static void
tail(struct mq *mq)
{
	tail_with(mq, (struct mq_consumer_options){ .group = "g" });
}

static void
filter(struct mq *mq)
{
	tail_with(mq,
	    (struct mq_consumer_options){
		.filter.tags = mq_bytes_of("\1x"), .follow = true });
}

static void
work(struct mq *mq)
{
	struct mq_consumer *const c = consume(mq,
	    (struct mq_consumer_options){ .group = "w",
		.sharing = MQ_BY_LEASE,
		.lease_us = MQ_SECOND,
		.attempts = 2 });
	struct mq_outcome outcomes[MQ_EXTEND + 1];
	const struct mq_job *jobs;
	const int count = c == NULL ?
	    0 :
	    mq_lease_jobs(c, MQ_COUNT(outcomes), 1, &jobs, &e);

	for (int i = 0; i < count; i++) {
		touch_message(&jobs[i].message);
		outcomes[i] = (struct mq_outcome){ jobs[i].lease,
			(enum mq_verdict)i, .error = "why" };
	}
	if (count > 0)
		(void)mq_acknowledge(mq, outcomes, (size_t)count, MQ_FLUSH_NONE,
		    &e);
	mq_consumer_close(c);
}

static struct mq_producer *
produce(struct mq *mq, struct mq_producer_options options)
{
	const struct mq_message shared = { .tag = mq_bytes_of("x"),
		.headers = mq_bytes_of("\1h\1v") };
	const struct mq_message one = {
		.body = mq_bytes_of("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"),
		.key = mq_bytes_of("k"),
		.unique = mq_bytes_of("u"),
		.has_event_time = true
	};
	struct mq_producer *p;

	options.topic = "t";
	options.queue = MQ_ANY_QUEUE;
	options.flush = MQ_FLUSH_ASYNC;
	if (mq_producer_open(mq, &options, &p, &e) == -1)
		return NULL;
	if (mq_produce_lines(p, mq_bytes_of("a\nb\n"), '\n', &shared, &e) ==
		0 &&
	    mq_produce(p, &one, &e) == 0)
		return p;
	mq_producer_close(p);
	return NULL;
}

static void
append(struct mq *mq)
{
	struct mq_producer *const p = produce(mq,
	    (struct mq_producer_options){
		.compress = true, .keep_ids = true, .transaction = "y" });
	const struct mq_id *ids;
	size_t count;

	if (p == NULL)
		return;
	(void)mq_producer_seal(p, &e);
	count = mq_producer_take_ids(p, &ids);
	touch(mq_bytes_at(ids, count * sizeof(*ids)));
	mq_producer_close(p);
	(void)mq_txn_decide(mq, "y", true, &e);
}

static void
step(struct mq *mq)
{
	struct mq_consumer *const c = consume(mq,
	    (struct mq_consumer_options){ .group = "p" });
	struct mq_producer *p;

	if (c == NULL)
		return;
	fetch_all(c);
	if ((p = produce(mq, (struct mq_producer_options){ .atomic = true })) !=
	    NULL)
		(void)mq_producer_commit(p, c, &e);
	mq_producer_close(p);
	mq_consumer_close(c);
}

static void
query(struct mq *mq)
{
	const struct mq_query_options options = { mq_bytes_of("k"),
		.until_us = MQ_NEVER };
	struct mq_message message;
	struct mq_id id = { 0 };
	struct mq_query *q;

	if (mq_query_open(mq, &options, &q, &e) == -1)
		return;
	for (int i = 0; i < ROUNDS_MAX && mq_query_next(q, &message, &e) == 1;
	     i++) {
		touch_message(&message);
		id = message.id;
	}
	if (mq_query_id(q, &id, &message, &e) == 1)
		touch_message(&message);
	mq_query_close(q);
}

static void
list(struct mq *mq)
{
	struct mq_stats stats = { 0 };
	struct mq_settings settings;
	struct mq_buf found = { 0 };
	struct mq_disk_usage space;

	(void)mq_stats(mq, &(struct mq_stats_options){ .by_queue = true },
	    &stats, &e);
	(void)mq_topic_list(mq, &found, &e);
	(void)mq_topic_settings(mq, "t", &settings, &e);
	(void)mq_txn_list(mq, &found, &e);
	(void)mq_request_stats(mq, &found, &e);
	(void)mq_disk_usage(mq, &space, &e);
	mq_stats_free(&stats);
	mq_buf_free(&found);
}

static int
take_line(void *arg, struct mq_bytes line, struct mq_error *failure)
{
	(void)arg;
	(void)failure;
	touch(line);
	return 0;
}

static void
administer(struct mq *mq)
{
	const struct mq_seek_options seek = { "g", "t", MQ_ANY_QUEUE,
		.to = MQ_SEEK_LATEST };
	struct mq_gc_report report = { 0 };
	struct mq_settings settings = { 0 };
	struct mq_buf moves = { 0 };
	uint64_t moved;

	(void)mq_settings_assign(&settings, "max-age=0", MQ_TOPIC_SETTINGS, &e);
	(void)mq_topic_change(mq, MQ_TOPIC_SET, "t", &settings, &e);
	(void)mq_group_seek(mq, &seek, &moves, &e);
	(void)mq_group_redrive(mq, "d", &moved, &e);
	(void)mq_group_delete(mq, "g", &e);
	(void)mq_gc(mq, &(struct mq_gc_options){ 0 }, &report, &e);
	(void)mq_index(mq, true, &e);
	(void)mq_check(mq, true, &e);
	(void)mq_dump(mq, take_line, NULL, &e);
	mq_buf_free(&report.topics);
	mq_buf_free(&moves);
}

static void
describe(struct mq *mq)
{
	struct mq_description d = { 0 };

	if (mq_describe(mq, MQ_OF_REPLICAS, &d, &e) == 0) {
		touch(mq_bytes_of(d.host));
		touch(mq_bytes_of(d.directory));
		touch(mq_bytes_of(d.primary));
		for (size_t i = 0;
		     i < MQ_BUF_COUNT(&d.replicas, struct mq_replica); i++)
			touch(mq_bytes_of(MQ_BUF_ITEMS(&d.replicas,
			    struct mq_replica)[i]
					      .name));
	}
	mq_description_free(&d);
}

static void
pull_into(struct mq *mq, struct mq_description *d, struct mq_buf *log)
{
	const struct mq_replica_source_options options = { "r", .follows = true,
		.cancel_fd = -1 };
	struct mq_replication_chunk chunk;

	if (mq_describe(mq, MQ_OF_HISTORY, d, &e) == -1 ||
	    mq_replica_source_begin(mq, &options, &e) == -1 ||
	    mq_replica_source_ask(mq, &options.holding, MQ_MIB, 0, &e) == -1)
		return;
	for (int i = 0;
	     i < ROUNDS_MAX && mq_replica_source_next(mq, &chunk, &e) == 1; i++)
		mq_buf_add_bytes(log, chunk.bytes);
}

/* The store is shipped, made to look like another's replica, given its own log
 * again, and promoted. */
static void
replicate(struct mq *mq)
{
	struct mq_description d = { 0 };
	const struct mq_replica_target_options options = { &d, "s", "/p", "h",
		.demote = true, .reseed = true };
	struct mq_replica_progress holding;
	struct mq_buf log = { 0 };

	pull_into(mq, &d, &log);
	describe(mq);
	(void)mq_forget_replica(mq, "r", &e);
	d.instance++;
	if (log.size > 0 &&
	    mq_replica_target_begin(mq, &options, &holding, &e) == 0 &&
	    mq_replica_target_write(mq,
		&(struct mq_replication_chunk){
		    .bytes = mq_buf_bytes(&log), .source_end = log.size },
		&e) == 0)
		(void)mq_replica_target_progress(mq, true, &holding, &e);
	(void)mq_promote(mq, 0, &e);
	mq_description_free(&d);
	mq_buf_free(&log);
}

static void
refer(struct mq *mq)
{
	struct mq_consumer *const c = consume(mq,
	    (struct mq_consumer_options){ .group = "r", .by_reference = true });
	struct mq_frame_reference references[ROUNDS_MAX];
	struct mq_buf frames = { 0 };
	struct mq_batch batch;
	size_t count = 0;

	while (c != NULL && count < ROUNDS_MAX && mq_fetch(c, &batch, &e) == 1)
		references[count++] = batch.frame;
	if (mq_read_frames(mq, references, count, &frames, &e) > 0)
		touch(mq_buf_bytes(&frames));
	mq_buf_free(&frames);
	mq_consumer_close(c);
}

static void
perform(struct mq *mq)
{
	const struct mq_message sent[] = { { .body = mq_bytes_of("a") },
		{ .unique = mq_bytes_of("u") } };
	struct mq_appended results[MQ_COUNT(sent)];
	struct mq_queue_offsets queues[] = { { .topic = "t" },
		{ "u", .queue = 1 } };
	const struct mq_op_queues chosen = { queues, MQ_COUNT(queues),
		.group = "o" };
	struct mq_op cursors = { MQ_OP_SET_CURSORS, .queues = chosen };
	const struct mq_op_append both = { "t", sent, MQ_COUNT(sent),
		.results = results };
	struct mq_op read = { MQ_OP_READ, .queues = chosen };

	(void)mq_perform(mq,
	    &(struct mq_op){ MQ_OP_APPEND, .append = both, .with = &cursors },
	    &e);
	(void)mq_perform(mq, &(struct mq_op){ MQ_OP_APPEND, .append = both },
	    &e);
	if (mq_perform(mq, &read, &e) == 0)
		for (size_t i = 0; i < read.queues.message_count; i++)
			touch_message(&read.queues.messages[i]);
	mq_op_free(&read);
	(void)mq_perform(mq, &(struct mq_op){ MQ_OP_OFFSETS, .queues = chosen },
	    &e);
	(void)mq_perform(mq,
	    &(struct mq_op){ MQ_OP_FLUSH, .flush = MQ_FLUSH_SYNC }, &e);
}

static void
mend(const struct mq_packet *packet, struct mq_wire *to)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	struct mq_batch_span span = { 0 };

	mq_code_span(&in, &span);
	if (packet->type == MQ_FRAME)
		(void)mend_frame(mq_unconst(in.in.rest.data), in.in.rest.size);
	mq_wire_put(to, packet->type, packet->fields, 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const tasks[])(struct mq *) = { tail, filter, work,
		append, step, query, list, administer, replicate, refer,
		perform };
	const char *const store = getenv("MQ_STORE");
	const struct mq_options options = { store != NULL ? store : "unix:fake",
		.timeout_us = 30 * MQ_SECOND };
	struct mq *mq;

	if (size == 0)
		return 0;
	connections = 0;
	server.stream.out = -1;
	mend_packets(mq_bytes_at(data + 1, size - 1), &server, mend);
	if (mq_open(&mq, &options, &e) == 0) {
		tasks[data[0] % MQ_COUNT(tasks)](mq);
		(void)mq_close(mq, &e);
	}
	mq_close_fd(&server.stream.out);
	mq_wire_free(&server);
	return 0;
}
