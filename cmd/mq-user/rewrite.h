/* Giving a file that people also edit a new text, all or nothing. */
#ifndef MQ_USER_REWRITE_H
#define MQ_USER_REWRITE_H

#include <limits.h>

#include "base/buf.h"

struct mq_rewrite {
	char path[PATH_MAX]; /* past any symbolic link */
	int dir_fd;	     /* locked: the file itself is about to go */
	int fd;		     /* to read the old text; -1 if there is none */
};

/* Wait for others who rewrite a file in that directory, until the steady
 * deadline.  End it even if this fails. */
int mq_rewrite_begin(struct mq_rewrite *r, const char *path, bool create,
    int64_t deadline_us, struct mq_error *e);

/* Durably, and with the old owner, mode and ACL.  A new file is for its owner;
 * in a set-group-ID directory, the group may read it too. */
int mq_rewrite_commit(const struct mq_rewrite *r, struct mq_bytes text,
    struct mq_error *e);

void mq_rewrite_end(struct mq_rewrite *r);

#endif
