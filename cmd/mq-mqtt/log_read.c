/* Blocking reads of the log, for tasks and for starting up. */
#include <errno.h>

#include "server.h"

int
log_probe(struct mq *mq, const char *topic, struct mq_buf *positions,
    struct mq_error *e)
{
	const struct mq_consumer_options options = { &topic, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .until_us = MQ_NEVER, .follow = true,
		.cancel_fd = -1, .bookmarks = positions };
	struct mq_consumer *consumer;

	if (mq_buf_check(positions, e) == -1 ||
	    mq_consumer_open(mq, &options, &consumer, e) == -1)
		return -1;
	mq_consumer_close(consumer);
	return 0;
}

int
log_read(struct mq *mq, const struct mq_consumer_options *options,
    batch_fn *take, void *arg, struct mq_error *e)
{
	struct mq_consumer *consumer;
	struct mq_batch batch;
	int rc = 0;

	if (mq_consumer_open(mq, options, &consumer, e) == -1)
		return -1;
	while (rc == 0 && (rc = mq_fetch(consumer, &batch, e)) != -1) {
		if (rc == 0 && mq_consumer_finished(consumer))
			break;
		rc = rc == 1 ? take(arg, consumer, &batch, e) :
			       mq_wait(consumer, MQ_NEVER, e);
	}
	mq_consumer_close(consumer);
	return rc;
}

void
scan_add(struct scan *scan, const char *topic)
{
	if (mq_map_find(&scan->topics, mq_bytes_of(topic)) == NULL)
		scan->failed |= mq_map_add(&scan->topics, mq_bytes_of(topic),
				    sizeof(struct mq_map_entry)) == NULL;
}

/* The topics are listed, because a consumer that stops at the end refuses one
 * that does not exist. */
int
scan_run(struct scan *scan, struct mq *mq, batch_fn *take, void *arg,
    struct mq_error *e)
{
	const bool all = mq_map_find(&scan->topics, mq_bytes_of(ANY_TOPIC)) !=
	    NULL;
	struct mq_buf names = { 0 }, topics = { 0 };
	const char *name = NULL;
	int rc = RB_EMPTY(&scan->topics) ? 0 : mq_topic_list(mq, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL)
		if (all ? !is_state_topic(name) :
			  mq_map_find(&scan->topics, mq_bytes_of(name)) != NULL)
			mq_buf_add(&topics, &name, sizeof(name));
	if (scan->failed || scan->positions.failed || topics.failed)
		rc = mq_fail(e, ENOMEM, "list the topics");
	if (rc == 0 && topics.size > 0) {
		const struct mq_consumer_options options = {
			MQ_BUF_ITEMS(&topics, const char *),
			MQ_BUF_COUNT(&topics, const char *), MQ_ANY_QUEUE,
			.start = MQ_START_TIME,
			.since_us = scan->since_us - MQ_CLOCK_SLACK_US,
			.until_us = MQ_NEVER, .cancel_fd = -1,
			.bookmarks = &scan->positions
		};

		rc = log_read(mq, &options, take, arg, e);
	}
	mq_buf_free(&names);
	mq_buf_free(&topics);
	return rc;
}

void
scan_free(struct scan *scan)
{
	struct mq_map_entry *topic;

	while ((topic = mq_map_first(&scan->topics)) != NULL)
		mq_map_delete(&scan->topics, topic);
	mq_buf_free(&scan->positions);
	scan->failed = false;
}
