/* Leasing messages.  Each take is one unit, for one queue; the queues have
 * turns.  The attempt is counted here, before the message is seen, so that one
 * which kills its worker runs out of attempts like any other. */
#include <inttypes.h>

#include <bsd/stdlib.h>

#include "broker/consume/consumer.h"
#include "broker/lease/dead_letters.h"
#include "store/reserve.h"

#define JOBS_MAX 8192
#define JOB_BYTES (512 * MQ_KIB)
#define BURIALS_MAX 1024

/* Finding a busy queue among so many idle ones earns it one more take. */
#define SKIPS_A_STAY 16

/* A token is the member's id and then a count of its takes. */
#define TAKE_BITS (64 - MQ_MEMBER_ID_BITS)

struct take {
	struct mq_consumer *c;
	struct mq_taking *t;
	size_t max_new, max_again;
	int64_t now_us;

	struct mq_source *source;
	bool probing;	     /* ask if the holder of its lease is alive */
	struct mq_run lease; /* what to say of the messages taken */
	bool full, deferred;
	uint64_t buried, missed;
	struct mq_demand demand;
	struct mq_error no_room; /* for a dead letter, if status */
};

static size_t
job_count(const struct mq_taking *t)
{
	return MQ_BUF_COUNT(&t->jobs, struct mq_job);
}

static uint64_t
token_of(const struct mq_consumer *c)
{
	return mq_consumer_id(c) << TAKE_BITS |
	    c->taking.takes % (UINT64_C(1) << TAKE_BITS);
}

static bool
is_due(const struct take *k, int64_t until_us)
{
	return until_us <= mq_sooner(k->now_us, k->t->cutoff_us);
}

/* The room is there, so nothing that was kept before moves. */
static void
keep(struct mq_buf *bytes, struct mq_bytes *part)
{
	const uint8_t *const copy = bytes->data + bytes->size;

	if (part->data != NULL) {
		mq_buf_add_bytes(bytes, *part);
		part->data = copy;
	}
}

/* A message that does not fit is left where it lies, and ends the take. */
static void
add_job(struct take *k, const struct mq_message *message)
{
	struct mq_buf *const bytes = &k->t->bytes;
	const struct mq_consumer_options *const options = &k->c->options;
	struct mq_job job = { *message,
		{ options->group, k->source->queue.id.generation,
		    message->offset, k->lease.token, message->queue,
		    .last = k->lease.attempts >= options->attempts,
		    .attempt = k->lease.attempts } };
	struct mq_bytes *const parts[] = { &job.message.body, &job.message.key,
		&job.message.tag, &job.message.headers, &job.message.unique };
	size_t size = 0;

	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		size += parts[i]->size;
	k->full = size > JOB_BYTES - bytes->size;
	for (size_t i = 0; !k->full && i < MQ_COUNT(parts); i++)
		keep(bytes, parts[i]);
	job.message.attempt = k->lease.attempts;
	mq_buf_add(&k->t->jobs, &job, sizeof(job));
	k->lease.first = message->offset;
	k->lease.end = message->offset + 1;
	mq_book_note(&k->t->book, &k->lease);
}

static bool
has_room(const struct take *k, size_t max)
{
	if (k->c->options.way == MQ_IN_ORDER)
		max = max > 0;
	return !k->full && job_count(k->t) < mq_min(max, JOBS_MAX) &&
	    k->buried < BURIALS_MAX;
}

static void
note_done(struct take *k, uint64_t first, uint64_t end)
{
	if (first < end)
		mq_book_note(&k->t->book,
		    &(struct mq_run){ first, end, .status = MQ_RUN_DONE });
}

static void
count_missed(struct take *k, uint64_t first, uint64_t end)
{
	end = mq_min(end, k->t->reader.source.state.first_offset);
	k->missed += end - mq_min(first, end);
}

/* If the disk has no room for its dead letter, the message stays as it is. */
static int
bury(struct take *k, const struct mq_run *run, const struct mq_message *message,
    struct mq_error *e)
{
	if (mq_dead_add(k->c->mq, k->c->options.group, message, run->attempts,
		run->status == MQ_RUN_LEASED ?
		    "the lease ended with no answer" :
		    "no attempt is left",
		&k->demand, e) == -1) {
		k->no_room = *e;
		return mq_is_disk_full(e) ? 0 : -1;
	}
	k->buried++;
	note_done(k, message->offset, message->offset + 1);
	return 0;
}

static bool
awaits_room(const struct take *k, const struct mq_run *run)
{
	return k->no_room.status != 0 &&
	    run->attempts >= k->c->options.attempts;
}

/* What has expired, or what a filter of today leaves out, is done. */
static int
offer_run(struct take *k, const struct mq_run *run, struct mq_error *e)
{
	const bool spent = run->attempts >= k->c->options.attempts;
	const size_t max = run->attempts == 0 ? k->max_new : k->max_again;
	uint64_t offset = run->first;
	int rc = 1;

	k->deferred = !spent && max == 0;
	k->lease.attempts = run->attempts + 1;
	while (rc == 1 && !awaits_room(k, run) &&
	    has_room(k, spent ? JOBS_MAX : max)) {
		const uint64_t from = offset;
		struct mq_message message;

		if ((rc = mq_reader_next(&k->t->reader, &offset, run->end,
			 &message, e)) == -1)
			return -1;
		count_missed(k, from, offset);
		note_done(k, from, offset - (uint64_t)rc);
		if (rc == 1 && !spent)
			add_job(k, &message);
		else if (rc == 1 && bury(k, run, &message, e) == -1)
			return -1;
	}
	return offset == run->end || awaits_room(k, run);
}

/* A queue in order would stand still until a dead member's lease ran out. */
static int
is_orphan(const struct take *k, const struct mq_run *run, struct mq_error *e)
{
	const uint64_t holder = run->token >> TAKE_BITS;
	int lives = 1;

	if (k->probing && run->status == MQ_RUN_LEASED &&
	    holder != mq_consumer_id(k->c))
		lives = mq_member_lives(&k->c->store->dir, k->c->options.group,
		    holder, NULL, e);
	return lives == -1 ? -1 : !lives;
}

/* Returns 1 if any was due.  Those that were given back untried are kept apart
 * from those that have failed, like new ones. */
static int
offer_due(struct take *k, struct mq_error *e)
{
	const struct mq_ledger *const ledger = &k->t->book.ledger;
	struct mq_items walk = mq_ledger_walk(&k->c->store->state, ledger, 0);
	struct mq_run run;
	int rc = k->t->book.exists, any = 0;

	while (rc == 1 && (rc = mq_ledger_next_due(&walk, &run, e)) == 1) {
		if (!is_due(k, run.until_us) &&
		    (rc = is_orphan(k, &run, e)) != 1)
			break;
		if (job_count(k->t) > 0 &&
		    (run.attempts == 0) != (k->lease.attempts == 1))
			break;
		rc = offer_run(k, &run, e);
		any |= !awaits_room(k, &run);
	}
	return rc == -1 ? -1 : any;
}

static int
offer_new(struct take *k, struct mq_error *e)
{
	struct mq_book *const book = &k->t->book;
	const uint64_t end = mq_min(k->source->stop_offset,
	    k->t->reader.source.state.next_offset);
	struct mq_message message;
	int rc = 1;

	if (k->c->options.way == MQ_IN_ORDER && book->exists)
		return 0;
	count_missed(k, book->next_offset, end);
	k->deferred = k->max_new == 0;
	k->lease.attempts = 1;
	while (has_room(k, k->max_new) &&
	    (rc = mq_reader_next(&k->t->reader, &book->next_offset, end,
		 &message, e)) == 1)
		add_job(k, &message);
	return rc == -1 ? -1 : 0;
}

static int
build(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct take *const k = arg;
	struct mq_consumer *const c = k->c;
	struct mq_taking *const t = k->t;
	int rc;

	mq_buf_clear(&t->jobs);
	mq_buf_clear(&t->bytes);
	k->full = k->deferred = false;
	k->buried = k->missed = t->reader.effort = 0;
	k->now_us = mq_clock_wall_us();
	k->lease = (struct mq_run){ .status = MQ_RUN_LEASED,
		.until_us = k->now_us + c->options.lease_us,
		.token = token_of(c) };
	if (mq_buf_room(&t->bytes, JOB_BYTES) == NULL)
		return mq_buf_check(&t->bytes, e);
	if (mq_consumer_check_log(c, e) == -1 ||
	    mq_member_confirm(c, e) == -1 ||
	    mq_reader_turn(&t->reader, k->source->queue, e) == -1 ||
	    mq_book_open(&t->book, store, mq_bytes_of(c->options.group),
		k->source->queue, e) == -1)
		return -1;
	if ((rc = offer_due(k, e)) == 0)
		rc = offer_new(k, e);
	if (rc == -1 || mq_buf_check(&t->jobs, e) == -1)
		return -1;
	return mq_book_close(&t->book, e);
}

/* Returns 1 if the source seems to have something for us, with no lock taken.
 * Otherwise notes when it may. */
static int
is_promising(struct take *k, struct mq_error *e)
{
	struct mq_consumer *const c = k->c;
	struct mq_source *const source = k->source;
	struct mq_book *const book = &k->t->book;
	const bool in_order = c->options.way == MQ_IN_ORDER;

	if (mq_book_peek(book, c->store, mq_bytes_of(c->options.group),
		source->queue, e) == -1 ||
	    mq_source_load(c->store, source, e) == -1)
		return -1;
	k->t->pending |= book->exists && c->options.drain;
	if (book->exists)
		c->due_us = mq_sooner(c->due_us,
		    mq_clock_steady_at(book->ledger.first_due_us));
	k->probing = false;
	if (in_order && book->ledger.leased > 0) {
		const int64_t now_us = mq_clock_steady_us();

		if ((k->probing = now_us >= source->probe_us))
			source->probe_us = now_us + MQ_POLL_US;
		c->due_us = mq_sooner(c->due_us, source->probe_us);
	}
	return k->probing || is_due(k, book->ledger.first_due_us) ||
	    mq_ledger_is_ahead(&book->ledger, k->now_us) ||
	    (!(in_order && book->exists) &&
		book->next_offset <
		    mq_min(source->stop_offset, source->state.next_offset));
}

static void
report(const struct take *k)
{
	const struct mq_consumer *const c = k->c;
	const struct mq_queue *const queue = &k->source->queue;

	if (k->missed > 0)
		mq_consumer_missed(c, k->source, k->missed);
	if (k->buried > 0)
		mq_notice(&c->store->observer,
		    "%" PRIu64
		    " message%s of %s had no attempt left, and went to %s.dead",
		    k->buried, k->buried == 1 ? "" : "s", queue->topic,
		    c->options.group);
}

/* Returns 1 if that is the end of this take, with jobs or without. */
static int
take_from_source(struct take *k, struct mq_error *e)
{
	struct mq_consumer *const c = k->c;
	struct mq_write write = { build, k, .producer = false };
	const uint64_t written = c->store->units;
	int rc = 1;

	k->demand = c->demand;
	if (mq_broker_write(c->mq, &write, e) == -1)
		return -1;
	k->t->buried += k->buried;
	/* Dead letters are reported, so they must survive a power cut. */
	if (k->buried > 0)
		k->demand.flush = MQ_FLUSH_SYNC;
	if (c->store->units == written)
		rc = k->deferred;
	else if (mq_broker_fulfil(c->mq, k->demand, e) == -1)
		rc = -1;
	report(k);
	return rc;
}

static void
pass_turn(struct mq_taking *t, size_t skipped)
{
	t->turn += skipped;
	if (skipped > 0)
		t->stay = skipped / SKIPS_A_STAY;
	if (t->stay > 0)
		t->stay--;
	else
		t->turn++;
}

/* Nothing is left to take but messages whose dead letters do not fit. */
static int
wait_for_room(const struct take *k, struct mq_error *e)
{
	if (k->c->options.follow) {
		k->c->due_us = mq_clock_steady_us() + MQ_POLL_US;
		return 0;
	}
	*e = k->no_room;
	mq_error_prefix(e, "store a dead letter");
	return -1;
}

static int
take_from_any(struct take *k, struct mq_error *e)
{
	struct mq_consumer *const c = k->c;
	struct mq_taking *const t = k->t;
	const size_t count = mq_consumer_sources(c);

	mq_buf_clear(&t->jobs);
	t->pending = t->passing = false;
	k->no_room.status = 0;
	k->now_us = mq_clock_wall_us();
	for (size_t i = 0; i < count; i++) {
		int rc;

		k->source = mq_consumer_source(c, (t->turn + i) % count);
		if (k->source->gone)
			continue;
		if ((rc = is_promising(k, e)) == 1)
			rc = take_from_source(k, e);
		if (rc == -1)
			return -1;
		if (rc == 0)
			continue;
		/* Passing over messages is done in steps, so that the caller
		 * can renew its leases between them. */
		t->pending = true;
		t->passing = !k->deferred;
		c->due_us = k->deferred ? mq_clock_steady_us() + MQ_POLL_US : 0;
		if (k->deferred)
			t->turn += i;
		else
			pass_turn(t, i);
		return (int)job_count(t);
	}
	return k->no_room.status != 0 ? wait_for_room(k, e) : 0;
}

static int
give_back(struct mq_consumer *c, const struct mq_source *source,
    struct mq_error *e)
{
	struct mq_book *const book = &c->taking.book;
	struct mq_items walk;
	struct mq_run run;
	int rc;

	if (mq_book_open(book, c->store, mq_bytes_of(c->options.group),
		source->queue, e) == -1)
		return -1;
	if (!book->exists)
		return 0;
	walk = mq_ledger_walk(&c->store->state, &book->ledger, 0);
	while ((rc = mq_ledger_next_due(&walk, &run, e)) == 1)
		if (run.status == MQ_RUN_LEASED && run.token == token_of(c))
			mq_book_note(book,
			    &(struct mq_run){ run.first, run.end,
				MQ_RUN_WAITING,
				.attempts = run.attempts -
				    (run.attempts > 0) });
	return rc == -1 ? -1 : mq_book_close(book, e);
}

static int
build_giving_back(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_consumer *const c = arg;

	(void)store;
	if (mq_member_confirm(c, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_consumer_sources(c); i++)
		if (!mq_consumer_source(c, i)->gone &&
		    give_back(c, mq_consumer_source(c, i), e) == -1)
			return -1;
	return 0;
}

int
mq_local_take_jobs(struct mq_consumer *c, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	struct take k = { c, &c->taking, max_new, .max_again = max_again };
	struct mq_write undo = { build_giving_back, c, .producer = false };
	struct mq_error ignored; /* they then run out */
	int tries = 0, rc;

	mq_buf_clear(&c->taking.jobs);
	do
		if ((rc = mq_consumer_look(c, e)) == 0)
			rc = take_from_any(&k, e);
	while (rc == -1 && mq_consumer_retry(c, &tries, e));
	/* Leases that the replicas did not confirm must cost no attempt. */
	if (rc == -1 && job_count(&c->taking) > 0)
		(void)mq_broker_write(c->mq, &undo, &ignored);
	c->taking.takes++;
	*jobs = MQ_BUF_ITEMS(&c->taking.jobs, struct mq_job);
	return rc;
}

int
mq_taking_number(struct mq_consumer *c, uint64_t number, bool repeated,
    struct mq_error *e)
{
	struct mq_write write = { build_giving_back, c, .producer = false };

	c->taking.takes = number;
	return repeated ? mq_broker_write(c->mq, &write, e) : 0;
}

uint64_t
mq_local_consumer_buried(const struct mq_consumer *c)
{
	return c->taking.buried;
}

void
mq_taking_begin(struct mq_consumer *c)
{
	const bool endless = c->options.follow || c->options.drain;

	c->taking.cutoff_us = endless ? MQ_NEVER : mq_clock_wall_us();
	c->taking.reader.filter = &c->options.filter;
	/* A member that is resumed must not repeat its tokens. */
	c->taking.takes = arc4random();
	for (size_t i = 0; !endless && i < mq_consumer_sources(c); i++) {
		struct mq_source *const source = mq_consumer_source(c, i);

		source->stop_offset = mq_min(source->stop_offset,
		    source->state.next_offset);
	}
}

void
mq_taking_free(struct mq_taking *t)
{
	mq_book_free(&t->book);
	mq_reader_free(&t->reader);
	mq_buf_free(&t->jobs);
	mq_buf_free(&t->bytes);
}
