/*
 * The state log: the topic that holds the gateway's sessions, retained messages
 * and wills.  The topic is mq-mqtt.NAME, where NAME is the gateway's --name.
 * records.c encodes its keyed records, and the last record with each key
 * counts.  From time to time all live records are written again, and a group's
 * cursor marks where the last complete copy starts.  Being that group's member
 * also keeps out a second gateway with the same name.
 */
#ifndef MQ_MQTT_STATE_LOG_H
#define MQ_MQTT_STATE_LOG_H

#include "base/map.h"
#include "server/deferred_flush.h"
#include "server/gateway.h"

/* The prefix of every gateway's state topic.  Clients cannot use such
 * topics. */
#define STATE_LOG_PREFIX "mq-mqtt."

struct state_log {
	struct mq_gateway *gateway;
	char topic[MQ_NAME_MAX + 1];
	const char *topics[1];
	uint64_t token;
	struct mq_consumer_options options;
	struct mq *mq;
	struct mq_consumer *member;
	uint64_t passed;   /* the offset that the member has reached */
	_Atomic bool lost; /* the name or store is lost; write no more */

	pthread_mutex_t lock; /* protects the fields below */
	pthread_cond_t change;
	uint64_t posted, done;
	uint64_t failures, repaired; /* unequal while a record may be missing */
	/* The bytes written since the last copy began, and that copy's size. */
	uint64_t bytes, copy_bytes;
	struct mq_error failure;
	struct mq_deferred_flush unflushed;
};

struct record {
	struct mq_map_entry entry;
	struct mq_buf value;
};

/* Is this the state topic of any gateway? */
bool is_state_topic(const char *topic);

/* Claim the gateway's name, and fill records with the live records.  Call
 * state_log_close even on failure. */
int state_log_open(struct state_log *l, struct mq_gateway *gateway,
    const char *name, struct mq_map *records, struct mq_error *e);
void state_log_close(struct state_log *l);

/* Queue a record without waiting.  Its key is the kind followed by the name,
 * and records are stored in the order queued.  Takes ownership of the value; an
 * empty value deletes the key. */
void state_log_put(struct state_log *l, char kind, struct mq_bytes name,
    struct mq_buf *value);

/* Wait until every queued record is in the log.  state_log_sync also waits for
 * the flush, if --flush is sync. */
int state_log_await(struct state_log *l, struct mq_error *e);
int state_log_sync(struct state_log *l, struct mq_error *e);

/* Record that the log may have lost records, so that a full copy is needed. */
void state_log_invalidate(struct state_log *l, const struct mq_error *why);

/* Only one thread may call the functions below.  state_log_keep_claim keeps the
 * claim on the gateway's name, or makes it again. */
int state_log_keep_claim(struct state_log *l, struct mq_error *e);

/* state_log_copy calls put_all to write every live record again, then moves the
 * cursor so that older records can expire.  A copy is needed after a failure,
 * or when the topic has grown well beyond the last copy. */
bool state_log_needs_copy(struct state_log *l);
int state_log_copy(struct state_log *l, void (*put_all)(void *arg), void *arg,
    struct mq_error *e);

#endif
