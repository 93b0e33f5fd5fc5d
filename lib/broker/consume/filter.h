/* Choosing messages by key, tag and header. */
#ifndef MQ_BROKER_CONSUME_FILTER_H
#define MQ_BROKER_CONSUME_FILTER_H

#include "mq.h"
#include "store/state/consume_queue.h"
#include "store/state/cursor_filter.h"

/* Equal for filters that differ only in the order or repetition of terms. */
struct mq_filter_digest {
	uint64_t key, tags, headers;
};

bool mq_filter_is_empty(const struct mq_filter *filter);
bool mq_filter_passes(const struct mq_filter *filter,
    const struct mq_message *message);

/* False if the entry alone shows that nothing in its frame can pass. */
bool mq_filter_may_pass(const struct mq_filter *filter,
    const struct mq_entry *entry);

int mq_filter_digest(const struct mq_filter *filter,
    struct mq_filter_digest *digest, struct mq_error *e);

/* "key", "tag" or "header"; NULL if they are equal. */
const char *mq_digest_difference(const struct mq_filter_digest *a,
    const struct mq_filter_digest *b);

/* Fill terms with the filter as a cursors frame stores it: nothing for an empty
 * one, and the same bytes whatever the order or repetition of its terms. */
int mq_filter_encode(const struct mq_filter *filter, struct mq_buf *terms,
    struct mq_error *e);

/* As options of mq-tail, on one line.  If they do not fit, they end in "...".
 */
void mq_filter_describe(const struct mq_cursor_filter *filter, char *text,
    size_t size);

#endif
