/* Requests to etcd's JSON gateway, at whichever endpoint answers. */
#ifndef MQ_FAILOVER_ETCD_HTTP_H
#define MQ_FAILOVER_ETCD_HTTP_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* What it points to must outlive the link.  Any but the first may be NULL. */
struct mq_etcd_options {
	const char *endpoints; /* URL[,URL...] */
	const char *ca, *cert, *key;
	const char *user, *password_file;
	int64_t patience_us; /* for one endpoint */
};

struct mq_etcd;

/* Nothing is connected yet. */
int mq_etcd_open(struct mq_etcd **opened, const struct mq_etcd_options *options,
    struct mq_error *e);
void mq_etcd_close(struct mq_etcd *etcd);

/* Forget the connections and the token, so that the files are read again. */
void mq_etcd_reload(struct mq_etcd *etcd);

/* Post to /v3/PATH, and free the request, which is NULL if memory ran out.  It
 * may be carried out more than once; and after a failure, even much later. */
json_t *mq_etcd_call(struct mq_etcd *etcd, const char *path, json_t *request,
    struct mq_error *e);

#endif
