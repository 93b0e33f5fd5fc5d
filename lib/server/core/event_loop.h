/* The core's clock and its way of waiting for descriptors.  A server uses
 * libev's, and a test can pass its own. */
#ifndef MQ_SERVER_CORE_EVENT_LOOP_H
#define MQ_SERVER_CORE_EVENT_LOOP_H

#include "server/core/server.h"

struct mq_event_loop {
	/* As mq_watch_set. */
	int (*watch)(struct mq_event_loop *loop, struct mq_watch *watch, int fd,
	    int events);

	/* Wait until a watched descriptor is ready, or for at most wait_us,
	 * which may be MQ_NEVER.  Returns the steady time. */
	int64_t (*wait)(struct mq_event_loop *loop, int64_t wait_us);

	/* Call the watches that the last wait found ready. */
	void (*dispatch)(struct mq_event_loop *loop);
};

int mq_event_loop_open(struct mq_event_loop **opened, struct mq_error *e);
void mq_event_loop_close(struct mq_event_loop *loop);

#endif
