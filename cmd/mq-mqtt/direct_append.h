/* Appending from the client's own thread, which spares a lone publisher two
 * hand-overs.  One client at a time does so; the rest go by the courier, and
 * are batched. */
#ifndef MQ_MQTT_DIRECT_APPEND_H
#define MQ_MQTT_DIRECT_APPEND_H

#include "server/append_thread.h"
#include "server/gateway.h"

struct express {
	pthread_mutex_t lock;
	struct mq_porter porter;
};

/* As mq_courier_deliver.  Both set when to tend it, on the steady clock. */
int express_deliver(struct express *x, struct mq_courier *courier,
    struct mq_parcel *parcel, int64_t *due_us, struct mq_error *e);
void express_tend(struct express *x, int64_t *due_us);

int express_close(struct express *x, struct mq_error *e);

#endif
