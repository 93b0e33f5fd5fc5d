/* The reading half of the engine for a directory: the operations of consumers,
 * MQ_OP_READ and MQ_OP_OFFSETS.
 *
 *   reads.c           taking operations, and running each until it is done
 *   async_consumer.c  a consumer from MQ_OP_OPEN, and one try at its operations
 *   waiting.c         the operations that wait for news or for a time
 *   watcher.c         the thread that wakes the engine when there is news
 *
 * The work is done by the blocking calls' own code, on the engine's handle.
 * Where that would wait for a lock or for the disk, it fails with MQ_WOULD_WAIT
 * and is tried again later.  Where it would wait for a write to be durable, it
 * leaves that to the engine. */
#ifndef MQ_BROKER_READS_READS_H
#define MQ_BROKER_READS_READS_H

#include "async/async.h"

struct mq_reads;

/* Returns NULL if memory is short. */
struct mq_reads *mq_reads_open(struct mq_async *async, struct mq_error *e);

/* Call this while the store is still open.  Accepts NULL. */
void mq_reads_close(struct mq_reads *reads);

/* Call begin at the start of the engine's run, and run after its writes.  That
 * returns when it must be called again, or MQ_NEVER. */
void mq_reads_begin(struct mq_reads *reads);
int64_t mq_reads_run(struct mq_reads *reads);

void mq_reads_cancel(struct mq_reads *reads, struct mq_op *op);

#endif
