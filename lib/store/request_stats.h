/* Counts and times of the requests that have been served, in run/requests. */
#ifndef MQ_STORE_REQUEST_STATS_H
#define MQ_STORE_REQUEST_STATS_H

#include "model/request_counts.h"
#include "store/control.h"

#define MQ_TRAFFIC_KINDS 64

/* All zeros counts nothing. */
struct mq_traffic {
	const struct mq_dir *dir; /* which must outlive it */
	struct mq_mapping file;
	int64_t review_us; /* when to see that the file is still there */
};

/* Best effort: a server that cannot count still serves. */
void mq_traffic_open(struct mq_traffic *traffic, const struct mq_dir *dir);
void mq_traffic_note(struct mq_traffic *traffic, unsigned int kind,
    const char *name, int64_t taken_us, bool failed);
void mq_traffic_close(struct mq_traffic *traffic);

/* Fills figures with a struct mq_request_figures for each kind served. */
int mq_traffic_read(const struct mq_dir *dir, struct mq_buf *figures,
    struct mq_error *e);

#endif
