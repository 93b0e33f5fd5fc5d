/* Keeping room so that a full disk can always be emptied again.
 *
 * There are three levels.  Producers leave min-free to consumers.  Since other
 * programs may fill the disk regardless, consumers also have a reserve of
 * blocks and inodes, which is released when they meet a full disk.  Work that
 * frees space has spare files that nothing else may use.  It renames one into
 * place and writes over it, because released blocks could go to another
 * program, or to the file system's reserve for root.
 *
 * The functions that take a store need the write lock. */
#ifndef MQ_STORE_RESERVE_H
#define MQ_STORE_RESERVE_H

#include "store/write.h"

/* Is this error a lack of blocks, inodes or quota? */
bool mq_is_disk_full(const struct mq_error *e);

/* Fail with ENOSPC unless the write may add so many bytes to the log.  Returns
 * 1 if they should start a new segment, so that it stays small enough to be
 * packed with the reserve, and otherwise 0. */
int mq_reserve_admit_write(struct mq_store *store, const struct mq_write *write,
    uint64_t bytes, struct mq_error *e);

/* Fail with ENOSPC unless so many more bytes in the log, or in a derived file,
 * would leave min_free and the whole reserve.  min_free may be MQ_AUTO. */
int mq_reserve_admit(struct mq_store *store, uint64_t bytes, uint64_t min_free,
    struct mq_error *e);
int mq_reserve_admit_file(struct mq_store *store, uint64_t bytes,
    uint64_t min_free, struct mq_error *e);

/* The same for a copy of an acknowledged message, which may use part of
 * min_free. */
int mq_reserve_admit_copy(struct mq_store *store, uint64_t bytes,
    uint64_t min_free, struct mq_error *e);

/* Set *room to the bytes that producers may still write: 0 if no inode is left,
 * and UINT64_MAX if the file system has no fixed size.  This needs no lock. */
int mq_reserve_room(const struct mq_dir *dir, uint64_t min_free, uint64_t *room,
    struct mq_error *e);

/* Are producers being refused, or nearly so?  This needs no lock. */
bool mq_reserve_is_low(const struct mq_store *store, uint64_t min_free);

/* If *e is a full disk and the consumers' reserve is there, release it and
 * return true. */
bool mq_reserve_spend(struct mq_store *store, const struct mq_error *e);

/* Rename a spare file, which holds zeros, to name.  False if none is left. */
bool mq_reserve_take(const struct mq_dir *dir, const char *name);

/* Replace a small file durably.  On a full disk the draft is a spare, unless
 * only those are left that gc cannot do without. */
int mq_reserve_replace(const struct mq_dir *dir, const char *name,
    struct mq_bytes content, struct mq_error *e);

/* Call this after each failure of a recovery or of a write that frees space,
 * with *step 0 at first.  If *e is a full disk, it gives up more of the reserve
 * each time, and returns true while another attempt is worthwhile. */
bool mq_reserve_yield(struct mq_store *store, uint32_t *step,
    const struct mq_error *e);

/* The rest are for the holder of the layout lock. */

/* Rename the spare for a packed segment to name.  Its content is arbitrary. */
bool mq_reserve_take_pack(struct mq_store *store, const char *name);

/* Make this file, which is no longer needed, the spare for a packed segment if
 * it is larger than that.  Otherwise it is left as it is. */
void mq_reserve_recycle(struct mq_store *store, const char *name);

/* For a consumer that packs the log: release the spares that gc can do without,
 * and refuse other consumers that room until mq_reserve_renew. */
void mq_reserve_begin_packing(struct mq_store *store);

/* Release those, the consumers' reserve and the spare for packing. */
void mq_reserve_release(struct mq_store *store);

/* Bring the reserve to the size that the store needs now, as far as there is
 * room.  scratch is a name that it may use meanwhile. */
int mq_reserve_renew(struct mq_store *store, const char *scratch,
    struct mq_error *e);

#endif
