/*
 * Publishing: parsing the query, and storing a body that is one message.
 * bulk.c handles a body of envelopes.
 */
#include "publish.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "params.h"

#define HEADER_NAME_SIZE 256

/* Get a parameter as a string.  Sets *value to NULL if it is absent. */
static int
parse_text(const struct exchange *x, const char *name, size_t index,
    const char **value, struct mq_error *e)
{
	const struct mq_bytes given = exchange_parameter(x, name, index);

	*value = (const char *)given.data;
	if (*value != NULL && strlen(*value) != given.size)
		return mq_refuse(e, EX_USAGE, "%s: it has a NUL in it", name);
	return 0;
}

static int
check_once(const struct exchange *x, const char *name, struct mq_error *e)
{
	if (exchange_parameter(x, name, 1).data != NULL)
		return mq_refuse(e, EX_USAGE, "%s: it is given twice", name);
	return 0;
}

static int
parse_only(const struct exchange *x, const char *name, const char **value,
    struct mq_error *e)
{
	return check_once(x, name, e) == -1 ? -1 :
					      parse_text(x, name, 0, value, e);
}

static int
parse_due_time(const char *text, void *us, struct mq_error *e)
{
	return mq_due_time_parse(text, mq_clock_wall_us(), "delay=", us, e);
}

static int
parse_option(struct mq_producer_options *o, const char *name, const char *value,
    struct mq_error *e)
{
	if (strcmp(name, "queue") == 0)
		return mq_cli_queue(value, &o->queue, e);
	if (strcmp(name, "flush") == 0)
		return mq_cli_flush(value, &o->flush, e);
	if (strcmp(name, "replicas") == 0)
		return mq_cli_replicas(value, &o->replicas, e);
	if (strcmp(name, "delay") == 0)
		return mq_delay_parse(value, "at=", &o->delay_us, e);
	return parse_query_time(value, parse_due_time, &o->at_us, e);
}

static int
parse_options(const struct exchange *x, struct mq_producer_options *o,
    struct mq_error *e)
{
	static const char *const names[] = { "queue", "flush", "replicas",
		"delay", "at" };
	const char *value;

	for (size_t i = 0; i < MQ_COUNT(names); i++) {
		if (parse_only(x, names[i], &value, e) == -1)
			return -1;
		if (value != NULL &&
		    parse_option(o, names[i], value, e) == -1) {
			mq_error_prefix(e, "%s", names[i]);
			return -1;
		}
	}
	if (exchange_parameter(x, "delay", 0).data != NULL &&
	    exchange_parameter(x, "at", 0).data != NULL)
		return mq_refuse(e, EX_USAGE, "give only one of delay and at");
	return 0;
}

/* Get a key, tag or unique id: either from the parameter name, or from the
 * request header that the parameter indirect names. */
static int
parse_part(const struct exchange *x, const char *name, const char *indirect,
    struct mq_bytes *part, struct mq_error *e)
{
	const char *header;

	if (check_once(x, name, e) == -1 ||
	    parse_only(x, indirect, &header, e) == -1)
		return -1;
	*part = exchange_parameter(x, name, 0);
	if (header != NULL && part->data != NULL)
		return mq_refuse(e, EX_USAGE, "give only one of %s and %s",
		    name, indirect);
	if (header == NULL)
		return 0;
	/* No request could have a header of such a name, so the value would
	 * silently be missing from every message. */
	if (header[0] == '\0' || strpbrk(header, ":=, \t") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "%s: \"%.80s\" is not the name of one header", indirect,
		    header);
	*part = mq_bytes_of(exchange_header(x, header));
	return 0;
}

/* A tag in the query has the syntax of a filter, so that the same text selects
 * it when reading.  A tag from a header is the sender's data, and is used
 * unchanged. */
static int
parse_tag(struct http_client *c, struct mq_error *e)
{
	struct http_request *const r = &c->request;
	const char *text;

	if (parse_part(&c->exchange, "tag", "tag-header", &r->message.tag, e) ==
		-1 ||
	    parse_text(&c->exchange, "tag", 0, &text, e) == -1)
		return -1;
	if (text == NULL ||
	    mq_cli_tag(&r->message_tag, text, &r->message.tag, e) == 0)
		return 0;
	mq_error_prefix(e, "tag");
	return -1;
}

static bool
is_secret(const char *header)
{
	return strcmp(header, "authorization") == 0 ||
	    strcmp(header, "proxy-authorization") == 0 ||
	    strcmp(header, "cookie") == 0;
}

/* Does a pattern in the list match this lower-case header name?  A header that
 * holds a secret matches only its exact name, never a glob. */
static bool
is_listed(const char *list, const char *header)
{
	char item[HEADER_NAME_SIZE];

	while (*(list += strspn(list, ", ")) != '\0') {
		const size_t size = strcspn(list, ", ");

		(void)snprintf(item, sizeof(item), "%.*s", (int)size, list);
		for (char *at = item; *at != '\0'; at++)
			*at = (char)tolower((uint8_t)*at);
		if (is_secret(header) ? strcmp(item, header) == 0 :
					mq_glob_matches(item, header))
			return true;
		list += size;
	}
	return false;
}

/* Would this header describe the compressed body rather than the stored one? */
static bool
describes_compressed(const struct http_request *r, const char *header)
{
	return r->coding != CODING_IDENTITY &&
	    (strcmp(header, "content-encoding") == 0 ||
		strcmp(header, "content-length") == 0);
}

/* Copy the listed request headers to the message.  Names are put in lower case,
 * because senders and proxies differ in the case that they use. */
static void
keep_headers(struct http_request *r, const char *list)
{
	struct mq_bytes rest = mq_buf_bytes(&r->headers), name, value;
	char lower[HEADER_NAME_SIZE];

	while (mq_header_next(&rest, &name, &value)) {
		if (name.size > sizeof(lower))
			continue;
		for (size_t i = 0; i < name.size; i++)
			lower[i] = (char)tolower(name.data[i]);
		if (is_listed(list, lower) && !describes_compressed(r, lower) &&
		    mq_header_find(mq_buf_bytes(&r->message_headers),
			mq_bytes_of(lower))
			    .data == NULL)
			mq_header_add(&r->message_headers, mq_bytes_of(lower),
			    mq_bytes_at(value.data, value.size - 1));
	}
}

static int
parse_headers(struct http_client *c, struct mq_error *e)
{
	struct http_request *const r = &c->request;
	const char *value = "";

	for (size_t i = 0; value != NULL; i++) {
		if (parse_text(&c->exchange, "header", i, &value, e) == -1)
			return -1;
		if (value != NULL &&
		    mq_cli_header_replace(&r->message_headers, value, e) ==
			-1) {
			mq_error_prefix(e, "header");
			return -1;
		}
	}
	value = "";
	for (size_t i = 0; value != NULL; i++) {
		if (parse_text(&c->exchange, "keep", i, &value, e) == -1)
			return -1;
		if (value != NULL)
			keep_headers(r, value);
	}
	if (r->message_headers.size > 0)
		r->message.headers = mq_buf_bytes(&r->message_headers);
	return mq_buf_check(&r->message_headers, e);
}

static int
check_text(const char *what, struct mq_bytes text, struct mq_error *e)
{
	if (text.size > 0 && !mq_is_utf8(text))
		return mq_refuse(e, EX_USAGE, "%s is not UTF-8", what);
	return 0;
}

static int
check_parts(const struct mq_message *m, struct mq_error *e)
{
	struct mq_bytes rest = m->headers, name, value;

	while (mq_header_next(&rest, &name, &value))
		if (check_text("a header's name", name, e) == -1 ||
		    check_text("a header's value", value, e) == -1)
			return -1;
	/* An empty id usually comes from an unset shell variable, and would
	 * make every message a duplicate. */
	if (m->unique.data != NULL && m->unique.size == 0)
		return mq_refuse(e, EX_USAGE, "the unique id is empty");
	if (check_text("the tag", m->tag, e) == -1)
		return -1;
	return check_text("the unique id", m->unique, e);
}

int
publish_prepare(struct http_client *c, struct mq_error *e)
{
	const struct exchange *const x = &c->exchange;
	struct http_request *const r = &c->request;
	struct mq_message *const m = &r->message;

	r->append = (struct mq_append_request){
		.options = { .topic = x->name,
		    .queue = MQ_ANY_QUEUE,
		    .flush = mq_gateway_flush(&c->server->gateway) },
		.messages = m,
		.count = 1,
		.ids = &r->id,
		.dropped = &r->dropped
	};
	if (mq_name_check("topic", x->name, e) == -1 ||
	    mq_login_need(x->login, MQ_WRITE, MQ_OF_TOPIC, x->name, e) == -1 ||
	    parse_options(x, &r->append.options, e) == -1 ||
	    parse_part(x, "key", "key-header", &m->key, e) == -1 ||
	    parse_tag(c, e) == -1 ||
	    parse_part(x, "unique", "unique-header", &m->unique, e) == -1 ||
	    parse_headers(c, e) == -1)
		return -1;
	if (m->unique.data == NULL)
		m->unique = mq_bytes_of(exchange_header(x, "Idempotency-Key"));
	return check_parts(m, e);
}

bool
publish_is_quick(const struct http_client *c)
{
	const struct exchange *const x = &c->exchange;

	return c->request.route == &publish_route &&
	    c->request.coding == CODING_IDENTITY &&
	    c->request.length <= SMALL_BODY_BYTES && is_logged_in(c) &&
	    (c->login.user == NULL ||
		mq_user_limits(c->login.user).bytes_per_second == 0) &&
	    exchange_parameter(x, "format", 0).data == NULL &&
	    exchange_parameter(x, "ids", 0).data == NULL &&
	    exchange_header(x, "Expect") == NULL;
}

/* Everything but the message's size has been checked, so EX_DATAERR from the
 * store means status 413. */
void
publish_reply(struct http_client *c, const struct mq_error *failure)
{
	struct http_request *const r = &c->request;
	char id[MQ_ID_TEXT_SIZE];

	if (failure != NULL) {
		if (failure->status == EX_DATAERR)
			(void)exchange_fail(&c->exchange, 413);
		reply_begin_error(c, failure);
		mq_buf_printf(&r->reply, ",\"stored\":0,\"uncertain\":%zu",
		    r->append.uncertain);
		reply_end_error(c);
		return;
	}
	mq_id_format(&r->id, id);
	r->status = 201;
	r->type = JSON_TYPE;
	mq_buf_add_bytes(&r->reply, mq_bytes_of("{\"id\":\""));
	mq_buf_add_bytes(&r->reply, mq_bytes_of(id));
	mq_buf_add_bytes(&r->reply,
	    mq_bytes_of(r->dropped ? "\",\"duplicate\":true}\n" : "\"}\n"));
}

/* Get the topic's max-message, or the store's default if the topic does not
 * exist yet. */
int
publish_max_message(struct http_client *c, size_t *max, struct mq_error *e)
{
	struct mq_gateway *const gateway = &c->server->gateway;
	struct mq_settings settings;
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(gateway, &mq, e) == -1)
		return -1;
	if ((rc = mq_topic_settings(mq, c->exchange.name, &settings, e)) ==
		-1 &&
	    e->status == EX_NOINPUT)
		rc = mq_topic_settings(mq, "", &settings, e);
	mq_gateway_return(gateway, mq, rc == -1 ? e : NULL);
	if (rc == -1)
		return -1;
	*max = (size_t)settings.value[MQ_SET_MAX_MESSAGE];
	return 0;
}

static int
publish_one(struct http_client *c, struct mq_error *e)
{
	struct http_request *const r = &c->request;
	size_t max;

	if (publish_max_message(c, &max, e) == -1 ||
	    exchange_read_body(&c->exchange, max, "the topic's max-message",
		e) == -1)
		return -1;
	r->message.body = c->exchange.body;
	publish_reply(c,
	    mq_append_batcher_post_and_wait(c->server->gateway.batcher,
		&r->append, e) == 0 ?
		NULL :
		e);
	return 0;
}

static int
parse_format(const struct exchange *x, bool *in_bulk, struct mq_error *e)
{
	const char *value;

	if (parse_only(x, "format", &value, e) == -1)
		return -1;
	*in_bulk = value != NULL && strcasecmp(value, "jsonl") == 0;
	if (*in_bulk || value == NULL || strcasecmp(value, "raw") == 0)
		return 0;
	return mq_refuse(e, EX_USAGE,
	    "format: \"%.80s\" is neither jsonl, for an envelope on each line, "
	    "nor raw, for one message",
	    value);
}

static int
publish(struct exchange *x, struct mq_error *e)
{
	struct params a = { x, .e = e };
	bool in_bulk, with_ids;

	if (publish_prepare(client_of(x), e) == -1 ||
	    parse_format(x, &in_bulk, e) == -1)
		return -1;
	with_ids = exchange_parameter(x, "ids", 0).data == NULL ||
	    param_flag(&a, "ids");
	if (a.failed)
		return -1;
	if (!in_bulk && !with_ids)
		return mq_refuse(e, EX_USAGE, "ids=no needs format=jsonl");
	if (!in_bulk)
		return publish_one(client_of(x), e);
	publish_bulk(client_of(x), with_ids);
	return 0;
}

const struct route publish_route = { "POST", "/topics/{name}/messages",
	"key tag unique header keep key-header tag-header unique-header "
	"delay at queue flush replicas format ids",
	0, publish, false };
