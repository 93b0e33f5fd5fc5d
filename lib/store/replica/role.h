/*
 * Whether the store is a primary or a replica.  The file "role" exists only in
 * a replica.  The control page caches the answer, so that writes need not check
 * the file.
 */
#ifndef MQ_STORE_REPLICA_ROLE_H
#define MQ_STORE_REPLICA_ROLE_H

#include "store/store.h"

struct mq_role {
	bool replica;
	char primary[MQ_LOCATION_SIZE];
	uint64_t seeding; /* the position at which its first copy is complete */
	bool repaired;	  /* a repair made its log differ from its primary's */
};

int mq_role_read(const struct mq_dir *dir, struct mq_role *role,
    struct mq_error *e);

/* Durably change the role.  The caller holds the write lock. */
int mq_role_write(struct mq_store *store, const struct mq_role *role,
    struct mq_error *e);

/*
 * Update the control page's cache from the file.  The caller holds the write
 * lock.
 */
int mq_role_load(struct mq_store *store, struct mq_error *e);

/* Returns 1 for a replica, and 0 for a primary. */
int mq_store_is_replica(const struct mq_store *store, struct mq_error *e);

/*
 * Fail with MQ_NOT_PRIMARY if the store is a replica (the message names its
 * primary), or if it is under mq-elect and is not the active leader.
 */
int mq_store_need_primary(const struct mq_store *store, struct mq_error *e);

#endif
