#include "server/core/consumer_copy.h"

#include <errno.h>
#include <stdlib.h>

/* What an idle consumer and its owner take, beyond options and queues. */
#define CONSUMER_BYTES (5 * MQ_KIB)

static size_t
string_size(const char *string)
{
	return string == NULL ? 0 : strlen(string) + 1;
}

/* Copy bytes to *room, and advance it.  Absent bytes stay absent. */
static struct mq_bytes
copy_bytes(uint8_t **room, struct mq_bytes bytes)
{
	if (bytes.data == NULL)
		return bytes;
	bytes.data = memcpy(*room, bytes.data, bytes.size);
	*room += bytes.size;
	return bytes;
}

static const char *
copy_string(uint8_t **room, const char *string)
{
	return (const char *)copy_bytes(room,
	    mq_bytes_at(string, string_size(string)))
	    .data;
}

int
mq_consumer_copy(struct mq_consumer_copy *copy, struct mq_server *server,
    const struct mq_consumer_options *options, struct mq_error *e)
{
	struct mq_consumer_options *const o = &copy->options;
	const struct mq_filter *const filter = &options->filter;
	size_t size = filter->key.size + filter->tags.size +
	    filter->headers.size + string_size(options->group);
	const char **topics;
	uint8_t *room;

	for (size_t i = 0; i < options->topic_count; i++)
		size += sizeof(*topics) + string_size(options->topics[i]);
	if (mq_server_reserve(server, size + CONSUMER_BYTES, e) == -1)
		return -1;
	copy->reserved = size + CONSUMER_BYTES;
	if ((copy->memory = topics = malloc(size + 1)) == NULL)
		return mq_fail(e, errno, "open a consumer");
	room = (uint8_t *)(topics + options->topic_count);
	for (size_t i = 0; i < options->topic_count; i++)
		topics[i] = copy_string(&room, options->topics[i]);
	*o = *options;
	o->topics = topics;
	o->group = copy_string(&room, options->group);
	o->filter.key = copy_bytes(&room, filter->key);
	o->filter.tags = copy_bytes(&room, filter->tags);
	o->filter.headers = copy_bytes(&room, filter->headers);
	if (options->missed != NULL)
		o->missed = &copy->missed;
	if (options->bookmarks == NULL)
		return 0;
	o->bookmarks = &copy->bookmarks;
	if (options->bookmarks->size > 0)
		mq_buf_add_bytes(o->bookmarks,
		    mq_buf_bytes(options->bookmarks));
	return mq_buf_check(o->bookmarks, e);
}

int
mq_consumer_copy_count(struct mq_consumer_copy *copy, struct mq_server *server,
    const struct mq_consumer *consumer, struct mq_error *e)
{
	const size_t bytes = mq_consumer_memory(consumer);

	if (bytes <= copy->for_queues)
		return 0;
	if (mq_server_reserve(server, bytes - copy->for_queues, e) == -1)
		return -1;
	copy->reserved += bytes - copy->for_queues;
	copy->for_queues = bytes;
	return 0;
}

void
mq_consumer_copy_free(struct mq_consumer_copy *copy, struct mq_server *server)
{
	mq_server_release(server, copy->reserved);
	mq_buf_free(&copy->bookmarks);
	free(copy->memory);
}
