/*
 * File operations inside a store's directory.  All names are relative to that
 * directory.  New files get their access from it, whoever creates them (see
 * create.h).  Only the directory's owner follows symbolic links inside it.
 *
 * In a sticky directory, one user cannot unlink or rename another's file.
 * These functions then change the file's content instead: removing a file
 * empties it, an empty file counts as absent, and drafts (the NAME.new files
 * that are renamed into place) are kept in run/.
 */
#ifndef MQ_LOG_DIR_H
#define MQ_LOG_DIR_H

#include <sys/types.h>

#include "base/buf.h"

/*
 * Enough for the longest name in a store: a consume queue of the longest topic.
 */
#define MQ_PATH_SIZE 288

struct mq_mapping;

struct mq_dir {
	int fd;
	char *path;
	/* The working directory at open if path is relative, or else -1. */
	int origin;
	bool ours; /* this process runs as the directory's owner */
	bool sticky;

	/* Set once the directory is open as a store; until then 0 and NULL. */
	uint64_t format_device, format_inode;
	const struct mq_mapping *control;
};

/*
 * Open a directory.  With create, first make it and any missing parents, with
 * mode 0700.  Call mq_dir_close even after a failure.
 */
int mq_dir_open(struct mq_dir *dir, const char *path, bool create,
    struct mq_error *e);
void mq_dir_close(struct mq_dir *dir);

/*
 * Fail with MQ_REPLACED unless the store's path still leads to the format file
 * that was opened.  If changed_ns is not NULL, it is set to that file's ctime
 * when that can be read.  Preserves errno.
 */
int mq_dir_check_path(const struct mq_dir *dir, uint64_t *changed_ns,
    struct mq_error *e);
int mq_dir_fail_replaced(const struct mq_dir *dir, struct mq_error *e);

/*
 * Fail if an access to the mapped control page or state table has failed; see
 * mapping.h.
 *
 * The functions that create, rename or remove a file call both this and
 * mq_dir_check_path first.  Removing is still allowed if the mapping failed
 * because the disk is full.
 */
int mq_dir_check_mappings(const struct mq_dir *dir, struct mq_error *e);

/*
 * Open a file and return its descriptor.  O_CREAT also creates any missing
 * directories in name.
 */
int mq_file_open(const struct mq_dir *dir, const char *name, int flags,
    struct mq_error *e);

/*
 * Atomically replace a file's content, by writing NAME.new and renaming it.
 * The caller must keep other writers of the file out.  spare more bytes are
 * allocated after the content.  Without durable, nothing is synced, and the
 * file is assumed to be for mapping, so copy-on-write is turned off for it.
 */
int mq_file_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, size_t spare, bool durable, struct mq_error *e);

/*
 * Turn off copy-on-write (btrfs) for an empty file, so that overwriting it
 * later needs no free space.  mq_file_is_copied_on_write tells whether a file
 * still has copy-on-write on.
 */
void mq_file_write_in_place(int fd);
bool mq_file_is_copied_on_write(int fd);

int mq_file_rename(const struct mq_dir *dir, const char *from, const char *to,
    struct mq_error *e);

/* Remove a file or a directory tree.  Succeeds if it does not exist. */
int mq_file_remove(const struct mq_dir *dir, const char *name,
    struct mq_error *e);

/* fsync a file or a directory. */
int mq_file_sync(const struct mq_dir *dir, const char *name,
    struct mq_error *e);

/* Append a directory's entries to names, unsorted, each ended by a NUL. */
int mq_dir_list(const struct mq_dir *dir, const char *name,
    struct mq_buf *names, struct mq_error *e);

/* Fail with errno, as "verb STORE/name: why". */
#define mq_file_fail(e, dir, verb, name) \
	mq_fail(e, errno, "%s %s/%s", verb, (dir)->path, name)

#endif
