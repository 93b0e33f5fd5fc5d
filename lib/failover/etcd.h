/* Keys and leases in etcd.  A value is a JSON document. */
#ifndef MQ_FAILOVER_ETCD_H
#define MQ_FAILOVER_ETCD_H

#include <stdbool.h>

#include "failover/etcd_http.h"

struct mq_etcd_entry {
	const char *key; /* after the prefix */
	json_t *value;	 /* NULL if it is not JSON */
	int64_t revision, lease;
};

typedef int mq_etcd_fn(void *arg, const struct mq_etcd_entry *,
    struct mq_error *);

/* Visit the keys under a prefix, which ends in a slash, as a quorum has them.
 */
int mq_etcd_list(struct mq_etcd *etcd, const char *prefix, mq_etcd_fn *visit,
    void *arg, struct mq_error *e);

int mq_etcd_put(struct mq_etcd *etcd, const char *key, const json_t *value,
    int64_t lease, struct mq_error *e);

/* Put it if the key is still of that revision, or with 0 does not exist.
 * Returns 1, or 0 if the key has changed, perhaps by an earlier try of this. */
int mq_etcd_swap(struct mq_etcd *etcd, const char *key, int64_t revision,
    const json_t *value, struct mq_error *e);

struct mq_etcd_lease {
	int64_t id;	 /* 0 if there is none */
	int64_t seconds; /* as granted, which may be more than was asked */
};

/* Renew the lease; if there is none or it has expired, ask for another. */
int mq_etcd_keep_lease(struct mq_etcd *etcd, struct mq_etcd_lease *lease,
    int64_t seconds, struct mq_error *e);
int mq_etcd_revoke(struct mq_etcd *etcd, int64_t lease, struct mq_error *e);

#endif
