/* Where a node's mq-serve is, as others are told. */
#ifndef MQ_CLUSTER_ROUTE_NODE_ADDRESS_H
#define MQ_CLUSTER_ROUTE_NODE_ADDRESS_H

#include "model/replica.h"

/* Make a tcp://, tls:// or unix: URL of one, of HOST:PORT or of an absolute
 * path.  Anything else is EX_USAGE. */
int mq_node_address(const char *text, char url[MQ_LOCATION_SIZE],
    struct mq_error *e);

/* Is it such a URL already?  No other may be taken from a name server, as
 * ssh:// and exec: would run a command. */
bool mq_is_node_address(const char *url);

/* For the URL that a node gives for itself: EX_USAGE if nobody could connect to
 * it, as to a listener's 0.0.0.0 or port 0. */
int mq_advertised_check(const char *url, struct mq_error *e);

/* What a node at that URL is called unless it is given a name: HOST:PORT. */
const char *mq_node_name(const char *url, char name[MQ_NAME_MAX + 1]);

#endif
