/* The store's directory.  All names are relative to it.  What is created takes
 * its owner and mode from it, whoever creates it; and nobody but the owner
 * follows a symbolic link inside it. */
#ifndef MQ_STORE_DIR_H
#define MQ_STORE_DIR_H

#include <sys/types.h>

#include "base/buf.h"

/* Holds the longest name: a consume queue of the longest topic. */
#define MQ_PATH_SIZE 288

struct mq_dir {
	int fd;
	char *path; /* for messages */
	uid_t owner;
	gid_t group;
	mode_t mode;
	bool ours; /* this process runs as the owner */
};

/* With create, it and any missing parents are made, with mode 0700. */
int mq_dir_open(struct mq_dir *, const char *path, bool create,
    struct mq_error *);
void mq_dir_close(struct mq_dir *);

/* Returns a descriptor.  O_CREAT also makes the directories on the way. */
int mq_file_open(const struct mq_dir *, const char *name, int flags,
    struct mq_error *);

/* Give the file this content, all or nothing; the caller excludes rivals.
 * spare bytes of zeros are allocated after it. */
int mq_file_replace(const struct mq_dir *, const char *name, struct mq_bytes,
    size_t spare, bool durable, struct mq_error *);

int mq_file_rename(const struct mq_dir *, const char *from, const char *to,
    struct mq_error *);

/* Remove a file or a whole directory.  Its absence is no error. */
int mq_file_remove(const struct mq_dir *, const char *name, struct mq_error *);

/* Flush a file or a directory. */
int mq_file_sync(const struct mq_dir *, const char *name, struct mq_error *);

/* Add the names in a directory to names, a NUL after each, in no order. */
int mq_dir_list(const struct mq_dir *, const char *name, struct mq_buf *names,
    struct mq_error *);

/* Fail with errno, as "verb STORE/name: why". */
#define mq_file_fail(e, dir, verb, name) \
	mq_fail(e, errno, "%s %s/%s", verb, (dir)->path, name)

#endif
