/* A task whose result serves all the requests that wait for it, and later ones
 * for a while.  It runs with the gateway's own rights. */
#ifndef MQ_HTTP_SHARED_TASK_H
#define MQ_HTTP_SHARED_TASK_H

#include "exchange.h"

struct shared_waiter {
	struct exchange *exchange; /* NULL unless it is waiting */
	step_fn *then;
	LIST_ENTRY(shared_waiter) link;
};

/* Set the first two members, except task.done, and zero the rest. */
struct shared_task {
	struct mq_task task;

	/* Called in the loop after each run.  Returns how long its result may
	 * be used. */
	int64_t (*finished)(bool failed, int64_t spent_us);

	struct mq_server *server;
	bool running, failed;
	struct mq_error failure;
	int64_t started_us, good_until_us;
	LIST_HEAD(, shared_waiter)
	early, late; /* came before or during a run */
};

/* Go on with then once there is a result, or fail as the task did.  This gives
 * the route a state of the type, which must begin with a struct shared_waiter,
 * and be closed by shared_task_leave. */
int shared_task_await(struct shared_task *t, struct exchange *x,
    const struct state_type *type, step_fn *then, struct mq_error *e);
void shared_task_leave(struct exchange *x);

#endif
