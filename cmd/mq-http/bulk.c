/*
 * Publishing a body of envelopes, one on each line.  The complete lines of each
 * piece of the body are stored before the next piece is read, and nothing is
 * stored after a line that fails.
 */
#include <inttypes.h>

#include "base/lines.h"
#include "base/text.h"
#include "params.h"
#include "publish.h"
#include "text/envelope.h"

#define IDS_MAX 1000000
#define GZIP_MAGIC "\x1f\x8b"
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* JSON may need six bytes for one, as in \u0000. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

struct bulk {
	struct http_client *client;
	bool with_ids;
	struct mq_envelope envelope;
	struct mq_buf partial; /* an incomplete last line */
	size_t line_max;       /* 0 until a long line makes it necessary */
	uint64_t line;	       /* number of the current or failed line */

	/* The batch.  The messages' bodies, keys and so on lie one after
	 * another in parts.  Until point_at_parts runs, their pointers only
	 * show which are present. */
	struct mq_buf messages, lines, parts;
	struct mq_buf headers, unique;

	bool any_unique;
	struct mq_buf dropped; /* a bool for each message: is it a duplicate? */

	uint64_t stored, uncertain;
	uint64_t duplicates; /* included in stored */
	struct mq_buf ids;
	struct mq_buf duplicate_indexes; /* uint32_t, into ids */
};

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

static void
count_stored(struct bulk *b, const struct mq_append_request *append)
{
	for (size_t i = 0; append->dropped != NULL && i < append->stored; i++) {
		const uint32_t index = (uint32_t)(b->stored + i);

		b->duplicates += append->dropped[i];
		if (append->dropped[i] && b->with_ids)
			mq_buf_add(&b->duplicate_indexes, &index,
			    sizeof(index));
	}
	b->stored += append->stored;
	b->uncertain = append->uncertain;
	if (b->with_ids)
		b->ids.size += append->stored * sizeof(*append->ids);
}

/* The append batcher reports duplicates only if it is asked for ids.  All
 * memory is reserved first, because nothing may fail between storing and
 * counting. */
static int
make_room(struct bulk *b, struct mq_append_request *append, struct mq_error *e)
{
	if (b->with_ids || b->any_unique)
		append->ids = (void *)mq_buf_room(&b->ids,
		    append->count * sizeof(*append->ids));
	if (b->any_unique) {
		append->dropped = (bool *)mq_buf_room(&b->dropped,
		    append->count * sizeof(*append->dropped));
		(void)mq_buf_room(&b->duplicate_indexes,
		    append->count * sizeof(uint32_t));
	}
	if (mq_buf_check(&b->ids, e) == -1 ||
	    mq_buf_check(&b->dropped, e) == -1)
		return -1;
	return mq_buf_check(&b->duplicate_indexes, e);
}

static int
send_batch(struct bulk *b, struct mq_error *e)
{
	struct http_client *const c = b->client;
	struct mq_append_request append = { .options =
						c->request.append.options,
		.messages = MQ_BUF_ITEMS(&b->messages, struct mq_message),
		.count = MQ_BUF_COUNT(&b->messages, struct mq_message) };
	int rc;

	if (make_room(b, &append, e) == -1 ||
	    mq_buf_check(&b->messages, e) == -1 ||
	    mq_buf_check(&b->lines, e) == -1 ||
	    mq_buf_check(&b->parts, e) == -1)
		return -1;
	if (append.count == 0)
		return 0;
	point_at_parts(b);
	rc = mq_append_batcher_post_and_wait(c->server->gateway.batcher,
	    &append, e);
	count_stored(b, &append);
	if (rc == -1) {
		b->line = MQ_BUF_ITEMS(&b->lines, uint64_t)[append.stored];
		return exchange_fail(&c->exchange,
		    e->status == EX_DATAERR ? 413 : 0);
	}
	b->messages.size = b->lines.size = b->parts.size = 0;
	b->any_unique = false;
	return 0;
}

/* Apply the query's parameters to one message.  The query's key, tag and
 * headers override the envelope's.  The query's unique id becomes ID/NUMBER for
 * a message that has none of its own. */
static int
apply_shared(struct bulk *b, struct mq_message *m, uint64_t number,
    struct mq_error *e)
{
	const struct mq_message *const shared = &b->client->request.message;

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
		return exchange_fail(&b->client->exchange, 413);
	}
	if (apply_shared(b, &m, number, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_COUNT(parts); i++)
		if (parts[i]->size > 0)
			mq_buf_add_bytes(&b->parts, *parts[i]);
	b->any_unique |= m.unique.data != NULL;
	mq_buf_add(&b->messages, &m, sizeof(m));
	mq_buf_add(&b->lines, &b->line, sizeof(b->line));
	return 0;
}

/* Add a line to the batch; if it is bad, store the lines before it.  The
 * batch's size is checked here because the query's key and headers can make it
 * far larger than its lines. */
static int
handle_line(struct bulk *b, struct mq_bytes line, struct mq_error *e)
{
	struct mq_error fault;

	if (add_line(b, line, &fault) == -1) {
		if (send_batch(b, e) == 0)
			*e = fault;
		return -1;
	}
	b->line++;
	return b->parts.size + b->messages.size >= 2 * BODY_BUFFER_BYTES ?
	    send_batch(b, e) :
	    0;
}

static int
extend_partial(struct bulk *b, struct mq_bytes more, struct mq_error *e)
{
	const size_t size = b->partial.size + more.size;
	size_t max;

	if (size > SMALL_BODY_BYTES && b->line_max == 0) {
		if (publish_max_message(b->client, &max, e) == -1)
			return -1;
		b->line_max = ENVELOPE_MAX(max);
	}
	if (size > SMALL_BODY_BYTES && size > b->line_max) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it is too long to be an envelope within the topic's "
		    "max-message");
		return exchange_fail(&b->client->exchange, 413);
	}
	mq_buf_add_bytes(&b->partial, more);
	return mq_buf_check(&b->partial, e);
}

/* Handle the line collected in b->partial.  If it was long, free its memory
 * rather than keep it for the rest of the body. */
static int
finish_partial(struct bulk *b, struct mq_error *e)
{
	const bool is_long = b->partial.size > BODY_BUFFER_BYTES;

	if (handle_line(b, mq_buf_bytes(&b->partial), e) == -1 ||
	    (is_long && send_batch(b, e) == -1))
		return -1;
	mq_buf_clear(&b->partial);
	if (is_long) {
		mq_buf_free(&b->partial);
		mq_buf_free(&b->parts);
		mq_envelope_free(&b->envelope);
	}
	return 0;
}

static int
handle_piece(struct bulk *b, struct mq_bytes piece, struct mq_error *e)
{
	struct http_client *const c = b->client;

	while (piece.size > 0) {
		struct mq_bytes line = mq_lines_split_one(&piece, '\n');

		if (line.data[line.size - 1] != '\n')
			return send_batch(b, e) == -1 ?
			    -1 :
			    extend_partial(b, line, e);
		line.size--;
		/* Each line restarts the timeout, so a slow stream is allowed
		 * as long as it does not stall. */
		c->request.allowance_us = c->server->client_timeout_us;
		if (b->partial.size == 0 ? handle_line(b, line, e) == -1 :
					   extend_partial(b, line, e) == -1 ||
			    finish_partial(b, e) == -1)
			return -1;
	}
	return send_batch(b, e);
}

/* A line is in memory four times: as received, twice while it is parsed, and in
 * the batch. */
static int
handle_body(struct bulk *b, struct mq_error *e)
{
	struct exchange *const x = &b->client->exchange;
	struct mq_bytes piece;

	do {
		if (exchange_read(x, &piece, e) == -1 ||
		    exchange_reserve(x,
			4 * (b->partial.size + piece.size) + b->ids.size,
			e) == -1 ||
		    handle_piece(b, piece, e) == -1)
			return -1;
	} while (piece.size > 0);
	return finish_partial(b, e) == -1 ? -1 : send_batch(b, e);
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

void
publish_bulk(struct http_client *c, bool with_ids)
{
	struct http_request *const r = &c->request;
	struct bulk b = { .client = c, .with_ids = with_ids, .line = 1 };
	struct mq_error e;

	if (handle_body(&b, &e) == 0) {
		r->status = 201;
		r->type = JSON_TYPE;
		mq_buf_printf(&r->reply, "{");
	} else {
		if (e.status == EX_DATAERR)
			mq_error_prefix(&e, "line %" PRIu64, b.line);
		reply_begin_error(c, &e);
		mq_buf_printf(&r->reply,
		    ",\"line\":%" PRIu64 ",\"uncertain\":%" PRIu64 ",", b.line,
		    b.uncertain);
	}
	mq_buf_printf(&r->reply, "\"stored\":%" PRIu64, b.stored);
	if (with_ids)
		add_ids(&b, &r->reply);
	if (b.duplicates > 0)
		add_duplicates(&b, &r->reply);
	mq_buf_printf(&r->reply, "}\n");
	mq_envelope_free(&b.envelope);
	mq_buf_free(&b.partial);
	mq_buf_free(&b.messages);
	mq_buf_free(&b.lines);
	mq_buf_free(&b.parts);
	mq_buf_free(&b.headers);
	mq_buf_free(&b.unique);
	mq_buf_free(&b.ids);
	mq_buf_free(&b.dropped);
	mq_buf_free(&b.duplicate_indexes);
}
