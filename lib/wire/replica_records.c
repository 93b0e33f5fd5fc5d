/* The records of replication, field by field. */
#include "wire/codec.h"

static uint64_t
code_position(struct mq_codec *c, uint64_t position)
{
	return mq_code_up_to(c, position, INT64_MAX);
}

/* The length of a list.  A decoder also sizes the list and zeroes its items.
 * An item takes at least two bytes of input, which limits the count and so the
 * memory that a peer can make us allocate. */
static size_t
code_list(struct mq_codec *c, struct mq_buf *list, size_t item_size)
{
	const size_t count = (size_t)mq_code_up_to(c, list->size / item_size,
	    c->in.rest.size / 2);

	if (c->out != NULL)
		return count;
	mq_buf_clear(list);
	if (count == 0 || mq_buf_room(list, count * item_size) == NULL)
		return 0;
	list->size = count * item_size;
	memset(list->data, 0, list->size);
	return count;
}

/* Two flags and a count at the start of a room, packed into one number. */
static uint32_t
code_room_flags(struct mq_codec *c, bool *first, bool *second, uint32_t count)
{
	const uint64_t packed = mq_code_room_with(c,
	    c->out == NULL ?
		0 :
		(*first ? 1U : 0) | (*second ? 2U : 0) | (uint64_t)count << 2);

	*first = packed & 1;
	*second = packed & 2;
	return (uint32_t)mq_min(packed >> 2, INT32_MAX);
}

static void
code_replica(struct mq_codec *c, struct mq_replica *replica)
{
	mq_code_array(c, replica->name, sizeof(replica->name));
	replica->attached = mq_code_bool(c, replica->attached);
	replica->in_sync = mq_code_bool(c, replica->in_sync);
	replica->written = code_position(c, replica->written);
	replica->flushed = code_position(c, replica->flushed);
	replica->lag_us = mq_code_duration(c, replica->lag_us);
	mq_code_room(c);
}

static void
code_epoch(struct mq_codec *c, struct mq_epoch *epoch)
{
	epoch->position = code_position(c, epoch->position);
	epoch->number = mq_code_u64(c, epoch->number);
	epoch->term = mq_code_u64(c, epoch->term);
	mq_code_id(c, &epoch->id);
}

static void
code_repair(struct mq_codec *c, uint64_t *position)
{
	*position = code_position(c, *position);
	mq_code_room(c);
}

void
mq_code_description(struct mq_codec *c, struct mq_description *d)
{
	size_t count;

	mq_code_id(c, &d->store_id);
	d->instance = mq_code_u32(c, d->instance);
	mq_code_array(c, d->host, sizeof(d->host));
	mq_code_array(c, d->directory, sizeof(d->directory));
	d->replica = mq_code_bool(c, d->replica);
	mq_code_array(c, d->primary, sizeof(d->primary));
	d->resting = mq_code_bool(c, d->resting);
	d->epoch = mq_code_u64(c, d->epoch);
	d->term = mq_code_u64(c, d->term);
	d->end = code_position(c, d->end);
	d->goal = code_position(c, d->goal);
	d->leadership = (enum mq_leadership_state)mq_code_up_to(c,
	    d->leadership, MQ_LEADER);
	d->high_watermark = code_position(c, d->high_watermark);
	count = code_list(c, &d->replicas, sizeof(struct mq_replica));
	for (size_t i = 0; i < count; i++)
		code_replica(c,
		    &MQ_BUF_ITEMS(&d->replicas, struct mq_replica)[i]);
	count = code_list(c, &d->epochs, sizeof(struct mq_epoch));
	for (size_t i = 0; i < count; i++)
		code_epoch(c, &MQ_BUF_ITEMS(&d->epochs, struct mq_epoch)[i]);
	count = code_list(c, &d->repairs, sizeof(uint64_t));
	for (size_t i = 0; i < count; i++)
		code_repair(c, &MQ_BUF_ITEMS(&d->repairs, uint64_t)[i]);
	mq_code_room(c);
	c->in.bad |= d->replicas.failed || d->epochs.failed ||
	    d->repairs.failed;
}

void
mq_code_replica_target_options(struct mq_codec *c,
    struct mq_replica_target_options *o)
{
	o->source_name = mq_code_name(c, o->source_name);
	o->primary = mq_code_name(c, o->primary);
	o->primary_host = mq_code_name(c, o->primary_host);
	o->token = mq_code_u64(c, o->token);
	o->demote = mq_code_bool(c, o->demote);
	o->reseed = mq_code_bool(c, o->reseed);
	(void)code_room_flags(c, &o->automatic, &o->skips_expired, 0);
}

void
mq_code_replica_progress(struct mq_codec *c,
    struct mq_replica_progress *holding)
{
	holding->written = code_position(c, holding->written);
	holding->flushed = mq_code_up_to(c, holding->flushed, holding->written);
	holding->complete = mq_code_bool(c, holding->complete);
	holding->last_position = mq_code_up_to(c, holding->last_position,
	    holding->written);
	holding->last_checksum = mq_code_u32(c, holding->last_checksum);
	holding->election_incarnation = mq_code_u64(c,
	    holding->election_incarnation);
	holding->room_kib = code_room_flags(c, &holding->full,
	    &holding->damaged, holding->room_kib);
}

void
mq_code_replica_source_options(struct mq_codec *c,
    struct mq_replica_source_options *o)
{
	o->name = mq_code_name(c, o->name);
	o->follows = mq_code_bool(c, o->follows);
	mq_code_replica_progress(c, &o->holding);
}

void
mq_code_chunk(struct mq_codec *c, struct mq_replication_chunk *chunk)
{
	chunk->position = code_position(c, chunk->position);
	chunk->more = mq_code_bool(c, chunk->more);
	chunk->starts_segment = mq_code_bool(c, chunk->starts_segment);
	chunk->sync = mq_code_bool(c, chunk->sync);
	chunk->source_end = code_position(c, chunk->source_end);
	chunk->high_watermark = code_position(c, chunk->high_watermark);
	chunk->min_end.position = code_position(c, chunk->min_end.position);
	chunk->min_end.epoch_mark = mq_code_u32(c, chunk->min_end.epoch_mark);
	chunk->log_bytes = mq_code_room_with(c, chunk->log_bytes);
	if (c->out == NULL)
		chunk->bytes = c->in.rest;
}

void
mq_code_reference(struct mq_codec *c, struct mq_frame_reference *reference)
{
	reference->position = code_position(c, reference->position);
	reference->size = (uint32_t)mq_code_up_to(c, reference->size,
	    MQ_FRAME_MAX);
	reference->epoch_mark = mq_code_u32(c, reference->epoch_mark);
}
