/* The server's timers, in a tree that is ordered by when they are due. */
#include "server/core/internal.h"

static int
timer_order(const struct mq_timer *a, const struct mq_timer *b)
{
	if (a->due_us != b->due_us)
		return a->due_us < b->due_us ? -1 : 1;
	return (a > b) - (a < b);
}

/* NOLINTNEXTLINE: the tree's macros */
RB_GENERATE_INTERNAL(mq_timer_tree, mq_timer, link, timer_order,
    __attribute__((__unused__)) static)

void
mq_timer_set(struct mq_server *server, struct mq_timer *timer, int64_t due_us)
{
	if (timer == server->expiring && due_us <= server->now_us)
		due_us = server->now_us + 1;
	if (timer->running) {
		if (timer->due_us == due_us)
			return;
		(void)RB_REMOVE(mq_timer_tree, &server->timers, timer);
		server->timer_count--;
	}
	timer->due_us = due_us;
	timer->running = due_us != MQ_NEVER;
	if (timer->running) {
		(void)RB_INSERT(mq_timer_tree, &server->timers, timer);
		server->timer_count++;
	}
}

int64_t
mq_timer_first_due(struct mq_server *server)
{
	const struct mq_timer *const first = RB_MIN(mq_timer_tree,
	    &server->timers);

	return first == NULL ? MQ_NEVER : first->due_us;
}

/* The count is limited so that timers that keep setting each other cannot hold
 * up the turn. */
void
mq_timer_run_due(struct mq_server *server)
{
	for (size_t left = 4 * server->timer_count;
	     left > 0 && mq_timer_first_due(server) <= server->now_us; left--) {
		struct mq_timer *const timer = RB_MIN(mq_timer_tree,
		    &server->timers);

		(void)RB_REMOVE(mq_timer_tree, &server->timers, timer);
		server->timer_count--;
		timer->running = false;
		server->expiring = timer;
		timer->expired(timer);
		server->expiring = NULL;
	}
}
