/*
 * Keeping disk space in reserve, so that a full store can always be emptied.
 * There are three levels:
 *
 * - Producers stop when free space falls to min-free, which leaves that space
 *   to consumers.
 * - Other programs may fill the disk regardless, so consumers also have a
 *   reserve of blocks and inodes, which is released when they meet a full disk.
 * - Work that frees space has preallocated spare files that nothing else may
 *   use.  It renames one into place and overwrites it.  Deleting the file to
 *   release its blocks would not do: they could go to another program, or to
 *   the file system's reserve for root.  A write asks for the spare files with
 *   frees_space (write.h), and gc/reclaim.c packs a segment into a spare
 *   file of a segment's size.
 *
 * Functions that take a store need the write lock, unless they say otherwise.
 */
#ifndef MQ_STORE_RESERVE_H
#define MQ_STORE_RESERVE_H

#include "store/write.h"

/*
 * The bytes that a min-free setting stands for on a file system of this size.
 * MQ_AUTO is 64 MiB, or a sixteenth of a small one.
 */
uint64_t mq_min_free_bytes(uint64_t min_free, uint64_t disk_bytes);

/* Whether the error is a lack of blocks, inodes or quota. */
bool mq_is_disk_full(const struct mq_error *e);

/*
 * Fail with ENOSPC unless this write may add bytes to the log.  Returns 1 if it
 * should start a new segment first, so that segments stay small enough to be
 * packed using only the reserve; otherwise 0.
 */
int mq_reserve_admit_write(struct mq_store *store, const struct mq_write *write,
    uint64_t bytes, struct mq_error *e);

/*
 * Fail with ENOSPC unless adding bytes to the log (or, for the second function,
 * to a derived file) would leave min_free and the whole reserve.  min_free may
 * be MQ_AUTO.
 */
int mq_reserve_admit(struct mq_store *store, uint64_t bytes, uint64_t min_free,
    struct mq_error *e);
int mq_reserve_admit_file(struct mq_store *store, uint64_t bytes,
    uint64_t min_free, struct mq_error *e);

/*
 * Like mq_reserve_admit, for a copy of a message that was already acknowledged.
 * Such a copy may use part of min_free.
 */
int mq_reserve_admit_copy(struct mq_store *store, uint64_t bytes,
    uint64_t min_free, struct mq_error *e);

/* Set *room to the bytes that producers may still write: 0 if no inode is left,
 * and UINT64_MAX if the file system has no fixed size.  This needs no lock. */
int mq_reserve_room(const struct mq_dir *dir, uint64_t min_free, uint64_t *room,
    struct mq_error *e);

/* Whether producers are being refused, or soon will be.  This needs no lock. */
bool mq_reserve_is_low(const struct mq_store *store, uint64_t min_free);

/*
 * If *e is a full disk and the consumers' reserve exists, release the reserve
 * and return true.
 */
bool mq_reserve_spend(struct mq_store *store, const struct mq_error *e);

/*
 * Rename a spare file, which holds zeros, to name.  False if there is none
 * left.
 */
bool mq_reserve_use_spare(const struct mq_dir *dir, const char *name);

/*
 * Replace a small file durably.  On a full disk, use a spare file as the draft,
 * but never one of the last few, which gc cannot do without.
 */
int mq_reserve_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, struct mq_error *e);

/*
 * Call this after each failure of a recovery, or of a write that frees space;
 * *step must start at 0.  If *e is a full disk, each call gives up more of the
 * reserve.  Returns true while another attempt is worthwhile.
 */
bool mq_reserve_release_more(struct mq_store *store, uint32_t *step,
    const struct mq_error *e);

/* The remaining functions also need the layout lock. */

/*
 * Rename the spare file for packing to name.  The file's content is arbitrary.
 */
bool mq_reserve_use_pack_spare(struct mq_store *store, const char *name);

/*
 * Keep a file that is no longer needed as the spare for packing, if it is
 * larger than the current spare.  Otherwise leave it where it is.
 */
void mq_reserve_recycle(struct mq_store *store, const char *name);

/*
 * Make room for a consumer that packs the log: release the consumers' reserve
 * and the spare files that gc can do without.  Other consumers are denied that
 * room until mq_reserve_renew.
 */
void mq_reserve_begin_packing(struct mq_store *store);

/*
 * Release all of the reserve except the spare files that gc cannot do without.
 */
void mq_reserve_release(struct mq_store *store);

/*
 * Bring the reserve to the size that the store needs now, as far as there is
 * room.  scratch is a file name that may be used, and is removed.
 */
int mq_reserve_renew(struct mq_store *store, const char *scratch,
    struct mq_error *e);

#endif
