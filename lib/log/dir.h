/* The store's directory.  All names are relative to it.  What is created takes
 * its access from it, whoever creates it; and nobody but the owner follows a
 * symbolic link inside it.
 *
 * If it is sticky, a user cannot unlink or rename what another has made in it.
 * These functions then change the content instead: an empty file there counts
 * as absent, and drafts are kept in run/. */
#ifndef MQ_LOG_DIR_H
#define MQ_LOG_DIR_H

#include <sys/types.h>

#include "base/buf.h"

/* Holds the longest name: a consume queue of the longest topic. */
#define MQ_PATH_SIZE 288

struct mq_mapping;

struct mq_dir {
	int fd;
	char *path;
	int origin; /* where a relative path started from, or -1 */
	bool ours;  /* this process runs as the owner */
	bool sticky;

	/* Once it is open as a store; until then 0 and NULL. */
	uint64_t format_device, format_inode;
	const struct mq_mapping *control;
};

/* With create, it and any missing parents are made, with mode 0700. */
int mq_dir_open(struct mq_dir *dir, const char *path, bool create,
    struct mq_error *e);
void mq_dir_close(struct mq_dir *dir);

/* Fail with MQ_REPLACED unless the path still leads to the format file that was
 * opened.  If changed_ns is not NULL it gets that file's ctime, when known. */
int mq_dir_check_path(const struct mq_dir *dir, uint64_t *changed_ns,
    struct mq_error *e);
int mq_dir_fail_replaced(const struct mq_dir *dir, struct mq_error *e);

/* Fail if the control page or the state table has failed; see mapping.h.
 * Creating and renaming a file make both of these checks, and so does removing
 * one, though that is allowed on a full disk. */
int mq_dir_check_mappings(const struct mq_dir *dir, struct mq_error *e);

/* Returns a descriptor.  O_CREAT also makes the directories on the way. */
int mq_file_open(const struct mq_dir *dir, const char *name, int flags,
    struct mq_error *e);

/* Give the file this content, all or nothing; the caller excludes rivals.
 * spare bytes are allocated after it.  One that is not durable is
 * taken to be for mapping, and is written in place. */
int mq_file_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, size_t spare, bool durable, struct mq_error *e);

/* Turn off copy-on-write for an empty file, so that changing it later needs no
 * free space.  The second is true of a file that has it on. */
void mq_file_write_in_place(int fd);
bool mq_file_is_copied_on_write(int fd);

int mq_file_rename(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e);

/* Remove a file or a whole directory.  Its absence is no error. */
int mq_file_remove(const struct mq_dir *dir, const char *name,
    struct mq_error *e);

/* Flush a file or a directory. */
int mq_file_sync(const struct mq_dir *dir, const char *name,
    struct mq_error *e);

/* Add the names in a directory to names, a NUL after each, in no order. */
int mq_dir_list(const struct mq_dir *dir, const char *name,
    struct mq_buf *names, struct mq_error *e);

/* Fail with errno, as "verb STORE/name: why". */
#define mq_file_fail(e, dir, verb, name) \
	mq_fail(e, errno, "%s %s/%s", verb, (dir)->path, name)

#endif
