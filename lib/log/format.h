/* The file "format", which makes a directory a store. */
#ifndef MQ_LOG_FORMAT_H
#define MQ_LOG_FORMAT_H

#include "log/dir.h"
#include "model/message.h"

struct mq_format {
	int fd; /* kept open, because the store's locks are on it */
	bool writable;
	struct mq_id store_id;
};

/* With create, an empty directory becomes a store.  Without, it is ENOENT. */
int mq_format_open(struct mq_format *format, const struct mq_dir *dir,
    bool create, struct mq_error *e);

/* Read it again: an empty store takes the id of the one that it is to copy. */
int mq_format_read(struct mq_format *format, const struct mq_dir *dir,
    struct mq_error *e);

/* Write and flush its content.  Returns -1 and sets errno. */
int mq_format_write(int fd, const struct mq_id *store_id);

#endif
