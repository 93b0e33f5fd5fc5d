/*
 * Publishing a body of envelopes, one on each line.  The complete lines of each
 * piece of the body are parsed, and then stored, before the next piece is read.
 * Nothing is stored after a line that fails.
 */
#include <inttypes.h>

#include "base/lines.h"
#include "base/text.h"
#include "params.h"
#include "publish.h"
#include "text/envelope.h"

#define IDS_MAX 1000000
#define BATCH_BYTES (2 * BODY_BUFFER_BYTES)
#define GZIP_MAGIC "\x1f\x8b"
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* JSON may need six bytes for one, as in \u0000. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

struct bulk {
	struct exchange *exchange;
	bool with_ids;
	struct mq_envelope envelope;
	struct mq_bytes rest;  /* the part of the piece that is not parsed */
	struct mq_buf partial; /* an incomplete last line */
	bool at_end;	       /* of the body */
	uint64_t line;	       /* number of the current or failed line */
	struct mq_error fault; /* in that line, unless its status is 0 */

	/* The batch.  The messages' bodies, keys and so on lie one after
	 * another in parts.  Until point_at_parts runs, their pointers only
	 * show which are present. */
	struct mq_buf messages, lines, parts;
	struct mq_buf headers, unique;
	size_t done;	       /* how many of its messages are stored */
	size_t append_max;     /* the most messages for one append */
	struct mq_buf results; /* struct mq_appended */

	uint64_t stored, uncertain;
	uint64_t duplicates; /* included in stored */
	struct mq_buf ids;
	struct mq_buf duplicate_indexes; /* uint32_t, into ids */
};

static step_fn parse_more, append_more;

#define PARTS_OF(m)                                                           \
	{                                                                     \
		&(m)->body, &(m)->key, &(m)->tag, &(m)->headers, &(m)->unique \
	}

static void
point_at_parts(struct bulk *b)
{
	struct mq_message *const messages = MQ_BUF_ITEMS(&b->messages,
	    struct mq_message);
	const uint8_t *at = mq_buf_bytes(&b->parts).data;

	for (size_t i = 0; i < MQ_BUF_COUNT(&b->messages, *messages); i++) {
		struct mq_bytes *const parts[] = PARTS_OF(&messages[i]);

		for (size_t j = 0; j < MQ_COUNT(parts); j++)
			if (parts[j]->data != NULL) {
				parts[j]->data = at;
				at += parts[j]->size;
			}
	}
}

/* Apply the query's parameters to one message.  The query's key, tag and
 * headers override the envelope's.  The query's unique id becomes ID/NUMBER for
 * a message that has none of its own. */
static int
apply_shared(struct bulk *b, struct mq_message *m, uint64_t number,
    struct mq_error *e)
{
	const struct mq_message *const shared = &b->exchange->message;

	if (shared->key.data != NULL)
		m->key = shared->key;
	if (shared->tag.data != NULL)
		m->tag = shared->tag;
	if (shared->unique.data != NULL && m->unique.data == NULL) {
		mq_buf_clear(&b->unique);
		mq_buf_add_bytes(&b->unique, shared->unique);
		mq_buf_printf(&b->unique, "/%" PRIu64, number);
		m->unique = mq_buf_bytes(&b->unique);
		if (mq_buf_check(&b->unique, e) == -1)
			return -1;
	}
	return mq_headers_override(&m->headers, shared->headers, &b->headers,
	    e);
}

/* Improve the error for a bad line: point out mistakes that are specific to
 * HTTP clients, and name the query parameter instead of mq-append's option. */
static void
improve_error(struct mq_bytes line, struct mq_error *e)
{
	char *const hint = strstr(e->what, ": -j takes");

	if (hint != NULL) {
		*hint = '\0';
		mq_error_suffix(e,
		    ": format=jsonl takes envelopes such as {\"body\":\"text\"}, "
		    "which jq -c '{body: tojson}' makes of other JSON");
	}
	if (mq_starts_with(line, GZIP_MAGIC) ||
	    mq_starts_with(line, ZSTD_MAGIC))
		mq_error_set(e, EX_DATAERR, 0,
		    "the body is compressed; send Content-Encoding: %s",
		    mq_starts_with(line, GZIP_MAGIC) ? "gzip" : "zstd");
	else if (memmem(line.data, line.size, "}{\"", 3) != NULL)
		mq_error_set(e, EX_DATAERR, 0,
		    "give one envelope a line; " JOINED_LINES_HINT);
}

static int
add_line(struct bulk *b, struct mq_bytes line, struct mq_error *e)
{
	const uint64_t number = b->stored + MQ_BUF_COUNT(&b->lines, uint64_t) +
	    1;
	struct mq_message m;
	struct mq_bytes *const parts[] = PARTS_OF(&m);
	const int rc = mq_envelope_parse(&b->envelope, line, &m, e);

	if (rc == -1 && e->status == EX_DATAERR)
		improve_error(line, e);
	if (rc != 1)
		return rc;
	if (b->with_ids && number > IDS_MAX) {
		mq_error_set(e, EX_DATAERR, 0,
		    "a reply has room for %d ids; send more with ids=no",
		    IDS_MAX);
		return exchange_fail(b->exchange, 413);
	}
	if (apply_shared(b, &m, number, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		if (parts[i]->size > 0)
			mq_buf_add_bytes(&b->parts, *parts[i]);
	mq_buf_add(&b->messages, &m, sizeof(m));
	mq_buf_add(&b->lines, &b->line, sizeof(b->line));
	return 0;
}

static int
extend_partial(struct bulk *b, struct mq_bytes more, struct mq_error *e)
{
	const size_t size = b->partial.size + more.size;

	if (size > SMALL_BODY_BYTES &&
	    size > ENVELOPE_MAX((uint64_t)b->exchange->max_message)) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it is too long to be an envelope within the topic's "
		    "max-message");
		return exchange_fail(b->exchange, 413);
	}
	mq_buf_add_bytes(&b->partial, more);
	return mq_buf_check(&b->partial, e);
}

/* Add the line collected in b->partial.  If it was long, free its memory rather
 * than keep it for the rest of the body. */
static int
finish_partial(struct bulk *b, struct mq_error *e)
{
	const int rc = add_line(b, mq_buf_bytes(&b->partial), e);

	if (b->partial.size > BODY_BUFFER_BYTES) {
		mq_buf_free(&b->partial);
		mq_envelope_free(&b->envelope);
	}
	mq_buf_clear(&b->partial);
	return rc;
}

/* The size of the batch is checked because the query's key and headers can make
 * it far larger than its lines. */
static int
parse_lines(struct bulk *b, struct mq_error *e)
{
	if (b->at_end)
		return finish_partial(b, e);
	while (b->rest.size > 0 &&
	    b->parts.size + b->messages.size < BATCH_BYTES) {
		struct mq_bytes line = mq_lines_split_one(&b->rest, '\n');

		if (line.data[line.size - 1] != '\n')
			return extend_partial(b, line, e);
		line.size--;
		if (b->partial.size == 0 ? add_line(b, line, e) == -1 :
					   extend_partial(b, line, e) == -1 ||
			    finish_partial(b, e) == -1)
			return -1;
		b->line++;
	}
	return 0;
}

/* Make a batch.  The lines before a bad one are stored before it is reported.
 * All memory is reserved here, because nothing may fail between storing and
 * counting. */
static int
parse_batch(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct bulk *const b = x->state;
	struct mq_buf *const all[] = { &b->messages, &b->lines, &b->parts,
		&b->results, &b->ids, &b->duplicate_indexes };

	(void)mq;
	if (parse_lines(b, e) == -1)
		b->fault = *e;
	b->append_max = MQ_BUF_COUNT(&b->lines, uint64_t);
	if (b->with_ids) {
		(void)mq_buf_room(&b->results,
		    b->append_max * sizeof(struct mq_appended));
		(void)mq_buf_room(&b->ids,
		    b->append_max * sizeof(struct mq_id));
		(void)mq_buf_room(&b->duplicate_indexes,
		    b->append_max * sizeof(uint32_t));
	}
	for (size_t i = 0; i < MQ_COUNT(all); i++)
		if (mq_buf_check(all[i], e) == -1)
			return -1;
	point_at_parts(b);
	return 0;
}

static void
add_ids(const struct bulk *b, struct mq_buf *out)
{
	const struct mq_id *const ids = MQ_BUF_ITEMS(&b->ids, struct mq_id);
	char text[MQ_ID_TEXT_SIZE + 2] = ",\"";

	mq_buf_printf(out, ",\"ids\":[");
	for (size_t i = 0; i < b->stored; i++) {
		mq_id_format(&ids[i], text + 2);
		text[sizeof(text) - 1] = '"';
		mq_buf_add(out, text + (i == 0), sizeof(text) - (i == 0));
	}
	mq_buf_printf(out, "]");
}

static void
add_duplicates(const struct bulk *b, struct mq_buf *out)
{
	mq_buf_printf(out, ",\"duplicates\":%" PRIu64, b->duplicates);
	if (!b->with_ids)
		return;
	mq_buf_printf(out, ",\"duplicate_indexes\":");
	for (size_t i = 0; i < b->duplicates; i++)
		mq_buf_printf(out, "%c%" PRIu32, i == 0 ? '[' : ',',
		    MQ_BUF_ITEMS(&b->duplicate_indexes, uint32_t)[i]);
	mq_buf_printf(out, "]");
}

static int
end_reply(struct exchange *x)
{
	const struct bulk *const b = x->state;

	mq_buf_printf(&x->reply, "\"stored\":%" PRIu64, b->stored);
	if (b->with_ids)
		add_ids(b, &x->reply);
	if (b->duplicates > 0)
		add_duplicates(b, &x->reply);
	mq_buf_printf(&x->reply, "}\n");
	x->type = TYPE_JSON;
	x->replied = true;
	return 0;
}

static int
reply_failure(struct exchange *x, struct mq_error *e)
{
	const struct bulk *const b = x->state;

	if (e->status == EX_DATAERR)
		mq_error_prefix(e, "line %" PRIu64, b->line);
	reply_begin_error(x, e);
	mq_buf_printf(&x->reply,
	    ",\"line\":%" PRIu64 ",\"uncertain\":%" PRIu64 ",", b->line,
	    b->uncertain);
	return end_reply(x);
}

static void
count_stored(struct bulk *b, const struct mq_op_append *append)
{
	for (size_t i = 0; b->with_ids && i < append->count; i++) {
		const uint32_t index = (uint32_t)(b->stored + i);

		mq_buf_add(&b->ids, &append->results[i].id,
		    sizeof(struct mq_id));
		if (append->results[i].duplicate)
			mq_buf_add(&b->duplicate_indexes, &index,
			    sizeof(index));
	}
	b->duplicates += append->duplicates;
	b->stored += append->count;
	b->done += append->count;
}

/* An append is refused whole.  To store all that precedes the message at fault,
 * and to learn which that is, try again with half as many. */
static void
appended(struct mq_request *request, const struct mq_error *failure)
{
	struct exchange *const x = MQ_CONTAINER(request, struct exchange,
	    request);
	struct bulk *const b = x->state;
	const size_t count = request->op.append.count;

	if (failure == NULL) {
		count_stored(b, &request->op.append);
	} else if (failure->status == EX_DATAERR && count > 1 &&
	    !request->op.in_doubt) {
		b->append_max = count / 2;
		failure = NULL;
	} else {
		b->line = MQ_BUF_ITEMS(&b->lines, uint64_t)[b->done];
		b->uncertain = request->op.in_doubt ? count : 0;
		(void)exchange_fail(x, failure->status == EX_DATAERR ? 413 : 0);
	}
	exchange_resume(x, append_more, failure);
}

/* A line is in memory four times: as received, twice while it is parsed, and in
 * the batch. */
static int
begin_piece(struct exchange *x, struct mq_error *e)
{
	struct bulk *const b = x->state;
	const size_t size = b->partial.size + x->body.size;

	b->rest = x->body;
	b->at_end = x->body.size == 0;
	if (body_reserve(x, 4 * size + b->ids.size, e) == -1)
		return -1;
	/* Each line restarts the timeout, so a slow stream is allowed as long
	 * as it does not stall. */
	if (memchr(x->body.data, '\n', x->body.size) != NULL)
		body_restart_timeout(x);
	if (size > SMALL_BODY_BYTES && x->max_message == 0)
		return exchange_task(x, MQ_TASK_STORE, publish_get_limit,
		    parse_more);
	return parse_more(x, e);
}

static int
parse_more(struct exchange *x, struct mq_error *e)
{
	const struct bulk *const b = x->state;

	return exchange_compute(x, b->partial.size + b->rest.size, parse_batch,
	    append_more, e);
}

/* Memory for the reply's ids is claimed before their messages are stored.  The
 * batch is counted with it, as short lines make it larger than its piece. */
static int
append_more(struct exchange *x, struct mq_error *e)
{
	struct bulk *const b = x->state;
	struct mq_op_append *const append = &x->request.op.append;

	append->count = (size_t)mq_min(b->append_max,
	    MQ_BUF_COUNT(&b->lines, uint64_t) - b->done);
	if (append->count > 0) {
		const size_t ids = b->with_ids ?
		    (size_t)b->stored + append->count :
		    0;

		if (exchange_try_hold(x, FOR_REPLY,
			ids * (MQ_ID_TEXT_SIZE + 2) + b->messages.size +
			    b->results.capacity +
			    (size_t)mq_min(b->parts.size, BATCH_BYTES),
			e) == -1) {
			b->line = MQ_BUF_ITEMS(&b->lines, uint64_t)[b->done];
			return exchange_fail(x, 0);
		}
		append->messages =
		    MQ_BUF_ITEMS(&b->messages, struct mq_message) + b->done;
		append->results = MQ_BUF_ITEMS(&b->results, struct mq_appended);
		return exchange_submit(x, appended);
	}
	if (b->fault.status != 0) {
		*e = b->fault;
		return -1;
	}
	if (b->at_end) {
		x->status = 201;
		mq_buf_printf(&x->reply, "{");
		return end_reply(x);
	}
	if (b->parts.size > 2 * BATCH_BYTES)
		mq_buf_free(&b->parts);
	b->done = b->messages.size = b->lines.size = b->parts.size = 0;
	return b->rest.size > 0 ? parse_more(x, e) :
				  body_read(x, begin_piece, e);
}

static void
bulk_free(struct exchange *x)
{
	struct bulk *const b = x->state;

	mq_envelope_free(&b->envelope);
	mq_buf_free(&b->partial);
	mq_buf_free(&b->messages);
	mq_buf_free(&b->lines);
	mq_buf_free(&b->parts);
	mq_buf_free(&b->headers);
	mq_buf_free(&b->unique);
	mq_buf_free(&b->results);
	mq_buf_free(&b->ids);
	mq_buf_free(&b->duplicate_indexes);
}

int
publish_bulk(struct exchange *x, bool with_ids, struct mq_error *e)
{
	static const struct state_type type = { sizeof(struct bulk),
		reply_failure, .free = bulk_free };
	struct bulk *const b = exchange_state(x, &type, e);

	if (b == NULL)
		return -1;
	b->exchange = x;
	b->with_ids = with_ids;
	b->line = 1;
	return body_read(x, begin_piece, e);
}
