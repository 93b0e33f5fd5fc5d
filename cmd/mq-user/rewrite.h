/* Replacing the contents of a file atomically, keeping its owner and
 * permissions. */
#ifndef MQ_USER_REWRITE_H
#define MQ_USER_REWRITE_H

#include <limits.h>

#include "base/buf.h"

struct mq_rewrite {
	char path[PATH_MAX]; /* with symbolic links resolved */

	/* The directory.  We lock this, because the file itself gets
	 * replaced. */
	int dir_fd;

	int fd; /* to read the old text; -1 if there is none */
};

/* Lock the file's directory, waiting until the steady deadline, and open the
 * file.  With create, it need not exist.  Call mq_rewrite_end even if this
 * fails. */
int mq_rewrite_begin(struct mq_rewrite *r, const char *path, bool create,
    int64_t deadline_us, struct mq_error *e);

/* Replace the file durably, with the old owner, mode and ACL.  A new file gets
 * mode 0600, or 0640 in a set-group-ID directory. */
int mq_rewrite_commit(const struct mq_rewrite *r, struct mq_bytes text,
    struct mq_error *e);

void mq_rewrite_end(struct mq_rewrite *r);

#endif
