#include "api/network/merge.h"

#include <errno.h>
#include <stdlib.h>

#include "cluster/perform/perform.h"
#include "log/error_codes.h"
#include "wire/operations.h"

/* The most parts in one request.  Each append among them takes one of the
 * handle's sequences, which the store keeps for a day. */
#define PARTS_MAX 256

/* The writes of one request, by their indexes.  In a cluster they are those
 * among first to end that have the same store. */
struct request {
	struct mq_merged_write *writes;
	size_t first, end;
	struct mq_broker_group *store;
};

/* Where a write, or a part of the caller's unit, is in the request. */
struct place {
	struct mq_op *op;
	size_t part;
	size_t first; /* the index of its first message in that part */
};

/* A sequence or a transaction gives its own meaning to a repeat, and cursors
 * and decisions are rare. */
bool
mq_op_can_merge(const struct mq_op *op)
{
	for (; op != NULL; op = op->with)
		if (op->type != MQ_OP_ACK &&
		    (op->type != MQ_OP_APPEND ||
			op->append.transaction != NULL ||
			mq_append_has_sequence(&op->append)))
			return false;
	return true;
}

const struct mq_error *
mq_merge_failure(const struct mq_merge *m, const struct mq_merged_write *write)
{
	static const struct mq_error no_memory = { EX_OSERR, ENOMEM,
		.what = "report a write's error: out of memory" };

	if (write->failure == 0)
		return NULL;
	return write->failure > MQ_BUF_COUNT(&m->errors, struct mq_error) ?
	    &no_memory :
	    &MQ_BUF_ITEMS(&m->errors, struct mq_error)[write->failure - 1];
}

void
mq_merge_free(struct mq_merge *m)
{
	mq_buf_free(&m->errors);
	mq_buf_free(&m->parts);
	mq_buf_free(&m->places);
	mq_buf_free(&m->messages);
	mq_buf_free(&m->results);
}

/* Keep an error, and return its number.  Dividing a request is no use if the
 * server is down or refuses the connection's writes, or if each half would wait
 * for as long as the whole did. */
static size_t
add_failure(struct mq_merge *m, const struct mq_op *op,
    const struct mq_error *e, int64_t started_us)
{
	const int64_t timeout_us = op->timeout_us != 0 ?
	    op->timeout_us :
	    m->network->async->options.timeout_us;
	size_t number;

	mq_buf_add(&m->errors, e, sizeof(*e));
	number = m->errors.failed ? SIZE_MAX : MQ_BUF_COUNT(&m->errors, *e);
	if (e->code == MQ_CONNECTION_LOST || e->code == EHOSTDOWN ||
	    e->code == MQ_REPLACED || e->code == MQ_WRITES_LOST ||
	    (e->status == EX_TEMPFAIL && timeout_us > 0 &&
		mq_clock_steady_us() - started_us > timeout_us / 2))
		m->outage = number;
	return number;
}

/* Whether the write is still to be sent. */
static bool
is_due(const struct mq_merge *m, struct mq_merged_write *write)
{
	if (write->finished || write->stopped)
		return false;
	if (write->after != NULL &&
	    (write->after->stopped || write->after->failure != 0))
		write->stopped = true;
	else if ((write->failure = m->outage) != 0)
		write->finished = true;
	return !write->finished && !write->stopped;
}

static void
perform_alone(struct mq_merge *m, struct mq_merged_write *write)
{
	const int64_t started_us = mq_clock_steady_us();
	struct mq_error e;

	if (m->network->driver->perform(m->mq, write->op, &e) == -1)
		write->failure = add_failure(m, write->op, &e, started_us);
	write->finished = true;
}

static bool
is_in(const struct request *r, const struct mq_merged_write *write)
{
	return !write->finished && !write->stopped && write->store == r->store;
}

static struct mq_op *
part_at(const struct mq_merge *m, size_t index)
{
	return &MQ_BUF_ITEMS(&m->parts, struct mq_op)[index];
}

static size_t
part_count(const struct mq_merge *m)
{
	return MQ_BUF_COUNT(&m->parts, struct mq_op);
}

static bool
is_joinable(const struct mq_op *op)
{
	return op->type == MQ_OP_APPEND && op->append.lines.data == NULL;
}

/* Several appends share this part.  Its serial number is free to say so. */
static bool
is_joined(const struct mq_op *part)
{
	return part->internal.serial != 0;
}

static bool
have_same_options(const struct mq_op_append *a, const struct mq_op_append *b)
{
	return a->has_queue == b->has_queue && a->queue == b->queue &&
	    a->compress == b->compress && a->delay_us == b->delay_us &&
	    a->at_us == b->at_us &&
	    a->has_keyless_queue == b->has_keyless_queue &&
	    a->keyless_queue == b->keyless_queue &&
	    a->must_exist == b->must_exist;
}

/* Find the part that an append can join without overtaking another append to
 * its topic.  Returns the number of parts if there is none. */
static size_t
find_part(const struct mq_merge *m, const struct mq_op *append)
{
	for (size_t i = part_count(m); i > 0 && is_joinable(append); i--) {
		const struct mq_op *const part = part_at(m, i - 1);

		if (part->type == MQ_OP_APPEND &&
		    strcmp(part->append.topic, append->append.topic) == 0)
			return is_joinable(part) &&
				have_same_options(&part->append,
				    &append->append) ?
			    i - 1 :
			    part_count(m);
	}
	return part_count(m);
}

/* Give one write, or one part of a unit, its place in the request. */
static void
add_part(struct mq_merge *m, struct mq_op *op)
{
	struct mq_op copy = mq_op_copy(op);
	struct place place = { op, .part = part_count(m) };

	if (op->type == MQ_OP_APPEND) {
		copy.append.must_exist |= m->network->driver->is_cluster;
		copy.append.count = mq_append_count(&op->append);
		place.part = find_part(m, &copy);
	}
	if (place.part < part_count(m)) {
		place.first = part_at(m, place.part)->append.count;
		part_at(m, place.part)->append.count += copy.append.count;
		part_at(m, place.part)->append.messages = NULL;
		part_at(m, place.part)->internal.serial++;
	} else {
		mq_buf_add(&m->parts, &copy, sizeof(copy));
	}
	mq_buf_add(&m->places, &place, sizeof(place));
}

/* Gather the messages of the appends that were joined.  Those parts always ask
 * for results, which tell whose messages were duplicates. */
static int
join_messages(struct mq_merge *m, struct mq_error *e)
{
	const struct place *const places = MQ_BUF_ITEMS(&m->places,
	    struct place);
	struct mq_message *messages;
	struct mq_appended *results;
	size_t total = 0;

	for (size_t i = 0; i < part_count(m); i++)
		if (is_joined(part_at(m, i)))
			total += part_at(m, i)->append.count;
	messages = (void *)mq_buf_room(&m->messages, total * sizeof(*messages));
	results = (void *)mq_buf_room(&m->results, total * sizeof(*results));
	if (messages == NULL || results == NULL)
		return mq_fail(e, ENOMEM, "merge writes");
	for (size_t i = 0; i < MQ_BUF_COUNT(&m->places, *places); i++) {
		struct mq_op *const part = part_at(m, places[i].part);
		const struct mq_op_append *const own = &places[i].op->append;

		if (!is_joined(part))
			continue;
		if (part->append.messages == NULL) {
			part->append.messages = messages;
			part->append.results = results;
			messages += part->append.count;
			results += part->append.count;
		}
		if (own->count > 0)
			memcpy(mq_unconst(part->append.messages +
				   places[i].first),
			    own->messages, own->count * sizeof(*messages));
	}
	return 0;
}

static void
copy_results(const struct mq_merge *m, const struct place *place)
{
	const struct mq_op *const part = part_at(m, place->part);
	struct mq_op_append *const own = &place->op->append;

	if (part->type != MQ_OP_APPEND)
		return;
	own->duplicates = is_joined(part) ? 0 : part->append.duplicates;
	for (size_t i = 0; is_joined(part) && i < own->count; i++) {
		const struct mq_appended *const result =
		    &part->append.results[place->first + i];

		own->duplicates += result->duplicate;
		if (own->results != NULL)
			own->results[i] = *result;
	}
}

/* Build the unit from as many of the writes as fit, and shorten the request to
 * those.  Returns their number. */
static size_t
build_unit(struct mq_merge *m, struct request *r)
{
	enum mq_flush flush = MQ_FLUSH_NONE;
	size_t count = 0, i;

	mq_buf_clear(&m->parts);
	mq_buf_clear(&m->places);
	for (i = r->first; i < r->end && part_count(m) < PARTS_MAX; i++) {
		struct mq_merged_write *const write = &r->writes[i];

		if (!is_due(m, write) || write->store != r->store)
			continue;
		if (write->op->flush > flush)
			flush = write->op->flush;
		for (struct mq_op *op = write->op; op != NULL; op = op->with)
			add_part(m, op);
		count++;
	}
	r->end = i;
	if (part_count(m) > 0)
		part_at(m, 0)->flush = flush;
	return count;
}

/* Send a request, and return false if it was refused and has to be divided. */
static bool
send_unit(struct mq_merge *m, const struct request *r)
{
	const int64_t started_us = mq_clock_steady_us();
	const struct place *const places = MQ_BUF_ITEMS(&m->places,
	    struct place);
	size_t failure = 0;
	struct mq_op *unit;
	struct mq_error e;

	if (mq_buf_check(&m->parts, &e) == -1 ||
	    mq_buf_check(&m->places, &e) == -1 || join_messages(m, &e) == -1)
		return false;
	unit = mq_ops_join(&m->parts);
	if ((r->store == NULL ? mq_remote_perform_now(m->mq, unit, &e) :
				mq_broker_group_perform(mq_cluster_of(m->mq),
				    r->store, unit, &e)) == -1) {
		failure = add_failure(m, unit, &e, started_us);
		if (!unit->in_doubt && m->outage == 0) {
			m->errors.size -= m->errors.failed ? 0 : sizeof(e);
			return false;
		}
	}
	for (size_t i = 0;
	     failure == 0 && i < MQ_BUF_COUNT(&m->places, *places); i++)
		copy_results(m, &places[i]);
	for (size_t i = r->first; i < r->end; i++)
		if (is_in(r, &r->writes[i])) {
			r->writes[i].finished = true;
			r->writes[i].failure = failure;
			r->writes[i].op->in_doubt = unit->in_doubt;
		}
	return true;
}

/* In a cluster, find the broker group of each write.  The run ends before a
 * write that has no single group yet, which the driver has to place. */
static size_t
find_stores(const struct mq_merge *m, struct mq_merged_write *writes,
    size_t first, size_t end)
{
	struct mq_error ignored; /* the write meets it again when alone */
	struct mq_destination to;

	if (!m->network->driver->is_cluster)
		return end;
	mq_cluster_of(m->mq)->rotation++;
	for (size_t i = first; i < end; i++) {
		if (writes[i].finished || writes[i].stopped)
			continue;
		if (mq_cluster_destination(mq_cluster_of(m->mq), writes[i].op,
			&to, &ignored) == -1 ||
		    to.spans || to.creates || to.broker_group == NULL)
			return i;
		writes[i].store = to.broker_group;
	}
	return end;
}

/* After a refusal the next request takes half as many writes, and after each
 * success twice as many. */
void
mq_merge_perform(struct mq_merge *m, struct mq_merged_write *writes,
    size_t count)
{
	size_t first = 0, most = count;

	mq_buf_clear(&m->errors);
	m->outage = 0;
	while (first < count) {
		struct request r = { writes, first, .end = first + 1 };

		if (!is_due(m, &writes[first])) {
			first++;
			continue;
		}
		if (most > 1 && first + 1 < count)
			r.end = find_stores(m, writes, first,
			    (size_t)mq_min(first + most, count));
		r.store = writes[first].store;
		if (r.end <= first + 1 || build_unit(m, &r) == 1) {
			perform_alone(m, &writes[first]);
			most = (size_t)mq_min(2 * most, count);
		} else if (send_unit(m, &r)) {
			most = (size_t)mq_min(2 * most, count);
		} else {
			most = (r.end - first) / 2;
		}
	}
}
