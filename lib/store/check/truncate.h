/* Taking bytes out of the log.  Whatever might be worth having is first saved
 * under lost/.  The caller holds all the locks. */
#ifndef MQ_STORE_CHECK_TRUNCATE_H
#define MQ_STORE_CHECK_TRUNCATE_H

#include "log/scan.h"
#include "store/store.h"

/* Copy a range to the file whose first byte is at origin.  Gaps in the log
 * become holes, so that offsets in the file stay true. */
int mq_log_copy(struct mq_log *log, uint64_t from, uint64_t to, uint64_t origin,
    int fd, const char *name, struct mq_error *e);

/* Copy what the log holds of this range to a new file, and name that. */
int mq_log_set_aside(struct mq_store *store, uint64_t from, uint64_t to,
    char name[MQ_PATH_SIZE], struct mq_error *e);

/* Turn each packed segment that reaches into this range back into a plain one,
 * which can be written to, and move it to lost/. */
int mq_log_unpack(struct mq_store *store, uint64_t from, uint64_t to,
    struct mq_error *e);

/* End the log where the scan stopped, and set *segment to the base of its last
 * segment.  Returns 1 if anything but preallocated zeros went, otherwise 0. */
int mq_log_cut(struct mq_store *store, const struct mq_scan *scan,
    uint64_t *segment, struct mq_error *e);

#endif
