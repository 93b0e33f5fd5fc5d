/* The topic that holds the gateway's state, as keyed records of which the last
 * counts.  A group's cursor marks where the last complete copy starts, and
 * being that group's member keeps out a second gateway of the same name. */
#ifndef MQ_MQTT_STATE_LOG_H
#define MQ_MQTT_STATE_LOG_H

#include "base/map.h"
#include "server/deferred_flush.h"
#include "server/gateway.h"

/* Of every gateway's topic, none of which clients can reach. */
#define LEDGER_PREFIX "mq-mqtt."

struct ledger {
	struct mq_gateway *gateway;
	char topic[MQ_NAME_MAX + 1];
	const char *topics[1];
	uint64_t token;
	struct mq_consumer_options options;
	struct mq *mq;
	struct mq_consumer *member;
	uint64_t passed;   /* the offset that it has reached */
	_Atomic bool lost; /* the name or the store, so nothing more is put */

	pthread_mutex_t lock; /* of what follows */
	pthread_cond_t change;
	uint64_t posted, done;
	uint64_t failures, mended;  /* unequal while a record is missing */
	uint64_t bytes, copy_bytes; /* since the last copy began, and in it */
	struct mq_error failure;
	struct mq_deferred_flush unflushed;
};

struct record {
	struct mq_map_entry entry;
	struct mq_buf value;
};

bool ledger_hides(const char *topic);

/* Fill records with the live ones.  Close it even on failure. */
int ledger_open(struct ledger *l, struct mq_gateway *gateway, const char *name,
    struct mq_map *records, struct mq_error *e);
void ledger_close(struct ledger *l);

/* Records are stored in the order put, under a key made of the kind and the
 * name.  It takes the value, which is empty to delete, and does not wait. */
void ledger_put(struct ledger *l, char kind, struct mq_bytes name,
    struct mq_buf *value);

/* Wait until all that has been put is in the log; or is also flushed, if
 * --flush is sync. */
int ledger_await(struct ledger *l, struct mq_error *e);
int ledger_sync(struct ledger *l, struct mq_error *e);

/* The log may have lost records, so all of them need to be put again. */
void ledger_doubt(struct ledger *l, const struct mq_error *why);

/* The rest are for one thread.  Keep the name, or claim it again. */
int ledger_hold(struct ledger *l, struct mq_error *e);

/* Have every live record put again, and let the rest expire. */
bool ledger_needs_copy(struct ledger *l);
int ledger_copy(struct ledger *l, void (*put_all)(void *), void *arg,
    struct mq_error *e);

#endif
