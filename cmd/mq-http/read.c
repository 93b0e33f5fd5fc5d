/*
 * The route that reads a topic: all of it, one page, or as a stream of
 * server-sent events.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "message_writer.h"
#include "params.h"
#include "routes.h"
#include "server/core/reader.h"
#include "token.h"

#define TYPE_EVENTS "text/event-stream"
#define KEEP_ALIVE_US (15 * MQ_SECOND)
#define RETRY_MS 1000 /* how soon a browser reconnects in an outage */

struct read_request {
	struct mq_consumer_options options;
	struct mq_buf tags, headers;
	struct token token;
	struct message_writer writer;
	bool events;
	bool paged; /* the reply ends once its token has been sent */
	bool any;   /* at least one message has been written */
	bool ending;
	uint64_t left;
	uint64_t missed;     /* messages that expired unread */
	uint64_t reported;   /* how many of those the client knows of */
	int64_t deadline_us; /* end of the wait, or the next keep-alive */

	struct mq_reader *reader;
	struct mq_batch batch;
	bool in_batch;
	bool paused; /* the batch may therefore end early */
};

static void
param_start(struct params *a, struct read_request *r)
{
	struct mq_consumer_options *const o = &r->options;
	const uint64_t last = param_number(a, "last", 0, INT64_MAX, UINT64_MAX);
	const uint64_t offset = param_number(a, "offset", 0, INT64_MAX,
	    UINT64_MAX);
	const int64_t since_us = param_time(a, "since", MQ_NEVER);
	const int given = (last != UINT64_MAX) + (offset != UINT64_MAX) +
	    (since_us != MQ_NEVER);

	if (given > 1 && !a->failed) {
		mq_error_set(a->e, EX_USAGE, 0,
		    "give only one of last, offset and since");
		a->failed = true;
	}
	/* Refuse last=+5, which tail(1) users would expect to mean "from the
	 * fifth".  The + arrives as a blank. */
	if (last != UINT64_MAX && !a->failed && param_text(a, "last")[0] == ' ')
		param_check(a, "last",
		    mq_refuse(a->e, EX_USAGE,
			"it counts from the end and takes no +; to count from the start, give offset"));
	if (last != UINT64_MAX) {
		o->start = MQ_START_LAST;
		o->count = last;
		/* The time is for a broker group that is down, and so gets no
		 * bookmark. */
		r->token.since_us = mq_clock_wall_us();
	} else if (offset != UINT64_MAX) {
		o->start = MQ_START_OFFSET;
		o->count = offset;
	} else if (since_us > 0 && since_us != MQ_NEVER) {
		o->start = MQ_START_TIME;
		r->token.since_us = o->since_us = since_us;
	}
}

/* A browser reconnects with the same URL, so a token overrides the start that
 * the query gives. */
static void
param_token(struct params *a, struct read_request *r)
{
	const char *const resent = exchange_header(a->exchange,
	    "Last-Event-ID");
	const char *text = param_text(a, "after");

	r->paged |= text != NULL;
	if (resent != NULL && resent[0] != '\0')
		text = resent;
	if (a->failed || text == NULL || text[0] == '\0')
		return;
	if (token_parse(&r->token, text, a->e) == -1) {
		mq_error_prefix(a->e, "%s",
		    text == resent ? "Last-Event-ID" : "parameter after");
		a->failed = true;
	} else if (r->options.start != MQ_START_OFFSET) {
		r->options.since_us = r->token.since_us;
		r->options.start = r->token.since_us > 0 ? MQ_START_TIME :
							   MQ_START_OLDEST;
	}
}

static bool
param_events(struct params *a)
{
	const char *const accept = exchange_header(a->exchange, "Accept");
	const char *const format = param_text(a, "format");

	if (format == NULL)
		return accept != NULL &&
		    strcasestr(accept, TYPE_EVENTS) != NULL;
	if (strcasecmp(format, "sse") != 0 && strcasecmp(format, "jsonl") != 0)
		param_check(a, "format",
		    mq_refuse(a->e, EX_USAGE, "it must be jsonl or sse"));
	return strcasecmp(format, "sse") == 0;
}

static int
parse_request(struct exchange *x, struct read_request *r, struct mq_error *e)
{
	struct mq_consumer_options *const o = &r->options;
	struct params a = { x, .e = e };
	const int64_t wait_us = param_duration(&a, "wait", 0, WAIT_MAX_US, -1);

	r->events = param_events(&a);
	r->paged = wait_us >= 0;
	r->left = param_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	*o = (struct mq_consumer_options){ &x->name, 1,
		.follow = r->events || wait_us > 0, .cancel_fd = -1,
		.bookmarks = &r->token.bookmarks, .missed = &r->missed };
	o->queue = param_queue(&a);
	o->filter = param_filter(&a, &r->tags, &r->headers);
	o->until_us = param_time(&a, "until", MQ_NEVER);
	o->group = param_text(&a, "group");
	o->peek = o->group != NULL;
	param_start(&a, r);
	param_token(&a, r);
	r->paged &= !r->events;
	r->deadline_us = mq_server_now(x->server) +
	    (r->events ? KEEP_ALIVE_US : wait_us);
	r->writer.type = r->events ? TYPE_EVENTS : TYPE_ROWS;
	return a.failed ? -1 : mq_topic_pattern_check(x->name, e);
}

/* Add MQ-Missed and MQ-After just before the headers are sent.  The token
 * already includes the message that is being written. */
static int
add_headers(struct exchange *x, struct mq_error *e)
{
	struct read_request *const r = x->state;
	const char *text;

	if (r->events)
		return 0;
	if (r->missed > 0)
		add_count_header(x, "MQ-Missed", r->missed);
	r->reported = r->missed;
	if (!r->paged && !r->ending)
		return 0;
	if ((text = token_format(&r->token, e)) == NULL)
		return -1;
	exchange_add_header(x, "MQ-After", text);
	return 0;
}

static int
write_text(struct read_request *r, const char *text, struct mq_error *e)
{
	return text == NULL ? -1 : writer_add(&r->writer, mq_bytes_of(text), e);
}

/* The id follows the data, so that a client that gets half an event does not
 * resume after it. */
static int
end_event(struct read_request *r, struct mq_error *e)
{
	if (write_text(r, "id: ", e) == -1 ||
	    write_text(r, token_format(&r->token, e), e) == -1)
		return -1;
	return write_text(r, "\n\n", e);
}

/* Report expired messages; call this before writing those that follow the gap.
 * Once the headers of a JSON Lines reply are sent, the only way to report a gap
 * is to fail the stream. */
static int
report_missed(struct read_request *r, struct mq_error *e)
{
	char text[64];
	uint64_t count;

	r->missed = *mq_reader_options(r->reader)->missed;
	count = r->missed - r->reported;
	if (count == 0 || !r->writer.exchange->streaming)
		return 0;
	if (!r->events)
		return writer_flush(&r->writer, e) == -1 ?
		    -1 :
		    mq_refuse(e, EX_IOERR,
			"%" PRIu64 " messages expired before they were read",
			count);
	(void)snprintf(text, sizeof(text),
	    "event: missed\ndata: {\"missed\":%" PRIu64 "}\n\n", count);
	r->reported = r->missed;
	return write_text(r, text, e);
}

/* The consumer makes a bookmark where it starts in each store. */
static int
add_starts(struct read_request *r, struct mq_error *e)
{
	const struct mq_buf *const starts =
	    mq_reader_options(r->reader)->bookmarks;
	const struct mq_bookmark *const all = MQ_BUF_ITEMS(starts,
	    struct mq_bookmark);

	for (size_t i = 0; i < MQ_BUF_COUNT(starts, *all); i++)
		if (mq_bookmark_find(&r->token.bookmarks, all[i].store) ==
			NULL &&
		    mq_bookmark_put(&r->token.bookmarks, &all[i], e) == -1)
			return -1;
	return 0;
}

static bool
is_full(const struct read_request *r)
{
	return r->left == 0 ||
	    (r->paged &&
		(r->writer.exchange->streaming ||
		    r->writer.buffer.size > PAGE_BYTES));
}

static int
move_bookmark(struct read_request *r, uint64_t offset, struct mq_error *e)
{
	struct mq_bookmark past = r->batch.bookmark;

	past.offset = offset;
	return mq_bookmark_put(&r->token.bookmarks, &past, e);
}

/* Returns 1 with a batch, or 0 until the reader calls again. */
static int
next_batch(struct read_request *r, struct mq_error *e)
{
	const int rc = mq_reader_fetch(r->reader, &r->batch, e);

	if (rc == -1 || report_missed(r, e) == -1)
		return -1;
	if (rc == 1 && r->batch.bookmark.position == 0)
		return mq_refuse(e, EX_CONFIG,
		    "the store's server cannot tell a reader's place; upgrade it");
	r->in_batch = rc == 1;
	r->paused = false;
	return rc;
}

/* At the end of a batch, move the bookmark past messages that the filter
 * skipped, so that they are not read again.  But do not create a first bookmark
 * there, as it would override a start time that has not been reached yet. */
static int
write_next(struct read_request *r, struct mq_error *e)
{
	struct mq_message message;
	const int rc = mq_next(mq_reader_consumer(r->reader), &message, e);

	r->in_batch = rc == 1;
	if (rc == 1) {
		r->any = true;
		r->left--;
		if (move_bookmark(r, message.offset + 1, e) == -1 ||
		    (r->events && write_text(r, "data: ", e) == -1) ||
		    writer_add_message(&r->writer, &message, e) == -1)
			return -1;
		return r->events ? end_event(r, e) : 0;
	}
	if (rc == -1 || r->paused ||
	    (r->options.start == MQ_START_TIME &&
		mq_bookmark_find(&r->token.bookmarks,
		    r->batch.bookmark.store) == NULL))
		return rc;
	return move_bookmark(r, r->batch.next_offset, e);
}

static int
finish(struct exchange *x, struct mq_error *e)
{
	struct read_request *const r = x->state;

	r->ending = true;
	if (r->events &&
	    (r->left == 0 || mq_reader_state(r->reader) == MQ_FINISHED) &&
	    write_text(r, "event: end\ndata: {}\n\n", e) == -1)
		return -1;
	/* The reply may yet have to wait for the quota. */
	mq_reader_close(r->reader);
	r->reader = NULL;
	return writer_finish(&r->writer, e);
}

/* Wait for the reader, or end the reply if there is no reason to. */
static int
await_reader(struct exchange *x, struct mq_error *e)
{
	struct read_request *const r = x->state;
	const enum mq_fetch_state state = mq_reader_state(r->reader);
	const int64_t now_us = mq_server_now(x->server);
	const bool is_poll = r->options.follow && !r->events;

	if (state == MQ_FINISHED ||
	    (r->options.follow && exchange_is_stopping(x)) ||
	    (is_poll && state == MQ_CAUGHT_UP && r->any) ||
	    (is_poll && now_us >= r->deadline_us &&
		(state == MQ_CAUGHT_UP || r->batch.bookmark.position != 0)))
		return finish(x, e);
	if (exchange_is_stopping(x) && state == MQ_CAUGHT_UP)
		return refuse_stopping(e);
	if (r->events && now_us >= r->deadline_us) {
		r->deadline_us = now_us + KEEP_ALIVE_US;
		if (write_text(r, ": waiting\n", e) == -1 ||
		    end_event(r, e) == -1)
			return -1;
	}
	if (writer_pause(&r->writer, e) == -1)
		return -1;
	return exchange_wait(x,
	    r->options.follow && r->deadline_us > now_us ? r->deadline_us :
							   MQ_NEVER,
	    await_reader);
}

/* Write the messages that are available now, as long as there is room. */
static int
write_messages(struct exchange *x, struct mq_error *e)
{
	struct read_request *const r = x->state;
	int rc = 0;

	while (rc != -1 && !is_full(r)) {
		if (!exchange_has_room(x)) {
			mq_reader_pause(r->reader);
			r->paused = true;
			return writer_pause(&r->writer, e) == -1 ?
			    -1 :
			    exchange_await_room(x, write_messages, e);
		}
		if (r->in_batch)
			rc = write_next(r, e);
		else if ((rc = next_batch(r, e)) == 0)
			return await_reader(x, e);
	}
	return rc == -1 ? -1 : finish(x, e);
}

/* A stream of events begins with a token, once the consumer is open. */
static int
read_on(struct exchange *x, struct mq_error *e)
{
	struct read_request *const r = x->state;

	if (add_starts(r, e) == -1 ||
	    (r->events && !x->streaming &&
		(end_event(r, e) == -1 || writer_flush(&r->writer, e) == -1)))
		return -1;
	return write_messages(x, e);
}

static void
on_ready(void *x)
{
	exchange_resume(x, read_on, NULL);
}

static void
on_failed(void *x, const struct mq_error *why)
{
	exchange_resume(x, NULL, why);
}

static bool
is_outage(const struct mq_error *e)
{
	return e->status == EX_UNAVAILABLE || e->status == EX_TEMPFAIL ||
	    e->status == EX_IOERR;
}

/* Report an outage as an event stream with no events.  A browser's EventSource
 * gives up for good on any status but 200, whereas it reconnects when a stream
 * ends. */
static int
reply_retry(struct exchange *x, struct mq_error *e)
{
	const struct read_request *const r = x->state;
	struct mq_buf body = { 0 };

	if (!r->events || !is_outage(e))
		return -1;
	if (e->status == EX_IOERR)
		mq_server_log(x->server, x->name, e->what);
	mq_buf_printf(&body, ": ");
	mq_buf_add_escaped(&body, mq_bytes_of(e->what));
	mq_buf_printf(&body, "\nretry: %d\n\n", RETRY_MS);
	return exchange_reply(x, 200, TYPE_EVENTS, &body, e);
}

static void
read_close(struct exchange *x)
{
	struct read_request *const r = x->state;

	mq_reader_close(r->reader);
	writer_free(&r->writer);
	token_free(&r->token);
	mq_buf_free(&r->tags);
	mq_buf_free(&r->headers);
}

int
route_read(struct exchange *x, struct mq_error *e)
{
	static const struct state_type type = { sizeof(struct read_request),
		reply_retry, .close = read_close };
	static const struct mq_reader_calls calls = { on_ready,
		.failed = on_failed };
	struct read_request *const r = exchange_state(x, &type, e);

	if (r == NULL)
		return -1;
	r->writer = (struct message_writer){ x, .begin = add_headers };
	if (parse_request(x, r, e) == -1)
		return -1;
	r->reader = mq_reader_open(x->server, x->connection, &r->options,
	    &calls, x, e);
	return r->reader == NULL ? -1 : 0;
}
