#include "cluster/route/name_servers.h"

#include <arpa/inet.h>

#include <stdio.h>
#include <strings.h>

#include "base/text.h"

static const char *
after_network_scheme(const char *url)
{
	const char *const rest = mq_after_scheme(url, "tcp://");

	return rest != NULL ? rest : mq_after_scheme(url, "tls://");
}

bool
mq_is_local_url(const char *url)
{
	const char *const rest = after_network_scheme(url);
	struct mq_address address = { .size = 0 };
	struct mq_endpoint endpoint;
	struct mq_error ignored;

	if (rest == NULL)
		return true;
	if (mq_endpoint_parse_whole(&endpoint, rest, &ignored) == -1)
		return false;
	if (inet_pton(AF_INET, endpoint.host, &address.ipv4.sin_addr) == 1)
		address.any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, endpoint.host, &address.ipv6.sin6_addr) ==
	    1)
		address.any.sa_family = AF_INET6;
	else
		return strcasecmp(endpoint.host, "localhost") == 0;
	return mq_address_is_local(&address);
}

/* Parse one item of the list.  Error messages do not quote the item, because it
 * might contain a password. */
static int
parse_item(char url[MQ_SERVER_URL_SIZE], struct mq_bytes item,
    const char **scheme, struct mq_error *e)
{
	char text[MQ_SERVER_URL_SIZE];
	struct mq_endpoint endpoint;
	struct mq_address path;
	const char *rest;

	if (item.size == 0 || item.size >= sizeof(text))
		return mq_refuse(e, EX_USAGE, "give HOST:PORT[,HOST:PORT...]");
	(void)snprintf(text, sizeof(text), "%.*s", MQ_BYTES_ARG(item));
	if ((rest = mq_after_scheme(text, "unix:")) != NULL) {
		memcpy(url, text, item.size + 1);
		return mq_address_of_path(&path, rest, e);
	}
	if ((rest = after_network_scheme(text)) != NULL)
		*scheme = mq_after_scheme(text, "tls") != NULL ? "tls" : "tcp";
	else if (mq_is_url(rest = text))
		return mq_refuse(e, EX_USAGE,
		    "it can only be reached by tcp://, tls:// or unix:");
	if (strchr(rest, '@') != NULL)
		return mq_refuse(e, EX_USAGE,
		    "a user belongs in the file named by $MQ_CREDENTIALS");
	if (mq_endpoint_parse_whole(&endpoint, rest, e) == -1)
		return -1;
	(void)snprintf(url, MQ_SERVER_URL_SIZE, "%s://%.*s", *scheme,
	    (int)strcspn(rest, "/"), rest);
	return 0;
}

static bool
is_repeated(const struct mq_name_servers *s)
{
	for (size_t i = 0; i < s->count; i++)
		if (strcmp(s->urls[i], s->urls[s->count]) == 0)
			return true;
	return false;
}

int
mq_name_servers_parse(struct mq_name_servers *s, const char *list,
    struct mq_error *e)
{
	const char *const bare = mq_after_scheme(list, "cluster://");
	const char *item = bare != NULL ? bare : list, *scheme = "tcp";

	s->count = 0;
	if ((size_t)snprintf(s->cluster, sizeof(s->cluster), "cluster://%s",
		item) >= sizeof(s->cluster))
		return mq_refuse(e, EX_USAGE,
		    "the list of name servers is longer than %zu bytes",
		    sizeof(s->cluster) - 1);
	for (size_t number = 1;; number++) {
		const size_t size = strcspn(item, ",");

		if (s->count == MQ_NAME_SERVERS_MAX)
			return mq_refuse(e, EX_USAGE,
			    "more than %d name servers", MQ_NAME_SERVERS_MAX);
		if (parse_item(s->urls[s->count],
			mq_trimmed(mq_bytes_at(item, size)), &scheme,
			e) == -1) {
			mq_error_prefix(e, "name server %zu", number);
			return -1;
		}
		s->count += !is_repeated(s);
		if (item[size] == '\0')
			return 0;
		item += size + 1;
	}
}

void
mq_names_connection_close(struct mq_names_connection *link)
{
	struct mq_error ignored;

	if (link->remote != NULL)
		(void)mq_remote_close((struct mq *)(void *)link->remote,
		    &ignored);
	link->remote = NULL;
}

bool
mq_names_connection_is_up(struct mq_names_connection *link)
{
	struct mq_error ignored;

	return link->remote != NULL &&
	    mq_remote_poll_all(link->remote, &ignored) == 0;
}

/* How long to wait for a reply.  A name server answers from memory, so a longer
 * silence probably means that its machine has restarted, and only a new
 * connection detects that quickly. */
#define ANSWER_US (2 * MQ_SECOND)

/* Connect, and check that the peer is a name server.  A name server has no
 * store, so the store id in its hello is all zeros. */
static int
connect_link(struct mq_names_connection *link, struct mq_error *e)
{
	static const struct mq_id none;
	const struct mq_options options = { link->url,
		.timeout_us = link->timeout_us };
	int rc;

	mq_names_connection_close(link);
	link->remote = mq_remote_make(&options, link->cluster, NULL, e);
	if (link->remote == NULL)
		return -1;
	if ((rc = mq_remote_try_connecting(link->remote, e)) == 0 &&
	    memcmp(&link->remote->store_id, &none, sizeof(none)) != 0)
		rc = mq_refuse(e, EX_CONFIG,
		    "that is mq-serve, and no name server");
	if (rc == -1)
		mq_names_connection_close(link);
	else
		link->remote->wire.patience_us = mq_sooner(ANSWER_US,
		    link->remote->wire.patience_us);
	return rc;
}

int
mq_names_connection_call(struct mq_names_connection *link,
    enum mq_packet_type type, const struct mq_buf *fields, struct mq_error *e)
{
	int rc = mq_names_connection_is_up(link) ? 0 : connect_link(link, e);

	if (rc == 0)
		rc = mq_remote_call(link->remote,
		    &(struct mq_remote_request){ type, .fields = fields }, e);
	if (rc == -1 && strstr(e->what, link->url) == NULL)
		mq_error_prefix(e, "%s", link->url);
	return rc;
}
