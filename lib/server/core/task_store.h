/* The handles of the store that a thread of the pool keeps between tasks. */
#ifndef MQ_SERVER_CORE_TASK_STORE_H
#define MQ_SERVER_CORE_TASK_STORE_H

#include <stdatomic.h>

#include "server/core/task.h"

/* What all the threads share. */
struct mq_task_stores {
	const struct mq_server_config *config;
	atomic_bool found;	/* some handle has been opened */
	atomic_uint generation; /* grows when all handles should be closed */
};

/* One thread's handles.  They start as zeros. */
struct mq_task_handles {
	struct mq *plain, *fail_fast;
	unsigned int generation;
};

/* Open a handle.  Once the store has been found it is not created again, and a
 * failure to reach its directory is EX_UNAVAILABLE. */
int mq_task_store_open(struct mq_task_stores *stores, bool fail_fast,
    struct mq **mq, struct mq_error *e);

/* Call the task's run, with a handle that has the rights of the user, who may
 * be NULL. */
int mq_task_store_run(struct mq_task_stores *stores,
    struct mq_task_handles *handles, struct mq_task *task,
    const struct mq_user *user, struct mq_error *e);

void mq_task_handles_close(struct mq_task_handles *handles);

#endif
