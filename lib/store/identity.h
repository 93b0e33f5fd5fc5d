/* Telling whether the page cache in which a control page was written is still
 * the one in use.  If not, any of the derived files may have lost any page.
 *
 * Linux has no one name for that which every container can read, so there are
 * two proofs here, and a third in view.c: a process that still uses the page.
 * Each may be missing although nothing was lost, which costs a recovery. */
#ifndef MQ_STORE_IDENTITY_H
#define MQ_STORE_IDENTITY_H

#include "log/dir.h"

struct mq_identity {
	char boot[40]; /* as this process sees it */
	uint64_t device;
	uint64_t inode;	     /* of the format file */
	uint64_t changed_ns; /* its ctime, which no copy can keep */
};

/* Who we are: the boot, and the store's format file and its mount. */
int mq_identity_read(struct mq_identity *identity, uint64_t *mount,
    int format_fd, struct mq_error *e);

/* Do both name one format file, unchanged? */
bool mq_identity_same_file(const struct mq_identity *a,
    const struct mq_identity *b);

/* The first proof.  A cache id is a hash of the boot, of this mounting of the
 * file system, and of the control file.  One page cache may have several ids,
 * as containers differ in what they can see, but no id serves for two.  Never
 * 0. */
uint64_t mq_cache_id(const struct mq_identity *identity, uint64_t mount,
    int control_fd);

/* The second.  run/cached is an empty sparse file, of which a chosen set of
 * pages, and no other, is read into the cache.  No disk records which pages
 * those are, so the set is there only for as long as that cache is.  Only a
 * process that trusts the control page may set the pattern. */
void mq_cache_pattern_set(const struct mq_dir *dir, int control_fd);
bool mq_cache_pattern_holds(const struct mq_dir *dir, int control_fd);

#endif
