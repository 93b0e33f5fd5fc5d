/* The replicas that copy from this store.  Each is known by a file under
 * replicas/, which has mq-gc keep what it lacks; and while it is attached it
 * has a slot in the control page, where writers see how much it holds.
 *
 * A replica must not fill the disk of its source.  One that is too far behind,
 * or is full, is released: nothing is kept for it, and
 * it later skips what has expired. */
#ifndef MQ_STORE_REPLICA_REPLICAS_H
#define MQ_STORE_REPLICA_REPLICAS_H

#include "store/store.h"

/* A shipper's hold on its replica's slot and file. */
struct mq_berth {
	struct mq_replica_slot *slot; /* NULL if it has none */
	uint32_t number;
	uint64_t ticket;
	bool follows;
	bool noted_full;  /* the file says so */
	int fd;		  /* of the file, or -1 */
	uint64_t noted;	  /* in it */
	int64_t noted_us; /* steady */
};

/* With the write lock held.  It takes over from any earlier connection of that
 * name.  Only a replica that follows is waited for by writers. */
int mq_berth_take(struct mq_berth *berth, struct mq_store *store,
    const char *name, const struct mq_holding *holding, bool follows,
    struct mq_error *e);

/* Then, without the lock, as it may sync: make or update its file. */
int mq_berth_enrol(struct mq_berth *berth, const struct mq_store *store,
    const char *name, const struct mq_holding *holding, struct mq_error *e);

/* With a current view.  Fails with MQ_START_OVER if the slot is another's. */
int mq_berth_report(struct mq_berth *berth, struct mq_store *store,
    const struct mq_holding *holding, bool last, struct mq_error *e);
void mq_berth_leave(struct mq_berth *berth, const struct mq_store *store);

/* These need the shared view.  The first two count those that follow now and
 * have room for so many more bytes of the log, and those that lack it. */
int mq_replicas_with_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e);
int mq_replicas_without_room(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e);

/* How many have the log up to end, on their disks if flushed. */
uint32_t mq_replicas_holding(const struct mq_store *store, uint64_t end,
    bool flushed);

/* And these are about a replica that is under mq-elect.  One that is not known,
 * or not whole, holds nothing. */
void mq_replica_holding(const struct mq_store *store, const char *name,
    struct mq_holding *holding);
int mq_replica_is_attached(const struct mq_store *store, const char *name,
    struct mq_error *e);
bool mq_replica_has_room(const struct mq_store *store, const char *name,
    uint64_t bytes);

/* It changes each time that the replica reports; 0 if that is not known. */
uint64_t mq_replica_reports(const struct mq_store *store, const char *name);

/* With a view, fill replicas with the known ones, less their lag_us. */
int mq_replicas_list(struct mq_store *store, struct mq_buf *replicas,
    struct mq_error *e);

/* Of those not released, the one that has flushed least; NULL if there is none.
 */
const struct mq_replica *mq_replicas_last(const struct mq_buf *replicas);

/* With the write lock held.  Returns 1 if it was known.  NULL forgets all. */
int mq_replica_forget(struct mq_store *store, const char *name,
    struct mq_error *e);

#endif
