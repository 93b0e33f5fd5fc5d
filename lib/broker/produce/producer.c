/* Opening a producer, and gathering its messages or lines into batches.  See
 * producer.h. */
#include "broker/produce/producer.h"

#include <errno.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "base/text.h"
#include "broker/produce/inherit.h"
#include "store/flush.h"

/* Batch size that spreads the cost of waiting for a disk or a replica. */
#define SYNC_BATCH (2 * MQ_MIB)
/* Batch size that spreads the cost of reading the index of unique ids. */
#define UNIQUE_BATCH (2 * MQ_MIB)
/* Batch size per queue that spreads the cost of that queue's frame. */
#define QUEUE_BATCH (5 * MQ_KIB)

/* The memory for all copies of a batch: as given, sorted by queue, and perhaps
 * compressed. */
#define BATCH_MEMORY (96 * MQ_MIB)

int
mq_producer_load_topic(struct mq_producer *p, struct mq_error *e)
{
	const uint64_t *const value = p->topic.settings.value;
	const uint32_t version = mq_topics_version(p->mq);
	const uint64_t generation = p->topic.generation;
	const bool loaded = p->status.queues > 0;
	const int found = mq_topic_find(p->mq, p->options.topic, &p->topic, e);
	const struct mq_durability durability = mq_producer_durability(p);

	if (found == -1)
		return -1;
	/* While the producer was idle, the topic may have moved to another
	 * broker group. */
	if (p->mq->clustered && p->idempotent)
		p->placed |= loaded ?
		    !found || p->topic.generation != generation :
		    !found && p->status.acknowledged > 0;
	if (mq_producer_load_placement(p, e) == -1)
		return -1;
	/* Report a missing topic as present if it was placed, so that it is not
	 * created again here.  One broker group must not recreate a topic that
	 * was on several. */
	if (!found && (loaded || !p->placed))
		return p->placed;
	if (found && p->options.queue != MQ_ANY_QUEUE &&
	    p->options.queue >= mq_producer_queues(p))
		return mq_queue_missing(p->options.topic, p->options.queue,
		    mq_producer_queues(p), e);
	p->view = p->mq->store.views;
	p->topics_version = version;
	p->status.max_message = (size_t)value[MQ_SET_MAX_MESSAGE];
	p->status.queues = mq_producer_queues(p);
	p->status.batch_bytes = durability.flush == MQ_FLUSH_SYNC ||
		(p->idempotent && durability.replicas > 0) ?
	    SYNC_BATCH :
	    2 * MQ_FRAME_TARGET;
	return 1;
}

static int
load_topic(void *p, struct mq_error *e)
{
	return mq_producer_load_topic(p, e);
}

int
mq_local_producer_refresh(struct mq_producer *p, struct mq_error *e)
{
	int found;

	while ((found = mq_broker_read(p->mq, load_topic, p, e)) == 0)
		if (mq_topic_ensure_like(p->mq, p->options.topic,
			p->options.input_topic, e) == -1 ||
		    mq_broker_require_flush(p->mq,
			(enum mq_flush)mq_min(p->options.flush, MQ_FLUSH_ASYNC),
			e) == -1)
			return -1;
	return found == -1 ? -1 : 0;
}

/* Join the transaction.  An idempotent producer joins only once, however often
 * it is reopened. */
static int
build_join(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_producer *const p = arg;
	struct mq_producer_sequence last;
	const int found = p->idempotent ?
	    mq_producer_sequence_get(&store->state, &p->name, &last, e) :
	    0;

	if (found == 1)
		p->txn_producer.id = last.transaction;
	if (found == 1 && last.transaction == 0)
		return mq_refuse(e, EX_USAGE,
		    "the producer was opened before without a transaction");
	if (found != 0)
		return found == -1 ? -1 : 0;
	return mq_txn_producer_join(&p->txn_producer, e) == -1 ?
	    -1 :
	    mq_idempotent_add(p, MQ_PRODUCING, 0, 0, NULL, e);
}

int
mq_local_producer_open(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **opened, struct mq_error *e)
{
	return mq_producer_resume(mq, options, NULL, opened, e);
}

int
mq_producer_resume(struct mq *mq, const struct mq_producer_options *options,
    const struct mq_producer_identity *identity, struct mq_producer **opened,
    struct mq_error *e)
{
	struct mq_write join = { build_join, .producer = true };
	struct mq_producer *p;

	if (mq_name_check("topic", options->topic, e) == -1 ||
	    (options->transaction != NULL &&
		mq_name_check("transaction", options->transaction, e) == -1) ||
	    mq_broker_need_primary(mq, e) == -1)
		return -1;
	if ((p = calloc(1, sizeof(*p))) == NULL)
		return mq_fail(e, errno, "open topic %s", options->topic);
	p->driver = mq->driver;
	p->mq = mq;
	p->options = *options;
	p->txn_producer = (struct mq_txn_producer){ mq,
		.name = options->transaction };
	p->spool = (struct mq_spool){ &mq->store.dir, .fd = -1 };
	if ((p->idempotent = identity != NULL)) {
		p->name = identity->name;
		p->status.acknowledged = identity->acknowledged;
		p->status.duplicates = identity->duplicates;
	}
	join.arg = p;
	if (mq_local_producer_refresh(p, e) == -1 ||
	    (p->txn_producer.name != NULL &&
		mq_broker_write(mq, &join, e) == -1) ||
	    (p->idempotent && mq_idempotent_load(p, e) == -1)) {
		mq_local_producer_close(p);
		return -1;
	}
	*opened = p;
	return 0;
}

static int
send_staged(struct mq_producer *p, struct mq_error *e)
{
	struct mq_producer_input input = { .large_body = mq_bytes_of("") };

	return p->staged.size == 0 ? 0 : mq_producer_write(p, &input, e);
}

int
mq_local_producer_send(struct mq_producer *p, struct mq_error *e)
{
	return send_staged(p, e) == -1 ? -1 : mq_producer_wait_pending(p, e);
}

static int
build_seal(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_producer *const p = arg;
	struct mq_producer_sequence last;
	const int found = mq_idempotent_check(p, &last, e);

	if (found == 1 && last.stage == MQ_SEALED)
		return mq_store_require_flush(store, e);
	if (found == -1 ||
	    mq_txn_producer_seal(&p->txn_producer,
		p->status.acknowledged - p->status.duplicates, e) == -1)
		return -1;
	return mq_idempotent_add(p, MQ_SEALED, 0, 0, NULL, e);
}

int
mq_local_producer_seal(struct mq_producer *p, struct mq_error *e)
{
	struct mq_write write = { build_seal, p, .producer = false };

	if (mq_local_producer_send(p, e) == -1)
		return -1;
	if (p->txn_producer.id == 0)
		return 0;
	if (mq_broker_write(p->mq, &write, e) == -1)
		return -1;
	return mq_broker_make_durable(p->mq, mq_producer_durability(p), e);
}

/* Whether the client decides where each unit ends.  It must if it wants ids,
 * because only those of an idempotent producer's last unit can be recovered
 * after a reconnection. */
static bool
client_ends_batches(const struct mq_producer *p)
{
	return p->idempotent && p->options.keep_ids;
}

static bool
is_full(const struct mq_producer *p)
{
	const size_t probes = p->dedupe.probes.size;

	return p->records.size + p->staged.size + probes >=
	    mq_max(probes > 0 ? UNIQUE_BATCH : p->status.batch_bytes,
		mq_min(mq_producer_queues(p) * QUEUE_BATCH,
		    BATCH_MEMORY / (mq_producer_compresses(p) ? 3 : 2)));
}

void
mq_producer_stage(struct mq_producer *p, const struct mq_message *message,
    uint32_t queue, bool is_large)
{
	struct mq_staged staged = { (uint32_t)p->records.size, .queue = queue,
		.has_queue = queue != MQ_ANY_QUEUE,
		.has_key = message->key.data != NULL,
		.has_tag = message->tag.data != NULL };

	mq_buf_clear(&p->attributes);
	mq_attributes_encode(message, &p->attributes);
	p->records.failed |= p->attributes.failed;
	mq_record_begin(&p->records, mq_buf_bytes(&p->attributes),
	    message->body);
	if (!is_large)
		mq_buf_add_bytes(&p->records, message->body);
	staged.size = (uint32_t)p->records.size - staged.at;
	if (staged.has_key)
		staged.key_hash = mq_checksum(0, message->key);
	if (staged.has_tag)
		staged.tag_hash = mq_checksum(0, message->tag);
	p->keyless += !staged.has_key && !staged.has_queue;
	if (message->unique.data != NULL && !p->options.atomic)
		mq_dedupe_add(&p->dedupe,
		    MQ_BUF_COUNT(&p->staged, struct mq_staged),
		    message->unique);
	mq_buf_add(&p->staged, &staged, sizeof(staged));
}

void
mq_producer_stage_shared(struct mq_producer *p, const struct mq_message *shared)
{
	mq_buf_clear(&p->attributes);
	mq_attributes_encode(shared, &p->attributes);
	if (p->attributes.size > 0)
		mq_buf_add_string(&p->records, mq_buf_bytes(&p->attributes));
}

int
mq_local_produce(struct mq_producer *p, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_producer_input large = { .large_body = message->body };
	const bool is_large = message->body.size >= MQ_LARGE_BODY &&
	    !client_ends_batches(p);

	/* The caller has checked the message, but the topic's limit may have
	 * been lowered since. */
	if (p->staged.size == 0 &&
	    (mq_local_producer_refresh(p, e) == -1 ||
		mq_message_check(message, p->status.max_message, e) == -1))
		return -1;
	if (is_large && mq_local_producer_send(p, e) == -1)
		return -1;
	mq_producer_stage(p, message, MQ_ANY_QUEUE, is_large);
	if (is_large)
		return mq_producer_write(p, &large, e);
	return is_full(p) && !client_ends_batches(p) ?
	    mq_local_producer_send(p, e) :
	    0;
}

int
mq_local_produce_lines(struct mq_producer *p, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	struct mq_producer_input input = {
		.text = text, .delimiter = delimiter, .shared = shared
	};
	const struct mq_message too_long = { .body.size = SIZE_MAX };

	if (send_staged(p, e) == -1)
		return -1;
	if (text.size > 0) {
		mq_producer_stage_shared(p, shared);
		if (mq_producer_write(p, &input, e) == -1)
			return -1;
	}
	if (input.text.size == text.size)
		return 0;
	return mq_producer_wait_pending(p, e) == -1 ?
	    -1 :
	    mq_message_check(&too_long, p->status.max_message, e);
}

size_t
mq_local_producer_take_ids(struct mq_producer *p, const struct mq_id **ids)
{
	const size_t count = MQ_BUF_COUNT(&p->ids, struct mq_id);

	*ids = MQ_BUF_ITEMS(&p->ids, struct mq_id);
	mq_buf_clear(&p->ids);
	return count;
}

const struct mq_producer_status *
mq_local_producer_status(const struct mq_producer *p)
{
	return &p->status;
}

void
mq_producer_move(struct mq_producer *p, struct mq *mq)
{
	p->mq = p->txn_producer.mq = mq;
	p->spool.dir = &mq->store.dir;
	p->view = UINT64_MAX; /* each handle counts its own views */
}

size_t
mq_producer_buffer_bytes(const struct mq_producer *p)
{
	return p->records.capacity + p->staged.capacity +
	    p->attributes.capacity + p->fields.capacity + p->ids.capacity +
	    p->runs.capacity + p->dedupe.probes.capacity +
	    p->dedupe.ids.capacity + p->dedupe.body.capacity +
	    mq_encoded_batch_memory(&p->encoded);
}

void
mq_producer_free_buffers(struct mq_producer *p)
{
	mq_buf_free(&p->records);
	mq_buf_free(&p->staged);
	mq_buf_free(&p->attributes);
	mq_buf_free(&p->fields);
	mq_buf_free(&p->ids);
	mq_buf_free(&p->runs);
	mq_dedupe_free(&p->dedupe);
	mq_encoded_batch_free(&p->encoded);
}

void
mq_producer_free(struct mq_producer *p)
{
	mq_producer_free_buffers(p);
	mq_buf_free(&p->open);
}

void
mq_local_producer_close(struct mq_producer *p)
{
	mq_producer_free(p);
	mq_spool_free(&p->spool);
	free(p);
}
