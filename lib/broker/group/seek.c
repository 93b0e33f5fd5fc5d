/* Seeking and deleting a group.  Both fail while a member is running, because
 * its next commit would undo the change. */
#include "broker/group/seek.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/consume/queue_reader.h"
#include "broker/group/cursors.h"
#include "broker/lease/inflight_update.h"
#include "broker/produce/release.h"
#include "store/lock.h"
#include "store/state/records.h"

/* An offset this large may have been meant as a date, such as 20261225. */
#define TIME_LIKE 19700101

struct seek {
	struct mq *mq;
	const struct mq_seek_options *options;
	struct mq_queue_id first; /* the first queue to move */
	uint32_t count;
	struct mq_buf *moves;
	struct mq_buf body;
};

int
mq_members_check_unused(const struct mq_members *member_list,
    const struct mq_queue_range *queues, const char *verb, struct mq_error *e)
{
	for (size_t i = 0; i < mq_members_count(member_list); i++) {
		const struct mq_member *const member =
		    mq_members_at(member_list, i);

		if (queues == NULL ||
		    mq_queue_ranges_overlap(&member->wants, *queues) ||
		    mq_queue_ranges_overlap(&member->owns, *queues))
			return mq_refuse(e, EX_TEMPFAIL,
			    "%s group %s: a member is running, and would "
			    "overwrite the change; stop %s first",
			    verb, member_list->group,
			    mq_process_name(member_list->dir, member->pid)
				.text);
	}
	return 0;
}

static int
check_unused(struct mq_members *member_list,
    const struct mq_queue_range *queues, const char *verb, struct mq_error *e)
{
	const int rc = mq_members_sweep(member_list, e) == -1 ?
	    -1 :
	    mq_members_check_unused(member_list, queues, verb, e);

	mq_members_free(member_list);
	return rc;
}

static int
choose_queues(void *arg, struct mq_error *e)
{
	struct seek *const s = arg;
	const struct mq_seek_options *const options = s->options;
	const bool all = options->queue == MQ_ANY_QUEUE;
	struct mq_topic_state topic;
	const int found = mq_state_get_topic(&s->mq->store.state,
	    mq_bytes_of(options->topic), &topic, e);

	if (found == -1)
		return -1;
	if (!found || s->mq->store.damage.status != 0)
		return mq_topic_missing(s->mq, options->topic, e);
	if (!all && options->queue >= topic.queues)
		return mq_queue_missing(options->topic, options->queue,
		    topic.queues, e);
	if (all && topic.queues > 1 && options->to == MQ_SEEK_OFFSET)
		return mq_refuse(e, EX_USAGE,
		    "topic %s has several queues, so an offset needs one: add -q",
		    options->topic);
	s->first = (struct mq_queue_id){ topic.generation,
		all ? 0 : options->queue };
	s->count = all ? topic.queues : 1;
	return 0;
}

static int
find_target(const struct seek *s, const struct mq_queue_reader *reader,
    uint64_t *offset, struct mq_error *e)
{
	const uint64_t first = reader->state.first_offset;
	const uint64_t end = reader->state.next_offset;

	if (s->options->to == MQ_SEEK_TIME)
		return mq_queue_reader_find_time(&s->mq->store, reader,
		    s->options->time_us, offset, e);
	if (s->options->to != MQ_SEEK_OFFSET) {
		*offset = s->options->to == MQ_SEEK_LATEST ? end : first;
		return 0;
	}
	if ((*offset = s->options->offset) < first || *offset > end)
		return mq_refuse(e, EX_USAGE,
		    "offset %" PRIu64 " is outside topic %s, queue %" PRIu32
		    ": give one from %" PRIu64 " to %" PRIu64 "%s",
		    *offset, reader->queue.topic, reader->queue.id.number,
		    first, end,
		    *offset >= TIME_LIKE ?
			", or a time as @SECONDS or 2026-12-25" :
			"");
	return 0;
}

static int
plan_moves(void *arg, struct mq_error *e)
{
	struct seek *const s = arg;
	struct mq_store *const store = &s->mq->store;
	struct mq_queue_reader reader = { .queue.topic = s->options->topic };

	if (choose_queues(s, e) == -1)
		return -1;
	reader.queue.id = s->first;
	mq_buf_clear(s->moves);
	for (uint32_t i = 0; i < s->count; i++, reader.queue.id.number++) {
		struct mq_cursor_move move = { .queue =
						   reader.queue.id.number };
		const int found = mq_state_get_cursor(&store->state,
		    reader.queue.id, mq_bytes_of(s->options->group), &move.from,
		    e);

		if (found == -1 ||
		    mq_queue_reader_load(store, &reader, e) == -1 ||
		    find_target(s, &reader, &move.to, e) == -1)
			return -1;
		if (!found)
			move.from = MQ_NO_CURSOR;
		else if (s->options->to == MQ_SEEK_CURRENT)
			move.to = move.from;
		move.end = reader.state.next_offset;
		mq_buf_add(s->moves, &move, sizeof(move));
	}
	return mq_buf_check(s->moves, e);
}

/* Under the write lock, nothing can expire and no member can commit.  The
 * cursors frame has no filter, and so clears the group's stored filter. */
static int
build_seek(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct seek *const s = arg;
	const char *const group = s->options->group;
	struct mq_members member_list = { &store->dir, .group = group };

	if (plan_moves(s, e) == -1 ||
	    check_unused(&member_list,
		&(struct mq_queue_range){
		    s->first.generation, s->first.number, s->count },
		"seek", e) == -1)
		return -1;
	mq_buf_clear(&s->body);
	mq_buf_add_string(&s->body, mq_bytes_of(group));
	for (uint32_t i = 0; i < s->count; i++) {
		const struct mq_cursor_move *const move =
		    &MQ_BUF_ITEMS(s->moves, struct mq_cursor_move)[i];
		const struct mq_cursor_record cursor = {
			mq_bytes_of(s->options->topic),
			{ s->first.generation, move->queue }, move->to
		};

		if (s->options->to != MQ_SEEK_CURRENT &&
		    mq_inflight_drop_queue(store, mq_bytes_of(group),
			cursor.queue, e) == -1)
			return -1;
		mq_cursor_encode(&cursor, &s->body);
	}
	return mq_unit_add_record(store, MQ_FRAME_CURSORS, &s->body, e);
}

static int
write_change(struct mq *mq, struct mq_write *write, struct mq_error *e)
{
	if (mq_broker_write(mq, write, e) == -1)
		return -1;
	return mq_broker_make_change_durable(mq, e);
}

int
mq_local_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	struct seek s = { mq, options, .moves = moves };
	struct mq_write write = { build_seek, &s, .producer = false };
	int rc;

	if (mq_name_check("group", options->group, e) == -1 ||
	    mq_name_check("topic", options->topic, e) == -1 ||
	    (!options->dry_run && mq_release_all(mq, e) == -1))
		return -1;
	rc = options->dry_run ? mq_broker_read(mq, plan_moves, &s, e) :
				write_change(mq, &write, e);
	mq_buf_free(&s.body);
	return rc;
}

static int
build_delete(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_members *const member_list = arg;
	struct mq_buf body = { 0 };
	int rc;

	if (mq_group_check(store, member_list->group, e) == -1 ||
	    check_unused(member_list, NULL, "delete", e) == -1 ||
	    mq_members_remove_all(member_list, e) == -1 ||
	    mq_inflight_drop_all(store, 0, member_list->group, e) == -1)
		return -1;
	mq_buf_add_string(&body, mq_bytes_of(member_list->group));
	rc = mq_unit_add_record(store, MQ_FRAME_UNGROUP, &body, e);
	mq_buf_free(&body);
	return rc;
}

int
mq_local_group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	struct mq_members member_list = { &mq->store.dir, .group = group };
	struct mq_write write = { build_delete, &member_list,
		.frees_space = true };

	if (mq_name_check("group", group, e) == -1 ||
	    mq_cursors_prepare(mq, e) == -1)
		return -1;
	return write_change(mq, &write, e);
}
