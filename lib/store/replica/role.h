/* Whether the store is a replica.  The file "role" says so by being there; the
 * control page caches that, so that a write need not look. */
#ifndef MQ_STORE_REPLICA_ROLE_H
#define MQ_STORE_REPLICA_ROLE_H

#include "store/store.h"

struct mq_role {
	bool replica;
	char primary[MQ_LOCATION_SIZE];
	uint64_t seeding; /* its first copy ends here */
	bool repaired;	  /* its log is no longer its primary's */
};

int mq_role_read(const struct mq_dir *dir, struct mq_role *role,
    struct mq_error *e);

/* With the write lock held.  It is durable when this returns. */
int mq_role_write(struct mq_store *store, const struct mq_role *role,
    struct mq_error *e);

/* With the write lock held, fill the cache from the file. */
int mq_role_load(struct mq_store *store, struct mq_error *e);

/* Returns 1 for a replica, and 0 for a primary. */
int mq_store_is_replica(const struct mq_store *store, struct mq_error *e);

/* Fail with MQ_NOT_PRIMARY, naming the primary, if it is a replica; or if it
 * is under mq-elect and not in office. */
int mq_store_need_primary(const struct mq_store *store, struct mq_error *e);

#endif
