/* Which offsets are done once the output is proven up to some byte. */
#ifndef MQ_PIPE_OUTPUT_OFFSETS_H
#define MQ_PIPE_OUTPUT_OFFSETS_H

#include "mq.h"

/* All zeros is an empty list. */
struct mq_marks {
	struct mq_buf list;
	size_t first;	    /* the marks before it are retired */
	size_t thinned;	    /* how many there were after the last thinning */
	struct mq_buf seen; /* while thinning, a flag for each source */
};

/* With the output up to end goes all of the source before offset. */
void mq_marks_add(struct mq_marks *marks, uint64_t end, uint32_t source,
    uint64_t offset);

/* No position strictly between the two will ever be proven, so of the marks
 * there only each source's last is needed.  The others are dropped from time to
 * time, which bounds the memory. */
void mq_marks_thin(struct mq_marks *marks, uint64_t after, uint64_t until);

/* Tell the consumer what is done.  Returns 1 if anything is. */
int mq_marks_retire(struct mq_marks *marks, uint64_t proven,
    struct mq_consumer *consumer, struct mq_error *e);

void mq_marks_free(struct mq_marks *marks);

#endif
