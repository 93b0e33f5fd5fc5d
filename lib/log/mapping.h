/*
 * Shared file mappings that survive a full or failed disk.
 *
 * The kernel reports such a disk under a mapping with SIGBUS.  No check
 * beforehand can rule that out, because the kernel may write a page back, and
 * so need new space for it, at any moment.  Our SIGBUS handler therefore
 * replaces the mapping with a private one and lets the program go on.  To other
 * processes, this looks as if the program had been killed at that point.  So
 * the program must call mq_mapping_check before it changes a file or reports
 * success.
 *
 * A thread that touches a mapping must not block SIGBUS.
 */
#ifndef MQ_LOG_MAPPING_H
#define MQ_LOG_MAPPING_H

#include <stdatomic.h>

#include "log/dir.h"

/* Initialize with zeros.  The struct must not be moved while it is open. */
struct mq_mapping {
	int fd;
	void *base; /* NULL when there is none */
	size_t size;
	uint64_t offset; /* of base in the file */
	bool borrows_fd;
	bool writable;
	_Atomic int failure; /* errno that made it private, or 0 */
	/* If not NULL, made private together with this mapping. */
	struct mq_mapping *partner;
	struct mq_mapping *next, **link; /* list of open mappings */
};

/*
 * Map the first size bytes of fd.  The mapping takes over fd, which is closed
 * on failure.  Returns -1 and sets errno on failure.
 */
int mq_mapping_from_fd(struct mq_mapping *mapping, int fd, size_t size,
    bool writable);

/*
 * Map size bytes from offset on for writing.  fd stays the caller's, and must
 * outlast the mapping.  Returns -1 and sets errno on failure.
 */
int mq_mapping_of_part(struct mq_mapping *mapping, int fd, uint64_t offset,
    size_t size);

/* Map a whole file.  Returns 1, or 0 if it is missing or shorter than least. */
int mq_mapping_open(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t least, bool writable, struct mq_error *e);

/*
 * Map a file for writing, creating it full of zeros if needed.  Any number of
 * processes may do this at once.
 */
int mq_mapping_share(struct mq_mapping *mapping, const struct mq_dir *dir,
    const char *name, size_t size, struct mq_error *e);
void mq_mapping_close(struct mq_mapping *mapping);

/* False if the file was deleted or truncated, or if the mapping has failed. */
bool mq_mapping_intact(const struct mq_mapping *mapping);

/* Fail if an access to the mapping has failed since it was opened. */
int mq_mapping_check(const struct mq_mapping *mapping, const struct mq_dir *dir,
    struct mq_error *e);

#endif
