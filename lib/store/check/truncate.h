/*
 * Truncating the log, and saving what is removed under lost/.  The caller holds
 * the write, snapshot and flush locks.
 */
#ifndef MQ_STORE_CHECK_TRUNCATE_H
#define MQ_STORE_CHECK_TRUNCATE_H

#include "log/scan.h"
#include "store/store.h"

/*
 * Copy a range of the log to a file whose first byte stands for position
 * origin.  Gaps in the log become holes, so that the offsets in the file still
 * match.
 */
int mq_log_copy(struct mq_log *log, uint64_t from, uint64_t to, uint64_t origin,
    int fd, const char *name, struct mq_error *e);

/*
 * Save a range of the log in a new file under lost/, and set name to its name.
 */
int mq_log_save_to_lost(struct mq_store *store, uint64_t from, uint64_t to,
    char name[MQ_PATH_SIZE], struct mq_error *e);

/*
 * Turn each packed segment that overlaps this range back into a plain one,
 * which can be written to.  The packed file is moved to lost/.
 */
int mq_log_unpack(struct mq_store *store, uint64_t from, uint64_t to,
    struct mq_error *e);

/*
 * Truncate the log at scan->position, and set *segment to the base of its last
 * segment.  Returns 1 if that removed anything but preallocated zeros, else 0.
 */
int mq_log_truncate_at_scan(struct mq_store *store, const struct mq_scan *scan,
    uint64_t *segment, struct mq_error *e);

#endif
