/*
 * Telling whether the control page was written in the page cache that is still
 * in use.  If it was not, as after a reboot, any page of any derived file may
 * have been lost, and the store must be recovered.
 *
 * Linux has no identifier for the page cache that every container can read, so
 * any one of three proofs is accepted: the cache id and the cache pattern
 * below, and (in view.c) another process that still uses the page.  All three
 * may be missing although nothing was lost; that only costs a needless
 * recovery.
 */
#ifndef MQ_STORE_IDENTITY_H
#define MQ_STORE_IDENTITY_H

#include "log/dir.h"

struct mq_identity {
	/* The boot id, as this process sees it.  It is only an input to
	 * mq_cache_id, and is never compared by itself. */
	char boot[40];
	uint64_t device;
	uint64_t inode; /* of the format file */
	/* The format file's ctime, which a copy cannot preserve. */
	uint64_t changed_ns;
};

/* Read the boot id, the format file's identity, and the id of its mount. */
int mq_identity_read(struct mq_identity *identity, uint64_t *mount,
    int format_fd, struct mq_error *e);

/* Whether both identities describe the same, unchanged format file. */
bool mq_identity_same_file(const struct mq_identity *a,
    const struct mq_identity *b);

/*
 * The first proof: a nonzero hash of the boot, of this mounting of the file
 * system, and of the control file.  One page cache may have several ids,
 * because containers differ in what they can see, but two caches never share an
 * id.
 */
uint64_t mq_cache_id(const struct mq_identity *identity, uint64_t mount,
    int control_fd);

/*
 * The second proof.  run/cached is a sparse file without data, and
 * mq_cache_pattern_set reads a chosen set of its pages into the page cache.
 * Nothing on disk records which pages are cached, so the pattern lasts only as
 * long as the cache does.  Only a process that trusts the control page may set
 * the pattern.
 */
void mq_cache_pattern_set(const struct mq_dir *dir, int control_fd);
bool mq_cache_pattern_holds(const struct mq_dir *dir, int control_fd);

#endif
