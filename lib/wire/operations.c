#include "wire/operations.h"

#include <errno.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "log/messages.h"

#define CHECKSUM_SIZE 4

/* The fewest bytes in which a message can be encoded, in a request and in a
 * result.  They keep a false count from allocating much memory. */
#define SENT_MESSAGE_MIN 6
#define STORED_MESSAGE_MIN (MQ_ID_SIZE + 11)

/* The operations in the order of their numbers on the wire. */
static const enum mq_op_type types[] = { MQ_OP_APPEND, MQ_OP_ACK,
	MQ_OP_SET_CURSORS, MQ_OP_DECIDE, MQ_OP_FLUSH, MQ_OP_READ,
	MQ_OP_OFFSETS };

struct op_codec {
	struct mq_codec c;
	struct mq_op_memory *memory; /* NULL in an encoder */
	size_t max_bytes;
	bool exhausted;
};

size_t
mq_append_count(const struct mq_op_append *append)
{
	return append->lines.data == NULL || append->results != NULL ?
	    append->count :
	    mq_lines_count(append->lines, append->delimiter);
}

struct mq_op
mq_op_copy(const struct mq_op *op)
{
	struct mq_op copy = { op->type, .flush = op->flush,
		.replicas = op->replicas, .timeout_us = op->timeout_us };

	/* An append is the largest member of the union. */
	memcpy(&copy.append, &op->append, sizeof(copy.append));
	return copy;
}

struct mq_op *
mq_ops_join(const struct mq_buf *copies)
{
	struct mq_op *const parts = MQ_BUF_ITEMS(copies, struct mq_op);

	for (size_t i = 1; i < MQ_BUF_COUNT(copies, *parts); i++)
		parts[i - 1].with = &parts[i];
	return parts;
}

/* Returns a decoder's zeroed array.  Without memory it returns NULL, and stops
 * the decoder. */
static void *
allocate(struct op_codec *o, size_t count, size_t size)
{
	struct mq_op_memory *const memory = o->memory;
	void *block = NULL;

	if (o->c.in.bad)
		return NULL;
	if (count < (o->max_bytes - memory->bytes) / size &&
	    mq_buf_room(&memory->blocks, sizeof(block)) != NULL)
		block = calloc(count + 1, size);
	if (block == NULL) {
		o->exhausted = o->c.in.bad = true;
		return NULL;
	}
	mq_buf_add(&memory->blocks, (const void *)&block, sizeof(block));
	memory->bytes += (count + 1) * size;
	return block;
}

void
mq_op_memory_free(struct mq_op_memory *memory)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&memory->blocks, void *); i++)
		free(MQ_BUF_ITEMS(&memory->blocks, void *)[i]);
	mq_buf_free(&memory->blocks);
	mq_buf_free(&memory->changes);
	memory->bytes = 0;
}

/* The number of items in a list, each of which takes at least least_bytes. */
static size_t
code_count(struct mq_codec *c, size_t count, size_t least_bytes)
{
	return (size_t)mq_code_up_to(c, count, c->in.rest.size / least_bytes);
}

static void
code_messages(struct op_codec *o, struct mq_op_append *append)
{
	struct mq_codec *const c = &o->c;
	struct mq_message *decoded = NULL;
	size_t count = 1;

	if ((append->lines = mq_code_bytes(c, append->lines)).data == NULL) {
		count = append->count = code_count(c, append->count,
		    SENT_MESSAGE_MIN);
	} else {
		append->delimiter = mq_code_bool(c, append->delimiter == '\0') ?
		    '\0' :
		    '\n';
		if (c->out == NULL)
			append->count = mq_append_count(append);
	}
	if (c->out == NULL)
		append->messages = decoded = allocate(o, count,
		    sizeof(*decoded));
	for (size_t i = 0; i < count && !c->in.bad; i++) {
		struct mq_message message = append->messages[i];

		mq_code_content(c, decoded != NULL ? &decoded[i] : &message);
	}
}

static void
code_append(struct op_codec *o, struct mq_op_append *append)
{
	struct mq_codec *const c = &o->c;

	append->topic = mq_code_name(c, append->topic);
	if ((append->has_queue = mq_code_bool(c, append->has_queue)))
		append->queue = mq_code_u32(c, append->queue);
	if ((append->has_keyless_queue = mq_code_bool(c,
		 append->has_keyless_queue)))
		append->keyless_queue = mq_code_u32(c, append->keyless_queue);
	append->compress = mq_code_bool(c, append->compress);
	append->must_exist = mq_code_bool(c, append->must_exist);
	append->delay_us = mq_code_duration(c, append->delay_us);
	append->at_us = mq_code_time(c, append->at_us);
	append->transaction = mq_code_text(c, append->transaction);
	if (mq_code_bool(c, mq_append_has_sequence(append))) {
		mq_code_id(c, &append->sequence.id);
		append->sequence.epoch = mq_code_u32(c, append->sequence.epoch);
		append->sequence.number = mq_code_u64(c,
		    append->sequence.number);
	}
	code_messages(o, append);
	if (mq_code_bool(c, append->results != NULL) && c->out == NULL)
		append->results = allocate(o, append->count,
		    sizeof(*append->results));
}

static void
code_ack(struct op_codec *o, struct mq_op_ack *ack)
{
	struct mq_codec *const c = &o->c;

	ack->count = code_count(c, ack->count, 1);
	if (c->out == NULL)
		ack->outcomes = allocate(o, ack->count, sizeof(*ack->outcomes));
	for (size_t i = 0; i < ack->count && !c->in.bad; i++) {
		struct mq_outcome copy = ack->outcomes[i];

		mq_code_outcome(c, c->out == NULL ? &ack->outcomes[i] : &copy,
		    i > 0 ? ack->outcomes[i - 1].lease.group : NULL);
	}
}

static size_t
code_size(struct mq_codec *c, size_t size)
{
	return (size_t)mq_min(mq_code_u64(c, size), SIZE_MAX);
}

static void
code_queues(struct op_codec *o, struct mq_op_queues *q)
{
	struct mq_codec *const c = &o->c;

	q->group = mq_code_text(c, q->group);
	q->max_bytes = (size_t)mq_min(code_size(c, q->max_bytes),
	    MQ_FETCH_BYTES_MAX);
	q->count = code_count(c, q->count, 1);
	if (c->out == NULL)
		q->queues = allocate(o, q->count, sizeof(*q->queues));
	for (size_t i = 0; i < q->count && !c->in.bad; i++) {
		struct mq_queue_offsets copy = q->queues[i];
		struct mq_queue_offsets *const one = c->out == NULL ?
		    &q->queues[i] :
		    &copy;

		one->topic = mq_code_unless_same(c, one->topic,
		    i > 0 ? q->queues[i - 1].topic : NULL);
		one->queue = mq_code_u32(c, one->queue);
		one->offset = mq_code_u64(c, one->offset + 1) - 1;
		one->since_us = mq_code_time(c, one->since_us);
		one->max_bytes = code_size(c, one->max_bytes);
	}
}

static void
code_part(struct op_codec *o, struct mq_op *part)
{
	uint64_t number = MQ_COUNT(types) - 1;

	while (number > 0 && types[number] != part->type)
		number--;
	part->type = types[mq_code_up_to(&o->c, number, MQ_COUNT(types) - 1)];
	if (part->type == MQ_OP_APPEND) {
		code_append(o, &part->append);
	} else if (part->type == MQ_OP_ACK) {
		code_ack(o, &part->ack);
	} else if (part->type == MQ_OP_DECIDE) {
		part->decide.transaction = mq_code_name(&o->c,
		    part->decide.transaction);
		part->decide.commit = mq_code_bool(&o->c, part->decide.commit);
	} else if (part->type != MQ_OP_FLUSH) {
		code_queues(o, &part->queues);
	}
	mq_code_room(&o->c);
}

static uint32_t
checksum_of(struct mq_bytes fields)
{
	return mq_checksum(0,
	    mq_bytes_at(fields.data, fields.size - CHECKSUM_SIZE));
}

void
mq_op_encode(const struct mq_op *op, int64_t wait_us,
    const struct mq_sequence *sequences, struct mq_buf *fields)
{
	struct op_codec o = { .c = mq_encoder(fields) };

	(void)mq_code_flush(&o.c, op->flush);
	(void)mq_code_u32(&o.c, op->replicas);
	(void)mq_code_duration(&o.c, op->timeout_us > 0 ? op->timeout_us : 0);
	(void)mq_code_duration(&o.c, wait_us);
	(void)mq_code_bool(&o.c, wait_us > 0);
	mq_code_room(&o.c);
	for (; op != NULL; op = op->with) {
		struct mq_op part = mq_op_copy(op);

		if (part.type == MQ_OP_APPEND &&
		    !mq_append_has_sequence(&part.append))
			part.append.sequence = *sequences++;
		code_part(&o, &part);
	}
	mq_buf_add_le(fields, mq_checksum(0, mq_buf_bytes(fields)),
	    CHECKSUM_SIZE);
}

int
mq_op_decode(struct mq_op *op, struct mq_op_memory *memory,
    struct mq_bytes fields, size_t max_bytes, struct mq_error *e)
{
	struct op_codec o = { mq_decoder_of(fields), memory,
		.max_bytes = max_bytes };
	struct mq_codec *const c = &o.c;
	struct mq_op *part = op;
	int64_t wait_us;

	*op = (struct mq_op){ 0 };
	*memory = (struct mq_op_memory){ 0 };
	if (fields.size < CHECKSUM_SIZE ||
	    checksum_of(fields) !=
		mq_le_get(fields.data + fields.size - CHECKSUM_SIZE,
		    CHECKSUM_SIZE)) {
		mq_error_set(e, EX_DATAERR, EPROTO,
		    "a request fails its checksum");
		return -1;
	}
	c->in.rest.size -= CHECKSUM_SIZE;
	c->changes = &memory->changes;
	op->flush = mq_code_flush(c, MQ_FLUSH_NONE);
	op->replicas = mq_code_u32(c, 0);
	op->timeout_us = mq_code_duration(c, 0);
	if ((wait_us = mq_sooner(mq_code_duration(c, 0), MQ_WAIT_MAX_US)) > 0)
		op->deadline_us = mq_clock_steady_us() + wait_us;
	memory->quiet = mq_code_bool(c, false);
	mq_code_room(c);
	do
		code_part(&o, part);
	while (mq_code_more(c) &&
	    (part = part->with = allocate(&o, 0, sizeof(*part))) != NULL);
	memory->bytes += memory->changes.size;
	if (o.exhausted || memory->changes.failed)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the server has no memory for so large a request");
	if (!c->in.bad)
		return 0;
	mq_error_set(e, EX_DATAERR, EPROTO, "a request is malformed");
	return -1;
}

/* The result of the message that follows this one in a run. */
static struct mq_appended
next_in_run(struct mq_appended result)
{
	mq_id_set_index(&result.id, mq_id_index(&result.id) + 1);
	result.offset += result.offset != MQ_NO_OFFSET;
	return result;
}

static size_t
run_length(const struct mq_appended *results, size_t count)
{
	size_t n = 1;

	for (; n < count && mq_id_index(&results[n - 1].id) < UINT16_MAX; n++) {
		const struct mq_appended next = next_in_run(results[n - 1]);

		if (memcmp(&next.id, &results[n].id, sizeof(next.id)) != 0 ||
		    next.offset != results[n].offset ||
		    next.queue != results[n].queue ||
		    next.duplicate != results[n].duplicate)
			break;
	}
	return n;
}

static void
code_appended(struct mq_codec *c, struct mq_appended *results, size_t count)
{
	while (count > 0 && !c->in.bad) {
		const size_t n = (size_t)mq_code_up_to(c,
		    c->out != NULL ? run_length(results, count) : 0, count);

		c->in.bad |= n == 0;
		if (c->out == NULL)
			*results = (struct mq_appended){ 0 };
		mq_code_id(c, &results->id);
		results->queue = mq_code_u32(c, results->queue);
		results->offset = mq_code_u64(c, results->offset + 1) - 1;
		results->duplicate = mq_code_bool(c, results->duplicate);
		for (size_t i = 1; c->out == NULL && i < n; i++)
			results[i] = next_in_run(results[i - 1]);
		results += n;
		count -= n;
	}
}

static void
code_offsets(struct mq_codec *c, const struct mq_op_queues *q)
{
	for (size_t i = 0; i < q->count; i++) {
		struct mq_queue_offsets *const one = &q->queues[i];

		one->offset = mq_code_u64(c, one->offset + 1) - 1;
		one->generation = mq_code_u64(c, one->generation);
		one->first = mq_code_up_to(c, one->first, INT64_MAX);
		one->next = mq_code_up_to(c, one->next, INT64_MAX);
	}
}

static void
code_results(struct mq_codec *c, struct mq_op *op)
{
	for (; op != NULL; op = op->with) {
		if (op->type == MQ_OP_APPEND)
			op->append.duplicates = code_size(c,
			    op->append.duplicates);
		if (op->type == MQ_OP_APPEND && op->append.results != NULL)
			code_appended(c, op->append.results, op->append.count);
		for (size_t i = 0; op->type == MQ_OP_ACK && i < op->ack.count;
		     i++)
			op->ack.outcomes[i].result =
			    (enum mq_ack_result)mq_code_up_to(c,
				op->ack.outcomes[i].result, MQ_STALE);
		if (op->type == MQ_OP_READ || op->type == MQ_OP_OFFSETS)
			code_offsets(c, &op->queues);
		mq_code_room(c);
	}
}

void
mq_op_encode_result(const struct mq_op *op, const struct mq_op_memory *memory,
    bool failed, struct mq_buf *fields)
{
	struct mq_codec out = mq_encoder(fields);

	(void)mq_code_bool(&out, failed && op->in_doubt);
	if (failed || memory->quiet)
		return;
	code_results(&out, mq_unconst(op));
	if (op->type != MQ_OP_READ)
		return;
	(void)mq_code_u64(&out, op->queues.message_count);
	for (size_t i = 0; i < op->queues.message_count; i++) {
		struct mq_message message = op->queues.messages[i];

		mq_code_message(&out, &message,
		    i > 0 ? op->queues.messages[i - 1].topic : NULL);
	}
}

int
mq_op_keep_messages(struct mq_op *op, size_t count, struct mq_codec *in,
    struct mq_error *e)
{
	const struct mq_bytes rest = in->in.rest;
	struct mq_message *messages;
	struct mq_codec copy;

	mq_op_free(op);
	op->queues.messages = NULL;
	op->queues.message_count = 0;
	in->in.bad |= count > rest.size / STORED_MESSAGE_MIN;
	if (count == 0 || in->in.bad)
		return 0;
	if ((messages = calloc(1, count * sizeof(*messages) + rest.size)) ==
	    NULL)
		return mq_fail(e, errno, "keep the messages that were read");
	op->internal.result = messages;
	copy = mq_decoder_of(mq_bytes_at(memcpy(messages + count, rest.data,
					     rest.size),
	    rest.size));
	for (size_t i = 0; i < count && !copy.in.bad; i++) {
		mq_code_message(&copy, &messages[i],
		    i > 0 ? messages[i - 1].topic : NULL);
		copy.in.bad |= strlen(messages[i].topic) > MQ_NAME_MAX;
	}
	in->in.bad = copy.in.bad;
	op->queues.messages = messages;
	op->queues.message_count = copy.in.bad ? 0 : count;
	return 0;
}

int
mq_op_decode_result(struct mq_op *op, bool failed, struct mq_codec *in,
    struct mq_error *e)
{
	const bool in_doubt = mq_code_bool(in, false);

	if (failed) {
		op->in_doubt |= in_doubt;
		return 0;
	}
	code_results(in, op);
	return op->type == MQ_OP_READ ?
	    mq_op_keep_messages(op, code_count(in, 0, 1), in, e) :
	    0;
}
