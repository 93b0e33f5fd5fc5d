/* Publishing a body of envelopes.  Each piece's whole lines are stored before
 * the next piece is taken, so nothing is stored after a line that fails. */
#include <inttypes.h>

#include "base/lines.h"
#include "base/text.h"
#include "params.h"
#include "publish.h"
#include "text/envelope.h"

#define IDS_MAX 1000000
#define GZIP_MAGIC "\x1f\x8b"
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* JSON may spell a byte as six. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

struct bulk {
	struct client *client;
	bool with_ids;
	struct mq_envelope envelope;
	struct mq_buf partial; /* a line that has yet to end */
	size_t line_max;       /* 0 until it matters */
	uint64_t line;	       /* the one at hand, or the one that failed */

	/* The batch.  Until it is sent, the parts' pointers only tell that they
	 * are present: their bytes follow each other in parts. */
	struct mq_buf messages, lines, parts;
	struct mq_buf headers, unique;

	bool any_unique;
	struct mq_buf dropped; /* a bool for each */

	uint64_t stored, uncertain;
	uint64_t duplicates; /* among those stored */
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
count_stored(struct bulk *b, const struct mq_parcel *parcel)
{
	for (size_t i = 0; parcel->dropped != NULL && i < parcel->stored; i++) {
		const uint32_t index = (uint32_t)(b->stored + i);

		b->duplicates += parcel->dropped[i];
		if (parcel->dropped[i] && b->with_ids)
			mq_buf_add(&b->duplicate_indexes, &index,
			    sizeof(index));
	}
	b->stored += parcel->stored;
	b->uncertain = parcel->uncertain;
	if (b->with_ids)
		b->ids.size += parcel->stored * sizeof(*parcel->ids);
}

/* The courier tells of duplicates only with ids.  All room is made first, as
 * nothing may fail between storing and counting. */
static int
make_room(struct bulk *b, struct mq_parcel *parcel, struct mq_error *e)
{
	if (b->with_ids || b->any_unique)
		parcel->ids = (void *)mq_buf_room(&b->ids,
		    parcel->count * sizeof(*parcel->ids));
	if (b->any_unique) {
		parcel->dropped = (bool *)mq_buf_room(&b->dropped,
		    parcel->count * sizeof(*parcel->dropped));
		(void)mq_buf_room(&b->duplicate_indexes,
		    parcel->count * sizeof(uint32_t));
	}
	if (mq_buf_check(&b->ids, e) == -1 ||
	    mq_buf_check(&b->dropped, e) == -1)
		return -1;
	return mq_buf_check(&b->duplicate_indexes, e);
}

static int
send_batch(struct bulk *b, struct mq_error *e)
{
	struct client *const c = b->client;
	struct mq_parcel parcel = { .options = c->request.parcel.options,
		.messages = MQ_BUF_ITEMS(&b->messages, struct mq_message),
		.count = MQ_BUF_COUNT(&b->messages, struct mq_message) };
	int rc;

	if (make_room(b, &parcel, e) == -1 ||
	    mq_buf_check(&b->messages, e) == -1 ||
	    mq_buf_check(&b->lines, e) == -1 ||
	    mq_buf_check(&b->parts, e) == -1)
		return -1;
	if (parcel.count == 0)
		return 0;
	point_at_parts(b);
	rc = mq_courier_deliver(c->server->gateway.courier, &parcel, e);
	count_stored(b, &parcel);
	if (rc == -1) {
		b->line = MQ_BUF_ITEMS(&b->lines, uint64_t)[parcel.stored];
		return exchange_fail(&c->exchange,
		    e->status == EX_DATAERR ? 413 : 0);
	}
	b->messages.size = b->lines.size = b->parts.size = 0;
	b->any_unique = false;
	return 0;
}

/* The query's key and tag take the place of the envelope's, and its headers are
 * laid over the envelope's.  Its unique id is the stem of one for each. */
static int
apply_shared(struct bulk *b, struct mq_message *m, uint64_t number,
    struct mq_error *e)
{
	const struct mq_message *const shared = &b->client->request.message;
	struct mq_bytes name, value;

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
	if (shared->headers.size == 0)
		return 0;
	mq_buf_clear(&b->headers);
	while (mq_header_next(&m->headers, &name, &value))
		if (mq_header_find(shared->headers, name).data == NULL)
			mq_header_add(&b->headers, name, value);
	mq_buf_add_bytes(&b->headers, shared->headers);
	m->headers = mq_buf_bytes(&b->headers);
	return mq_buf_check(&b->headers, e);
}

static bool
starts_with(struct mq_bytes line, const char *magic)
{
	return line.size >= strlen(magic) &&
	    memcmp(line.data, magic, strlen(magic)) == 0;
}

/* For a bad line: name the mistakes that only HTTP's clients make, and HTTP's
 * parameter in place of mq-append's option. */
static void
advise(struct mq_bytes line, struct mq_error *e)
{
	char *const hint = strstr(e->what, ": -j takes");

	if (hint != NULL) {
		*hint = '\0';
		mq_error_suffix(e,
		    ": format=jsonl takes envelopes such as {\"body\":\"text\"}, "
		    "which jq -c '{body: tojson}' makes of other JSON");
	}
	if (starts_with(line, GZIP_MAGIC) || starts_with(line, ZSTD_MAGIC))
		mq_error_set(e, EX_DATAERR, 0,
		    "the body is compressed; send Content-Encoding: %s",
		    starts_with(line, GZIP_MAGIC) ? "gzip" : "zstd");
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
		advise(line, e);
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

/* What comes before a bad line is stored.  The query's parts can make a batch
 * far larger than its lines. */
static int
take_line(struct bulk *b, struct mq_bytes line, struct mq_error *e)
{
	struct mq_error fault;

	if (add_line(b, line, &fault) == -1) {
		if (send_batch(b, e) == 0)
			*e = fault;
		return -1;
	}
	b->line++;
	return b->parts.size + b->messages.size >= 2 * CONDUIT_BYTES ?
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

/* A long line's memory is not kept for the rest of the body. */
static int
finish_partial(struct bulk *b, struct mq_error *e)
{
	const bool is_long = b->partial.size > CONDUIT_BYTES;

	if (take_line(b, mq_buf_bytes(&b->partial), e) == -1 ||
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
take_piece(struct bulk *b, struct mq_bytes piece, struct mq_error *e)
{
	struct client *const c = b->client;

	while (piece.size > 0) {
		struct mq_bytes line = mq_lines_take_one(&piece, '\n');

		if (line.data[line.size - 1] != '\n')
			return send_batch(b, e) == -1 ?
			    -1 :
			    extend_partial(b, line, e);
		line.size--;
		/* A stream of events may be slow, if it is not stalled. */
		c->request.allowance_us = c->server->client_timeout_us;
		if (b->partial.size == 0 ? take_line(b, line, e) == -1 :
					   extend_partial(b, line, e) == -1 ||
			    finish_partial(b, e) == -1)
			return -1;
	}
	return send_batch(b, e);
}

/* A line is held as it came, twice as it is parsed, and in the batch. */
static int
take_all(struct bulk *b, struct mq_error *e)
{
	struct exchange *const x = &b->client->exchange;
	struct mq_bytes piece;

	do {
		if (exchange_read(x, &piece, e) == -1 ||
		    exchange_hold(x,
			4 * (b->partial.size + piece.size) + b->ids.size,
			e) == -1 ||
		    take_piece(b, piece, e) == -1)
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
publish_bulk(struct client *c, bool with_ids)
{
	struct request *const r = &c->request;
	struct bulk b = { .client = c, .with_ids = with_ids, .line = 1 };
	struct mq_error e;

	if (take_all(&b, &e) == 0) {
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
