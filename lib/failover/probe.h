/* The checks by which a node shows that it can store and serve.  Each opens the
 * store afresh, maps nothing and takes no lock, so it cannot hold up a writer.
 * But any may block for ever on a hung disk; monitor.h gives each a thread. */
#ifndef MQ_FAILOVER_PROBE_H
#define MQ_FAILOVER_PROBE_H

#include <limits.h>

#include "model/replica.h"
#include "store/lock.h"

/* From best to worst, as elections rank them. */
enum mq_health_level {
	MQ_HEALTHY,
	MQ_SUSPECT, /* slow, or not failing for long enough to be replaced */
	MQ_FULL,
	MQ_DAMAGED,
	MQ_UNSERVED, /* it can copy and store, but its mq-serve does not answer
		      */
	MQ_FAILED
};

#define MQ_DAMAGED_PROBLEM "its log is damaged"

struct mq_health {
	enum mq_health_level level;
	uint64_t room;	   /* bytes that producers may still write */
	char problem[256]; /* one line of UTF-8; empty if it is healthy */
};

void mq_health_set(struct mq_health *health, enum mq_health_level level,
    const char *problem);

/* What one probe works on, and keeps between its runs.  Set the first three. */
struct mq_probe {
	char store[PATH_MAX];
	char address[MQ_LOCATION_SIZE];
	int64_t lease_us;
	_Atomic uint64_t min_free; /* the store's setting */

	bool held;		  /* the lock, at the last run, */
	uint32_t progress;	  /* and how far its holders had come */
	struct mq_error failure;  /* the last that a writer has left, */
	int64_t failure_until_us; /* which counts until then */
};

/* *health starts as healthy.  Returns false if there is no result yet, in which
 * case the next run continues this one. */
typedef bool mq_probe_fn(struct mq_probe *probe, struct mq_health *health);

/* Does mq-serve answer a new connection? */
mq_probe_fn mq_probe_server;

/* Can a block be written and flushed? */
mq_probe_fn mq_probe_disk;

/* Is there room, and has no other process met damage or a disk error? */
mq_probe_fn mq_probe_store;

/* Is the lock free, or are its holders making progress? */
mq_probe_fn mq_probe_write_lock, mq_probe_flush_lock;

#endif
