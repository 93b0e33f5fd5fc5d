/* The name servers of a cluster as users list them, and a link to one. */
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

/* The list may start with cluster://.  An item is HOST:PORT or unix:PATH; a
 * tls:// or tcp:// before one holds for those that follow too. */
int mq_name_servers_parse(struct mq_name_servers *s, const char *list,
    struct mq_error *e);

/* Is the URL of a node or a name server sure to be of this machine? */
bool mq_is_local_url(const char *url);

/* Set the first three; the rest starts as zeros. */
struct mq_name_link {
	const char *url, *cluster;
	int64_t timeout_us;
	struct mq_remote *remote;
};

/* Connect if need be, and return the answer's value.  Its fields are in
 * link->remote->in.  A failure names the server. */
int mq_name_link_call(struct mq_name_link *link, enum mq_packet_type type,
    const struct mq_buf *fields, struct mq_error *e);

/* Is it connected, for all that shows without asking? */
bool mq_name_link_is_up(struct mq_name_link *link);

/* It can be used again. */
void mq_name_link_close(struct mq_name_link *link);

#endif
