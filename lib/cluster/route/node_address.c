#include "cluster/route/node_address.h"

#include <stdio.h>

#include "base/path_check.h"
#include "base/text.h"
#include "client/dial.h"
#include "wire/address.h"

int
mq_node_address(const char *text, char url[MQ_LOCATION_SIZE],
    struct mq_error *e)
{
	static const char *const schemes[] = { "tcp://", "tls://", "unix:" };
	const char *scheme = text[0] == '/' ? "unix:" : "tcp://", *rest = NULL;
	struct mq_endpoint endpoint;
	struct mq_address socket;

	for (size_t i = 0; rest == NULL && i < MQ_COUNT(schemes); i++)
		if ((rest = mq_after_scheme(text, schemes[i])) != NULL)
			scheme = schemes[i];
	if (rest == NULL && !mq_is_url(text))
		rest = text;
	if (rest == NULL || !mq_is_utf8(mq_bytes_of(rest)) ||
	    (scheme[0] == 'u' && rest[0] != '/'))
		return mq_refuse(e, EX_USAGE,
		    "give HOST:PORT, tls://HOST:PORT or the absolute path of a socket");
	if ((scheme[0] == 'u' ?
		    mq_address_of_path(&socket, rest, e) :
		    mq_endpoint_parse_whole(&endpoint, rest, e)) == -1)
		return -1;
	(void)snprintf(url, MQ_LOCATION_SIZE, "%s%s", scheme, rest);
	return 0;
}

bool
mq_is_node_address(const char *url)
{
	char unused[MQ_LOCATION_SIZE];
	struct mq_error ignored;

	return mq_is_url(url) && mq_node_address(url, unused, &ignored) == 0;
}

int
mq_advertised_check(const char *url, struct mq_error *e)
{
	const char *const path = mq_after_scheme(url, "unix:");
	struct mq_endpoint to;

	if (path != NULL)
		return mq_socket_path_check(path, e);
	if (mq_endpoint_parse_whole(&to, url + strlen("tcp://"), e) == -1)
		return -1;
	if (to.host[strspn(to.host, "0.:")] == '\0' ||
	    to.port[strspn(to.port, "0")] == '\0')
		return mq_refuse(e, EX_USAGE,
		    "%s is no address for others to connect to; give this machine's name and the port",
		    url);
	return 0;
}

const char *
mq_node_name(const char *url, char name[MQ_NAME_MAX + 1])
{
	const char *const colon = strchr(url, ':');
	const char *const rest = colon + 1 + strspn(colon + 1, "/");

	(void)snprintf(name, MQ_NAME_MAX + 1, "%.*s",
	    (int)(strlen(rest) - (url[strlen(url) - 1] == '/')), rest);
	mq_name_sanitize(name);
	return name;
}
