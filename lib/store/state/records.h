/*
 * Encoding and decoding the bodies of epoch, topic, cursors and expiry frames.
 */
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

/* A topic's complete description, so that only its latest frame is needed. */
struct mq_topic_record {
	struct mq_bytes name; /* empty for the store's defaults */
	uint64_t generation;
	uint32_t queues;	  /* 0 deletes the topic */
	struct mq_bytes settings; /* lines of KEY=VALUE */
};

/*
 * The body of a cursors frame is a group's name, as a string, followed by any
 * number of these records.  An expiry frame has only these records, each giving
 * a queue's new first offset.  An ungroup frame, which deletes a group, has
 * only the name.
 */
struct mq_cursor_record {
	struct mq_bytes topic;
	struct mq_queue_id queue;
	uint64_t offset; /* of the first message that is not done */
};

void mq_epoch_encode(const struct mq_epoch_record *epoch, struct mq_buf *out);
void mq_topic_encode(const struct mq_topic_record *topic, struct mq_buf *out);
void mq_cursor_encode(const struct mq_cursor_record *cursor,
    struct mq_buf *out);

/* Each of these sets d->bad if the record is malformed. */
void mq_epoch_decode(struct mq_decoder *d, struct mq_epoch_record *epoch);
void mq_topic_decode(struct mq_decoder *d, struct mq_topic_record *topic);
void mq_cursor_decode(struct mq_decoder *d, struct mq_cursor_record *cursor);

#endif
