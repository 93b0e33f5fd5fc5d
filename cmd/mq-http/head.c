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

/* A route may copy all of the head into a message, a filter or a token. */
#define HEAD_COPIES 4

const struct route *
route_at(size_t index)
{
	if (index == 0)
		return &publish_route;
	return routes[index - 1].method != NULL ? &routes[index - 1] : NULL;
}

struct mq_bytes
exchange_parameter(const struct exchange *x, const char *wanted, size_t index)
{
	struct mq_bytes rest = mq_buf_bytes(&x->parameters);
	struct mq_bytes name, value;

	while (mq_header_next(&rest, &name, &value))
		if (strcmp((const char *)name.data, wanted) == 0 &&
		    index-- == 0)
			return mq_bytes_at(value.data, value.size - 1);
	return mq_bytes_of(NULL);
}

const char *
exchange_header(const struct exchange *x, const char *wanted)
{
	struct mq_bytes rest = mq_buf_bytes(&x->headers);
	const size_t size = strlen(wanted) + 1;
	struct mq_bytes name, value;

	while (mq_header_next(&rest, &name, &value))
		if (name.size == size &&
		    strcasecmp((const char *)name.data, wanted) == 0)
			return (const char *)value.data;
	return NULL;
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
add_header(struct exchange *x, const char *name, const char *value, size_t size)
{
	while (size > 0 && isblank((uint8_t)value[size - 1]))
		size--;
	mq_buf_add_string(&x->headers, mq_bytes_at(name, strlen(name) + 1));
	mq_buf_add_varint(&x->headers, size + 1);
	mq_buf_add(&x->headers, value, size);
	mq_buf_add(&x->headers, "", 1);
}

static enum MHD_Result
copy_value(void *arg, enum MHD_ValueKind kind, const char *name,
    const char *value)
{
	struct exchange *const x = arg;

	if (value == NULL)
		value = "";
	if (kind == MHD_HEADER_KIND) {
		add_header(x, name, value, strlen(value));
	} else if (name[0] != '\0' || value[0] != '\0') {
		const struct mq_bytes key = decoded(&x->name_text,
		    mq_bytes_of(name));

		for (size_t i = 0; i < x->name_text.size; i++)
			x->name_text.data[i] =
			    (uint8_t)tolower(x->name_text.data[i]);
		mq_header_add(&x->parameters, key,
		    decoded(&x->value_text, mq_bytes_of(value)));
		x->parameters.failed |= x->name_text.failed ||
		    x->value_text.failed;
	}
	return MHD_YES;
}

/* Reduce a target such as http://host/health to its path.  Its host overrides
 * the Host header (RFC 9112, section 3.2.2), so it is added as a Host header
 * before the client's headers: the first header with a name is the one used. */
static int
parse_authority(struct exchange *x, const char **target, struct mq_error *e)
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
	add_header(x, MHD_HTTP_HEADER_HOST, authority, size);
	*target = authority[size] != '\0' ? authority + size : "/";
	return 0;
}

/* Refuse a body whose length is ambiguous.  A proxy might disagree with us on
 * where it ends, which allows request smuggling. */
static int
parse_length(struct exchange *x, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(&x->headers), name, value;
	size_t count = 0;
	bool known = true;

	while (mq_header_next(&rest, &name, &value)) {
		const char *const text = (const char *)value.data;

		if (strcasecmp((const char *)name.data, "Content-Length") ==
		    0) {
			known &= mq_number_parse(text, 0, INT64_MAX, &x->length,
				     e) == 0;
			count++;
		} else if (strcasecmp((const char *)name.data,
			       "Transfer-Encoding") == 0) {
			known &= strcasecmp(text, "chunked") == 0;
			x->length = UNKNOWN_LENGTH;
			count++;
		}
	}
	if (known && count <= 1)
		return 0;
	x->length = UNKNOWN_LENGTH;
	return mq_refuse(e, EX_USAGE,
	    "give one Content-Length, or Transfer-Encoding: chunked");
}

/* Content-Encoding is ignored if there is no body, as a client may send it with
 * every request.  Publishing is the exception: an empty body is not valid
 * compressed data, and must not be stored as an empty message. */
static int
parse_coding(struct exchange *x, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(&x->headers), name, value;

	if (x->length == 0 && x->route != &publish_route)
		return 0;
	while (mq_header_next(&rest, &name, &value))
		if (name.size == sizeof(CODING_HEADER) &&
		    strcasecmp((const char *)name.data, CODING_HEADER) == 0 &&
		    coding_parse((const char *)value.data, &x->coding, e) == -1)
			return exchange_fail(x,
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
refuse_route(struct exchange *x, const char *method, const char *path,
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
		exchange_add_header(x, "Allow", (const char *)allowed.data);
	mq_buf_free(&allowed);
	return exchange_fail(x, MHD_HTTP_METHOD_NOT_ALLOWED);
}

static int
find_route(struct exchange *x, const char *method, const char *path,
    struct mq_error *e)
{
	struct mq_bytes name;

	for (size_t i = 0; (x->route = route_at(i)) != NULL; i++)
		if (strcmp(x->route->method, x->is_head ? "GET" : method) ==
			0 &&
		    matches(x->route->path, path, &name))
			break;
	if (x->route == NULL)
		return refuse_route(x, method, path, e);
	name = decoded(&x->name_text, name);
	x->name = (const char *)name.data;
	if (strlen(x->name) + 1 != name.size)
		return mq_refuse(e, EX_USAGE, "the name has a NUL in it");
	return mq_buf_check(&x->name_text, e);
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
check_parameters(const struct exchange *x, struct mq_error *e)
{
	const char *const known = x->route->parameters != NULL ?
	    x->route->parameters :
	    "";
	struct mq_bytes rest = mq_buf_bytes(&x->parameters), name, value;

	while (mq_header_next(&rest, &name, &value))
		if (!has_word(known, mq_bytes_at(name.data, name.size - 1)))
			return mq_refuse(e, EX_USAGE,
			    "unknown parameter \"%.80s\"; this route takes %s",
			    (const char *)name.data,
			    known[0] != '\0' ? known : "none");
	return 0;
}

int
head_parse(struct exchange *x, const char *method, const char *path,
    struct mq_error *e)
{
	const int taken = parse_authority(x, &path, e);

	x->is_head = strcmp(method, "HEAD") == 0;
	x->is_write = !x->is_head && strcmp(method, "GET") != 0;
	(void)MHD_get_connection_values(client_of(x)->library,
	    MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND, copy_value, x);
	if (parse_length(x, e) == -1 || taken == -1 ||
	    mq_buf_check(&x->headers, e) == -1 ||
	    mq_buf_check(&x->parameters, e) == -1 ||
	    find_route(x, method, path, e) == -1 || parse_coding(x, e) == -1 ||
	    exchange_try_hold(x, FOR_HEAD,
		HEAD_COPIES *
		    (x->headers.size + x->parameters.size + x->name_text.size),
		e) == -1)
		return -1;
	return check_parameters(x, e);
}
