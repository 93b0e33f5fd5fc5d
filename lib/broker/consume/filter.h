/* Filters, which select messages by key, tag and header. */
#ifndef MQ_BROKER_CONSUME_FILTER_H
#define MQ_BROKER_CONSUME_FILTER_H

#include "mq.h"
#include "store/state/consume_queue.h"
#include "store/state/cursor_filter.h"

/* A hash of a filter, by which members compare filters.  It does not depend on
 * the order or repetition of terms. */
struct mq_filter_digest {
	uint64_t key, tags, headers;
};

bool mq_filter_is_empty(const struct mq_filter *filter);
bool mq_filter_passes(const struct mq_filter *filter,
    const struct mq_message *message);

/* Returns false if a consume queue entry's tag bits show that no message in its
 * frame can pass, so that the frame need not be read. */
bool mq_filter_may_pass(const struct mq_filter *filter,
    const struct mq_entry *entry);

int mq_filter_digest(const struct mq_filter *filter,
    struct mq_filter_digest *digest, struct mq_error *e);

/* Returns the part in which two filters differ: "key", "tag" or "header".
 * Returns NULL if they are equal. */
const char *mq_digest_difference(const struct mq_filter_digest *a,
    const struct mq_filter_digest *b);

/* Encode a filter into terms as a cursors frame stores it.  An empty filter
 * gives no bytes.  The order and repetition of terms do not affect the
 * result. */
int mq_filter_encode(const struct mq_filter *filter, struct mq_buf *terms,
    struct mq_error *e);

/* Write a stored filter as options of mq-tail, on one line.  Text that does not
 * fit is cut, and ends in "...". */
void mq_filter_describe(const struct mq_cursor_filter *filter, char *text,
    size_t size);

#endif
