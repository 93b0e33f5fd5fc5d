/* mq_group_redrive for a local store: moving dead letters back to their queues.
 * Each is appended to its original queue in a batch that is private to the
 * group, so members find it however they share the work.  The same unit expires
 * it from the dead-letter topic. */
#include <inttypes.h>

#include "base/text.h"
#include "broker/consume/offset_reader.h"
#include "broker/group/cursors.h"
#include "broker/group/members.h"
#include "broker/lease/dead_letters.h"
#include "broker/lease/inflight_update.h"
#include "store/lock.h"
#include "store/state/records.h"

#define UNIT_LETTERS 1024

/* A queue that this unit has appended to, and where it ended before. */
struct target {
	char topic[MQ_NAME_MAX + 1];
	struct mq_queue_id id;
	uint64_t end;
};

struct redrive {
	struct mq *mq;
	const char *group;
	char name[MQ_NAME_MAX + 1];
	struct mq_queue dead;
	uint32_t queues;
	/* Where the dead-letter queue ended when we started on it. */
	uint64_t end;
	uint64_t offset; /* how far the current unit has got */
	uint64_t moved, kept;
	struct mq_offset_reader reader;
	struct mq_cursors cursors;
	/* The topic generation that cursors was loaded for, or 0. */
	uint64_t cursors_of;
	struct mq_buf headers, targets, body;
};

static void
add_target(struct redrive *r, const char *topic,
    const struct mq_batch_head *head)
{
	struct target target = { .id = { head->generation, head->queue },
		.end = head->first_offset };

	for (size_t i = 0; i < MQ_BUF_COUNT(&r->targets, struct target); i++) {
		const struct mq_queue_id id =
		    MQ_BUF_ITEMS(&r->targets, struct target)[i].id;

		if (id.generation == head->generation &&
		    id.number == head->queue)
			return;
	}
	memcpy(target.topic, topic, head->topic.size);
	mq_buf_add(&r->targets, &target, sizeof(target));
}

/* Append a dead letter to its original queue.  If that topic is unknown, gone
 * or not writable, append it to the dead-letter topic again. */
static int
move_letter(struct redrive *r, const struct mq_message *letter,
    struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	struct mq_batch_head head = { mq_bytes_of(r->name),
		r->dead.id.generation, r->dead.id.number,
		.options = MQ_BATCH_MOVED, .origin = letter->id };
	struct mq_message message = *letter;
	char name[MQ_NAME_MAX + 1];
	struct mq_topic_state topic;
	int found = mq_dead_letter_restore(&message, name, &r->headers) &&
	    mq_rights_allow(&r->mq->rights_check, MQ_WRITE, MQ_OF_TOPIC, name);

	if (mq_buf_check(&r->headers, e) == -1 ||
	    (found &&
		(found = mq_state_get_topic(&store->state, mq_bytes_of(name),
		     &topic, e)) == -1))
		return -1;
	if (!found) {
		r->kept++;
		return mq_unit_add_message(store, &head, letter, e);
	}
	head = (struct mq_batch_head){ mq_bytes_of(name), topic.generation,
		message.queue % topic.queues,
		.options = MQ_BATCH_MOVED | MQ_BATCH_PRIVATE,
		.group = mq_bytes_of(r->group), .origin = message.id };
	if (mq_unit_add_message(store, &head, &message, e) == -1)
		return -1;
	r->moved++;
	add_target(r, name, &head);
	return mq_buf_check(&r->targets, e);
}

/* Move the cursors of other groups that had read the whole queue past the
 * private messages, so that they do not appear to lag.  A running group skips
 * such messages by itself. */
static int
advance_other_groups(struct redrive *r, const struct target *target,
    struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	struct mq_group_cursors group_cursors = { 0 };
	struct mq_queue_state queue;
	int rc = mq_state_get_queue(&store->state, target->id, &queue, e);

	if (rc != -1 && r->cursors_of != target->id.generation)
		rc = mq_cursors_load_of(&r->cursors, &store->state,
		    r->cursors_of = target->id.generation, e);
	while (rc != -1 &&
	    mq_cursors_next(&r->cursors, target->id.generation,
		&group_cursors)) {
		const char *const group = group_cursors.cursors->group;

		if (strcmp(group, r->group) != 0 &&
		    mq_group_cursors_offset(&group_cursors,
			target->id.number) == target->end &&
		    (rc = mq_group_is_running(&store->dir, group, e)) == 0)
			rc = mq_cursor_add(store, mq_bytes_of(group),
			    (struct mq_queue){ target->topic, target->id },
			    queue.next_offset, e);
	}
	return rc == -1 ? -1 : 0;
}

static int
build_redrive(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct redrive *const r = arg;
	struct mq_message letter;
	int rc = mq_offset_reader_select(&r->reader, r->dead, e);

	r->moved = r->kept = r->reader.effort = r->cursors_of = 0;
	mq_buf_clear(&r->targets);
	if (rc == -1)
		return -1;
	r->offset = r->reader.queue_reader.state.first_offset;
	r->end = mq_min(r->end, r->reader.queue_reader.state.next_offset);
	if (r->offset >= r->end)
		return 0;
	while (r->moved + r->kept < UNIT_LETTERS &&
	    (rc = mq_offset_reader_next(&r->reader, &r->offset, r->end, &letter,
		 e)) == 1)
		if (move_letter(r, &letter, e) == -1)
			return -1;
	if (rc == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&r->targets, struct target); i++)
		if (advance_other_groups(r,
			&MQ_BUF_ITEMS(&r->targets, struct target)[i], e) == -1)
			return -1;
	mq_buf_clear(&r->body);
	mq_cursor_encode(&(struct mq_cursor_record){ mq_bytes_of(r->name),
			     r->dead.id, r->offset },
	    &r->body);
	return mq_unit_add_record(store, MQ_FRAME_EXPIRY, &r->body, e);
}

static int
find_letters(void *arg, struct mq_error *e)
{
	struct redrive *const r = arg;
	struct mq_store *const store = &r->mq->store;
	struct mq_topic_state topic;
	const int found = mq_state_get_topic(&store->state,
	    mq_bytes_of(r->name), &topic, e);

	r->dead = (struct mq_queue){ r->name, { topic.generation, 0 } };
	r->queues = topic.queues;
	return found == 0 ? mq_group_check(store, r->group, e) : found;
}

static int
move_all(struct redrive *r, uint64_t *moved, struct mq_error *e)
{
	struct mq_write write = { build_redrive, r, .producer = true };
	uint64_t kept = 0;

	for (; r->dead.id.number < r->queues; r->dead.id.number++)
		for (r->offset = 0, r->end = UINT64_MAX; r->offset < r->end;) {
			if (mq_broker_write(r->mq, &write, e) == -1 ||
			    mq_broker_make_durable(r->mq,
				(struct mq_durability){
				    .flush = MQ_FLUSH_ASYNC },
				e) == -1)
				return -1;
			*moved += r->moved;
			kept += r->kept;
			mq_lock_yield(&r->mq->store);
		}
	if (kept > 0)
		mq_notice(&r->mq->store.observer,
		    "%s: keeping %" PRIu64
		    " message%s with no topic to go back to",
		    r->name, kept, kept == 1 ? "" : "s");
	return mq_local_flush(r->mq, e);
}

int
mq_local_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	struct redrive r = { mq, .group = group };
	int rc = -1;

	*moved = 0;
	mq_offset_reader_init(&r.reader, &mq->store, group);
	if (mq_name_check("group", group, e) == 0 &&
	    mq_dead_letter_topic(group, r.name, e) == 0 &&
	    mq_cursors_prepare(mq, e) == 0 &&
	    mq_broker_read(mq, find_letters, &r, e) != -1)
		rc = move_all(&r, moved, e);
	mq_offset_reader_free(&r.reader);
	mq_cursors_free(&r.cursors);
	mq_buf_free(&r.headers);
	mq_buf_free(&r.targets);
	mq_buf_free(&r.body);
	return rc;
}
