/* The operations on etcd's keys and leases that mq needs.  Every value is a
 * JSON document. */
#ifndef MQ_FAILOVER_ETCD_H
#define MQ_FAILOVER_ETCD_H

#include <stdbool.h>

#include "failover/etcd_http.h"

struct mq_etcd_entry {
	const char *key; /* without the prefix */
	json_t *value;	 /* NULL if it is not JSON */
	int64_t revision, lease;
};

typedef int mq_etcd_fn(void *arg, const struct mq_etcd_entry *,
    struct mq_error *);

/* Call visit for each key under a prefix, which must end in a slash.  The read
 * goes through a quorum, so it is never stale. */
int mq_etcd_list(struct mq_etcd *etcd, const char *prefix, mq_etcd_fn *visit,
    void *arg, struct mq_error *e);

int mq_etcd_put(struct mq_etcd *etcd, const char *key, const json_t *value,
    int64_t lease, struct mq_error *e);

/* Compare and swap: store the value if the key still has this revision, or with
 * revision 0 if it does not exist.  Returns 1, or 0 if the key has changed,
 * possibly by an earlier attempt of this same call. */
int mq_etcd_swap(struct mq_etcd *etcd, const char *key, int64_t revision,
    const json_t *value, struct mq_error *e);

struct mq_etcd_lease {
	int64_t id;	 /* 0 if there is none */
	int64_t seconds; /* as granted; may be more than requested */
};

/* Renew the lease, or get a new one if there is none or it has expired. */
int mq_etcd_keep_lease(struct mq_etcd *etcd, struct mq_etcd_lease *lease,
    int64_t seconds, struct mq_error *e);
int mq_etcd_revoke(struct mq_etcd *etcd, int64_t lease, struct mq_error *e);

#endif
