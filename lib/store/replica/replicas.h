/*
 * The replicas that copy from this store.  Each has a file under replicas/,
 * which makes mq-gc keep the frames that the replica still lacks.  While it is
 * attached, it also has a slot in the control page, where writers see how much
 * it holds.
 *
 * A replica must not fill its source's disk.  One that is too far behind, or is
 * full, is released: nothing more is kept for it, and it later skips whatever
 * has expired.
 */
#ifndef MQ_STORE_REPLICA_REPLICAS_H
#define MQ_STORE_REPLICA_REPLICAS_H

#include "store/store.h"

/* A replica source's handle on one replica's slot and file. */
struct mq_attachment {
	struct mq_replica_slot *slot; /* NULL if it has none */
	uint32_t number;
	uint64_t ticket;
	bool follows;
	bool saved_full;  /* the file says that it is full */
	int fd;		  /* of the file, or -1 */
	uint64_t saved;	  /* the position last written to the file */
	int64_t saved_us; /* when, by the steady clock */
};

/*
 * Allocate a slot for a replica, taking over from any earlier connection with
 * the same name.  Writers wait only for a replica that follows, not for one
 * that copies once.  The caller holds the write lock.
 */
int mq_attachment_open(struct mq_attachment *attachment, struct mq_store *store,
    const char *name, const struct mq_replica_progress *holding, bool follows,
    struct mq_error *e);

/*
 * Create or update the replica's file.  Call this after mq_attachment_open and
 * without the write lock, because it may sync.
 */
int mq_attachment_register(struct mq_attachment *attachment,
    const struct mq_store *store, const char *name,
    const struct mq_replica_progress *holding, struct mq_error *e);

/*
 * Record a replica's progress.  The view must be current.  last forces the file
 * to be brought up to date.  Fails with MQ_START_OVER if the slot was taken
 * away.
 */
int mq_attachment_report(struct mq_attachment *attachment,
    struct mq_store *store, const struct mq_replica_progress *holding,
    bool last, struct mq_error *e);
void mq_attachment_close(struct mq_attachment *attachment,
    const struct mq_store *store);

/*
 * Count the attached, following replicas that have, or that lack, room for this
 * many more bytes of log.  These and the next five functions need the shared
 * view.
 */
int mq_replicas_with_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e);
int mq_replicas_without_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e);

/*
 * How many replicas hold the log up to end or, with flushed, have flushed it.
 */
uint32_t mq_replicas_holding(const struct mq_store *store, uint64_t end,
    bool flushed);

/*
 * Queries about one replica that is under mq-elect.  A replica that is unknown,
 * or has not reached its minimum end, is reported as holding nothing.
 */
void mq_replica_get_progress(const struct mq_store *store, const char *name,
    struct mq_replica_progress *holding);
int mq_replica_is_attached(const struct mq_store *store, const char *name,
    struct mq_error *e);
bool mq_replica_has_room(const struct mq_store *store, const char *name,
    uint64_t bytes);

/* A value that changes whenever the replica reports; 0 if it is unknown. */
uint64_t mq_replica_reports(const struct mq_store *store, const char *name);

/*
 * Fill the buffer with a struct mq_replica for each known replica, with all
 * fields but lag_us set.  The store must have a view.
 */
int mq_replicas_list(struct mq_store *store, struct mq_buf *replicas,
    struct mq_error *e);

/*
 * The unreleased replica that has flushed the least, or NULL if there is none.
 */
const struct mq_replica *mq_replicas_slowest(const struct mq_buf *replicas);

/*
 * Forget a replica, or all of them if name is NULL.  Returns 1 if it was known,
 * else 0.  The caller holds the write lock.
 */
int mq_replica_forget(struct mq_store *store, const char *name,
    struct mq_error *e);

#endif
