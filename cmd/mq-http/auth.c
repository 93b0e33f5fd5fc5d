/*
 * Authenticating a request, and protecting against requests that a hostile web
 * page makes a browser send.
 */
#include <arpa/inet.h>

#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/base64.h"
#include "client.h"

#define CREDENTIAL_MAX (4 * MQ_KIB)

static bool
has_users(const struct http_client *c)
{
	return c->server->gateway.daemon.options.access != NULL;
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
bool
is_logged_in(const struct http_client *c)
{
	const char *const given = credential_of(c);

	if (c->login.gateway == NULL)
		return !has_users(c);
	if (given == NULL || c->credential == NULL)
		return given == c->credential;
	return strlen(given) == strlen(c->credential) &&
	    gnutls_memcmp(given, c->credential, strlen(given)) == 0;
}

bool
could_log_in(const struct http_client *c)
{
	return has_users(c) &&
	    (c->login.user == NULL || mq_user_is_anonymous(c->login.user));
}

void
log_out(struct http_client *c)
{
	mq_login_close(&c->login);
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

static int
log_in(struct http_client *c, struct mq_error *e)
{
	const char *const given = credential_of(c);
	const char *secret = NULL;
	char user[CREDENTIAL_MAX];
	int rc;

	log_out(c);
	if (given != NULL && (secret = split_credential(given, user)) == NULL)
		rc = mq_refuse(e, EX_NOPERM,
		    "log in: Authorization must be Basic, or Bearer USER:SECRET");
	else if (given != NULL && (c->credential = strdup(given)) == NULL)
		rc = mq_fail(e, errno, "log in");
	else
		rc = mq_login_open(&c->login, &c->server->gateway, c->guest,
		    given != NULL ? user : NULL, secret, e);
	explicit_bzero(user, sizeof(user));
	if (rc == -1 && e->status == EX_TEMPFAIL)
		return exchange_fail(&c->exchange, 429);
	if (rc == -1 && e->status == EX_NOPERM && given == NULL)
		return mq_refuse(e, EX_NOPERM,
		    "log in: a user and a secret are needed");
	return rc;
}

static bool
is_loopback(const char *host)
{
	struct mq_address a = { .any.sa_family = AF_INET };

	if (inet_pton(AF_INET, host, &a.ipv4.sin_addr) != 1) {
		a.any.sa_family = AF_INET6;
		if (inet_pton(AF_INET6, host, &a.ipv6.sin6_addr) != 1)
			return strcasecmp(host, "localhost") == 0;
	}
	return mq_address_is_local(&a);
}

static bool
names_host(const char *endpoint_text, const char *host)
{
	struct mq_endpoint endpoint;
	struct mq_error ignored;

	return mq_endpoint_parse(&endpoint, mq_bytes_of(endpoint_text),
		   &ignored) == 0 &&
	    strcasecmp(endpoint.host, host) == 0;
}

static bool
is_our_host(const struct http_client *c, const char *host)
{
	const struct http_server *const s = c->server;
	char text[MQ_ADDRESS_TEXT_SIZE];
	struct mq_address own;

	if (is_loopback(host))
		return true;
	for (size_t i = 0; i < s->host_count; i++)
		if (names_host(s->hosts[i], host))
			return true;
	if (mq_address_of_socket(&own, c->guest->stream.in) == -1)
		return false;
	mq_address_format(&own, text);
	return names_host(text, host);
}

/* Defend against DNS rebinding: a page can make its own host name resolve to
 * us, and then counts as our origin.  The browser would not send our secrets or
 * accept our certificate for that name, but the page could act as the anonymous
 * user or with a proxy's uid. */
static int
check_host(struct http_client *c, struct mq_error *e)
{
	const char *const host = exchange_header(&c->exchange, "Host");
	struct mq_endpoint endpoint;

	if (host == NULL || c->credential != NULL ||
	    c->guest->claim.certificate != NULL ||
	    (mq_endpoint_parse(&endpoint, mq_bytes_of(host), e) == 0 &&
		is_our_host(c, endpoint.host)))
		return 0;
	mq_error_set(e, EX_NOPERM, 0,
	    "unknown host \"%.200s\": %sgive it to mq-http with --host", host,
	    has_users(c) ? "log in with a secret, or " : "");
	return exchange_fail(&c->exchange, 403);
}

/* Sec-Fetch-Site is preferred to comparing Origin with Host, because a proxy
 * may change Host. */
static bool
is_from_elsewhere(const struct exchange *x)
{
	const char *const site = exchange_header(x, "Sec-Fetch-Site");
	const char *const origin = exchange_header(x, "Origin");
	const char *host, *authority;

	if (site != NULL)
		return strcasecmp(site, "same-origin") != 0 &&
		    strcasecmp(site, "none") != 0;
	if (origin == NULL)
		return false;
	if ((authority = mq_after_scheme(origin, "https://")) == NULL &&
	    client_of(x)->guest->stream.layer == NULL)
		authority = mq_after_scheme(origin, "http://");
	host = exchange_header(x, "Host");
	return host == NULL || authority == NULL ||
	    strcasecmp(authority, host) != 0;
}

int
authenticate(struct http_client *c, struct mq_error *e)
{
	static const struct mq_login none;
	const struct http_request *const r = &c->request;

	c->exchange.login = &none;
	if (r->is_write && is_from_elsewhere(&c->exchange)) {
		mq_error_set(e, EX_NOPERM, 0,
		    "a page of another origin may not write");
		return exchange_fail(&c->exchange, 403);
	}
	if (r->route->open)
		return has_users(c) ? 0 : check_host(c, e);
	if (((c->login.gateway == NULL || !is_logged_in(c)) &&
		log_in(c, e) == -1) ||
	    check_host(c, e) == -1)
		return -1;
	c->exchange.login = &c->login;
	return 0;
}
