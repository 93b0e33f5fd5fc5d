/*
 * Counts and latencies of the requests that servers have handled, kept in the
 * shared file run/requests.
 */
#ifndef MQ_STORE_REQUEST_STATS_H
#define MQ_STORE_REQUEST_STATS_H

#include "model/request_counts.h"
#include "store/control.h"

#define MQ_REQUEST_KINDS 64

/* A zeroed struct is valid, and counts nothing. */
struct mq_request_counters {
	const struct mq_dir *dir; /* must outlive this struct */
	struct mq_mapping file;
	int64_t review_us; /* when to check next that the file still exists */
};

/*
 * Open the counters, count one request, and close.  Errors are ignored: a
 * server that cannot count should still serve.
 */
void mq_request_counters_open(struct mq_request_counters *traffic,
    const struct mq_dir *dir);
void mq_request_counters_add(struct mq_request_counters *traffic,
    unsigned int kind, const char *name, int64_t taken_us, bool failed);
void mq_request_counters_close(struct mq_request_counters *traffic);

/*
 * Fill the buffer with a struct mq_request_counts for each kind of request
 * that has been served.
 */
int mq_request_counters_read(const struct mq_dir *dir, struct mq_buf *stats,
    struct mq_error *e);

#endif
