/*
 * Appending from the client's own thread, which saves a lone publisher two
 * thread switches.  Only one client at a time appends directly; the others go
 * through the gateway's append batcher.
 */
#ifndef MQ_MQTT_DIRECT_APPEND_H
#define MQ_MQTT_DIRECT_APPEND_H

#include "server/append_thread.h"
#include "server/gateway.h"

struct direct_append {
	pthread_mutex_t lock;
	struct mq_append_thread append_thread;
};

/* direct_append_submit stores messages as mq_append_batcher_post_and_wait does.
 * direct_append_maintain does the append handle's timed work.  Both set *due_us
 * to when direct_append_maintain is next needed, on the steady clock. */
int direct_append_submit(struct direct_append *direct,
    struct mq_append_batcher *batcher, struct mq_append_request *append,
    int64_t *due_us, struct mq_error *e);
void direct_append_maintain(struct direct_append *direct, int64_t *due_us);

int direct_append_close(struct direct_append *direct, struct mq_error *e);

#endif
