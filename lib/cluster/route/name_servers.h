/* Parsing the list of name servers in a cluster's URL, and a blocking
 * connection to one name server. */
#ifndef MQ_CLUSTER_ROUTE_NAME_SERVERS_H
#define MQ_CLUSTER_ROUTE_NAME_SERVERS_H

#include "client/remote.h"
#include "wire/address.h"

#define MQ_NAME_SERVERS_MAX 16
#define MQ_SERVER_URL_SIZE (MQ_HOST_MAX + sizeof("tcp://[]:65535"))
#define MQ_CLUSTER_URL_SIZE (4 * MQ_KIB)

struct mq_name_servers {
	char cluster[MQ_CLUSTER_URL_SIZE]; /* the whole list, as a URL */
	char urls[MQ_NAME_SERVERS_MAX][MQ_SERVER_URL_SIZE];
	size_t count;
};

/* Parse a comma-separated list, with or without a leading cluster://.  An item
 * is HOST:PORT or unix:PATH.  A tls:// or tcp:// before an item also applies to
 * the items after it.  Duplicates are dropped. */
int mq_name_servers_parse(struct mq_name_servers *s, const char *list,
    struct mq_error *e);

/* Does the URL of a node or name server certainly refer to this machine? */
bool mq_is_local_url(const char *url);

/* A connection to one name server.  The caller sets url, cluster and
 * timeout_us, and zeroes the rest. */
struct mq_names_connection {
	const char *url, *cluster;
	int64_t timeout_us;
	struct mq_remote *remote;
};

/* Send a request, connecting first if necessary, and return the value of the
 * reply.  The reply's fields are left in link->remote->in.  An error message
 * includes the server's URL. */
int mq_names_connection_call(struct mq_names_connection *link,
    enum mq_packet_type type, const struct mq_buf *fields, struct mq_error *e);

/* Is the connection still open, as far as can be told without a request? */
bool mq_names_connection_is_up(struct mq_names_connection *link);

/* Disconnect.  A later call connects again. */
void mq_names_connection_close(struct mq_names_connection *link);

#endif
