/* The operations that a driver implements.
 *
 * A driver carries out the calls of mq.h and mq_replica.h for one kind of
 * store.  Its functions have the interface's names with its own prefix, so
 * mq_fetch leads to one of these:
 *
 *   mq_local_fetch    for a directory, in lib/broker
 *   mq_remote_fetch   for a server, in lib/client
 *   mq_cluster_fetch  for a cluster, in lib/cluster
 *
 * Every handle, including a producer, a consumer and a query, must start with a
 * pointer to its struct mq_driver.  api/dispatch.c calls through that. */
#ifndef MQ_DRIVER_H
#define MQ_DRIVER_H

#include "mq_replica.h"
#include "mq_submit.h"

/* The table of operations.  To add one, declare it in mq.h, add a row here, and
 * implement it in each driver.  A row is
 *
 *   X(prefix, kind, return type, name, (parameters), (arguments))
 *
 * The first parameter is the handle.  The kind says which function
 * api/dispatch.c generates:
 *
 *   RESULT  calls the driver and returns its result, or fails with *e
 *   GET     likewise, for a call that only looks at the handle and cannot fail
 *   VOID    calls the driver
 *   CLOSE   calls the driver unless the handle is NULL
 *   CUSTOM  none; the function is written by hand
 *
 * Only a GET reaches the driver if the handle was inherited through fork. */
/* clang-format off */
#define MQ_OPERATIONS(X, p) \
	X(p, GET, int64_t, flush_due, \
	    (const struct mq *mq), (mq)) \
	X(p, RESULT, int, flush, \
	    (struct mq *mq, struct mq_error *e), (mq, e)) \
	X(p, CUSTOM, int, close, \
	    (struct mq *mq, struct mq_error *e), (mq, e)) \
	X(p, CUSTOM, int, perform, \
	    (struct mq *mq, struct mq_op *op, struct mq_error *e), \
	    (mq, op, e)) \
	X(p, VOID, void, set_rights, \
	    (struct mq *mq, const struct mq_rights_check *rights), \
	    (mq, rights)) \
	X(p, RESULT, int, topic_change, \
	    (struct mq *mq, enum mq_change change, const char *name, \
	    const struct mq_settings *settings, struct mq_error *e), \
	    (mq, change, name, settings, e)) \
	X(p, RESULT, int, topic_settings, \
	    (struct mq *mq, const char *name, \
	    struct mq_settings *settings, struct mq_error *e), \
	    (mq, name, settings, e)) \
	X(p, RESULT, int, topic_list, \
	    (struct mq *mq, struct mq_buf *names, struct mq_error *e), \
	    (mq, names, e)) \
	X(p, RESULT, int, producer_open, \
	    (struct mq *mq, const struct mq_producer_options *options, \
	    struct mq_producer **opened, struct mq_error *e), \
	    (mq, options, opened, e)) \
	X(p, RESULT, int, producer_refresh, \
	    (struct mq_producer *producer, struct mq_error *e), \
	    (producer, e)) \
	X(p, CUSTOM, int, produce, \
	    (struct mq_producer *producer, \
	    const struct mq_message *message, struct mq_error *e), \
	    (producer, message, e)) \
	X(p, RESULT, int, producer_send, \
	    (struct mq_producer *producer, struct mq_error *e), \
	    (producer, e)) \
	X(p, CUSTOM, int, produce_lines, \
	    (struct mq_producer *producer, struct mq_bytes text, \
	    uint8_t delimiter, const struct mq_message *shared, \
	    struct mq_error *e), (producer, text, delimiter, shared, e)) \
	X(p, RESULT, int, producer_seal, \
	    (struct mq_producer *producer, struct mq_error *e), \
	    (producer, e)) \
	X(p, RESULT, int, producer_commit, \
	    (struct mq_producer *producer, struct mq_consumer *consumer, \
	    struct mq_error *e), (producer, consumer, e)) \
	X(p, GET, size_t, producer_take_ids, \
	    (struct mq_producer *producer, const struct mq_id **ids), \
	    (producer, ids)) \
	X(p, GET, const struct mq_producer_status *, producer_status, \
	    (const struct mq_producer *producer), (producer)) \
	X(p, CLOSE, void, producer_close, \
	    (struct mq_producer *producer), (producer)) \
	X(p, RESULT, int, txn_list, \
	    (struct mq *mq, struct mq_buf *open, struct mq_error *e), \
	    (mq, open, e)) \
	X(p, RESULT, int, txn_decide, \
	    (struct mq *mq, const char *name, bool commit, \
	    struct mq_error *e), (mq, name, commit, e)) \
	X(p, RESULT, int, consumer_open, \
	    (struct mq *mq, const struct mq_consumer_options *options, \
	    struct mq_consumer **opened, struct mq_error *e), \
	    (mq, options, opened, e)) \
	X(p, RESULT, int, fetch, \
	    (struct mq_consumer *consumer, struct mq_batch *batch, \
	    struct mq_error *e), (consumer, batch, e)) \
	X(p, RESULT, int, next, \
	    (struct mq_consumer *consumer, struct mq_message *message, \
	    struct mq_error *e), (consumer, message, e)) \
	X(p, GET, enum mq_fetch_state, consumer_fetch_state, \
	    (const struct mq_consumer *consumer), (consumer)) \
	X(p, RESULT, int, wait, \
	    (struct mq_consumer *consumer, int64_t deadline_us, \
	    struct mq_error *e), (consumer, deadline_us, e)) \
	X(p, VOID, void, done, \
	    (struct mq_consumer *consumer, uint32_t source, \
	    uint64_t offset), (consumer, source, offset)) \
	X(p, RESULT, int, commit, \
	    (struct mq_consumer *consumer, struct mq_error *e), \
	    (consumer, e)) \
	X(p, VOID, void, alive, \
	    (struct mq_consumer *consumer), (consumer)) \
	X(p, CLOSE, void, consumer_close, \
	    (struct mq_consumer *consumer), (consumer)) \
	X(p, RESULT, int, lease_jobs, \
	    (struct mq_consumer *consumer, size_t max_new, \
	    size_t max_again, const struct mq_job **jobs, \
	    struct mq_error *e), \
	    (consumer, max_new, max_again, jobs, e)) \
	X(p, GET, uint64_t, consumer_dead_lettered, \
	    (const struct mq_consumer *consumer), (consumer)) \
	X(p, RESULT, int, acknowledge, \
	    (struct mq *mq, struct mq_outcome *outcomes, size_t count, \
	    enum mq_flush flush, struct mq_error *e), \
	    (mq, outcomes, count, flush, e)) \
	X(p, RESULT, int, query_open, \
	    (struct mq *mq, const struct mq_query_options *options, \
	    struct mq_query **opened, struct mq_error *e), \
	    (mq, options, opened, e)) \
	X(p, RESULT, int, query_next, \
	    (struct mq_query *query, struct mq_message *message, \
	    struct mq_error *e), (query, message, e)) \
	X(p, RESULT, int, query_id, \
	    (struct mq_query *query, const struct mq_id *id, \
	    struct mq_message *message, struct mq_error *e), \
	    (query, id, message, e)) \
	X(p, CLOSE, void, query_close, \
	    (struct mq_query *query), (query)) \
	X(p, RESULT, int, stats, \
	    (struct mq *mq, const struct mq_stats_options *options, \
	    struct mq_stats *stats, struct mq_error *e), \
	    (mq, options, stats, e)) \
	X(p, RESULT, int, disk_usage, \
	    (struct mq *mq, struct mq_disk_usage *disk_usage, \
	    struct mq_error *e), (mq, disk_usage, e)) \
	X(p, RESULT, int, request_stats, \
	    (struct mq *mq, struct mq_buf *counts, struct mq_error *e), \
	    (mq, counts, e)) \
	X(p, RESULT, int, brokers, \
	    (struct mq *mq, struct mq_buf *brokers, struct mq_error *e), \
	    (mq, brokers, e)) \
	X(p, RESULT, int, group_seek, \
	    (struct mq *mq, const struct mq_seek_options *options, \
	    struct mq_buf *moves, struct mq_error *e), \
	    (mq, options, moves, e)) \
	X(p, RESULT, int, group_delete, \
	    (struct mq *mq, const char *group, struct mq_error *e), \
	    (mq, group, e)) \
	X(p, RESULT, int, group_redrive, \
	    (struct mq *mq, const char *group, uint64_t *moved, \
	    struct mq_error *e), (mq, group, moved, e)) \
	X(p, RESULT, int, gc, \
	    (struct mq *mq, const struct mq_gc_options *options, \
	    struct mq_gc_report *report, struct mq_error *e), \
	    (mq, options, report, e)) \
	X(p, RESULT, int, check, \
	    (struct mq *mq, bool repair, struct mq_error *e), \
	    (mq, repair, e)) \
	X(p, RESULT, int, dump, \
	    (struct mq *mq, mq_line_fn *emit, void *arg, \
	    struct mq_error *e), (mq, emit, arg, e)) \
	X(p, RESULT, int, index, \
	    (struct mq *mq, bool rebuild, struct mq_error *e), \
	    (mq, rebuild, e)) \
	X(p, RESULT, int, index_follow, \
	    (struct mq *mq, struct mq_error *e), (mq, e)) \
	X(p, RESULT, int, describe, \
	    (struct mq *mq, enum mq_detail detail, \
	    struct mq_description *description, struct mq_error *e), \
	    (mq, detail, description, e)) \
	X(p, RESULT, int, promote, \
	    (struct mq *mq, uint64_t term, struct mq_error *e), \
	    (mq, term, e)) \
	X(p, RESULT, int, forget_replica, \
	    (struct mq *mq, const char *name, struct mq_error *e), \
	    (mq, name, e)) \
	X(p, RESULT, int, replica_target_begin, \
	    (struct mq *mq, const struct mq_replica_target_options *options, \
	    struct mq_replica_progress *holding, struct mq_error *e), \
	    (mq, options, holding, e)) \
	X(p, RESULT, int, replica_target_write, \
	    (struct mq *mq, const struct mq_replication_chunk *chunk, \
	    struct mq_error *e), (mq, chunk, e)) \
	X(p, RESULT, int, replica_target_progress, \
	    (struct mq *mq, bool flush, struct mq_replica_progress *holding, \
	    struct mq_error *e), (mq, flush, holding, e)) \
	X(p, RESULT, int, replica_source_begin, \
	    (struct mq *mq, const struct mq_replica_source_options *options, \
	    struct mq_error *e), (mq, options, e)) \
	X(p, RESULT, int, replica_source_ask, \
	    (struct mq *mq, const struct mq_replica_progress *holding, \
	    size_t bytes, int64_t wait_us, struct mq_error *e), \
	    (mq, holding, bytes, wait_us, e)) \
	X(p, RESULT, int, replica_source_next, \
	    (struct mq *mq, struct mq_replication_chunk *chunk, \
	    struct mq_error *e), (mq, chunk, e)) \
	X(p, RESULT, int, read_frames, \
	    (struct mq *mq, const struct mq_frame_reference *references, \
	    size_t count, struct mq_buf *frames, struct mq_error *e), \
	    (mq, references, count, frames, e))
/* clang-format on */

#define MQ_DRIVER_FIELD(prefix, kind, type, name, ...) \
	__typeof__(mq_##name) *(name);
#define MQ_DRIVER_PROTOTYPE(prefix, kind, type, name, ...) \
	__typeof__(mq_##name) prefix##name;
#define MQ_DRIVER_ENTRY(prefix, kind, type, name, ...) .name = prefix##name,

/* Declare all the functions of the driver with this prefix. */
#define MQ_DRIVER_DECLARE(prefix)                  \
	MQ_OPERATIONS(MQ_DRIVER_PROTOTYPE, prefix) \
	__typeof__(mq_open) prefix##open

/* The initializers for that driver's struct mq_driver. */
#define MQ_DRIVER_TABLE(prefix) MQ_OPERATIONS(MQ_DRIVER_ENTRY, prefix)

struct mq_driver {
	MQ_OPERATIONS(MQ_DRIVER_FIELD, mq_)
	unsigned int forks; /* see async/fork_guard.h */

	/* Optional. */
	__typeof__(mq_pause) *pause;
	__typeof__(mq_consumer_memory) *consumer_memory;
};

#endif
