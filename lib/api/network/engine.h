/* The engine of mq_submit.h for a server or a cluster.  Their drivers block, so
 * a pool of threads runs them, and the caller's thread only schedules.
 *
 *   writes.c    chooses the writes that go together, on one of a few handles
 *   merge.c     sends those as few requests
 *   session.c   gives each read or consumer a handle, and waits for it in epoll
 *   consumer.c  is the consumer that the caller sees */
#ifndef MQ_API_NETWORK_ENGINE_H
#define MQ_API_NETWORK_ENGINE_H

#include "api/network/pool.h"
#include "base/map.h"
#include "client/remote_perform.h"

/* How many handles are kept for later reads and consumers. */
#define MQ_SPARE_HANDLES 8

/* What the engine needs of a driver beyond mq.h. */
struct mq_network_driver {
	mq_perform_now_fn *perform;
	mq_read_wait_fn *start_read_wait;
	bool (*settle)(struct mq *mq, bool drain);
	void (*set_limits)(struct mq_consumer *consumer, int cancel_fd,
	    size_t lease_bytes);
	int (*arm)(struct mq_consumer *consumer, bool polls,
	    struct mq_wait_set *set, struct mq_error *e);
	bool is_cluster;
};

struct mq_network {
	struct mq_async *async;
	const struct mq_network_driver *driver;
	struct mq_pool pool;
	struct mq_network_writes *writes;
	bool writes_changed; /* there may be a new batch to send */
	atomic_bool found;   /* the store has been opened before */

	int epoll_fd;
	int ready_fd; /* always readable */

	/* Sessions that wait for input, by when they are due without any. */
	RB_HEAD(mq_parked, mq_session_wait) parked;

	/* Members that are leaving their groups, and the operations that would
	 * be refused if they overtook one of them. */
	LIST_HEAD(, mq_network_session) leaving;
	struct mq_ops held;

	struct mq *spares[MQ_SPARE_HANDLES];
	size_t spare_count;
};

/* For a thread of the pool: open *mq unless it is open.  With patient, wait up
 * to the timeout for a server that has been reached before. */
int mq_network_connect(struct mq_network *n, struct mq **mq, bool patient,
    struct mq_error *e);

/* writes.c.  mq_network_write takes a write, and mq_network_send_writes hands
 * those that it can to the pool, and sets async->due_us. */
int mq_network_writes_open(struct mq_network *n, struct mq_error *e);
int mq_network_writes_close(struct mq_network *n, struct mq_error *e);
void mq_network_write(struct mq_network *n, struct mq_op *op);
void mq_network_send_writes(struct mq_network *n);

/* session.c.  mq_network_read takes an operation that is no write. */
void mq_network_read(struct mq_network *n, struct mq_op *op);
void mq_network_cancel(struct mq_network *n, struct mq_op *op);

/* Resume the sessions that have input or are due, and lower async->due_us. */
void mq_network_poll(struct mq_network *n);

/* Is a member of this group leaving it? */
bool mq_network_is_leaving(const struct mq_network *n, const char *group);

#endif
