/* Keeping the key index: filling the gaps between its files, and dropping those
 * that have expired.  Builders take turns by a lock on the directory, which
 * writers and lookups never wait for. */
#ifndef MQ_STORE_INDEX_INDEX_BUILD_H
#define MQ_STORE_INDEX_INDEX_BUILD_H

#include "store/gc/liveness.h"

enum mq_index_depth {
	MQ_INDEX_IF_FREE, /* fill the gaps, unless another process is at it */
	MQ_INDEX_VERIFY,  /* wait for a turn, and first drop what is damaged */
	MQ_INDEX_AFRESH	  /* wait for a turn, and first drop everything */
};

/* Index up to the end of the view.  Returns 1, or 0 if it was left to another.
 */
int mq_index_update(struct mq_store *store, enum mq_index_depth depth,
    struct mq_error *e);

/* Drop the files that have little or nothing live left to point to. */
int mq_index_sweep(struct mq_store *store, const struct mq_census *census,
    struct mq_error *e);

#endif
