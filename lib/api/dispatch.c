/* mq.h itself: each call goes to the driver of its handle. */
#include "broker/broker.h"
#include "client/remote.h"
#include "cluster/cluster.h"
#include "wire/address.h"

static const struct mq_driver *
driver_of(const void *handle)
{
	return *(const struct mq_driver *const *)handle;
}

bool
mq_is_cluster_url(const char *store)
{
	return mq_after_scheme(store, "cluster://") != NULL;
}

int
mq_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	if (mq_is_cluster_url(options->store))
		return mq_cluster_open(opened, options, e);
	return mq_is_url(options->store) ? mq_remote_open(opened, options, e) :
					   mq_local_open(opened, options, e);
}

int64_t
mq_flush_due(const struct mq *mq)
{
	return driver_of(mq)->flush_due(mq);
}

int
mq_flush(struct mq *mq, struct mq_error *e)
{
	return driver_of(mq)->flush(mq, e);
}

int
mq_close(struct mq *mq, struct mq_error *e)
{
	return mq == NULL ? 0 : driver_of(mq)->close(mq, e);
}

int
mq_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e)
{
	return driver_of(mq)->topic_change(mq, change, name, settings, e);
}

int
mq_topic_settings(struct mq *mq, const char *name, struct mq_settings *settings,
    struct mq_error *e)
{
	return driver_of(mq)->topic_settings(mq, name, settings, e);
}

int
mq_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e)
{
	return driver_of(mq)->topic_list(mq, names, e);
}

int
mq_producer_open(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **opened, struct mq_error *e)
{
	return driver_of(mq)->producer_open(mq, options, opened, e);
}

int
mq_producer_refresh(struct mq_producer *producer, struct mq_error *e)
{
	return driver_of(producer)->producer_refresh(producer, e);
}

int
mq_produce(struct mq_producer *producer, const struct mq_message *message,
    struct mq_error *e)
{
	return driver_of(producer)->produce(producer, message, e);
}

int
mq_producer_send(struct mq_producer *producer, struct mq_error *e)
{
	return driver_of(producer)->producer_send(producer, e);
}

int
mq_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	return driver_of(producer)->produce_lines(producer, text, delimiter,
	    shared, e);
}

int
mq_producer_seal(struct mq_producer *producer, struct mq_error *e)
{
	return driver_of(producer)->producer_seal(producer, e);
}

int
mq_producer_commit(struct mq_producer *producer, struct mq_consumer *consumer,
    struct mq_error *e)
{
	return driver_of(producer)->producer_commit(producer, consumer, e);
}

size_t
mq_producer_take_ids(struct mq_producer *producer, const struct mq_id **ids)
{
	return driver_of(producer)->producer_take_ids(producer, ids);
}

const struct mq_producer_status *
mq_producer_status(const struct mq_producer *producer)
{
	return driver_of(producer)->producer_status(producer);
}

void
mq_producer_close(struct mq_producer *producer)
{
	if (producer != NULL)
		driver_of(producer)->producer_close(producer);
}

int
mq_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e)
{
	return driver_of(mq)->txn_list(mq, open, e);
}

int
mq_txn_decide(struct mq *mq, const char *name, bool commit, struct mq_error *e)
{
	return driver_of(mq)->txn_decide(mq, name, commit, e);
}

int
mq_consumer_open(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_consumer **opened, struct mq_error *e)
{
	return driver_of(mq)->consumer_open(mq, options, opened, e);
}

int
mq_fetch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e)
{
	return driver_of(consumer)->fetch(consumer, batch, e);
}

int
mq_next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e)
{
	return driver_of(consumer)->next(consumer, message, e);
}

enum mq_supply
mq_consumer_supply(const struct mq_consumer *consumer)
{
	return driver_of(consumer)->consumer_supply(consumer);
}

int
mq_wait(struct mq_consumer *consumer, int64_t deadline_us, struct mq_error *e)
{
	return driver_of(consumer)->wait(consumer, deadline_us, e);
}

void
mq_done(struct mq_consumer *consumer, uint32_t source, uint64_t offset)
{
	driver_of(consumer)->done(consumer, source, offset);
}

int
mq_commit(struct mq_consumer *consumer, struct mq_error *e)
{
	return driver_of(consumer)->commit(consumer, e);
}

void
mq_alive(struct mq_consumer *consumer)
{
	driver_of(consumer)->alive(consumer);
}

void
mq_consumer_close(struct mq_consumer *consumer)
{
	if (consumer != NULL)
		driver_of(consumer)->consumer_close(consumer);
}

int
mq_take_jobs(struct mq_consumer *consumer, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	return driver_of(consumer)->take_jobs(consumer, max_new, max_again,
	    jobs, e);
}

uint64_t
mq_consumer_buried(const struct mq_consumer *consumer)
{
	return driver_of(consumer)->consumer_buried(consumer);
}

int
mq_settle(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	return driver_of(mq)->settle(mq, outcomes, count, flush, e);
}

int
mq_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e)
{
	return driver_of(mq)->query_open(mq, options, opened, e);
}

int
mq_query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e)
{
	return driver_of(query)->query_next(query, message, e);
}

int
mq_query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	return driver_of(query)->query_id(query, id, message, e);
}

void
mq_query_close(struct mq_query *query)
{
	if (query != NULL)
		driver_of(query)->query_close(query);
}

int
mq_survey(struct mq *mq, const struct mq_survey_options *options,
    struct mq_survey *survey, struct mq_error *e)
{
	return driver_of(mq)->survey(mq, options, survey, e);
}

int
mq_space(struct mq *mq, struct mq_space *space, struct mq_error *e)
{
	return driver_of(mq)->space(mq, space, e);
}

int
mq_requests(struct mq *mq, struct mq_buf *figures, struct mq_error *e)
{
	return driver_of(mq)->requests(mq, figures, e);
}

int
mq_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e)
{
	return driver_of(mq)->brokers(mq, brokers, e);
}

int
mq_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	return driver_of(mq)->group_seek(mq, options, moves, e);
}

int
mq_group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	return driver_of(mq)->group_delete(mq, group, e);
}

int
mq_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	return driver_of(mq)->group_redrive(mq, group, moved, e);
}

int
mq_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e)
{
	return driver_of(mq)->gc(mq, options, report, e);
}

int
mq_check(struct mq *mq, bool repair, struct mq_error *e)
{
	return driver_of(mq)->check(mq, repair, e);
}

int
mq_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e)
{
	return driver_of(mq)->dump(mq, emit, arg, e);
}

int
mq_index(struct mq *mq, bool rebuild, struct mq_error *e)
{
	return driver_of(mq)->index(mq, rebuild, e);
}

int
mq_index_follow(struct mq *mq, struct mq_error *e)
{
	return driver_of(mq)->index_follow(mq, e);
}

int
mq_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e)
{
	return driver_of(mq)->describe(mq, detail, description, e);
}

int
mq_promote(struct mq *mq, uint64_t term, struct mq_error *e)
{
	return driver_of(mq)->promote(mq, term, e);
}

int
mq_forget_replica(struct mq *mq, const char *name, struct mq_error *e)
{
	return driver_of(mq)->forget_replica(mq, name, e);
}

int
mq_mirror_begin(struct mq *mq, const struct mq_mirror_options *options,
    struct mq_holding *holding, struct mq_error *e)
{
	return driver_of(mq)->mirror_begin(mq, options, holding, e);
}

int
mq_mirror_write(struct mq *mq, const struct mq_shipment *shipment,
    struct mq_error *e)
{
	return driver_of(mq)->mirror_write(mq, shipment, e);
}

int
mq_mirror_holding(struct mq *mq, bool flush, struct mq_holding *holding,
    struct mq_error *e)
{
	return driver_of(mq)->mirror_holding(mq, flush, holding, e);
}

int
mq_ship_begin(struct mq *mq, const struct mq_ship_options *options,
    struct mq_error *e)
{
	return driver_of(mq)->ship_begin(mq, options, e);
}

int
mq_ship_ask(struct mq *mq, const struct mq_holding *holding, size_t bytes,
    int64_t wait_us, struct mq_error *e)
{
	return driver_of(mq)->ship_ask(mq, holding, bytes, wait_us, e);
}

int
mq_ship_next(struct mq *mq, struct mq_shipment *shipment, struct mq_error *e)
{
	return driver_of(mq)->ship_next(mq, shipment, e);
}

int
mq_read_frames(struct mq *mq, const struct mq_reference *references,
    size_t count, struct mq_buf *frames, struct mq_error *e)
{
	return driver_of(mq)->read_frames(mq, references, count, frames, e);
}
