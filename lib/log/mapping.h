/* Files that are mapped shared.
 *
 * The kernel reports a full or dead disk under a mapping with SIGBUS, and no
 * check beforehand can rule that out: it may write a page back, and so need new
 * space for it, at any moment.  A handler therefore makes such a mapping
 * private and lets the program go on.  Other processes see what they would had
 * it been killed there, so it must call mq_mapping_check before it changes a
 * file or reports success.  No thread that touches a mapping may block SIGBUS.
 */
#ifndef MQ_LOG_MAPPING_H
#define MQ_LOG_MAPPING_H

#include <stdatomic.h>

#include "log/dir.h"

/* All zeros to begin.  It must not be moved while it is open. */
struct mq_mapping {
	int fd;
	void *base; /* NULL when there is none */
	size_t size;
	bool writable;
	_Atomic int failure;	    /* the errno that made it private, or 0 */
	struct mq_mapping *partner; /* is made private with it; may be NULL */
	struct mq_mapping *next, **link; /* in the list of those open */
};

/* Map so much of fd, which the mapping then owns, or which is closed on
 * failure.  Returns -1 and sets errno. */
int mq_mapping_adopt(struct mq_mapping *mapping, int fd, size_t size,
    bool writable);

/* Returns 1, or 0 if the file is missing or shorter than least. */
int mq_mapping_open(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t least, bool writable, struct mq_error *e);

/* Map for writing a file that any number may be creating at once, as zeros. */
int mq_mapping_share(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t size, struct mq_error *e);
void mq_mapping_close(struct mq_mapping *mapping);

/* False once the file is deleted or cut short, or the mapping has failed. */
bool mq_mapping_intact(const struct mq_mapping *mapping);

/* Fail if an access to the mapping has failed since it was opened. */
int mq_mapping_check(const struct mq_mapping *mapping, const struct mq_dir *dir,
    struct mq_error *e);

#endif
