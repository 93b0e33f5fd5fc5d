/* Operations that do not block.  The conventions of mq.h apply.
 *
 * A program submits operations, polls one descriptor, and collects the results:
 *
 *       mq_async_open(&async, &options, &e);
 *       op.type = MQ_OP_APPEND;
 *       op.append = (struct mq_op_append){ "orders", &message, 1 };
 *       mq_submit(async, &op);
 *       for (;;) {
 *               while ((rc = mq_complete(async, &done, &e)) != 0)
 *                       finished(done, rc == -1 ? &e : NULL);
 *               poll mq_poll_fd(async) until mq_poll_due(async);
 *       }
 *
 * All the writes that are waiting when mq_complete is called go into the log
 * together and share a flush, whatever their topics.  One that is refused does
 * not affect the others.  mq_perform does one operation and waits for it.
 *
 * An operation, and all that it points to, belongs to the library from
 * mq_submit until mq_complete returns it.  Fields that are left zero have their
 * defaults. */
#ifndef MQ_SUBMIT_H
#define MQ_SUBMIT_H

#include <bsd/sys/queue.h>

#include "log/log.h"
#include "model/rights.h"
#include "mq.h"

/* The most operations in one unit, and the most queues in one operation. */
#define MQ_UNIT_MAX 65536
#define MQ_OP_QUEUES_MAX 65536

struct mq_async;

enum mq_op_type {
	/* Writes.  These can be joined into an atomic unit. */
	MQ_OP_APPEND,
	MQ_OP_ACK,	   /* as mq_acknowledge */
	MQ_OP_SET_CURSORS, /* for a group of which the caller is no member */
	MQ_OP_DECIDE,	   /* as mq_txn_decide */

	/* Completes once its channel's earlier writes are as durable as its
	 * flush asks. */
	MQ_OP_FLUSH,

	/* Operations of a consumer. */
	MQ_OP_OPEN,
	MQ_OP_FETCH,
	MQ_OP_LEASE,
	MQ_OP_COMMIT, /* as mq_commit */

	/* Reads that need no consumer. */
	MQ_OP_READ,
	MQ_OP_OFFSETS
};

/* Where a message was stored.  A delayed or prepared message has no offset yet,
 * and a duplicate has only the id of its original. */
#define MQ_NO_OFFSET UINT64_MAX
struct mq_appended {
	struct mq_id id;
	uint64_t offset; /* or MQ_NO_OFFSET */
	uint32_t queue;
	bool duplicate; /* it was dropped, for its unique id */
};

/* Lets a producer repeat an append whose outcome it does not know.  The store
 * remembers the last five appends of each id.  A repeat of one of them stores
 * nothing and gets the same results. */
struct mq_sequence {	 /* NOLINT: its padding does not matter */
	struct mq_id id; /* all zeros for an append without a sequence */

	/* A higher epoch starts again at number 0.  A lower one fails with the
	 * code MQ_PRODUCER_FENCED. */
	uint32_t epoch;

	/* How many messages the producer has appended before these.  Any other
	 * number that is not a repeat fails with the code MQ_OUT_OF_SEQUENCE.
	 * Each broker group of a cluster counts by itself, so an append with a
	 * sequence must lie within one, or it fails with the code EXDEV. */
	uint64_t number;

	/* For a directory, with the epoch 0: record only the count and the last
	 * ids, as a blocking producer does.  A repeat is then out of sequence.
	 */
	bool counts_only;
};

/* Store messages, all of them or none.  A missing topic is created, unless the
 * store's auto-create setting is off.  In a cluster, messages for queues on
 * different broker groups are atomic only within each group. */
struct mq_op_append {
	const char *topic;
	const struct mq_message *messages;
	size_t count;

	/* Instead of messages: each line is a body, and has the key, tag and
	 * headers of messages[0].  With results or a sequence, count must be
	 * the number of lines; otherwise it is not used. */
	struct mq_bytes lines;
	uint8_t delimiter;

	bool has_queue; /* otherwise keys choose, and the rest are spread */
	uint32_t queue;
	bool compress;

	/* Do not create a missing topic, but fail with the code MQ_MISPLACED.
	 */
	bool must_exist;

	/* Optional, for a directory: also fail with that code if the topic's
	 * generation, settings or placement differ from these. */
	const struct mq_topic *expected;

	/* As in struct mq_producer_options. */
	int64_t delay_us, at_us;
	bool has_keyless_queue;
	uint32_t keyless_queue;
	const char *transaction; /* opened if necessary, and left sealed */

	struct mq_sequence sequence;

	/* Optional: room for count results. */
	struct mq_appended *results;
	size_t duplicates; /* result: how many were dropped */
};

struct mq_op_ack {
	struct mq_outcome *outcomes;
	size_t count;
};

/* One queue, for the operations that need no consumer. */
struct mq_queue_offsets {
	const char *topic;
	uint32_t queue;

	/* MQ_OP_SET_CURSORS stores this, or removes the cursor if it is
	 * MQ_NO_CURSOR.  MQ_OP_READ starts here, and advances it past what it
	 * returns.  MQ_OP_OFFSETS sets it to the group's cursor, or without a
	 * group to the first offset stored at or after since_us. */
	uint64_t offset;
	int64_t since_us;

	/* MQ_OP_READ stops in this queue after so many bytes; 0 for no limit.
	 */
	size_t max_bytes;

	/* Results of MQ_OP_READ and MQ_OP_OFFSETS.  A queue that does not exist
	 * has the generation 0, and does not fail the operation. */
	uint64_t generation, first, next;
};

/* For MQ_OP_SET_CURSORS, MQ_OP_READ and MQ_OP_OFFSETS.  Setting cursors may
 * move them backwards.  It fails with EX_DATAERR for an offset past the end,
 * and with EX_TEMPFAIL while a running member could overwrite the change. */
struct mq_op_queues {
	struct mq_queue_offsets *queues;
	size_t count;
	const char *group;

	/* MQ_OP_READ returns about this many bytes in all, and at least one
	 * message if there is any; 0 for 1 MiB. */
	size_t max_bytes;

	/* For a directory: MQ_OP_READ ends at the first message, but neither
	 * returns it nor advances past it. */
	bool only_waits;

	/* Result of MQ_OP_READ, queue by queue.  Free it with mq_op_free. */
	const struct mq_message *messages;
	size_t message_count;
};

struct mq_op_decide {
	const char *transaction;
	bool commit;
};

/* For MQ_OP_OPEN, MQ_OP_FETCH, MQ_OP_LEASE and MQ_OP_COMMIT.
 *
 * The calls of mq.h on a consumer from MQ_OP_OPEN never block.  mq_fetch
 * returns only the batches that are in memory.  When it returns 0 and the
 * consumer is not finished, submit MQ_OP_FETCH, which completes when mq_fetch
 * is worth calling again.  Use operations in place of mq_wait, mq_commit and
 * mq_lease_jobs.
 *
 * A consumer may have one operation in progress.  Meanwhile the only calls
 * allowed on it are mq_done and mq_alive. */
struct mq_op_consume {
	struct mq_consumer *consumer; /* set by MQ_OP_OPEN */

	/* For MQ_OP_OPEN.  cancel_fd is ignored. */
	const struct mq_consumer_options *options;

	/* For MQ_OP_LEASE, as for mq_lease_jobs.  It takes no further message
	 * once it has max_bytes, unless that is 0. */
	size_t max_new, max_again, max_bytes;
	const struct mq_job *jobs;
	size_t count;

	/* Optional, for MQ_OP_OPEN on a directory: the consumer to resume, and
	 * a buffer that gets its notices in place of the observer, each
	 * followed by a NUL, for as long as it is open. */
	struct mq_resumption *resumption;
	struct mq_buf *notices;

	/* Optional, for MQ_OP_COMMIT on a directory: an atomic producer, whose
	 * messages are stored in the same unit. */
	struct mq_producer *producer;
};

/* An order among writes.  Those of one channel complete in the order submitted,
 * and reach each queue in that order.  One that waits for replicas holds up no
 * other channel.  A write with MQ_FLUSH_SYNC also flushes its channel's earlier
 * writes.  A channel starts as zeros, and may be freed whenever it has no
 * operation in progress. */
struct mq_channel {
	/* After a write fails, fail all later ones with the code ECANCELED. */
	bool stops_on_failure;

	/* If a directory is replaced after the channel's first operation, fail
	 * with the code MQ_REPLACED instead of writing to the new store. */
	bool keeps_store;

	struct {
		struct mq_op *first, *last; /* the operations in progress */

		/* The serial number of the earliest that failed, or 0. */
		uint64_t failed_at;

		/* For a directory; see broker/async/write_queue.c. */
		uint64_t store, round;
		bool held, promised, lost;

		/* For a server; see api/network/writes.c. */
		uint32_t connections, ever_used;
		uint64_t written_at;
	} internal;
};

struct mq_op {
	enum mq_op_type type;
	union {
		struct mq_op_append append;
		struct mq_op_ack ack;
		struct mq_op_queues queues;
		struct mq_op_decide decide;
		struct mq_op_consume consume;
	};

	/* For a write.  Its topics' settings apply if they are stricter. */
	enum mq_flush flush;
	uint32_t replicas;
	struct mq_channel *channel; /* optional */

	/* The next write of the same atomic unit, or NULL.  Only the first is
	 * submitted and returned, and the fields outside the union are taken
	 * from it.  In a cluster, a unit of several writes must lie within one
	 * broker group, or it fails with the code EXDEV. */
	struct mq_op *with;

	/* How long MQ_OP_FETCH, MQ_OP_LEASE and MQ_OP_READ wait if there is
	 * nothing to return: a steady time, MQ_NEVER, or 0 for not at all. */
	int64_t deadline_us;
	int64_t timeout_us; /* in place of the handle's, unless 0 */

	/* The rights of the user for whom the caller acts.  A consumer keeps
	 * them, and its globs match only the topics that they allow.  They may
	 * be checked in any thread. */
	struct mq_rights_check rights;

	/* Result of a write that failed: it may be stored nevertheless. */
	bool in_doubt;

	struct {
		TAILQ_ENTRY(mq_op) link;
		struct mq_op *next_in_channel;
		uint64_t serial; /* counts the submissions, from 1 */
		bool finished, cancelled;
		struct mq_error *failure;
		void *state;  /* the engine's, while it has the operation */
		void *result; /* from malloc, for mq_op_free */

		/* After a write to a directory with MQ_FLUSH_ASYNC: its last
		 * frame, or a later one. */
		struct mq_frame_marker unflushed;
	} internal;
};

/* Make a handle for operations.  This does not touch the store, which is opened
 * when an operation needs it, and again if it is replaced or a flush fails.  A
 * consumer of the earlier store then fails.  The options are copied.  The
 * observer may be called in any thread. */
int mq_async_open(struct mq_async **opened, const struct mq_options *options,
    struct mq_error *e);

/* Flush as mq_close does, and free the handle even if that fails.  No operation
 * may be in progress, and no consumer open.  Accepts NULL. */
int mq_async_close(struct mq_async *async, struct mq_error *e);

/* Start an operation.  Even one that is invalid gets its result from
 * mq_complete. */
void mq_submit(struct mq_async *async, struct mq_op *op);

/* Do what can be done without waiting, and return one finished operation in
 * *op: 1 if it succeeded, or -1 with its error.  Returns 0 if there is none.
 * Call it until then, after submitting and after every poll. */
int mq_complete(struct mq_async *async, struct mq_op **op, struct mq_error *e);

/* After mq_complete has returned 0, call it again once this descriptor is
 * readable, or at this steady time.  The descriptor is the same for the life of
 * the handle. */
int mq_poll_fd(const struct mq_async *async);
int64_t mq_poll_due(const struct mq_async *async);

/* Make an operation stop waiting for messages, as if its deadline had passed.
 * It still comes back from mq_complete.  This has no effect on a write. */
void mq_cancel(struct mq_async *async, struct mq_op *op);

/* Tell a consumer from MQ_OP_OPEN that the caller stops reading for now, and no
 * longer needs the last batch, message or jobs, whose memory may then be freed.
 * If mq_next has returned some of a batch's messages, it may end that batch
 * early, and the rest come in a later one. */
void mq_pause(struct mq_consumer *consumer);

/* Roughly the bytes that a consumer from MQ_OP_OPEN keeps for its queues, or 0
 * if that is not known. */
size_t mq_consumer_memory(const struct mq_consumer *consumer);

/* Do one operation on a handle from mq_open, and wait for its result.  The
 * channel is ignored.  Consumers have their own blocking calls in mq.h, so
 * their operations are refused. */
int mq_perform(struct mq *mq, struct mq_op *op, struct mq_error *e);

/* Make a handle from mq_open act for a user, wherever a call finds topics that
 * the caller did not name: in a consumer's globs, and in redriving.  Call this
 * while no consumer is open.  A zeroed check allows everything again. */
void mq_set_rights(struct mq *mq, const struct mq_rights_check *rights);

/* Free the results of MQ_OP_READ.  Submitting the operation again does too. */
void mq_op_free(struct mq_op *op);

#endif
