#include "store/state/records.h"

#include "base/text.h"
#include "log/messages.h"

void
mq_epoch_encode(const struct mq_epoch_record *epoch, struct mq_buf *out)
{
	mq_buf_add_varint(out, epoch->number);
	mq_buf_add(out, epoch->id.bytes, MQ_ID_SIZE);
	mq_buf_add(out, epoch->store_id.bytes, MQ_ID_SIZE);
	if (epoch->term > 0)
		mq_buf_add_varint(out, epoch->term);
}

void
mq_epoch_decode(struct mq_decoder *d, struct mq_epoch_record *epoch)
{
	epoch->number = mq_decode_varint(d);
	mq_decode_id(d, &epoch->id);
	mq_decode_id(d, &epoch->store_id);
	epoch->term = mq_decoder_more(d) ? mq_decode_varint(d) : 0;
}

void
mq_topic_encode(const struct mq_topic_record *topic, struct mq_buf *out)
{
	mq_buf_add_string(out, topic->name);
	mq_buf_add_varint(out, topic->generation);
	mq_buf_add_varint(out, topic->queues);
	mq_buf_add_string(out, topic->settings);
}

void
mq_topic_decode(struct mq_decoder *d, struct mq_topic_record *topic)
{
	topic->name = mq_decode_string(d);
	topic->generation = mq_decode_varint(d);
	topic->queues = (uint32_t)mq_decode_up_to(d, MQ_QUEUES_MAX);
	topic->settings = mq_decode_string(d);
	d->bad |= (topic->name.size > 0 && !mq_name_is_safe(topic->name)) ||
	    topic->settings.size > MQ_SETTINGS_MAX;
}

void
mq_cursor_encode(const struct mq_cursor_record *cursor, struct mq_buf *out)
{
	mq_buf_add_string(out, cursor->topic);
	mq_buf_add_varint(out, cursor->queue.generation);
	mq_buf_add_varint(out, cursor->queue.number);
	mq_buf_add_varint(out, cursor->offset);
}

void
mq_cursor_decode(struct mq_decoder *d, struct mq_cursor_record *cursor)
{
	cursor->topic = mq_decode_string(d);
	cursor->queue.generation = mq_decode_varint(d);
	cursor->queue.number = (uint32_t)mq_decode_up_to(d, MQ_QUEUES_MAX - 1);
	cursor->offset = mq_decode_varint(d);
	d->bad |= !mq_name_is_safe(cursor->topic);
}
