/* Refusing the handles that a child of fork has inherited.  They share their
 * file locks and connections with the parent, so using or closing one would
 * damage the parent's store.
 *
 * A handle's first member points to its driver's table.  Each process gives its
 * handles a copy of that table with the process's count of forks, and
 * api/dispatch.c checks the count in every call. */
#ifndef MQ_ASYNC_FORK_GUARD_H
#define MQ_ASYNC_FORK_GUARD_H

#include "driver.h"

/* Counts from 1, and is higher in each child than in its parent.  It
 * changes only while the process has a single thread. */
extern unsigned int mq_forks;

/* Make sure that forks are counted. */
int mq_forks_watch(struct mq_error *e);

/* Mark a handle as this process's.  What is opened from it shares the mark. */
int mq_handle_claim(void *handle, struct mq_error *e);

/* Is it the count of an earlier process?  0 is for a handle that only the
 * library uses, on behalf of another. */
static inline bool
mq_is_inherited(unsigned int forks)
{
	return forks != mq_forks && forks != 0;
}

/* Fail with EX_SOFTWARE and the code ECHILD. */
int mq_refuse_inherited(struct mq_error *e);

#endif
