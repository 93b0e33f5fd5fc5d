#include "async/fork_guard.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The copies are never freed, since an inherited handle still points to one.
 * The list needs no lock, which another thread might hold at a fork. */
struct copy {
	struct mq_driver table;
	const struct mq_driver *original;
	struct copy *next;
};

static _Atomic(struct copy *) copies;
unsigned int mq_forks = 1;

static void
count_fork(void)
{
	mq_forks++;
}

/* pthread_once would add a system call to the start of every filter.  If two
 * threads race here, each fork is counted twice, which does no harm. */
int
mq_forks_watch(struct mq_error *e)
{
	static atomic_bool watching;
	const int code = watching ? 0 : pthread_atfork(NULL, NULL, count_fork);

	if (code != 0)
		return mq_fail(e, code, "open the store");
	watching = true;
	return 0;
}

int
mq_handle_claim(void *handle, struct mq_error *e)
{
	const struct mq_driver **const table = handle;
	struct copy *copy = atomic_load(&copies);

	if ((*table)->forks == mq_forks)
		return 0;
	if (mq_forks_watch(e) == -1)
		return -1;
	while (copy != NULL &&
	    (copy->original != *table || copy->table.forks != mq_forks))
		copy = copy->next;
	if (copy == NULL) {
		if ((copy = malloc(sizeof(*copy))) == NULL)
			return mq_fail(e, errno, "open a handle");
		*copy = (struct copy){ **table, *table, atomic_load(&copies) };
		copy->table.forks = mq_forks;
		while (!atomic_compare_exchange_weak(&copies, &copy->next,
		    copy))
			continue;
	}
	*table = &copy->table;
	return 0;
}

int
mq_refuse_inherited(struct mq_error *e)
{
	mq_error_set(e, EX_SOFTWARE, ECHILD,
	    "the handle was opened before a fork; a child process must open its own");
	return -1;
}
