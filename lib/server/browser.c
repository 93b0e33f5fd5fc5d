#include "server/browser.h"

#include <arpa/inet.h>

#include <strings.h>

static int
add_name(const char **names, size_t *count, const char *text,
    struct mq_error *e)
{
	if (*count == MQ_BROWSER_NAMES_MAX)
		return mq_refuse(e, EX_USAGE, "more than %d names",
		    MQ_BROWSER_NAMES_MAX);
	names[(*count)++] = text;
	return 0;
}

int
mq_browser_add_host(struct mq_browser_options *o, const char *text,
    struct mq_error *e)
{
	struct mq_endpoint endpoint;

	if (mq_endpoint_parse(&endpoint, mq_bytes_of(text), e) == -1)
		return -1;
	return add_name(o->hosts, &o->host_count, text, e);
}

int
mq_browser_add_origin(struct mq_browser_options *o, const char *text,
    struct mq_error *e)
{
	const char *const separator = strstr(text, "://");
	struct mq_endpoint endpoint;

	if (strcmp(text, "*") != 0 &&
	    (separator == NULL || separator == text ||
		mq_endpoint_parse(&endpoint, mq_bytes_of(separator + 3), e) ==
		    -1))
		return mq_refuse(e, EX_USAGE,
		    "an origin is SCHEME://HOST or SCHEME://HOST:PORT, with no path");
	return add_name(o->origins, &o->origin_count, text, e);
}

static bool
allows_origin(const struct mq_browser_options *o, const char *origin)
{
	for (size_t i = 0; i < o->origin_count; i++)
		if (strcmp(o->origins[i], "*") == 0 ||
		    strcasecmp(o->origins[i], origin) == 0)
			return true;
	return false;
}

/* Sec-Fetch-Site is preferred to comparing Origin with Host, because a proxy
 * may change Host. */
bool
mq_is_cross_origin(const struct mq_browser_options *o,
    const struct mq_browser_headers *headers)
{
	const char *authority;

	if (headers->origin != NULL && allows_origin(o, headers->origin))
		return false;
	if (headers->site != NULL)
		return strcasecmp(headers->site, "same-origin") != 0 &&
		    strcasecmp(headers->site, "none") != 0;
	if (headers->origin == NULL)
		return false;
	authority = mq_after_scheme(headers->origin, "https://");
	if (authority == NULL && !headers->tls)
		authority = mq_after_scheme(headers->origin, "http://");
	return headers->host == NULL || authority == NULL ||
	    strcasecmp(authority, headers->host) != 0;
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

bool
mq_host_is_known(const struct mq_browser_options *o, const char *host,
    const struct mq_address *own)
{
	char text[MQ_ADDRESS_TEXT_SIZE];
	struct mq_endpoint named;
	struct mq_error ignored;

	if (host == NULL)
		return true;
	if (mq_endpoint_parse(&named, mq_bytes_of(host), &ignored) == -1)
		return false;
	if (is_loopback(named.host))
		return true;
	for (size_t i = 0; i < o->host_count; i++)
		if (names_host(o->hosts[i], named.host))
			return true;
	if (own->any.sa_family == AF_UNSPEC)
		return false;
	mq_address_format(own, text);
	return names_host(text, named.host);
}
