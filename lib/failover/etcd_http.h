/* HTTP requests to etcd's JSON gateway, sent to whichever endpoint answers. */
#ifndef MQ_FAILOVER_ETCD_HTTP_H
#define MQ_FAILOVER_ETCD_HTTP_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* The strings must outlive the connection.  All but endpoints may be NULL. */
struct mq_etcd_options {
	const char *endpoints; /* URL[,URL...] */
	const char *ca, *cert, *key;
	const char *user, *password_file;
	int64_t patience_us; /* the timeout for each endpoint */
};

struct mq_etcd;

/* Check the options and create the handle.  The first request connects. */
int mq_etcd_open(struct mq_etcd **opened, const struct mq_etcd_options *options,
    struct mq_error *e);
void mq_etcd_close(struct mq_etcd *etcd);

/* Drop the connections and the login token, so that the certificate and
 * password files are read again. */
void mq_etcd_reload(struct mq_etcd *etcd);

/* POST a request to /v3/PATH and return the reply, or NULL on failure.  This
 * frees the request; a NULL request is reported as a lack of memory.  etcd may
 * carry out a request more than once, and may carry out a failed one much
 * later. */
json_t *mq_etcd_call(struct mq_etcd *etcd, const char *path, json_t *request,
    struct mq_error *e);

#endif
