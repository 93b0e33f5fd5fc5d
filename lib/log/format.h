/*
 * The file "format", which marks a directory as a store and holds its version
 * and id.
 */
#ifndef MQ_LOG_FORMAT_H
#define MQ_LOG_FORMAT_H

#include "log/dir.h"
#include "model/message.h"

struct mq_format {
	int fd; /* kept open, because the store's locks are on it */
	bool writable;
	struct mq_id store_id;
};

/*
 * Open and read the format file, read-only if we may not write it.  With
 * create, an empty directory is made into a store; without, it fails with
 * ENOENT.
 */
int mq_format_open(struct mq_format *format, const struct mq_dir *dir,
    bool create, struct mq_error *e);

/*
 * Read the file again.  The id can change: an empty store that becomes a
 * replica takes the id of its source.
 */
int mq_format_read(struct mq_format *format, const struct mq_dir *dir,
    struct mq_error *e);

/*
 * Write and sync a format file's content.  Returns -1 and sets errno on
 * failure.
 */
int mq_format_write(int fd, const struct mq_id *store_id);

#endif
