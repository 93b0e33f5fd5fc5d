/*
 * A request's head (method, path and headers): copying it, finding its route,
 * and refusing what is invalid before the body is read.
 */
#include <ctype.h>
#include <microhttpd.h>
#include <strings.h>

#include "client.h"

#define NAME_MARK "{name}"
#define CODING_HEADER MHD_HTTP_HEADER_CONTENT_ENCODING
#define KEPT_BYTES (4 * MQ_KIB) /* buffer capacity kept between requests */

const struct route *
route_at(size_t index)
{
	if (index == 0)
		return &publish_route;
	return routes[index - 1].method != NULL ? &routes[index - 1] : NULL;
}

static struct mq_buf
recycled(struct mq_buf *buf, size_t kept)
{
	if (buf->capacity > kept)
		mq_buf_free(buf);
	mq_buf_clear(buf);
	return *buf;
}

static void
reset_request(struct http_request *r, size_t kept)
{
	decoder_free(r->decoder);
	*r =
	    (struct http_request){ .parameters = recycled(&r->parameters, kept),
		    .headers = recycled(&r->headers, kept),
		    .name = recycled(&r->name, kept),
		    .body = recycled(&r->body, kept),
		    .piece = recycled(&r->piece, kept),
		    .decoded = recycled(&r->decoded, kept),
		    .message_tag = recycled(&r->message_tag, kept),
		    .message_headers = recycled(&r->message_headers, kept),
		    .reply = recycled(&r->reply, kept),
		    .reply_headers = recycled(&r->reply_headers, kept),
		    .inbox = recycled(&r->inbox, kept),
		    .outbox = recycled(&r->outbox, kept) };
}

void
request_reset(struct http_request *r)
{
	reset_request(r, KEPT_BYTES);
}

void
request_free(struct http_request *r)
{
	reset_request(r, 0);
}

/* Percent-decode text into a buffer.  The result includes a final NUL. */
static struct mq_bytes
decoded(struct mq_buf *to, struct mq_bytes text)
{
	mq_buf_clear(to);
	mq_buf_add_bytes(to, text);
	mq_buf_add(to, "", 1);
	if (to->failed)
		return mq_bytes_at("", 1);
	to->size = MHD_http_unescape((char *)to->data) + 1;
	return mq_buf_bytes(to);
}

/* Trailing blanks are not part of a value, but libmicrohttpd leaves them in. */
static void
add_header(struct http_request *r, const char *name, const char *value,
    size_t size)
{
	while (size > 0 && isblank((uint8_t)value[size - 1]))
		size--;
	mq_buf_add_string(&r->headers, mq_bytes_at(name, strlen(name) + 1));
	mq_buf_add_varint(&r->headers, size + 1);
	mq_buf_add(&r->headers, value, size);
	mq_buf_add(&r->headers, "", 1);
}

static enum MHD_Result
copy_value(void *arg, enum MHD_ValueKind kind, const char *name,
    const char *value)
{
	struct http_request *const r = arg;

	if (value == NULL)
		value = "";
	if (kind == MHD_HEADER_KIND) {
		add_header(r, name, value, strlen(value));
	} else if (name[0] != '\0' || value[0] != '\0') {
		const struct mq_bytes key = decoded(&r->name,
		    mq_bytes_of(name));

		for (size_t i = 0; i < r->name.size; i++)
			r->name.data[i] = (uint8_t)tolower(r->name.data[i]);
		mq_header_add(&r->parameters, key,
		    decoded(&r->piece, mq_bytes_of(value)));
		r->parameters.failed |= r->name.failed || r->piece.failed;
	}
	return MHD_YES;
}

/* Reduce a target such as http://host/health to its path.  Its host overrides
 * the Host header (RFC 9112, section 3.2.2), so it is added as a Host header
 * before the client's headers: the first header with a name is the one used. */
static int
parse_authority(struct http_request *r, const char **target, struct mq_error *e)
{
	const char *authority = mq_after_scheme(*target, "http://");
	size_t size;

	if (authority == NULL &&
	    (authority = mq_after_scheme(*target, "https://")) == NULL)
		return 0;
	size = strcspn(authority, "/");
	if (size == 0 || authority[0] == ':' ||
	    memchr(authority, '@', size) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "a URL as the target must have a host, and no user");
	add_header(r, MHD_HTTP_HEADER_HOST, authority, size);
	*target = authority[size] != '\0' ? authority + size : "/";
	return 0;
}

/* Refuse a body whose length is ambiguous.  A proxy might disagree with us on
 * where it ends, which allows request smuggling. */
static int
parse_length(struct http_request *r, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(&r->headers), name, value;
	size_t count = 0;
	bool known = true;

	while (mq_header_next(&rest, &name, &value)) {
		const char *const text = (const char *)value.data;

		if (strcasecmp((const char *)name.data, "Content-Length") ==
		    0) {
			known &= mq_number_parse(text, 0, INT64_MAX, &r->length,
				     e) == 0;
			count++;
		} else if (strcasecmp((const char *)name.data,
			       "Transfer-Encoding") == 0) {
			known &= strcasecmp(text, "chunked") == 0;
			r->length = UNKNOWN_LENGTH;
			count++;
		}
	}
	if (known && count <= 1)
		return 0;
	r->length = UNKNOWN_LENGTH;
	return mq_refuse(e, EX_USAGE,
	    "give one Content-Length, or Transfer-Encoding: chunked");
}

/* Content-Encoding is ignored if there is no body, as a client may send it with
 * every request.  Publishing is the exception: an empty body is not valid
 * compressed data, and must not be stored as an empty message. */
static int
parse_coding(struct http_client *c, struct mq_error *e)
{
	struct http_request *const r = &c->request;
	struct mq_bytes rest = mq_buf_bytes(&r->headers), name, value;

	if (r->length == 0 && r->route != &publish_route)
		return 0;
	while (mq_header_next(&rest, &name, &value))
		if (name.size == sizeof(CODING_HEADER) &&
		    strcasecmp((const char *)name.data, CODING_HEADER) == 0 &&
		    coding_parse((const char *)value.data, &r->coding, e) == -1)
			return exchange_fail(&c->exchange,
			    MHD_HTTP_UNSUPPORTED_MEDIA_TYPE);
	return 0;
}

static bool
matches(const char *pattern, const char *path, struct mq_bytes *name)
{
	const char *const mark = strchr(pattern, NAME_MARK[0]);
	const size_t before = mark != NULL ? (size_t)(mark - pattern) : 0;

	*name = mq_bytes_of("");
	if (mark == NULL)
		return strcmp(pattern, path) == 0;
	if (strncmp(pattern, path, before) != 0)
		return false;
	*name = mq_bytes_at(path + before, strcspn(path + before, "/"));
	return name->size > 0 &&
	    strcmp(mark + strlen(NAME_MARK), path + before + name->size) == 0;
}

static int
refuse_route(struct http_client *c, const char *method, const char *path,
    struct mq_error *e)
{
	const struct route *route;
	struct mq_buf allowed = { 0 };
	struct mq_bytes name;

	for (size_t i = 0; (route = route_at(i)) != NULL; i++)
		if (matches(route->path, path, &name))
			mq_buf_printf(&allowed, "%s%s%s",
			    allowed.size > 0 ? ", " : "", route->method,
			    strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
	if (allowed.size == 0)
		return mq_refuse(e, EX_NOINPUT,
		    "no such route: %.200s; /openapi.json lists them", path);
	mq_error_set(e, EX_USAGE, 0, "%.200s takes %.*s, not %.20s", path,
	    MQ_BYTES_ARG(mq_buf_bytes(&allowed)), method);
	mq_buf_add(&allowed, "", 1);
	if (!allowed.failed)
		exchange_add_header(&c->exchange, "Allow",
		    (const char *)allowed.data);
	mq_buf_free(&allowed);
	return exchange_fail(&c->exchange, MHD_HTTP_METHOD_NOT_ALLOWED);
}

static int
find_route(struct http_client *c, const char *method, const char *path,
    struct mq_error *e)
{
	struct http_request *const r = &c->request;
	struct mq_bytes name;

	for (size_t i = 0; (r->route = route_at(i)) != NULL; i++)
		if (strcmp(r->route->method, r->is_head ? "GET" : method) ==
			0 &&
		    matches(r->route->path, path, &name))
			break;
	if (r->route == NULL)
		return refuse_route(c, method, path, e);
	name = decoded(&r->name, name);
	c->exchange.name = (const char *)name.data;
	if (strlen(c->exchange.name) + 1 != name.size)
		return mq_refuse(e, EX_USAGE, "the name has a NUL in it");
	return mq_buf_check(&r->name, e);
}

static bool
has_word(const char *words, struct mq_bytes word)
{
	while (*words != '\0') {
		const size_t size = strcspn(words, " ");

		if (mq_bytes_equal(mq_bytes_at(words, size), word))
			return true;
		words += size + strspn(words + size, " ");
	}
	return false;
}

static int
check_parameters(const struct http_request *r, struct mq_error *e)
{
	const char *const known = r->route->parameters != NULL ?
	    r->route->parameters :
	    "";
	struct mq_bytes rest = mq_buf_bytes(&r->parameters), name, value;

	while (mq_header_next(&rest, &name, &value))
		if (!has_word(known, mq_bytes_at(name.data, name.size - 1)))
			return mq_refuse(e, EX_USAGE,
			    "unknown parameter \"%.80s\"; this route takes %s",
			    (const char *)name.data,
			    known[0] != '\0' ? known : "none");
	return 0;
}

int
head_parse(struct http_client *c, const char *method, const char *path,
    struct mq_error *e)
{
	struct http_request *const r = &c->request;
	const int taken = parse_authority(r, &path, e);

	r->began_us = mq_clock_steady_us();
	r->allowance_us = c->server->client_timeout_us;
	r->is_head = strcmp(method, "HEAD") == 0;
	r->is_write = !r->is_head && strcmp(method, "GET") != 0;
	(void)MHD_get_connection_values(c->connection,
	    MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND, copy_value, r);
	if (parse_length(r, e) == -1 || taken == -1 ||
	    mq_buf_check(&r->headers, e) == -1 ||
	    mq_buf_check(&r->parameters, e) == -1 ||
	    find_route(c, method, path, e) == -1 || parse_coding(c, e) == -1)
		return -1;
	return check_parameters(r, e);
}
