/* Reading a topic: all that is there, a page of it, or a stream of events. */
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
#define RETRY_MS 1000 /* before a browser asks again in an outage */

/* Between looks at the client and the clock, while a filter passes nothing. */
#define GLANCE_BATCHES 1024

struct reading {
	struct mq_consumer_options options;
	struct mq_buf tags, headers;
	struct token token;
	struct spout spout;
	bool events;
	bool paged; /* it ends once its token has gone out */
	bool any;   /* message has been given */
	uint64_t left;
	uint64_t missed; /* expired unread, and the client has not been told */
	int64_t deadline_us; /* of the wait, or for the next keep-alive */
	struct mq_consumer *consumer;
};

static void
ask_start(struct asking *a, struct reading *r)
{
	struct mq_consumer_options *const o = &r->options;
	const uint64_t last = ask_number(a, "last", 0, INT64_MAX, UINT64_MAX);
	const uint64_t offset = ask_number(a, "offset", 0, INT64_MAX,
	    UINT64_MAX);
	const int64_t since_us = ask_time(a, "since", MQ_NEVER);
	const int given = (last != UINT64_MAX) + (offset != UINT64_MAX) +
	    (since_us != MQ_NEVER);

	if (given > 1 && !a->failed) {
		mq_error_set(a->e, EX_USAGE, 0,
		    "give only one of last, offset and since");
		a->failed = true;
	}
	/* To tail, +5 is the fifth line on.  The + arrives as a blank. */
	if (last != UINT64_MAX && !a->failed && ask_text(a, "last")[0] == ' ')
		ask_check(a, "last",
		    mq_refuse(a->e, EX_USAGE,
			"it counts from the end and takes no +; to count from the start, give offset"));
	if (last != UINT64_MAX) {
		o->start = MQ_START_LAST;
		o->count = last;
		/* For a broker group that is down, and so has no bookmark. */
		r->token.since_us = mq_clock_wall_us();
	} else if (offset != UINT64_MAX) {
		o->start = MQ_START_OFFSET;
		o->count = offset;
	} else if (since_us > 0 && since_us != MQ_NEVER) {
		o->start = MQ_START_TIME;
		r->token.since_us = o->since_us = since_us;
	}
}

/* A browser asks for the same URL again, so the token overrules the start. */
static void
ask_token(struct asking *a, struct reading *r)
{
	const char *const resent = exchange_header(a->exchange,
	    "Last-Event-ID");
	const char *text = ask_text(a, "after");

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
ask_events(struct asking *a)
{
	const char *const accept = exchange_header(a->exchange, "Accept");
	const char *const format = ask_text(a, "format");

	if (format == NULL)
		return accept != NULL &&
		    strcasestr(accept, TYPE_EVENTS) != NULL;
	if (strcasecmp(format, "sse") != 0 && strcasecmp(format, "jsonl") != 0)
		ask_check(a, "format",
		    mq_refuse(a->e, EX_USAGE, "it must be jsonl or sse"));
	return strcasecmp(format, "sse") == 0;
}

static int
prepare(struct exchange *x, struct reading *r, struct mq_error *e)
{
	struct mq_consumer_options *const o = &r->options;
	struct asking a = { x, .e = e };
	const int64_t wait_us = ask_duration(&a, "wait", 0, WAIT_MAX_US, -1);

	r->events = ask_events(&a);
	r->paged = wait_us >= 0;
	r->left = ask_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	*o = (struct mq_consumer_options){ &x->name, 1,
		.follow = r->events || wait_us > 0, .cancel_fd = x->cancel_fd,
		.bookmarks = &r->token.bookmarks, .missed = &r->missed };
	o->queue = ask_queue(&a);
	o->filter = ask_filter(&a, &r->tags, &r->headers);
	o->until_us = ask_time(&a, "until", MQ_NEVER);
	o->group = ask_text(&a, "group");
	o->peek = o->group != NULL;
	ask_start(&a, r);
	ask_token(&a, r);
	r->paged &= !r->events;
	r->deadline_us = mq_clock_steady_us() +
	    (r->events ? KEEP_ALIVE_US : wait_us);
	r->spout.type = r->events ? TYPE_EVENTS : TYPE_ROWS;
	return a.failed ? -1 : mq_topic_pattern_check(x->name, e);
}

/* The token already counts the message that is going out. */
static int
add_headers(void *arg, struct mq_error *e)
{
	struct reading *const r = arg;
	const char *text;

	if (r->events)
		return 0;
	if (r->missed > 0)
		tell_count(r->spout.exchange, "MQ-Missed", r->missed);
	r->missed = 0;
	if (!r->paged && r->consumer != NULL)
		return 0;
	if ((text = token_format(&r->token, e)) == NULL)
		return -1;
	exchange_add_header(r->spout.exchange, "MQ-After", text);
	return 0;
}

static int
say(struct reading *r, const char *text, struct mq_error *e)
{
	return text == NULL ? -1 : spout_add(&r->spout, mq_bytes_of(text), e);
}

/* The id comes after the data, so that half an event has none. */
static int
end_event(struct reading *r, struct mq_error *e)
{
	if (say(r, "id: ", e) == -1 ||
	    say(r, token_format(&r->token, e), e) == -1)
		return -1;
	return say(r, "\n\n", e);
}

/* Call this before the messages that follow a gap.  Once a reply's headers have
 * gone, only a failure can tell its client. */
static int
tell_missed(struct reading *r, struct mq_error *e)
{
	char text[64];

	if (r->missed == 0 || (!r->events && !r->spout.streaming))
		return 0;
	if (!r->events)
		return spout_flush(&r->spout, e) == -1 ?
		    -1 :
		    mq_refuse(e, EX_IOERR,
			"%" PRIu64 " messages expired before they were read",
			r->missed);
	(void)snprintf(text, sizeof(text),
	    "event: missed\ndata: {\"missed\":%" PRIu64 "}\n\n", r->missed);
	r->missed = 0;
	return say(r, text, e);
}

static int
keep_alive(struct reading *r, struct mq_error *e)
{
	if (mq_clock_steady_us() < r->deadline_us)
		return 0;
	r->deadline_us = mq_clock_steady_us() + KEEP_ALIVE_US;
	if (say(r, ": waiting\n", e) == -1 || end_event(r, e) == -1)
		return -1;
	return spout_flush(&r->spout, e);
}

static bool
is_full(const struct reading *r)
{
	return r->left == 0 || (r->paged && r->spout.streaming);
}

static int
give_batch(struct reading *r, const struct mq_batch *batch, struct mq_error *e)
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
		    (r->events && say(r, "data: ", e) == -1) ||
		    spout_add_message(&r->spout, &message, e) == -1 ||
		    (r->events && end_event(r, e) == -1))
			return -1;
	}
	/* What a filter refused need not be read again.  But a first bookmark
	 * would put an end to a start by time that is still to come. */
	if (rc != 0 || is_full(r) ||
	    (r->options.start == MQ_START_TIME &&
		mq_bookmark_find(bookmarks, past.store) == NULL))
		return rc == -1 ? -1 : 0;
	past.offset = batch->next_offset;
	return mq_bookmark_put(bookmarks, &past, e);
}

/* Give what there is for now. */
static int
catch_up(struct reading *r, struct mq_error *e)
{
	struct mq_batch batch;
	int rc = 0;

	for (size_t count = 1;
	     !is_full(r) && (rc = mq_fetch(r->consumer, &batch, e)) == 1;
	     count++)
		if (tell_missed(r, e) == -1 || give_batch(r, &batch, e) == -1 ||
		    (count % GLANCE_BATCHES == 0 &&
			(check_wanted(r->spout.exchange, e) == -1 ||
			    (r->events && keep_alive(r, e) == -1))))
			return -1;
	return rc == -1 ? -1 : tell_missed(r, e);
}

static int
give_rows(struct mq *mq, struct reading *r, struct mq_error *e)
{
	int rc;

	while ((rc = catch_up(r, e)) == 0 && !is_full(r) &&
	    !mq_consumer_finished(r->consumer)) {
		if (r->options.follow &&
		    (r->any || mq_clock_steady_us() >= r->deadline_us))
			break;
		if ((rc = await_news(mq, r->consumer,
			 r->options.follow ? r->deadline_us : MQ_NEVER, e)) !=
		    0)
			break;
	}
	if (rc == 1 && !r->options.follow)
		return check_wanted(r->spout.exchange, e);
	return rc == -1 ? -1 : 0;
}

static int
give_events(struct mq *mq, struct reading *r, struct mq_error *e)
{
	int rc = end_event(r, e) == -1 ? -1 : spout_flush(&r->spout, e);

	while (rc == 0 && (rc = catch_up(r, e)) == 0) {
		if (is_full(r) || mq_consumer_finished(r->consumer))
			return say(r, "event: end\ndata: {}\n\n", e);
		if (keep_alive(r, e) == -1 || spout_flush(&r->spout, e) == -1)
			return -1;
		rc = await_news(mq, r->consumer, r->deadline_us, e);
	}
	return rc == -1 ? -1 : 0;
}

static int
read_messages(struct mq *mq, struct reading *r, struct mq_error *e)
{
	int rc;

	if (mq_consumer_open(mq, &r->options, &r->consumer, e) == -1)
		return -1;
	rc = r->events ? give_events(mq, r, e) : give_rows(mq, r, e);
	mq_consumer_close(r->consumer);
	r->consumer = NULL;
	return rc == -1 ? -1 : spout_finish(&r->spout, e);
}

static bool
is_outage(const struct mq_error *e)
{
	return e->status == EX_UNAVAILABLE || e->status == EX_TEMPFAIL ||
	    e->status == EX_IOERR;
}

/* A browser's EventSource gives up for good at any status but 200, and connects
 * again when a stream ends.  So *e becomes a stream with no events. */
static int
reply_retry(struct exchange *x, struct mq_error *e)
{
	struct mq_buf body = { 0 };

	if (e->status == EX_IOERR)
		mq_throttle_report(client_of(x)->server->gateway.log, x->name,
		    e->what);
	mq_buf_printf(&body, ": ");
	mq_buf_add_visible(&body, mq_bytes_of(e->what));
	mq_buf_printf(&body, "\nretry: %d\n\n", RETRY_MS);
	return exchange_reply(x, 200, TYPE_EVENTS, &body, e);
}

int
route_read(struct exchange *x, struct mq_error *e)
{
	struct reading r = { .spout = { x, .begin = add_headers, .arg = &r } };
	struct mq *mq;
	int rc = prepare(x, &r, e);

	if (rc == 0 && (rc = mq_pass_borrow(x->pass, &mq, e)) == 0) {
		rc = read_messages(mq, &r, e);
		mq_pass_return(x->pass, mq, rc == -1 ? e : NULL);
	}
	if (rc == -1 && r.events && !r.spout.streaming && is_outage(e))
		rc = reply_retry(x, e);
	spout_free(&r.spout);
	token_free(&r.token);
	mq_buf_free(&r.tags);
	mq_buf_free(&r.headers);
	return rc;
}
