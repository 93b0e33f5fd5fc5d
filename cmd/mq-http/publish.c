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
parse_option(struct mq_op *op, const char *name, const char *value,
    struct mq_error *e)
{
	if (strcmp(name, "queue") == 0)
		return mq_cli_queue(value, &op->append.queue, e);
	if (strcmp(name, "flush") == 0)
		return mq_cli_flush(value, &op->flush, e);
	if (strcmp(name, "replicas") == 0)
		return mq_cli_replicas(value, &op->replicas, e);
	if (strcmp(name, "delay") == 0)
		return mq_delay_parse(value, "at=", &op->append.delay_us, e);
	return parse_query_time(value, parse_due_time, &op->append.at_us, e);
}

static int
parse_options(const struct exchange *x, struct mq_op *op, struct mq_error *e)
{
	static const char *const names[] = { "queue", "flush", "replicas",
		"delay", "at" };
	const char *value;

	for (size_t i = 0; i < MQ_COUNT(names); i++) {
		if (parse_only(x, names[i], &value, e) == -1)
			return -1;
		if (value != NULL &&
		    parse_option(op, names[i], value, e) == -1) {
			mq_error_prefix(e, "%s", names[i]);
			return -1;
		}
	}
	if (exchange_parameter(x, "delay", 0).data != NULL &&
	    exchange_parameter(x, "at", 0).data != NULL)
		return mq_refuse(e, EX_USAGE, "give only one of delay and at");
	op->append.has_queue = exchange_parameter(x, "queue", 0).data != NULL;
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
parse_tag(struct exchange *x, struct mq_error *e)
{
	const char *text;

	if (parse_part(x, "tag", "tag-header", &x->message.tag, e) == -1 ||
	    parse_text(x, "tag", 0, &text, e) == -1)
		return -1;
	if (text == NULL ||
	    mq_cli_tag(&x->message_tag, text, &x->message.tag, e) == 0)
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
describes_compressed(const struct exchange *x, const char *header)
{
	return x->coding != CODING_IDENTITY &&
	    (strcmp(header, "content-encoding") == 0 ||
		strcmp(header, "content-length") == 0);
}

/* Copy the listed request headers to the message.  Names are put in lower case,
 * because senders and proxies differ in the case that they use. */
static void
keep_headers(struct exchange *x, const char *list)
{
	struct mq_bytes rest = mq_buf_bytes(&x->headers), name, value;
	char lower[HEADER_NAME_SIZE];

	while (mq_header_next(&rest, &name, &value)) {
		if (name.size > sizeof(lower))
			continue;
		for (size_t i = 0; i < name.size; i++)
			lower[i] = (char)tolower(name.data[i]);
		if (is_listed(list, lower) && !describes_compressed(x, lower) &&
		    mq_header_find(mq_buf_bytes(&x->message_headers),
			mq_bytes_of(lower))
			    .data == NULL)
			mq_header_add(&x->message_headers, mq_bytes_of(lower),
			    mq_bytes_at(value.data, value.size - 1));
	}
}

static int
parse_headers(struct exchange *x, struct mq_error *e)
{
	const char *value = "";

	for (size_t i = 0; value != NULL; i++) {
		if (parse_text(x, "header", i, &value, e) == -1)
			return -1;
		if (value != NULL &&
		    mq_cli_header_replace(&x->message_headers, value, e) ==
			-1) {
			mq_error_prefix(e, "header");
			return -1;
		}
	}
	value = "";
	for (size_t i = 0; value != NULL; i++) {
		if (parse_text(x, "keep", i, &value, e) == -1)
			return -1;
		if (value != NULL)
			keep_headers(x, value);
	}
	if (x->message_headers.size > 0)
		x->message.headers = mq_buf_bytes(&x->message_headers);
	return mq_buf_check(&x->message_headers, e);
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

/* Fill in the append and its message, except for the body. */
static int
prepare(struct exchange *x, struct mq_error *e)
{
	struct mq_message *const m = &x->message;

	x->request.op = (struct mq_op){ MQ_OP_APPEND,
		.append = { x->name, m, 1, .results = &x->appended },
		.flush = mq_server_flush(x->server, true) };
	if (mq_name_check("topic", x->name, e) == -1)
		return -1;
	if (x->parameters.size > 0 &&
	    (parse_options(x, &x->request.op, e) == -1 ||
		parse_part(x, "key", "key-header", &m->key, e) == -1 ||
		parse_tag(x, e) == -1 ||
		parse_part(x, "unique", "unique-header", &m->unique, e) == -1 ||
		parse_headers(x, e) == -1))
		return -1;
	if (m->unique.data == NULL)
		m->unique = mq_bytes_of(exchange_header(x, "Idempotency-Key"));
	return check_parts(m, e);
}

static int
reply_stored(struct exchange *x, struct mq_error *e)
{
	char id[MQ_ID_TEXT_SIZE];

	(void)e;
	mq_id_format(&x->appended.id, id);
	x->status = 201;
	x->type = TYPE_JSON;
	x->replied = true;
	mq_buf_add_bytes(&x->reply, mq_bytes_of("{\"id\":\""));
	mq_buf_add(&x->reply, id, sizeof(id) - 1);
	mq_buf_add_bytes(&x->reply,
	    mq_bytes_of(x->appended.duplicate ? "\",\"duplicate\":true}\n" :
						"\"}\n"));
	return 0;
}

/* Everything but the message's size has been checked, so EX_DATAERR from the
 * store means status 413. */
static void
stored(struct mq_request *request, const struct mq_error *failure)
{
	struct exchange *const x = MQ_CONTAINER(request, struct exchange,
	    request);

	if (failure != NULL) {
		(void)exchange_fail(x, failure->status == EX_DATAERR ? 413 : 0);
		reply_begin_error(x, failure);
		mq_buf_printf(&x->reply, ",\"stored\":0,\"uncertain\":%d",
		    request->op.in_doubt);
		reply_end_error(x);
	}
	exchange_resume(x, failure == NULL ? reply_stored : NULL, NULL);
}

static int
store(struct exchange *x, struct mq_error *e)
{
	(void)e;
	x->message.body = x->body;
	return exchange_submit(x, stored);
}

int
publish_get_limit(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct mq_settings settings;

	if (mq_topic_settings(mq, x->name, &settings, e) == -1 &&
	    (e->status != EX_NOINPUT ||
		mq_topic_settings(mq, "", &settings, e) == -1))
		return -1;
	x->max_message = (size_t)settings.value[MQ_SET_MAX_MESSAGE];
	return 0;
}

static int
read_message(struct exchange *x, struct mq_error *e)
{
	return body_read_whole(x, x->max_message, "the topic's max-message",
	    store, e);
}

/* The store judges the size of a small message, which saves asking for the
 * limit.  But a client that sends Expect wants to know before it sends. */
static int
publish_one(struct exchange *x, struct mq_error *e)
{
	if (x->coding != CODING_IDENTITY || x->length > SMALL_BODY_BYTES ||
	    exchange_header(x, "Expect") != NULL)
		return exchange_task(x, MQ_TASK_STORE, publish_get_limit,
		    read_message);
	x->max_message = SMALL_BODY_BYTES;
	return read_message(x, e);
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

	if (prepare(x, e) == -1 || parse_format(x, &in_bulk, e) == -1)
		return -1;
	with_ids = exchange_parameter(x, "ids", 0).data == NULL ||
	    param_flag(&a, "ids");
	if (a.failed)
		return -1;
	if (!in_bulk && !with_ids)
		return mq_refuse(e, EX_USAGE, "ids=no needs format=jsonl");
	return in_bulk ? publish_bulk(x, with_ids, e) : publish_one(x, e);
}

const struct route publish_route = { "POST", "/topics/{name}/messages",
	"key tag unique header keep key-header tag-header unique-header "
	"delay at queue flush replicas format ids",
	0, .run = publish };
