/* The records of requests and replies, field by field. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include <bsd/string.h>

#include "base/text.h"
#include "log/error_codes.h"
#include "log/messages.h"
#include "wire/codec.h"

void
mq_code_hello(struct mq_codec *c, struct mq_hello *hello)
{
	c->in.bad |= strcmp(mq_code_name(c, MQ_PROTOCOL_NAME),
			 MQ_PROTOCOL_NAME) != 0;
	hello->oldest = mq_code_u64(c, hello->oldest);
	hello->newest = mq_code_u64(c, hello->newest);
	if (hello->oldest > MQ_PROTOCOL_VERSION)
		return; /* a later version's fields may differ */
	hello->create = mq_code_bool(c, hello->create);
	hello->timeout_us = mq_code_duration(c, hello->timeout_us);
	hello->user = mq_code_text(c, hello->user);
	hello->secret = mq_code_text(c, hello->secret);
	mq_code_witness(c, &hello->unflushed);
	if (c->out != NULL ? !hello->primary : !mq_code_more(c))
		return;
	hello->primary = mq_code_bool(c, hello->primary);
	hello->term = mq_code_u64(c, hello->term);
}

void
mq_code_array(struct mq_codec *c, char *text, size_t size)
{
	const char *const given = mq_code_name(c, text);

	if (c->out == NULL)
		c->in.bad |= strlcpy(text, given, size) >= size;
}

/* An error's code, as an index into this table, because errno values differ
 * between machines.  Codes that no program acts on are sent as 0. */
static int
code_cause(struct mq_codec *c, int code)
{
	static const int causes[] = { 0, ENOENT, ENOSPC, ESTALE, ECANCELED,
		MQ_NOT_PRIMARY, MQ_START_OVER, MQ_MISPLACED, MQ_REPLACED,
		MQ_MAY_RESEED, MQ_PRODUCER_FENCED, MQ_OUT_OF_SEQUENCE,
		MQ_WRITES_LOST };
	uint64_t cause = MQ_COUNT(causes) - 1;

	while (cause > 0 && causes[cause] != code)
		cause--;
	cause = mq_code_u64(c, cause);
	return cause < MQ_COUNT(causes) ? causes[cause] : 0;
}

void
mq_code_end(struct mq_codec *c, struct mq_end *end)
{
	struct mq_error *const error = &end->error;

	error->status = (int)mq_code_up_to(c, (uint64_t)error->status, EX__MAX);
	end->value = mq_code_up_to(c, end->value, INT_MAX);
	mq_code_witness(c, &end->unflushed);
	if (error->status == 0)
		return;
	c->in.bad |= error->status < EX__BASE;
	error->code = code_cause(c, error->code);
	mq_code_array(c, error->what, sizeof(error->what));
	end->node_failed = (c->out != NULL ? end->node_failed :
					     mq_code_more(c)) &&
	    mq_code_bool(c, end->node_failed);
}

/* A queue number is sent plus one, so that MQ_ANY_QUEUE, the usual case,
 * becomes 0 and takes one byte. */
static uint32_t
code_queue(struct mq_codec *c, uint32_t queue)
{
	return (uint32_t)mq_code_up_to(c, queue + 1, MQ_QUEUES_MAX) - 1;
}

void
mq_code_naming(struct mq_codec *c, struct mq_producer_identity *naming)
{
	mq_code_id(c, &naming->name);
	naming->acknowledged = mq_code_up_to(c, naming->acknowledged,
	    INT64_MAX / 2);
	naming->duplicates = mq_code_up_to(c, naming->duplicates,
	    naming->acknowledged);
}

void
mq_code_producer(struct mq_codec *c, struct mq_producer_options *o)
{
	o->topic = mq_code_name(c, o->topic);
	o->queue = code_queue(c, o->queue);
	o->flush = mq_code_flush(c, o->flush);
	o->compress = mq_code_bool(c, o->compress);
	o->keep_ids = mq_code_bool(c, o->keep_ids);
	o->delay_us = mq_code_duration(c, o->delay_us);
	o->at_us = mq_code_time(c, o->at_us);
	o->transaction = mq_code_text(c, o->transaction);
	o->atomic = mq_code_bool(c, o->atomic);
	c->in.bad |= o->atomic &&
	    (o->keep_ids || o->delay_us != 0 || o->at_us != 0 ||
		o->transaction != NULL);
	if (c->out == NULL)
		o->has_keyless_queue = mq_decoder_more(&c->in);
	if (!o->has_keyless_queue)
		return;
	o->keyless_queue = mq_code_u32(c, o->keyless_queue);
	if (c->out != NULL || mq_decoder_more(&c->in))
		o->input_topic = mq_code_text(c, o->input_topic);
}

void
mq_code_append(struct mq_codec *c, struct mq_append *append)
{
	const uint64_t lines = MQ_BATCH_NEWLINES | MQ_BATCH_NULS;

	append->first = mq_code_up_to(c, append->first, INT64_MAX);
	append->count = mq_code_up_to(c, append->count, MQ_APPEND_MESSAGES_MAX);
	append->options = mq_code_up_to(c, append->options,
	    lines | MQ_BATCH_ZSTD | MQ_BATCH_SHARED);
	append->plain_size = mq_code_u64(c, append->plain_size);
	append->checksum = mq_code_u32(c, append->checksum);
	mq_code_room(c);
	c->in.bad |= append->count == 0 || (append->options & lines) == lines;
}

/* The placement version is in the room at the end of a status.  Without a
 * placement the room is empty. */
static uint64_t
code_placement(struct mq_codec *c, uint64_t version)
{
	struct mq_bytes room;

	if (c->out != NULL) {
		mq_buf_add_varint(c->out, version > 0 ? sizeof(version) : 0);
		if (version > 0)
			mq_buf_add_le(c->out, version, sizeof(version));
		return version;
	}
	room = mq_decode_string(&c->in);
	return room.size < sizeof(version) ?
	    0 :
	    mq_le_get(room.data, sizeof(version));
}

void
mq_code_status(struct mq_codec *c, struct mq_producer_status *status)
{
	status->acknowledged = mq_code_u64(c, status->acknowledged);
	status->duplicates = mq_code_u64(c, status->duplicates);
	status->uncertain = mq_code_u64(c, status->uncertain);
	status->max_message = (size_t)mq_code_up_to(c, status->max_message,
	    MQ_BODY_MAX);
	status->batch_bytes = (size_t)mq_code_up_to(c, status->batch_bytes,
	    MQ_REQUEST_MAX / 2);
	status->queues = (uint32_t)mq_code_up_to(c, status->queues,
	    MQ_QUEUES_MAX);
	status->placement = code_placement(c, status->placement);
	c->in.bad |= status->batch_bytes == 0;
}

/* The bookmark is in the room at the end of a consumer's options.  An empty
 * room means that the client wants no bookmarks.  A bookmark with a count asks
 * the server to send counts too. */
static void
code_bookmark(struct mq_codec *c, struct mq_consumer_options *o)
{
	const struct mq_bookmark *const own = mq_bookmark_find(o->bookmarks,
	    o->bookmark_store);
	struct mq_bookmark bookmark = { 0 };
	struct mq_decoder in = { 0 };

	if (c->out != NULL) {
		struct mq_buf room = { 0 };

		if (o->bookmarks != NULL)
			mq_bookmark_encode(own != NULL ? own : &bookmark,
			    &room);
		if (o->bookmarks != NULL && o->missed != NULL)
			mq_bookmark_encode_count(own != NULL ? own : &bookmark,
			    &room);
		mq_buf_add_string(c->out, mq_buf_bytes(&room));
		c->out->failed |= room.failed;
		mq_buf_free(&room);
		return;
	}
	in.rest = mq_decode_string(&c->in);
	if (in.rest.size == 0) {
		o->bookmarks = NULL;
		return;
	}
	mq_bookmark_decode(&in, &bookmark);
	if (mq_decoder_more(&in))
		mq_bookmark_decode_count(&in, &bookmark);
	else
		o->missed = NULL;
	c->in.bad |= in.bad || mq_options_commit(o);
	if (bookmark.position > 0)
		mq_buf_add(o->bookmarks, &bookmark, sizeof(bookmark));
}

void
mq_code_consumer(struct mq_codec *c, struct mq_consumer_options *o,
    struct mq_buf *topics)
{
	mq_code_names(c, &o->topics, &o->topic_count, topics);
	o->queue = code_queue(c, o->queue);
	o->filter.key = mq_code_bytes(c, o->filter.key);
	o->filter.tags = mq_code_bytes(c, o->filter.tags);
	o->filter.headers = mq_code_bytes(c, o->filter.headers);
	o->start = (enum mq_start)mq_code_up_to(c, o->start, MQ_START_TIME);
	o->count = mq_code_up_to(c, o->count, INT64_MAX);
	o->since_us = mq_code_time(c, o->since_us);
	o->until_us = mq_code_time(c, o->until_us);
	o->follow = mq_code_bool(c, o->follow);
	o->group = mq_code_text(c, o->group);
	o->peek = mq_code_bool(c, o->peek);
	o->flush = mq_code_flush(c, o->flush);
	o->sharing = (enum mq_sharing)mq_code_up_to(c, o->sharing, MQ_IN_ORDER);
	o->stuck_us = mq_code_duration(c, o->stuck_us);
	o->lease_us = mq_code_duration(c, o->lease_us);
	o->attempts = (uint32_t)mq_code_up_to(c, o->attempts, MQ_ATTEMPTS_MAX);
	o->drain = mq_code_bool(c, o->drain);
	code_bookmark(c, o);
	c->in.bad |= o->topic_count == 0 ||
	    (o->sharing == MQ_BY_QUEUE ?
		    o->drain :
		    !mq_options_commit(o) || o->attempts == 0);
}

void
mq_code_resumption(struct mq_codec *c, struct mq_resumption *r)
{
	r->member = mq_code_up_to(c, r->member,
	    (UINT64_C(1) << MQ_MEMBER_ID_BITS) - 1);
	r->has_peers = mq_code_bool(c, r->has_peers);
	r->limit = mq_code_up_to(c, r->limit, INT64_MAX);
	mq_code_witness(c, &r->seen);
	r->missed = mq_code_room_with(c, r->missed);
}

void
mq_code_place(struct mq_codec *c, struct mq_resume_position *place)
{
	place->queue.generation = mq_code_u64(c, place->queue.generation);
	place->queue.number = (uint32_t)mq_code_up_to(c, place->queue.number,
	    MQ_QUEUES_MAX - 1);
	place->offset = mq_code_up_to(c, place->offset, INT64_MAX);
	place->stop_offset = mq_code_u64(c, place->stop_offset + 1) - 1;
	place->before_start = mq_code_bool(c, place->before_start);
	place->committed = mq_code_up_to(c, place->committed, INT64_MAX);
	place->doubtful = mq_code_up_to(c, place->doubtful, INT64_MAX);
	mq_code_room(c);
}

void
mq_code_span(struct mq_codec *c, struct mq_batch_span *span)
{
	span->source = mq_code_u32(c, span->source);
	span->first_offset = mq_code_up_to(c, span->first_offset, INT64_MAX);
	span->next_offset = mq_code_up_to(c, span->next_offset, INT64_MAX);
	span->committed = mq_code_up_to(c, span->committed, INT64_MAX);
	span->time_us = (int64_t)mq_code_room_with(c, (uint64_t)span->time_us);
}

const char *
mq_code_unless_same(struct mq_codec *c, const char *name, const char *previous)
{
	const bool same = c->out != NULL && previous != NULL &&
	    strcmp(name, previous) == 0;
	const char *const given = mq_code_text(c, same ? NULL : name);

	if (c->out != NULL)
		return name;
	if (given != NULL)
		return given;
	c->in.bad |= previous == NULL;
	return previous != NULL ? previous : "";
}

void
mq_code_content(struct mq_codec *c, struct mq_message *m)
{
	m->key = mq_code_bytes(c, m->key);
	m->tag = mq_code_bytes(c, m->tag);
	m->headers = mq_code_bytes(c, m->headers);
	m->unique = mq_code_bytes(c, m->unique);
	if ((m->has_event_time = mq_code_bool(c, m->has_event_time)))
		m->event_time_us = (int64_t)mq_code_u64(c,
		    (uint64_t)m->event_time_us);
	m->body = mq_code_bytes(c, m->body);
}

void
mq_code_message(struct mq_codec *c, struct mq_message *m, const char *topic)
{
	m->topic = mq_code_unless_same(c, m->topic, topic);
	m->queue = mq_code_u32(c, m->queue);
	m->offset = mq_code_up_to(c, m->offset, INT64_MAX);
	m->time_us = (int64_t)mq_code_u64(c, (uint64_t)m->time_us);
	mq_code_id(c, &m->id);
	mq_code_content(c, m);
	mq_code_room(c);
}

void
mq_code_job(struct mq_codec *c, struct mq_job *job, const char *topic)
{
	mq_code_message(c, &job->message, topic);
	job->message.attempt = mq_code_u32(c, job->message.attempt);
	job->lease.generation = mq_code_u64(c, job->lease.generation);
	job->lease.token = mq_code_u64(c, job->lease.token);
	job->lease.last = mq_code_bool(c, job->lease.last);
	job->lease.queue = job->message.queue;
	job->lease.offset = job->message.offset;
	mq_code_room(c);
}

void
mq_code_outcome(struct mq_codec *c, struct mq_outcome *o, const char *group)
{
	struct mq_lease *const lease = &o->lease;

	lease->group = mq_code_unless_same(c, lease->group, group);
	lease->generation = mq_code_u64(c, lease->generation);
	lease->queue = (uint32_t)mq_code_up_to(c, lease->queue,
	    MQ_QUEUES_MAX - 1);
	lease->offset = mq_code_up_to(c, lease->offset, INT64_MAX);
	lease->token = mq_code_u64(c, lease->token);
	lease->last = mq_code_bool(c, lease->last);
	o->verdict = (enum mq_verdict)mq_code_up_to(c, o->verdict, MQ_EXTEND);
	o->delay_us = mq_code_duration(c, o->delay_us);
	o->error = mq_code_text(c, o->error);
	o->strict_expiry = mq_code_bool(c, o->strict_expiry);
	mq_code_room(c);
}

void
mq_code_query(struct mq_codec *c, struct mq_query_options *o)
{
	o->key = mq_code_bytes(c, o->key);
	o->topic = mq_code_text(c, o->topic);
	o->since_us = mq_code_time(c, o->since_us);
	o->until_us = mq_code_time(c, o->until_us);
}

void
mq_code_topic_names(struct mq_codec *c, struct mq_buf *names)
{
	const char *name = NULL;

	while (c->out != NULL ? (name = mq_names_next(names, name)) != NULL :
				mq_code_more(c)) {
		name = mq_code_name(c, name);
		if (c->out == NULL)
			mq_buf_add(names, name, strlen(name) + 1);
	}
}

void
mq_code_stats_options(struct mq_codec *c, struct mq_stats_options *o,
    struct mq_buf *topics)
{
	mq_code_names(c, &o->topics, &o->topic_count, topics);
	o->may_be_missing = mq_code_bool(c, o->may_be_missing);
	o->group = mq_code_text(c, o->group);
	o->by_queue = mq_code_bool(c, o->by_queue);
	if (c->out != NULL ? o->sizes : mq_code_more(c))
		o->sizes = mq_code_bool(c, o->sizes);
}

/* Iterate over a list that fills the rest of a packet.  Writing, this returns
 * item i of the list.  Reading, it appends a zeroed item and returns that.
 * Returns NULL after the last item. */
static void *
list_item(struct mq_codec *c, struct mq_buf *list, size_t i, size_t size)
{
	uint8_t *item;

	if (c->out != NULL)
		return i < list->size / size ? list->data + i * size : NULL;
	if (!mq_code_more(c) || (item = mq_buf_room(list, size)) == NULL)
		return NULL;
	list->size += size;
	return memset(item, 0, size);
}

static void
code_topic(struct mq_codec *c, struct mq_topic_stats *t)
{
	t->name = mq_code_name(c, t->name);
	t->queues = mq_code_u32(c, t->queues);
	t->messages = mq_code_u64(c, t->messages);
	t->bytes = mq_code_u64(c, t->bytes);
	t->appended = mq_code_u64(c, t->appended);
	t->delayed = mq_code_u64(c, t->delayed);
	t->recent = mq_code_u64(c, t->recent);
	t->oldest_us = mq_code_time(c, t->oldest_us);
	t->newest_us = mq_code_time(c, t->newest_us);
	mq_code_room(c);
}

/* A group's filter is a string in the room at the end of a lag record.  Without
 * a filter the room is empty. */
static void
code_filter_text(struct mq_codec *c, char *text, size_t size)
{
	struct mq_decoder room = { 0 };
	struct mq_buf buf = { 0 };

	if (c->out != NULL) {
		if (text[0] != '\0')
			mq_buf_add_string(&buf, mq_bytes_of(text));
		mq_buf_add_string(c->out, mq_buf_bytes(&buf));
		c->out->failed |= buf.failed;
		mq_buf_free(&buf);
		return;
	}
	room.rest = mq_decode_string(&c->in);
	if (mq_decoder_more(&room)) {
		const struct mq_bytes given = mq_decode_string(&room);

		if (!room.bad && given.size < size && mq_is_utf8(given))
			(void)snprintf(text, size, "%.*s", MQ_BYTES_ARG(given));
	}
}

static void
code_lag(struct mq_codec *c, struct mq_lag *lag)
{
	lag->group = mq_code_name(c, lag->group);
	lag->topic = mq_code_name(c, lag->topic);
	lag->generation = mq_code_u64(c, lag->generation);
	lag->queue = code_queue(c, lag->queue);
	lag->cursor = mq_code_u64(c, lag->cursor + 1) - 1;
	lag->end = mq_code_u64(c, lag->end);
	lag->messages = mq_code_u64(c, lag->messages);
	lag->age_us = mq_code_duration(c, lag->age_us);
	lag->members = mq_code_u32(c, lag->members);
	lag->leases = mq_code_u64(c, lag->leases);
	lag->retries = mq_code_u64(c, lag->retries);
	lag->dead = mq_code_u64(c, lag->dead);
	code_filter_text(c, lag->filter, sizeof(lag->filter));
}

void
mq_code_stats(struct mq_codec *c, struct mq_stats *stats)
{
	struct mq_topic_stats *topic;
	struct mq_lag *lag;
	uint64_t left;

	stats->time_us = mq_code_time(c, stats->time_us);
	left = mq_code_u64(c, MQ_BUF_COUNT(&stats->topics, *topic));
	for (size_t n = 0; left > 0 &&
	     (topic = list_item(c, &stats->topics, n, sizeof(*topic))) != NULL;
	     n++, left--)
		code_topic(c, topic);
	c->in.bad |= left > 0;
	for (size_t n = 0;
	     (lag = list_item(c, &stats->lags, n, sizeof(*lag))) != NULL; n++)
		code_lag(c, lag);
}

void
mq_code_space(struct mq_codec *c, struct mq_disk_usage *space)
{
	space->used_bytes = mq_code_u64(c, space->used_bytes);
	space->free_bytes = mq_code_u64(c, space->free_bytes);
}

void
mq_code_request_stats(struct mq_codec *c, struct mq_buf *list)
{
	struct mq_request_counts *counts;

	for (size_t n = 0;
	     (counts = list_item(c, list, n, sizeof(*counts))) != NULL; n++) {
		mq_code_array(c, counts->name, sizeof(counts->name));
		counts->count = mq_code_u64(c, counts->count);
		counts->failures = mq_code_u64(c, counts->failures);
		counts->total_us = mq_code_u64(c, counts->total_us);
		for (size_t i = 0; i < MQ_TIME_BUCKETS; i++)
			counts->buckets[i] = mq_code_u64(c, counts->buckets[i]);
		mq_code_room(c);
	}
}

void
mq_code_seek(struct mq_codec *c, struct mq_seek_options *o)
{
	o->group = mq_code_name(c, o->group);
	o->topic = mq_code_name(c, o->topic);
	o->queue = code_queue(c, o->queue);
	/* MQ_SEEK_CURRENT is sent as an offset that no queue has, so a server
	 * that does not know it refuses it, and the connection goes on. */
	if (o->to == MQ_SEEK_CURRENT) {
		o->to = MQ_SEEK_OFFSET;
		o->offset = UINT64_MAX;
	}
	o->to = (enum mq_seek_to)mq_code_up_to(c, o->to, MQ_SEEK_TIME);
	o->offset = mq_code_u64(c, o->offset);
	if (o->to == MQ_SEEK_OFFSET && o->offset == UINT64_MAX)
		o->to = MQ_SEEK_CURRENT;
	o->time_us = mq_code_time(c, o->time_us);
	o->dry_run = mq_code_bool(c, o->dry_run);
}

void
mq_code_moves(struct mq_codec *c, struct mq_buf *list)
{
	struct mq_cursor_move *move;

	for (size_t n = 0;
	     (move = list_item(c, list, n, sizeof(*move))) != NULL; n++) {
		move->queue = mq_code_u32(c, move->queue);
		move->from = mq_code_u64(c, move->from + 1) - 1;
		move->to = mq_code_u64(c, move->to);
		move->end = mq_code_u64(c, move->end);
		mq_code_room(c);
	}
}

void
mq_code_transactions(struct mq_codec *c, struct mq_buf *list)
{
	struct mq_transaction *txn;

	for (size_t n = 0; (txn = list_item(c, list, n, sizeof(*txn))) != NULL;
	     n++) {
		mq_code_array(c, txn->name, sizeof(txn->name));
		txn->opened_us = mq_code_time(c, txn->opened_us);
		txn->messages = mq_code_u64(c, txn->messages);
		txn->unsealed = mq_code_u64(c, txn->unsealed);
		mq_code_room(c);
	}
}

void
mq_code_gc(struct mq_codec *c, struct mq_gc_options *o)
{
	mq_code_settings(c, &o->fallbacks, MQ_TOPIC_SETTINGS);
	o->pack_after_us = mq_code_bool(c, o->pack_after_us != MQ_NEVER) ?
	    mq_code_duration(c, o->pack_after_us) :
	    MQ_NEVER;
	o->dry_run = mq_code_bool(c, o->dry_run);
}

void
mq_code_gc_report(struct mq_codec *c, struct mq_gc_report *report)
{
	struct mq_gc_topic *topic;

	report->segments = mq_code_u64(c, report->segments);
	report->bytes_before = mq_code_u64(c, report->bytes_before);
	report->bytes_after = mq_code_u64(c, report->bytes_after);
	mq_code_room(c);
	for (size_t n = 0;
	     (topic = list_item(c, &report->topics, n, sizeof(*topic))) != NULL;
	     n++) {
		mq_code_array(c, topic->name, sizeof(topic->name));
		topic->messages = mq_code_u64(c, topic->messages);
		topic->bytes = mq_code_u64(c, topic->bytes);
		mq_code_room(c);
	}
}
