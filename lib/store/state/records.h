/* The bodies of the frames that hold no messages. */
#ifndef MQ_STORE_STATE_RECORDS_H
#define MQ_STORE_STATE_RECORDS_H

#include "log/frame.h"
#include "store/state/state.h"

struct mq_epoch_record {
	uint64_t number;
	struct mq_id id;
	struct mq_id store_id;
	uint64_t term;
};

/* All that there is to say of a topic, so the last one read stands alone. */
struct mq_topic_record {
	struct mq_bytes name; /* empty for the store's defaults */
	uint64_t generation;
	uint32_t queues;	  /* 0 deletes the topic */
	struct mq_bytes settings; /* lines of KEY=VALUE */
};

/* A cursors frame is a group's name, as a string, and then any number of
 * these.  An expiry frame is these alone, each with a queue's new first offset.
 * An ungroup frame, which deletes a group, is the name alone. */
struct mq_cursor_record {
	struct mq_bytes topic;
	struct mq_queue_id queue;
	uint64_t offset; /* of the first message that is not done */
};

void mq_epoch_encode(const struct mq_epoch_record *epoch, struct mq_buf *out);
void mq_topic_encode(const struct mq_topic_record *topic, struct mq_buf *out);
void mq_cursor_encode(const struct mq_cursor_record *cursor,
    struct mq_buf *out);

/* Each leaves the decoder bad if the record is. */
void mq_epoch_decode(struct mq_decoder *d, struct mq_epoch_record *epoch);
void mq_topic_decode(struct mq_decoder *d, struct mq_topic_record *topic);
void mq_cursor_decode(struct mq_decoder *d, struct mq_cursor_record *cursor);

#endif
