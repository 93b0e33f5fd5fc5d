/* The address that a node advertises for its mq-serve. */
#ifndef MQ_CLUSTER_ROUTE_NODE_ADDRESS_H
#define MQ_CLUSTER_ROUTE_NODE_ADDRESS_H

#include "model/replica.h"

/* Convert text to a tcp://, tls:// or unix: URL.  The text may be such a URL,
 * HOST:PORT or an absolute path.  Anything else fails with EX_USAGE. */
int mq_node_address(const char *text, char url[MQ_LOCATION_SIZE],
    struct mq_error *e);

/* Is this a tcp://, tls:// or unix: URL?  No other kind may be accepted from a
 * name server, because ssh:// and exec: would run a command. */
bool mq_is_node_address(const char *url);

/* Check the URL that a node advertises.  Fails with EX_USAGE if nobody could
 * connect to it, as with a listening address of 0.0.0.0 or port 0. */
int mq_advertised_check(const char *url, struct mq_error *e);

/* Return the default name of the node at a URL, which is HOST:PORT. */
const char *mq_node_name(const char *url, char name[MQ_NAME_MAX + 1]);

#endif
