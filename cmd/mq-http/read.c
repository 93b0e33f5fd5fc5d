/*
 * The route that reads a topic: all of it, one page, or as a stream of
 * server-sent events.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "client.h"
#include "message_writer.h"
#include "params.h"
#include "routes.h"
#include "token.h"

#define TYPE_EVENTS "text/event-stream"
#define KEEP_ALIVE_US (15 * MQ_SECOND)
#define RETRY_MS 1000 /* how soon a browser reconnects in an outage */

/* Check the client and the clock after this many batches, in case a filter
 * matches nothing for a long time. */
#define CHECK_BATCHES 1024

struct read_request {
	struct mq_consumer_options options;
	struct mq_buf tags, headers;
	struct token token;
	struct message_writer writer;
	bool events;
	bool paged; /* the reply ends once its token has been sent */
	bool any;   /* at least one message has been written */
	uint64_t left;
	uint64_t missed; /* messages that expired unread; not yet reported */
	int64_t deadline_us; /* end of the wait, or the next keep-alive */
	struct mq_consumer *consumer;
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
		.follow = r->events || wait_us > 0, .cancel_fd = x->cancel_fd,
		.bookmarks = &r->token.bookmarks, .missed = &r->missed };
	o->queue = param_queue(&a);
	o->filter = param_filter(&a, &r->tags, &r->headers);
	o->until_us = param_time(&a, "until", MQ_NEVER);
	o->group = param_text(&a, "group");
	o->peek = o->group != NULL;
	param_start(&a, r);
	param_token(&a, r);
	r->paged &= !r->events;
	r->deadline_us = mq_clock_steady_us() +
	    (r->events ? KEEP_ALIVE_US : wait_us);
	r->writer.type = r->events ? TYPE_EVENTS : TYPE_ROWS;
	return a.failed ? -1 : mq_topic_pattern_check(x->name, e);
}

/* Add MQ-Missed and MQ-After just before the headers are sent.  The token
 * already includes the message that is being written. */
static int
add_headers(void *arg, struct mq_error *e)
{
	struct read_request *const r = arg;
	const char *text;

	if (r->events)
		return 0;
	if (r->missed > 0)
		add_count_header(r->writer.exchange, "MQ-Missed", r->missed);
	r->missed = 0;
	if (!r->paged && r->consumer != NULL)
		return 0;
	if ((text = token_format(&r->token, e)) == NULL)
		return -1;
	exchange_add_header(r->writer.exchange, "MQ-After", text);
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

	if (r->missed == 0 || (!r->events && !r->writer.streaming))
		return 0;
	if (!r->events)
		return writer_flush(&r->writer, e) == -1 ?
		    -1 :
		    mq_refuse(e, EX_IOERR,
			"%" PRIu64 " messages expired before they were read",
			r->missed);
	(void)snprintf(text, sizeof(text),
	    "event: missed\ndata: {\"missed\":%" PRIu64 "}\n\n", r->missed);
	r->missed = 0;
	return write_text(r, text, e);
}

static int
keep_alive(struct read_request *r, struct mq_error *e)
{
	if (mq_clock_steady_us() < r->deadline_us)
		return 0;
	r->deadline_us = mq_clock_steady_us() + KEEP_ALIVE_US;
	if (write_text(r, ": waiting\n", e) == -1 || end_event(r, e) == -1)
		return -1;
	return writer_flush(&r->writer, e);
}

static bool
is_full(const struct read_request *r)
{
	return r->left == 0 || (r->paged && r->writer.streaming);
}

static int
write_batch(struct read_request *r, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_buf *const bookmarks = &r->token.bookmarks;
	struct mq_bookmark past = batch->bookmark;
	struct mq_message message;
	int rc = 0;

	if (past.position == 0)
		return mq_refuse(e, EX_CONFIG,
		    "the store's server cannot tell a reader's place; upgrade it");
	while (!is_full(r) && (rc = mq_next(r->consumer, &message, e)) == 1) {
		past.offset = message.offset + 1;
		r->any = true;
		r->left--;
		if (mq_bookmark_put(bookmarks, &past, e) == -1 ||
		    (r->events && write_text(r, "data: ", e) == -1) ||
		    writer_add_message(&r->writer, &message, e) == -1 ||
		    (r->events && end_event(r, e) == -1))
			return -1;
	}
	/* Move the bookmark past messages that the filter skipped, so that they
	 * are not read again.  But do not create a first bookmark here, as it
	 * would override a start time that has not been reached yet. */
	if (rc != 0 || is_full(r) ||
	    (r->options.start == MQ_START_TIME &&
		mq_bookmark_find(bookmarks, past.store) == NULL))
		return rc == -1 ? -1 : 0;
	past.offset = batch->next_offset;
	return mq_bookmark_put(bookmarks, &past, e);
}

/* Write the messages that are available now. */
static int
catch_up(struct read_request *r, struct mq_error *e)
{
	struct mq_batch batch;
	int rc = 0;

	for (size_t count = 1;
	     !is_full(r) && (rc = mq_fetch(r->consumer, &batch, e)) == 1;
	     count++)
		if (report_missed(r, e) == -1 ||
		    write_batch(r, &batch, e) == -1 ||
		    (count % CHECK_BATCHES == 0 &&
			(check_cancelled(r->writer.exchange, e) == -1 ||
			    (r->events && keep_alive(r, e) == -1))))
			return -1;
	return rc == -1 ? -1 : report_missed(r, e);
}

static int
write_rows(struct mq *mq, struct read_request *r, struct mq_error *e)
{
	int rc;

	while ((rc = catch_up(r, e)) == 0 && !is_full(r) &&
	    !mq_consumer_finished(r->consumer)) {
		if (r->options.follow &&
		    (r->any || mq_clock_steady_us() >= r->deadline_us))
			break;
		if ((rc = await_messages(mq, r->consumer,
			 r->options.follow ? r->deadline_us : MQ_NEVER, e)) !=
		    0)
			break;
	}
	if (rc == 1 && !r->options.follow)
		return check_cancelled(r->writer.exchange, e);
	return rc == -1 ? -1 : 0;
}

static int
write_events(struct mq *mq, struct read_request *r, struct mq_error *e)
{
	int rc = end_event(r, e) == -1 ? -1 : writer_flush(&r->writer, e);

	while (rc == 0 && (rc = catch_up(r, e)) == 0) {
		if (is_full(r) || mq_consumer_finished(r->consumer))
			return write_text(r, "event: end\ndata: {}\n\n", e);
		if (keep_alive(r, e) == -1 || writer_flush(&r->writer, e) == -1)
			return -1;
		rc = await_messages(mq, r->consumer, r->deadline_us, e);
	}
	return rc == -1 ? -1 : 0;
}

static int
read_messages(struct mq *mq, struct read_request *r, struct mq_error *e)
{
	int rc;

	if (mq_consumer_open(mq, &r->options, &r->consumer, e) == -1)
		return -1;
	rc = r->events ? write_events(mq, r, e) : write_rows(mq, r, e);
	mq_consumer_close(r->consumer);
	r->consumer = NULL;
	return rc == -1 ? -1 : writer_finish(&r->writer, e);
}

static bool
is_outage(const struct mq_error *e)
{
	return e->status == EX_UNAVAILABLE || e->status == EX_TEMPFAIL ||
	    e->status == EX_IOERR;
}

/* Report *e as an event stream with no events.  A browser's EventSource gives
 * up for good on any status but 200, whereas it reconnects when a stream
 * ends. */
static int
reply_retry(struct exchange *x, struct mq_error *e)
{
	struct mq_buf body = { 0 };

	if (e->status == EX_IOERR)
		mq_log_limit_report(client_of(x)->server->gateway.log, x->name,
		    e->what);
	mq_buf_printf(&body, ": ");
	mq_buf_add_escaped(&body, mq_bytes_of(e->what));
	mq_buf_printf(&body, "\nretry: %d\n\n", RETRY_MS);
	return exchange_reply(x, 200, TYPE_EVENTS, &body, e);
}

int
route_read(struct exchange *x, struct mq_error *e)
{
	struct read_request r = { .writer = {
				      x, .begin = add_headers, .arg = &r } };
	struct mq *mq;
	int rc = parse_request(x, &r, e);

	if (rc == 0 && (rc = mq_login_borrow(x->login, &mq, e)) == 0) {
		rc = read_messages(mq, &r, e);
		mq_login_return(x->login, mq, rc == -1 ? e : NULL);
	}
	if (rc == -1 && r.events && !r.writer.streaming && is_outage(e))
		rc = reply_retry(x, e);
	writer_free(&r.writer);
	token_free(&r.token);
	mq_buf_free(&r.tags);
	mq_buf_free(&r.headers);
	return rc;
}
