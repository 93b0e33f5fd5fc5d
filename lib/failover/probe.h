/* The health probes, which check that a node can store and serve.  A probe
 * opens the store afresh, maps nothing and takes no lock, so it cannot hold up
 * a writer.  But it may block for ever on a hung disk, so monitor.c gives each
 * a thread.  A new probe needs a row in the table there. */
#ifndef MQ_FAILOVER_PROBE_H
#define MQ_FAILOVER_PROBE_H

#include <limits.h>

#include "model/replica.h"
#include "store/lock.h"

/* From best to worst, as elections rank them. */
enum mq_health_level {
	MQ_HEALTHY,
	MQ_SUSPECT, /* slow, or failing too briefly to be replaced */
	MQ_FULL,
	MQ_DAMAGED,

	/* The node can replicate and store, but its mq-serve does not answer.
	 */
	MQ_UNSERVED,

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

/* A probe's input, and its state between runs.  The caller sets store, address,
 * lease_us and min_free. */
struct mq_probe_state {
	char store[PATH_MAX];
	char address[MQ_LOCATION_SIZE];
	int64_t lease_us;
	_Atomic uint64_t min_free; /* the store's setting */

	bool held;		  /* the lock was held at the last run */
	uint32_t progress;	  /* of the lock's holders, at the last run */
	struct mq_error failure;  /* the last error that a writer recorded */
	int64_t failure_until_us; /* that error counts until this time */
};

/* Run a probe.  *health is healthy on entry.  Returns false if there is no
 * result yet, in which case the next run continues this one. */
typedef bool mq_probe_fn(struct mq_probe_state *probe,
    struct mq_health *health);

/* Does mq-serve answer a new connection? */
mq_probe_fn mq_probe_server;

/* Can a block be written and flushed? */
mq_probe_fn mq_probe_disk;

/* Is there free space, and has no other process met damage or a disk error? */
mq_probe_fn mq_probe_store;

/* Is the lock free, or are its holders making progress? */
mq_probe_fn mq_probe_write_lock, mq_probe_flush_lock;

#endif
