#include "client/remote_consume.h"

#include <errno.h>
#include <stdlib.h>

#include "broker/group/member.h"

#define NO_NUMBER UINT32_MAX
#define ALIVE_US (200 * MQ_MS)

/* Limits the memory that a server can make us use.  No store has nearly this
 * many queues. */
#define READERS_MAX (1U << 22)

/* Maps a queue that was read on an earlier connection to its reader. */
struct known {
	struct mq_queue_id queue;
	uint32_t index;
};

static size_t
reader_count(const struct mq_remote_consumer *c)
{
	return MQ_BUF_COUNT(&c->readers, struct mq_remote_reader);
}

/* Returns a copy of the topic's name, or NULL.  Queues are mostly announced
 * topic by topic, so the previous copy can often be shared. */
static const char *
intern_topic(struct mq_remote_consumer *c, const char *name)
{
	const size_t count = MQ_BUF_COUNT(&c->topics, char *);
	char *copy;

	if (count > 0 &&
	    strcmp(MQ_BUF_ITEMS(&c->topics, char *)[count - 1], name) == 0)
		return MQ_BUF_ITEMS(&c->topics, char *)[count - 1];
	if (mq_buf_room(&c->topics, sizeof(copy)) == NULL ||
	    (copy = strdup(name)) == NULL)
		return NULL;
	MQ_BUF_ITEMS(&c->topics, char *)[count] = copy;
	c->topics.size += sizeof(copy);
	return copy;
}

/* The server has announced its next queue.  If we were reading that queue on an
 * earlier connection, we keep our own place and ignore the server's. */
static int
add_reader(struct mq_remote_consumer *c, const char *topic,
    const struct mq_resume_position *place, struct mq_error *e)
{
	const struct known *const known = mq_buf_find(&c->known, sizeof(*known),
	    mq_queue_order, &place->queue);
	const uint32_t index = known != NULL ? known->index :
					       (uint32_t)reader_count(c);
	const uint32_t number = (uint32_t)MQ_BUF_COUNT(&c->numbers, uint32_t);

	if (known == NULL) {
		const struct mq_remote_reader source = { intern_topic(c, topic),
			.place = *place };

		c->readers.failed |= source.topic == NULL;
		mq_buf_add(&c->readers, &source, sizeof(source));
	}
	mq_buf_add(&c->numbers, &index, sizeof(index));
	if (mq_buf_check(&c->readers, e) == -1 ||
	    mq_buf_check(&c->numbers, e) == -1)
		return -1;
	mq_remote_reader(c, index)->number = number;
	return 0;
}

static int
handle_bookmark(struct mq_remote_consumer *c, const struct mq_packet *packet,
    struct mq_error *e)
{
	struct mq_codec in = mq_decoder_of(packet->fields);

	c->told = (struct mq_bookmark){ .store = c->options.bookmark_store };
	mq_bookmark_decode(&in.in, &c->told);
	if (mq_decoder_more(&in.in))
		mq_bookmark_decode_count(&in.in, &c->told);
	in.in.bad |= c->options.bookmarks == NULL;
	if (mq_remote_verify(c->handle.remote, &in, e) == -1)
		return -1;
	/* A bookmark that comes before any PLACE tells where the consumer
	 * starts. */
	return c->placed ? 0 :
			   mq_bookmark_put(c->options.bookmarks, &c->told, e);
}

void
mq_remote_pass_missed(const struct mq_remote_consumer *c, uint64_t *count)
{
	if (c->options.missed != NULL)
		*c->options.missed += *count;
	*count = 0;
}

/* Decode the state that starts a PLACE packet.  The server reads ahead of the
 * caller, so the messages that it missed are counted only after the caller has
 * fetched the batches before them. */
static void
decode_resumption(struct mq_remote_consumer *c, struct mq_codec *in)
{
	const uint64_t before = c->resumption.missed;

	mq_code_resumption(in, &c->resumption);
	c->missed += c->resumption.missed -
	    mq_min(before, c->resumption.missed);
	if (mq_remote_arrival(c, 0) == NULL)
		mq_remote_pass_missed(c, &c->missed);
}

int
mq_remote_on_place(void *owner, struct mq_packet *packet,
    const struct mq_end *end, struct mq_error *e)
{
	struct mq_remote_consumer *const c = owner;
	struct mq_codec in;

	if (end != NULL)
		return 0;
	if (packet->type == MQ_BOOKMARK)
		return handle_bookmark(c, packet, e);
	if (packet->type != MQ_PLACE)
		return mq_remote_keep_result(c->handle.remote, packet, e);
	in = mq_decoder_of(packet->fields);
	decode_resumption(c, &in);
	while (mq_code_more(&in)) {
		const char *const topic = mq_code_name(&in, NULL);
		struct mq_resume_position place = { 0 };

		mq_code_place(&in, &place);
		in.in.bad |= strlen(topic) > MQ_NAME_MAX ||
		    MQ_BUF_COUNT(&c->numbers, uint32_t) >= READERS_MAX;
		if (!in.in.bad && add_reader(c, topic, &place, e) == -1)
			return -1;
	}
	c->placed = true;
	return mq_remote_verify(c->handle.remote, &in, e);
}

/* Encode where to resume.  A group member lists only the queues in which it has
 * read past its last commit.  In the others it resumes at the group's
 * cursor. */
static int
list_places(struct mq_remote_consumer *c, struct mq_codec *out,
    struct mq_error *e)
{
	const bool by_cursor = mq_options_commit(&c->options) &&
	    c->options.sharing == MQ_BY_QUEUE;

	mq_code_resumption(out, &c->resumption);
	mq_buf_clear(&c->known);
	for (size_t i = 0; i < reader_count(c); i++) {
		struct mq_remote_reader *const source = mq_remote_reader(c, i);
		const struct known known = { source->place.queue, (uint32_t)i };

		if (!by_cursor ||
		    source->place.offset > source->place.committed)
			mq_code_place(out, &source->place);
		source->number = NO_NUMBER;
		mq_buf_add(&c->known, &known, sizeof(known));
	}
	mq_buf_sort(&c->known, sizeof(struct known), mq_queue_order);
	return mq_buf_check(&c->known, e);
}

static int
open_consumer(void *owner, struct mq_codec out, struct mq_error *e)
{
	struct mq_remote_consumer *const c = owner;
	struct mq_consumer_options options = c->options;

	if (c->globs.count == 0 && mq_remote_expands_globs(c) &&
	    mq_remote_expand_globs(c, e) == -1)
		return -1;
	if (c->globs.count > 0) {
		options.topics = MQ_BUF_ITEMS(&c->globs.topics, const char *);
		options.topic_count = c->globs.count;
	}
	c->resumption.missed = 0; /* each handle counts from 0 */
	mq_code_consumer(&out, &options, NULL);
	if (mq_code_bool(&out, c->placed || mq_options_commit(&c->options)) &&
	    list_places(c, &out, e) == -1)
		return -1;
	mq_buf_clear(&c->numbers);
	c->asking = false;
	c->lost_us = 0;
	return mq_remote_handle_call(&c->handle, MQ_CONSUMER,
	    mq_remote_on_place, e);
}

/* Asking for the topics ends a long poll, so all that the old handle had to say
 * has been received when it is closed. */
int
mq_remote_consumer_attach(struct mq_remote_consumer *c, struct mq_error *e)
{
	int changed = 0;

	if (c->globs.count > 0 && mq_clock_steady_us() >= c->globs.due_us &&
	    (changed = mq_remote_expand_globs(c, e)) == -1)
		return -1;
	if (changed)
		mq_remote_handle_close(&c->handle, false);
	return mq_remote_handle_open(&c->handle, e);
}

void
mq_remote_set_limits(struct mq_consumer *consumer, int cancel_fd,
    size_t lease_bytes)
{
	mq_remote_consumer_of(consumer)->options.cancel_fd = cancel_fd;
	mq_remote_consumer_of(consumer)->lease_bytes = lease_bytes;
	mq_remote_consumer_of(consumer)->handle.remote->reads_less = true;
}

void
mq_remote_done(struct mq_consumer *consumer, uint32_t index, uint64_t offset)
{
	struct mq_remote_reader *const source =
	    mq_remote_reader(mq_remote_consumer_of(consumer), index);

	source->done = mq_max(source->done, offset);
}

void
mq_remote_encode_commit(struct mq_consumer *consumer, struct mq_codec *out,
    bool in_doubt)
{
	const struct mq_remote_consumer *const c =
	    mq_remote_consumer_of(consumer);

	(void)mq_code_u32(out, c->handle.number);
	for (size_t i = 0; i < reader_count(c); i++) {
		struct mq_remote_reader *const source = mq_remote_reader(c, i);

		if (source->done <= source->place.committed ||
		    source->number == NO_NUMBER)
			continue;
		if (in_doubt)
			source->place.doubtful = source->done;
		(void)mq_code_u32(out, source->number);
		(void)mq_code_u64(out, source->done);
	}
}

void
mq_remote_committed(struct mq_consumer *consumer)
{
	const struct mq_remote_consumer *const c =
	    mq_remote_consumer_of(consumer);

	for (size_t i = 0; i < reader_count(c); i++) {
		struct mq_remote_reader *const source = mq_remote_reader(c, i);

		source->place.committed = mq_max(source->place.committed,
		    source->done);
		source->place.doubtful = 0;
	}
}

static bool
has_moved(const struct mq_remote_consumer *c)
{
	for (size_t i = 0; i < reader_count(c); i++)
		if (mq_remote_reader(c, i)->done >
		    mq_remote_reader(c, i)->place.committed)
			return true;
	return false;
}

/* If no offset has moved, a commit only passes over messages that the server
 * found expired, which is not worth reconnecting for. */
int
mq_remote_commit(struct mq_consumer *consumer, struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	struct mq_remote *const r = c->handle.remote;
	int64_t deadline_us = 0;
	int rc;

	if (!mq_options_commit(&c->options) ||
	    (!mq_remote_handle_is_open(&c->handle) && !has_moved(c)))
		return 0;
	do {
		if ((rc = mq_remote_handle_open(&c->handle, e)) == 0) {
			struct mq_codec out = mq_encoder(&r->request);

			mq_remote_encode_commit(consumer, &out, true);
			rc = mq_remote_handle_call(&c->handle, MQ_COMMIT, NULL,
			    e);
		}
		if (rc == -1 && e->code == MQ_CONNECTION_LOST && !has_moved(c))
			return 0;
	} while (rc == -1 && mq_remote_reconnect(r, &deadline_us, e));
	if (rc == -1)
		return -1;
	mq_remote_committed(consumer);
	return 0;
}

/* ESTALE means that another member has taken over our queues. */
static void
record_fencing(struct mq_remote_consumer *c, const struct mq_error *e)
{
	if (e->status != 0 && e->code == ESTALE)
		c->fenced = *e;
}

static int
on_alive_reply(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = owner;

	if (end == NULL)
		return mq_remote_keep_result(c->handle.remote, packet, e);
	record_fencing(c, &end->error);
	return 0;
}

/* Tell the server that this group member is still working.  We also read what
 * has arrived, or the server might block in sending it, and we reconnect, or a
 * server that is back would give our queues away.  After a long silence we wait
 * for the reply, to be sure that the queues are still ours before the caller
 * gets batches that were read ahead. */
void
mq_remote_alive(struct mq_consumer *consumer)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);
	struct mq_remote *const r = c->handle.remote;
	const struct mq_remote_request request = { MQ_ALIVE, &r->request,
		.on_reply = on_alive_reply, .owner = c };
	const int64_t late_us = mq_clock_steady_us() - c->alive_us;
	struct mq_error e; /* the next fetch or commit reports it */

	if (!mq_options_commit(&c->options) || late_us < 0 ||
	    c->fenced.status != 0)
		return;
	(void)mq_remote_poll_all(r, &e);
	if (mq_remote_try_reconnecting(r)) {
		if (mq_remote_handle_open(&c->handle, &e) == 0) {
			(void)mq_remote_handle_begin(&c->handle);
			(void)(late_us < mq_stuck_us(&c->options) / 2 ?
				mq_remote_send(r, &request, &e) :
				mq_remote_call(r, &request, &e));
		} else {
			record_fencing(c, &e);
		}
	}
	c->alive_us = mq_clock_steady_us() + ALIVE_US;
}

enum mq_fetch_state
mq_remote_consumer_fetch_state(const struct mq_consumer *consumer)
{
	return mq_remote_consumer_of(consumer)->supply;
}

void
mq_remote_consumer_close(struct mq_consumer *consumer)
{
	struct mq_remote_consumer *const c = mq_remote_consumer_of(consumer);

	mq_remote_drop_arrivals(c);
	for (size_t i = 0; i < MQ_BUF_COUNT(&c->topics, char *); i++)
		free(MQ_BUF_ITEMS(&c->topics, char *)[i]);
	mq_buf_free(&c->topics);
	mq_buf_free(&c->readers);
	mq_buf_free(&c->numbers);
	mq_buf_free(&c->known);
	mq_buf_free(&c->globs.names);
	mq_buf_free(&c->globs.topics);
	mq_buf_free(&c->jobs);
	mq_buf_free(&c->jobs_reply);
	mq_remote_handle_free(&c->handle, false);
}

struct mq_remote_consumer *
mq_remote_consumer_make(struct mq_remote *r,
    const struct mq_consumer_options *options, uint64_t member,
    struct mq_error *e)
{
	struct mq_remote_consumer *const c = mq_remote_handle_new(r, sizeof(*c),
	    open_consumer, "start reading", e);

	if (c != NULL)
		*c = (struct mq_remote_consumer){ .handle = c->handle,
			.options = *options,
			.resumption.member = member,
			.alive_us = mq_clock_steady_us() + ALIVE_US,
			.refers = options->by_reference };
	return c;
}

int
mq_remote_consumer_open(struct mq *mq,
    const struct mq_consumer_options *options, struct mq_consumer **opened,
    struct mq_error *e)
{
	/* The client chooses the member id.  If the server did and its reply
	 * were lost, the queues would stay with a session that we could not
	 * replace. */
	const uint64_t id = mq_options_commit(options) ? mq_member_new_id() : 0;
	struct mq_remote_consumer *const c =
	    mq_remote_consumer_make(mq_remote_of(mq), options, id, e);

	if (c == NULL)
		return -1;
	if (mq_remote_handle_open_retrying(&c->handle, e) == -1) {
		mq_remote_consumer_close((struct mq_consumer *)(void *)c);
		return -1;
	}
	*opened = (struct mq_consumer *)(void *)c;
	return 0;
}
