#include "failover/etcd_http.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"

#define ENDPOINTS_MAX 16
#define REPLY_MAX MQ_MIB
#define PASSWORD_MAX 1024

/* gRPC status codes. */
enum {
	INVALID_ARGUMENT = 3,
	PERMISSION_DENIED = 7,
	UNAUTHENTICATED = 16
};

struct mq_etcd {
	struct mq_etcd_options options;
	char *endpoints[ENDPOINTS_MAX];
	size_t count, current;
	CURL *curl;
	json_t *token;
	struct mq_buf reply;
	char why[CURL_ERROR_SIZE];
};

static bool
has_part(CURLU *url, CURLUPart part, const char *const *values)
{
	char *text = NULL;
	bool found = false;

	if (curl_url_get(url, part, &text, 0) != CURLUE_OK)
		return false;
	for (; values != NULL && *values != NULL; values++)
		found |= strcasecmp(text, *values) == 0;
	curl_free(text);
	return found || values == NULL;
}

#define ONE_OF(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Parse an endpoint into url.  Returns what is wrong with it, or NULL.  The
 * message does not quote the text, which might contain a password. */
static const char *
check_endpoint(const struct mq_etcd *etcd, CURLU *url, const char *text)
{
	const unsigned int guess = etcd->options.ca != NULL ||
		etcd->options.cert != NULL ?
	    CURLU_DEFAULT_SCHEME :
	    CURLU_GUESS_SCHEME;

	if (strpbrk(text, " \t") != NULL)
		return "separate the members with commas";
	if (curl_url_set(url, CURLUPART_URL, text, guess) != CURLUE_OK ||
	    !has_part(url, CURLUPART_SCHEME, ONE_OF("http", "https")) ||
	    !has_part(url, CURLUPART_PATH, ONE_OF("/")) ||
	    has_part(url, CURLUPART_QUERY, NULL) ||
	    (strstr(text, "://") == NULL &&
		!has_part(url, CURLUPART_PORT, NULL)))
		return "give http://HOST:PORT or https://HOST:PORT";
	if (has_part(url, CURLUPART_USER, NULL))
		return "a user does not belong in a URL; give --etcd-user";
	if (etcd->options.user != NULL &&
	    has_part(url, CURLUPART_SCHEME, ONE_OF("http")) &&
	    !has_part(url, CURLUPART_HOST,
		ONE_OF("localhost", "127.0.0.1", "[::1]")))
		return "the password would cross the network in clear; use https://";
	return NULL;
}

static int
add_endpoint(struct mq_etcd *etcd, struct mq_bytes given, struct mq_error *e)
{
	char *const text = strndup((const char *)given.data, given.size);
	CURLU *const url = curl_url();
	const char *fault = NULL;
	int rc = 0;

	if (etcd->count == ENDPOINTS_MAX)
		rc = mq_refuse(e, EX_USAGE, "--etcd: at most %d endpoints",
		    ENDPOINTS_MAX);
	else if (text != NULL && url != NULL &&
	    (fault = check_endpoint(etcd, url, text)) != NULL)
		rc = mq_refuse(e, EX_USAGE, "--etcd: %s", fault);
	else if (text == NULL || url == NULL ||
	    curl_url_get(url, CURLUPART_URL, &etcd->endpoints[etcd->count++],
		0) != CURLUE_OK)
		rc = mq_fail(e, ENOMEM, "reach etcd");
	curl_url_cleanup(url);
	free(text);
	return rc;
}

int
mq_etcd_open(struct mq_etcd **opened, const struct mq_etcd_options *options,
    struct mq_error *e)
{
	const char *rest = options->endpoints;
	struct mq_etcd *etcd;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    (etcd = calloc(1, sizeof(*etcd))) == NULL)
		return mq_fail(e, ENOMEM, "reach etcd");
	etcd->options = *options;
	do {
		const size_t size = strcspn(rest, ",");

		if (add_endpoint(etcd, mq_trimmed(mq_bytes_at(rest, size)),
			e) == -1) {
			mq_etcd_close(etcd);
			return -1;
		}
		rest += size;
	} while (*rest++ == ',');
	*opened = etcd;
	return 0;
}

void
mq_etcd_reload(struct mq_etcd *etcd)
{
	curl_easy_cleanup(etcd->curl);
	json_decref(etcd->token);
	etcd->curl = NULL;
	etcd->token = NULL;
}

void
mq_etcd_close(struct mq_etcd *etcd)
{
	if (etcd == NULL)
		return;
	mq_etcd_reload(etcd);
	for (size_t i = 0; i < etcd->count; i++)
		curl_free(etcd->endpoints[i]);
	mq_buf_free(&etcd->reply);
	free(etcd);
	curl_global_cleanup();
}

static size_t
append_reply(char *data, size_t size, size_t count, void *reply)
{
	struct mq_buf *const buf = reply;

	mq_buf_add(buf, data, size * count);
	return buf->failed || buf->size > REPLY_MAX ? 0 : size * count;
}

#define SET(option, value) \
	(curl_easy_setopt(etcd->curl, CURLOPT_##option, value) == CURLE_OK)

static bool
init_curl(struct mq_etcd *etcd)
{
	const struct mq_etcd_options *const o = &etcd->options;

	if (etcd->curl != NULL)
		return true;
	return (etcd->curl = curl_easy_init()) != NULL && SET(NOSIGNAL, 1L) &&
	    SET(PROXY, "") && SET(HTTP_VERSION, CURL_HTTP_VERSION_1_1) &&
	    SET(TIMEOUT_MS, (long)(o->patience_us / MQ_MS)) &&
	    SET(ERRORBUFFER, etcd->why) && SET(WRITEFUNCTION, append_reply) &&
	    SET(WRITEDATA, &etcd->reply) && SET(SSLCERT, o->cert) &&
	    SET(SSLKEY, o->key) &&
	    (o->ca == NULL || (SET(CAINFO, o->ca) && SET(CAPATH, NULL)));
}

/* Send one request.  The hasleader header makes an etcd member that has no
 * leader fail at once instead of waiting for one. */
static CURLcode
transfer(struct mq_etcd *etcd, const char *path, const json_t *request)
{
	char *const body = json_dumps(request, JSON_COMPACT);
	char leader[] = "Grpc-Metadata-hasleader: true";
	struct mq_buf url = { 0 }, token = { 0 };
	struct curl_slist second = { NULL }, first = { .data = leader };
	CURLcode code = CURLE_OUT_OF_MEMORY;

	mq_buf_printf(&url, "%sv3/%s", etcd->endpoints[etcd->current], path);
	if (etcd->token != NULL) {
		mq_buf_printf(&token, "Authorization: %s",
		    json_string_value(etcd->token));
		second.data = (char *)token.data;
		first.next = &second;
	}
	mq_buf_clear(&etcd->reply);
	etcd->why[0] = '\0';
	if (body != NULL && !url.failed && !token.failed && init_curl(etcd) &&
	    SET(URL, (char *)url.data) && SET(HTTPHEADER, &first) &&
	    SET(POSTFIELDS, body))
		code = curl_easy_perform(etcd->curl);
	free(body);
	mq_buf_free(&url);
	mq_buf_free(&token);
	return code;
}

/* Turn an error reply into *e.  For a streaming call, such as renewing a lease,
 * the details are in a nested object.  The code is in "grpc_code" with version
 * 1 of grpc-gateway, and in "code" with version 2. */
static int
parse_error(struct mq_etcd *etcd, const json_t *reply, struct mq_error *e)
{
	const json_t *const error = json_object_get(reply, "error");
	const json_t *const detail = json_is_object(error) ? error : reply;
	const char *const text =
	    json_string_value(json_object_get(detail, "message"));
	const json_t *const old_code = json_object_get(detail, "grpc_code");
	const json_int_t code = json_integer_value(old_code != NULL ?
		old_code :
		json_object_get(detail, "code"));
	struct mq_bytes message = mq_trimmed(text != NULL ?
		mq_bytes_of(text) :
		mq_buf_bytes(&etcd->reply));
	long status = 0;

	(void)curl_easy_getinfo(etcd->curl, CURLINFO_RESPONSE_CODE, &status);
	/* A 404 from the gateway itself, as for an unknown lease, has a JSON
	 * body. */
	if (status == 404 && text == NULL)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "etcd at %s has no JSON gateway under /v3; give its client port, and set enable-grpc-gateway to true in its configuration",
		    etcd->endpoints[etcd->current]);
	message.size = (size_t)mq_min(message.size, 200);
	/* etcd reports a missing or outdated token as an invalid argument. */
	return mq_refuse(e,
	    code == INVALID_ARGUMENT || code == PERMISSION_DENIED ||
		    code == UNAUTHENTICATED ?
		EX_NOPERM :
		EX_UNAVAILABLE,
	    "etcd at %s: %.*s", etcd->endpoints[etcd->current],
	    MQ_BYTES_ARG(message));
}

static json_t *
post(struct mq_etcd *etcd, const char *path, const json_t *request,
    struct mq_error *e)
{
	const CURLcode code = transfer(etcd, path, request);
	const struct mq_bytes text = mq_buf_bytes(&etcd->reply);
	json_t *reply;

	if (code != CURLE_OK) {
		/* curl's detailed text for timeouts and failed connections
		 * includes the elapsed time, which would defeat the suppression
		 * of repeated messages. */
		mq_error_set(e, EX_UNAVAILABLE, 0, "reach etcd at %s: %s",
		    etcd->endpoints[etcd->current],
		    etcd->why[0] == '\0' || code == CURLE_OPERATION_TIMEDOUT ||
			    code == CURLE_COULDNT_CONNECT ?
			curl_easy_strerror(code) :
			etcd->why);
		return NULL;
	}
	reply = json_loadb((const char *)text.data, text.size,
	    JSON_DISABLE_EOF_CHECK, NULL);
	/* Every successful reply has a header.  Treat anything else as an
	 * error. */
	if (json_object_get(reply, "header") != NULL ||
	    json_object_get(json_object_get(reply, "result"), "header") != NULL)
		return reply;
	(void)parse_error(etcd, reply, e);
	json_decref(reply);
	return NULL;
}

static json_t *
read_login(const struct mq_etcd_options *o, struct mq_error *e)
{
	int fd = open(o->password_file, O_RDONLY | O_CLOEXEC);
	char text[PASSWORD_MAX];
	const ssize_t n = fd == -1 ? -1 : mq_read_at(fd, text, sizeof(text), 0);
	struct mq_bytes password;
	json_t *login;

	mq_close_fd(&fd);
	if (n == -1) {
		(void)mq_fail(e, errno, "read %s", o->password_file);
		return NULL;
	}
	password = mq_trimmed(mq_bytes_at(text, (size_t)n));
	login = json_pack("{ss, ss%}", "name", o->user, "password",
	    password.data, password.size);
	explicit_bzero(text, sizeof(text));
	if (login == NULL)
		(void)mq_refuse(e, EX_CONFIG, "%s: the password is not UTF-8",
		    o->password_file);
	return login;
}

static int
log_in(struct mq_etcd *etcd, struct mq_error *e)
{
	json_t *login, *reply;
	const char *token;

	if (etcd->options.user == NULL || etcd->token != NULL)
		return 0;
	if ((login = read_login(&etcd->options, e)) == NULL)
		return -1;
	reply = post(etcd, "auth/authenticate", login, e);
	json_decref(login);
	if (reply == NULL)
		return -1;
	token = json_string_value(json_object_get(reply, "token"));
	if (token != NULL && strpbrk(token, "\r\n") == NULL)
		etcd->token = json_string(token);
	json_decref(reply);
	if (etcd->token == NULL)
		return mq_refuse(e, EX_UNAVAILABLE, "etcd at %s gave no token",
		    etcd->endpoints[etcd->current]);
	return 0;
}

/* Send a request, and log in again once if the token is refused.  Tokens
 * expire, and an etcd member forgets them when it restarts. */
static json_t *
post_as_user(struct mq_etcd *etcd, const char *path, const json_t *request,
    struct mq_error *e)
{
	bool old_token = etcd->token != NULL;
	json_t *reply = NULL;

	while (log_in(etcd, e) == 0 &&
	    (reply = post(etcd, path, request, e)) == NULL && old_token &&
	    e->status == EX_NOPERM) {
		json_decref(etcd->token);
		etcd->token = NULL;
		old_token = false;
	}
	return reply;
}

json_t *
mq_etcd_call(struct mq_etcd *etcd, const char *path, json_t *request,
    struct mq_error *e)
{
	json_t *reply = NULL;

	if (request == NULL) {
		(void)mq_fail(e, ENOMEM, "reach etcd");
		return NULL;
	}
	for (size_t i = 0; i < etcd->count; i++) {
		if ((reply = post_as_user(etcd, path, request, e)) != NULL ||
		    e->status != EX_UNAVAILABLE)
			break;
		etcd->current = (etcd->current + 1) % etcd->count;
	}
	json_decref(request);
	return reply;
}
