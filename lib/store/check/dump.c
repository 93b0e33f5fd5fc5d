/*
 * Printing frames as text, one per line, in the format that mq-check(1)
 * describes.
 */
#include <inttypes.h>

#include "base/lines.h"
#include "base/text.h"
#include "base/timestamp.h"
#include "log/messages.h"
#include "store/check/check.h"
#include "store/check/verify_log.h"
#include "store/lock.h"
#include "store/state/cursor_filter.h"
#include "store/state/gaps.h"
#include "store/state/producer_sequence.h"
#include "store/state/records.h"
#include "store/state/uniques.h"
#include "store/state/work_records.h"

struct dump {
	int (*emit)(void *, struct mq_bytes, struct mq_error *);
	void *arg;
	struct mq_buf line;
};

static void
add_name(struct mq_buf *line, const char *label, struct mq_bytes name)
{
	mq_buf_printf(line, " %s=", label);
	mq_buf_add_escaped(line, name);
}

static void
describe_epoch(struct mq_decoder *d, struct mq_buf *line)
{
	char id[MQ_ID_TEXT_SIZE], store_id[MQ_ID_TEXT_SIZE];
	struct mq_epoch_record epoch;

	mq_epoch_decode(d, &epoch);
	mq_id_format(&epoch.id, id);
	mq_id_format(&epoch.store_id, store_id);
	mq_buf_printf(line, " number=%" PRIu64 " id=%s store=%s", epoch.number,
	    id, store_id);
	if (epoch.term > 0)
		mq_buf_printf(line, " term=%" PRIu64, epoch.term);
}

static void
describe_topic(struct mq_decoder *d, struct mq_buf *line)
{
	struct mq_topic_record topic;

	mq_topic_decode(d, &topic);
	add_name(line, "topic", topic.name);
	mq_buf_printf(line, " generation=%" PRIu64 " queues=%" PRIu32,
	    topic.generation, topic.queues);
	while (topic.settings.size > 0) {
		struct mq_bytes setting = mq_lines_split_one(&topic.settings,
		    '\n');

		setting.size--;
		mq_buf_add(line, " ", 1);
		mq_buf_add_escaped(line, setting);
	}
}

static void
describe_filter(struct mq_bytes fields, struct mq_buf *line)
{
	struct mq_cursor_filter filter;
	struct mq_decoder tags = { 0 };
	struct mq_bytes name, value;

	if (!mq_cursor_filter_decode(fields, &filter))
		return;
	mq_buf_printf(line, " from=%" PRIu64, filter.from);
	if (filter.key.data != NULL)
		add_name(line, "key", filter.key);
	for (tags.rest = filter.tags; mq_decoder_more(&tags);)
		add_name(line, "tag", mq_decode_string(&tags));
	while (mq_header_next(&filter.headers, &name, &value)) {
		add_name(line, "header", name);
		mq_buf_add(line, "=", 1);
		mq_buf_add_escaped(line, value);
	}
}

static void
describe_cursors(struct mq_decoder *d, struct mq_buf *line)
{
	struct mq_cursor_record cursor;

	while (mq_decoder_more(d)) {
		mq_cursor_decode(d, &cursor);
		mq_buf_add(line, " ", 1);
		mq_buf_add_escaped(line, cursor.topic);
		mq_buf_printf(line, "/%" PRIu32 "=%" PRIu64,
		    cursor.queue.number, cursor.offset);
	}
}

static void
describe_messages(const struct mq_batch_head *head, struct mq_buf *line)
{
	const char *layout = "records";

	if (head->options & (MQ_BATCH_NEWLINES | MQ_BATCH_NULS))
		layout = head->options & MQ_BATCH_NULS ? "nuls" : "lines";
	add_name(line, "topic", head->topic);
	mq_buf_printf(line,
	    " generation=%" PRIu64 " queue=%" PRIu32 " offset=%" PRIu64
	    " count=%" PRIu32 " layout=%s",
	    head->generation, head->queue, head->first_offset, head->count,
	    layout);
	if (head->options & MQ_BATCH_ZSTD)
		mq_buf_printf(line, " zstd=%" PRIu64, head->plain_size);
	if (head->options & MQ_BATCH_TAGGED)
		mq_buf_printf(line, " tags=%zu", head->tag_hashes.size / 4);
	if (head->options & MQ_BATCH_PRIVATE)
		add_name(line, "group", head->group);
	if (head->options & MQ_BATCH_MOVED) {
		char origin[MQ_ID_TEXT_SIZE];

		mq_id_format(&head->origin, origin);
		mq_buf_printf(line, " origin=%s", origin);
	}
}

static void
add_time(struct mq_buf *line, const char *label, int64_t time_us)
{
	char time[MQ_TIME_TEXT_SIZE];

	(void)mq_time_format(time_us, time);
	mq_buf_printf(line, " %s=%s", label, time);
}

static void
describe_deferral(const struct mq_deferred *deferred, struct mq_buf *line)
{
	if (deferred->due_us != 0)
		add_time(line, "due", deferred->due_us);
	if (deferred->transaction != 0)
		mq_buf_printf(line, " transaction=%" PRIu64,
		    deferred->transaction);
}

static void
describe_record(const struct mq_work_record *r, struct mq_buf *line)
{
	static const char *const outcomes[] = { "open", "commit", "abort" };
	static const char *const statuses[] = { "done", "leased", "waiting" };

	switch (r->kind) {
	case MQ_WORK_SNAPSHOT:
		mq_buf_printf(line, " restate");
		break;
	case MQ_WORK_DEFER:
	case MQ_WORK_RELEASE:
		mq_buf_printf(line, " %s=%" PRIu64,
		    r->kind == MQ_WORK_DEFER ? "hold" : "release",
		    r->deferred.position);
		describe_deferral(&r->deferred, line);
		break;
	case MQ_WORK_TRANSACTION:
		add_name(line, outcomes[r->txn.status], r->name);
		mq_buf_printf(line, " id=%" PRIu64 " unsealed=%" PRIu64,
		    r->txn.id, r->txn.unsealed);
		break;
	case MQ_WORK_INFLIGHT:
		add_name(line, "group", r->name);
		add_name(line, "topic", r->inflight.topic);
		mq_buf_printf(line, " queue=%" PRIu32 " next=%" PRIu64,
		    r->inflight.queue.number, r->inflight.next_offset);
		break;
	case MQ_WORK_RUN:
		mq_buf_printf(line, " %s=%" PRIu64 "+%" PRIu64,
		    statuses[r->run.status], r->run.first,
		    r->run.end - r->run.first);
		if (r->run.status == MQ_RUN_DONE)
			break;
		mq_buf_printf(line, " attempts=%" PRIu32, r->run.attempts);
		add_time(line, "until", r->run.until_us);
		break;
	}
}

static int
describe_uniques(const struct mq_frame *frame, struct mq_buf *line,
    struct mq_error *e)
{
	struct mq_uniques_head head;

	if (mq_uniques_head_decode(&head, frame, e) == -1)
		return -1;
	add_name(line, "topic", head.topic);
	mq_buf_printf(line,
	    " generation=%" PRIu64 " previous=%" PRIu64 " count=%" PRIu32,
	    head.generation, head.previous, head.count);
	add_time(line, "until", mq_uniques_until(&head));
	if (head.transaction != 0)
		mq_buf_printf(line, " transaction=%" PRIu64, head.transaction);
	return 0;
}

static int
describe_progress(const struct mq_frame *frame, struct mq_buf *line,
    struct mq_error *e)
{
	static const char *const stages[] = { "producing", "sealed",
		"forgotten" };
	char text[MQ_ID_TEXT_SIZE];
	struct mq_producer_sequence progress;
	struct mq_id name;

	if (mq_producer_sequence_decode(frame, &name, &progress, e) == -1)
		return -1;
	mq_id_format(&name, text);
	mq_buf_printf(line, " %s=%s messages=%" PRIu64, stages[progress.stage],
	    text, progress.messages);
	if (progress.epoch > 0)
		mq_buf_printf(line, " epoch=%" PRIu64, progress.epoch);
	return 0;
}

static int
describe_gaps(const struct mq_frame *frame, struct mq_buf *line,
    struct mq_error *e)
{
	struct mq_cursor_record head;
	struct mq_buf list = { 0 };
	const int rc = mq_gaps_decode(frame, &head, &list, e);

	if (rc == 0) {
		add_name(line, "topic", head.topic);
		mq_buf_printf(line, " queue=%" PRIu32, head.queue.number);
	}
	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&list, struct mq_gap);
	     i++) {
		const struct mq_gap gap = MQ_BUF_ITEMS(&list, struct mq_gap)[i];

		mq_buf_printf(line, " gap=%" PRIu64 "+%" PRIu64, gap.first,
		    gap.end - gap.first);
	}
	mq_buf_free(&list);
	return rc;
}

/* Describe the types of frame whose decoding reports its own errors. */
static int
describe_content(const struct mq_frame *frame, struct mq_buf *line,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct mq_work_record record;
	struct mq_batch_head head;
	struct mq_deferred deferred = { 0 };
	struct mq_frame inner;
	int rc = 0;

	if (frame->type == MQ_FRAME_GAPS)
		return describe_gaps(frame, line, e);
	if (frame->type == MQ_FRAME_PROGRESS)
		return describe_progress(frame, line, e);
	if (frame->type == MQ_FRAME_UNIQUES)
		return describe_uniques(frame, line, e);
	while (frame->type == MQ_FRAME_WORK &&
	    (rc = mq_work_next(frame, &d, &record, e)) == 1)
		describe_record(&record, line);
	if (!mq_frame_has_messages(frame))
		return rc;
	if ((frame->type == MQ_FRAME_DEFERRED ?
		    mq_deferred_decode(frame, &deferred, &head, &inner, e) :
		    mq_batch_head_decode(&head, frame, e)) == -1)
		return -1;
	describe_messages(&head, line);
	describe_deferral(&deferred, line);
	return 0;
}

static int
describe_frame(void *arg, const struct mq_frame *frame, struct mq_error *e)
{
	struct dump *const dump = arg;
	struct mq_buf *const line = &dump->line;
	const char *const type = mq_frame_type_name(frame->type);
	struct mq_decoder d = { .rest = frame->body };
	char time[MQ_TIME_TEXT_SIZE];

	mq_buf_clear(line);
	(void)mq_time_format(frame->time_us, time);
	mq_buf_printf(line, "%" PRIu64 " %" PRIu32 " %s %s", frame->position,
	    frame->size, time, type != NULL ? type : "unknown");
	if (type == NULL)
		mq_buf_printf(line, " type=%u flags=%u", frame->type,
		    frame->flags);
	if (frame->type == MQ_FRAME_EPOCH)
		describe_epoch(&d, line);
	if (frame->type == MQ_FRAME_TOPIC)
		describe_topic(&d, line);
	if (frame->type == MQ_FRAME_CURSORS || frame->type == MQ_FRAME_UNGROUP)
		add_name(line, "group", mq_decode_string(&d));
	if (frame->type == MQ_FRAME_CURSORS)
		describe_filter(frame->fields, line);
	if (frame->type == MQ_FRAME_CURSORS || frame->type == MQ_FRAME_EXPIRY)
		describe_cursors(&d, line);
	if (describe_content(frame, line, e) == -1)
		return -1;
	if (d.bad)
		return mq_frame_malformed(frame, e);
	mq_buf_printf(line, "%s\n", frame->flags & MQ_FRAME_MORE ? " +" : "");
	return mq_buf_check(line, e) == -1 ?
	    -1 :
	    dump->emit(dump->arg, mq_buf_bytes(line), e);
}

int
mq_store_dump(struct mq_store *store,
    int (*emit)(void *, struct mq_bytes, struct mq_error *), void *arg,
    struct mq_error *e)
{
	struct dump dump = { emit, .arg = arg };
	struct mq_verify_log walk = { .frame = describe_frame, .arg = &dump };
	int rc = -1;

	if (mq_layout_lock(store, MQ_LAYOUT_READ, e) == 1 &&
	    mq_store_refresh(store, e) == 0 &&
	    mq_verify_log_init(&walk, store, e) == 0 &&
	    mq_verify_log(&walk, e) == 0)
		rc = walk.damages > 0;
	mq_layout_unlock(store);
	mq_buf_free(&dump.line);
	return rc;
}
