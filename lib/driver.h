/* How mq.h reaches a kind of store.  Every handle starts with a pointer to its
 * driver, which has a function for each of the interface's. */
#ifndef MQ_DRIVER_H
#define MQ_DRIVER_H

#include "mq_replica.h"

/* clang-format off */
#define MQ_OPERATIONS(X, prefix) \
	X(prefix, flush_due) X(prefix, flush) X(prefix, close) \
	X(prefix, topic_change) X(prefix, topic_settings) X(prefix, topic_list) \
	X(prefix, producer_open) X(prefix, producer_refresh) X(prefix, produce) \
	X(prefix, producer_send) X(prefix, produce_lines) \
	X(prefix, producer_seal) X(prefix, producer_commit) \
	X(prefix, producer_take_ids) X(prefix, producer_status) \
	X(prefix, producer_close) X(prefix, txn_list) X(prefix, txn_decide) \
	X(prefix, consumer_open) X(prefix, fetch) X(prefix, next) \
	X(prefix, consumer_supply) X(prefix, wait) X(prefix, done) \
	X(prefix, commit) X(prefix, alive) X(prefix, consumer_close) \
	X(prefix, take_jobs) X(prefix, consumer_buried) X(prefix, settle) \
	X(prefix, query_open) X(prefix, query_next) X(prefix, query_id) \
	X(prefix, query_close) X(prefix, survey) X(prefix, space) \
	X(prefix, requests) X(prefix, brokers) \
	X(prefix, group_seek) X(prefix, group_delete) \
	X(prefix, group_redrive) X(prefix, gc) X(prefix, check) X(prefix, dump) \
	X(prefix, index) X(prefix, index_follow) X(prefix, describe) \
	X(prefix, promote) X(prefix, forget_replica) X(prefix, ship_begin) \
	X(prefix, ship_ask) X(prefix, ship_next) X(prefix, mirror_begin) \
	X(prefix, mirror_write) X(prefix, mirror_holding) X(prefix, read_frames)
/* clang-format on */

#define MQ_DRIVER_FIELD(prefix, name) __typeof__(mq_##name) *(name);
#define MQ_DRIVER_PROTOTYPE(prefix, name) __typeof__(mq_##name) prefix##name;
#define MQ_DRIVER_ENTRY(prefix, name) prefix##name,

/* A driver's functions are named as those of mq.h, with its own prefix. */
#define MQ_DRIVER_DECLARE(prefix)                  \
	MQ_OPERATIONS(MQ_DRIVER_PROTOTYPE, prefix) \
	__typeof__(mq_open) prefix##open
#define MQ_DRIVER_TABLE(prefix) MQ_OPERATIONS(MQ_DRIVER_ENTRY, prefix)

struct mq_driver {
	MQ_OPERATIONS(MQ_DRIVER_FIELD, mq_)
};

#endif
