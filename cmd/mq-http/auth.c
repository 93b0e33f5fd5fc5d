/*
 * Authenticating a request, and protecting against requests that a hostile web
 * page makes a browser send.
 */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/base64.h"
#include "client.h"

#define CREDENTIAL_MAX (4 * MQ_KIB)

static bool
has_users(const struct http_client *c)
{
	return c->server->config.options.access != NULL;
}

/* Without an access file, Authorization is ignored, since the sender of a
 * webhook may set it for its own purposes. */
static const char *
credential_of(const struct http_client *c)
{
	return has_users(c) ? exchange_header(&c->exchange, "Authorization") :
			      NULL;
}

/* The credential is compared on every request, because behind a proxy the
 * previous request on this connection may have been another user's. */
static bool
is_logged_in(const struct http_client *c)
{
	const char *const given = credential_of(c);

	if (!c->logged_in)
		return false;
	if (given == NULL || c->credential == NULL)
		return given == c->credential;
	return strlen(given) == strlen(c->credential) &&
	    gnutls_memcmp(given, c->credential, strlen(given)) == 0;
}

bool
could_log_in(const struct http_client *c)
{
	return has_users(c) &&
	    (!c->logged_in ||
		mq_user_is_anonymous(mq_connection_user(c->exchange
							    .connection)));
}

void
log_out(struct http_client *c)
{
	c->logged_in = false;
	if (c->credential != NULL)
		explicit_bzero(c->credential, strlen(c->credential));
	free(c->credential);
	c->credential = NULL;
}

/* Split an Authorization header, leaving the user in text.  Returns the secret,
 * or NULL if the header is malformed. */
static const char *
split_credential(const char *given, char text[CREDENTIAL_MAX])
{
	const char *const basic = mq_after_scheme(given, "basic ");
	const char *const bearer = mq_after_scheme(given, "bearer ");
	char *colon;
	int size = -1;

	if (basic != NULL)
		size = (int)mq_base64_decode(mq_bytes_of(basic), text,
		    CREDENTIAL_MAX - 1);
	else if (bearer != NULL)
		size = snprintf(text, CREDENTIAL_MAX, "%s",
		    bearer + strspn(bearer, " "));
	if (size < 0 || (size_t)size >= CREDENTIAL_MAX)
		return NULL;
	text[size] = '\0';
	if (strlen(text) != (size_t)size || (colon = strchr(text, ':')) == NULL)
		return NULL;
	*colon = '\0';
	return colon[1] != '\0' ? colon + 1 : NULL;
}

/* A page that uses DNS rebinding has neither a secret nor a certificate. */
static int
check_host(struct exchange *x, struct mq_error *e)
{
	const struct http_client *const c = client_of(x);
	const char *const host = exchange_header(x, "Host");

	if (c->credential != NULL ||
	    mq_connection_has_certificate(x->connection) ||
	    mq_host_is_known(&c->server->config.options.browser, host,
		mq_connection_local_address(x->connection)))
		return exchange_start(x, e);
	mq_error_set(e, EX_NOPERM, 0,
	    "unknown host \"%.200s\": %sgive it to mq-http with --host", host,
	    has_users(c) ? "log in with a secret, or " : "");
	return exchange_fail(x, 403);
}

static void
logged_in(struct mq_connection *connection, const struct mq_error *refusal)
{
	struct http_client *const c = mq_connection_state(connection);
	struct mq_error e;

	if (refusal != NULL)
		e = *refusal;
	else if (mq_connection_open_quota(connection, &e) == 0)
		c->logged_in = true;
	if (!c->logged_in && e.status == EX_TEMPFAIL)
		(void)exchange_fail(&c->exchange, 429);
	if (!c->logged_in && e.status == EX_NOPERM && c->credential == NULL)
		mq_error_set(&e, EX_NOPERM, 0,
		    "log in: a user and a secret are needed");
	exchange_resume(&c->exchange, check_host, c->logged_in ? NULL : &e);
}

static int
log_in(struct http_client *c, struct mq_error *e)
{
	const char *const given = credential_of(c);
	const char *secret = NULL;
	char user[CREDENTIAL_MAX];
	int rc = 0;

	log_out(c);
	if (given != NULL && (secret = split_credential(given, user)) == NULL)
		rc = mq_refuse(e, EX_NOPERM,
		    "log in: Authorization must be Basic, or Bearer USER:SECRET");
	else if (given != NULL && (c->credential = strdup(given)) == NULL)
		rc = mq_fail(e, errno, "log in");
	else
		mq_connection_login(c->exchange.connection,
		    given != NULL ? user : NULL, secret, logged_in);
	explicit_bzero(user, sizeof(user));
	return rc;
}

static bool
is_from_elsewhere(const struct exchange *x)
{
	const struct mq_browser_headers headers = { exchange_header(x, "Host"),
		exchange_header(x, "Origin"),
		exchange_header(x, "Sec-Fetch-Site"),
		mq_connection_is_tls(x->connection) };

	return mq_is_cross_origin(&client_of(x)->server->config.options.browser,
	    &headers);
}

int
authenticate(struct exchange *x, struct mq_error *e)
{
	struct http_client *const c = client_of(x);

	if (x->is_write && is_from_elsewhere(x)) {
		mq_error_set(e, EX_NOPERM, 0,
		    "a page of another origin may not write");
		return exchange_fail(x, 403);
	}
	if (x->route->open)
		return has_users(c) ? exchange_start(x, e) : check_host(x, e);
	return is_logged_in(c) ? check_host(x, e) : log_in(c, e);
}
