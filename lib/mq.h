/* The programming interface of mq.  mq_replica.h adds replication.
 *
 * A store holds topics, and a topic is divided into numbered queues.  Each
 * message has an offset, which counts up within its queue.  A program opens a
 * store with mq_open, and opens producers, consumers and queries from that
 * handle.  The same calls work on a local directory, a server and a cluster;
 * driver.h says how.  Without error checks, a program looks like this:
 *
 *       mq_open(&mq, &options, &e);
 *
 *       mq_producer_open(mq, &producer_options, &producer, &e);
 *       mq_produce(producer, &message, &e);
 *       mq_producer_send(producer, &e);
 *       mq_producer_close(producer);
 *
 *       mq_consumer_open(mq, &consumer_options, &consumer, &e);
 *       while (mq_fetch(consumer, &batch, &e) == 1) {
 *               while (mq_next(consumer, &message, &e) == 1)
 *                       process(&message);
 *               mq_done(consumer, batch.source, batch.next_offset);
 *       }
 *       mq_commit(consumer, &e);
 *       mq_consumer_close(consumer);
 *
 *       mq_close(mq, &e);
 *
 * Errors.  A function that fails returns -1 and fills *e with an exit status
 * from sysexits.h, a code that is usually an errno, and a line of text.  Unless
 * its comment says otherwise, it returns 0 on success.  The library never
 * prints or exits; warnings go to the observer in struct mq_options.  In a
 * cluster, a broker group that is down gives the status EX_TEMPFAIL and the
 * code EHOSTDOWN.  A listing that fails in this way still holds the results
 * from the other broker groups.
 *
 * Threads.  A handle, with everything opened from it, may be used by one thread
 * at a time.  The observer is the only code of the caller's that may run while
 * the store is locked.  A child of fork must open its own handle, because an
 * inherited one shares its parent's file locks and connections.  Calls on it
 * fail with the code ECHILD or do nothing, and closing it frees nothing.  A
 * local store is mapped into memory, and the library catches SIGBUS to survive
 * a full disk, so a thread that uses a handle must not block that signal.
 *
 * Times are in microseconds.  Deadlines are on the steady clock of
 * base/clock.h, and the times of messages are on the wall clock.
 *
 * A struct mq_buf or a result structure that a function fills must be all zeros
 * before its first use, and belongs to the caller, who frees it. */
#ifndef MQ_H
#define MQ_H

#include "base/clock.h"
#include "base/observer.h"
#include "model/bookmark.h"
#include "model/lease.h"
#include "model/message.h"
#include "model/replica.h"
#include "model/request_counts.h"
#include "model/settings.h"

struct mq;
struct mq_producer;
struct mq_consumer;
struct mq_query;

/* Opening and closing a store. */

struct mq_options {
	/* A directory, or the URL of a server or a cluster; see mq(7). */
	const char *store;

	/* Create the store if it does not exist. */
	bool create;

	/* How long to wait for a frozen process that holds a lock, for
	 * replicas, or for a lost server. */
	int64_t timeout_us;
	struct mq_observer observer;

	/* A lost connection to a remote store is always retried until the
	 * timeout.  Set this to retry the first connection too. */
	bool retry_open;

	/* In a cluster, try a broker group that is down only once, even if it
	 * is the only one.  This is for statistics, which should not wait for a
	 * failover. */
	bool fail_fast;

	/* Optional: mq_open calls this with the new handle, and fails if it
	 * does.  It lets a program that reopens its store refuse another one.
	 * It may use the blocking calls, and may be called in any thread. */
	int (*check)(void *arg, struct mq *mq, struct mq_error *e);
	void *check_arg;
};

/* Open a store and set *opened to its handle.  If the store does not exist and
 * is not to be created, fails with the code ENOENT. */
int mq_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e);

/* Returns the steady time by which mq_flush must be called for the writes made
 * with MQ_FLUSH_ASYNC, or MQ_NEVER if there are none.  The caller must not
 * sleep past that time. */
int64_t mq_flush_due(const struct mq *mq);

/* Sync the handle's MQ_FLUSH_ASYNC writes to the disk now. */
int mq_flush(struct mq *mq, struct mq_error *e);

/* Flush as mq_flush does, and free the handle even if that fails.  Close its
 * producers, consumers and queries first.  Accepts NULL. */
int mq_close(struct mq *mq, struct mq_error *e);

/* Topics. */

enum mq_change {
	MQ_TOPIC_CREATE,
	MQ_TOPIC_SET,
	MQ_TOPIC_DELETE
};

/* Create a topic, change its settings or delete it.  MQ_TOPIC_SET with the name
 * "" sets the store's defaults.  Creating a topic that exists is an error
 * (EX_DATAERR) only if a given setting differs.  In a cluster, a change of
 * brokers or queues waits up to the timeout for groups to consume the queues
 * that move. */
int mq_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e);

/* Get a topic's settings, or the store's defaults for the name "".  Every value
 * is filled in; settings->given tells which were set on the topic itself.  An
 * unknown topic is EX_NOINPUT.  In a cluster, if the topic has no brokers
 * setting, the only field set in its placement is self, the broker group that
 * stores it. */
int mq_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e);

/* Fill names with the sorted names of the topics, each followed by a NUL.
 * Iterate over them with mq_names_next. */
int mq_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e);

/* Producing.
 *
 * A producer gathers messages into a batch and sends the batch as one write.  A
 * message is acknowledged once it is in the log of the store and of the
 * required number of replicas and, with MQ_FLUSH_SYNC, on their disks.  After
 * one message fails, no later message is acknowledged. */

#define MQ_ANY_QUEUE UINT32_MAX

struct mq_producer_options {
	const char *topic;

	/* The queue for every message, or MQ_ANY_QUEUE to choose a queue by
	 * each message's key and to spread the messages that have none. */
	uint32_t queue;
	enum mq_flush flush; /* the topic's setting applies if stricter */
	bool compress;

	/* Collect the ids of the messages for mq_producer_take_ids. */
	bool keep_ids;

	/* Consumers do not see a message until delay_us has passed, the time
	 * at_us has come, and the named transaction has been committed.  Use 0
	 * or NULL for a condition that does not apply. */
	int64_t delay_us;
	int64_t at_us;
	const char *transaction;

	/* Store nothing until mq_producer_commit.  This cannot be combined with
	 * keep_ids, a delay or a transaction.  Unique ids are stored, but
	 * duplicates are not dropped. */
	bool atomic;

	/* How many replicas must have a message; the topic's setting applies if
	 * it is higher. */
	uint32_t replicas;

	/* For an atomic producer: the topic or glob that its consumer reads.
	 * If the producer creates its topic, the queue count and retention are
	 * copied from there.  In a cluster, the new topic goes on the same
	 * broker group. */
	const char *input_topic;

	/* Optional, with keep_ids.  For each acknowledged message the producer
	 * appends a bool, which is true if the message was dropped as a
	 * duplicate.  The caller empties the buffer and frees it. */
	struct mq_buf *dropped;

	/* If set, messages without a key are not spread, but all go to
	 * keyless_queue modulo the number of queues.  Messages with a key are
	 * not affected. */
	bool has_keyless_queue;
	uint32_t keyless_queue;
};

/* A producer's counts of messages, and the limits of its topic. */
struct mq_producer_status {
	uint64_t acknowledged;

	/* Acknowledged, but dropped for a repeated unique id. */
	uint64_t duplicates;

	/* Written, but not known to be as durable as required. */
	uint64_t uncertain;
	uint64_t pending; /* sent, and not yet acknowledged or committed */
	size_t max_message;

	/* How much input is worth gathering for one batch, if it is available
	 * without waiting. */
	size_t batch_bytes;
	uint32_t queues;

	/* Version of the topic's placement on broker groups, or 0 if it has
	 * none. */
	uint64_t placement;
};

/* Open a producer.  A missing topic is created, unless the store's auto-create
 * setting is off.  The strings in the options must outlive the producer. */
int mq_producer_open(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **opened, struct mq_error *e);

/* Reload the topic's settings into the producer's status, as sending also does.
 * Call this before rejecting a message because of a limit in the status, which
 * may be out of date. */
int mq_producer_refresh(struct mq_producer *producer, struct mq_error *e);

/* Copy a message into the batch, and send the batch if it is now full.  Only
 * mq_producer_send is certain to wait for the acknowledgements.  An invalid
 * message fails with EX_DATAERR, after the messages before it have been
 * sent. */
int mq_produce(struct mq_producer *producer, const struct mq_message *message,
    struct mq_error *e);

/* Send the batch, and wait until every message so far is acknowledged.  After a
 * failure, mq_producer_status tells how many were. */
int mq_producer_send(struct mq_producer *producer, struct mq_error *e);

/* Send each line of text as a message with the key, tag and headers of shared.
 * Every line must end with the delimiter, a newline or NUL.  This is the
 * fastest way to produce, because the text is not copied. */
int mq_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e);

/* Send the remaining messages and record that the input is complete.  A
 * transaction can be committed only after all its producers are sealed.  Fails
 * with the code ECANCELED if the transaction is already committed or aborted,
 * and with EINPROGRESS if it is unknown whether the seal was stored. */
int mq_producer_seal(struct mq_producer *producer, struct mq_error *e);

/* For an atomic producer: store the messages given since the last call and
 * commit the consumer, so that both happen or neither does.  The consumer must
 * be of the same store. */
int mq_producer_commit(struct mq_producer *producer,
    struct mq_consumer *consumer, struct mq_error *e);

/* With keep_ids: set *ids to the ids of the messages acknowledged since the
 * last call, in the order produced, and return their number.  A duplicate has
 * the id of its original.  The array is valid until the producer is next
 * used. */
size_t mq_producer_take_ids(struct mq_producer *producer,
    const struct mq_id **ids);

/* Returns the producer's status, which the producer owns. */
const struct mq_producer_status *mq_producer_status(const struct mq_producer
	*producer);

/* Free a producer, dropping any unsent messages.  Accepts NULL. */
void mq_producer_close(struct mq_producer *producer);

/* Transactions.
 *
 * The first producer that names a transaction opens it.  Its messages are
 * stored as prepared, and reach their queues together when it is committed. */

struct mq_transaction {
	char name[MQ_NAME_MAX + 1];
	int64_t opened_us;
	uint64_t messages;

	/* Producers that are still running, or that failed. */
	uint64_t unsealed;
};

/* Comparison function for qsort: the oldest transaction first. */
int mq_transaction_order(const void *left, const void *right);

/* Fill open with a struct mq_transaction for each transaction that is neither
 * committed nor aborted, oldest first. */
int mq_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e);

/* Commit or abort a transaction, and flush.  Repeating a decision is not an
 * error.  An unknown name is EX_NOINPUT.  Committing an unsealed transaction,
 * or reversing a decision, is EX_DATAERR. */
int mq_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e);

/* Consuming.
 *
 * A consumer reads one or more topics in the order that the messages were
 * stored.  Consumers that name the same group are its members, and share the
 * work.  The store keeps a cursor for the group in each queue: the offset of
 * the first message that the group has not finished. */

enum mq_start {
	MQ_START_OLDEST,
	MQ_START_LAST,	 /* count messages before the end, over all queues */
	MQ_START_OFFSET, /* at the offset given in count */

	/* At the first message stored at or after since_us. */
	MQ_START_TIME
};

/* Selects messages.  A message must match every part that is given. */
struct mq_filter {
	struct mq_bytes key;
	struct mq_bytes tags;	 /* match any; each is a packed string */
	struct mq_bytes headers; /* match all; packed by mq_header_add */
};

/* The largest encoded filter that a group may have, in bytes.  A group's filter
 * is stored with its cursors.  A member with a different filter gets EX_CONFIG,
 * until mq_group_seek clears the stored one. */
#define MQ_GROUP_FILTER_MAX 4000

/* How the members of a group divide the work.  All running members must use the
 * same mode and filter; a new member that differs gets EX_CONFIG. */
enum mq_sharing {
	/* Each queue is read by one member; use mq_fetch and mq_commit. */
	MQ_BY_QUEUE,

	/* Any member may lease any message; use mq_lease_jobs and
	 * mq_acknowledge. */
	MQ_BY_LEASE,

	/* By lease, with at most one message of each queue leased at a time. */
	MQ_IN_ORDER
};

/* Everything that the options point to must outlive the consumer. */
struct mq_consumer_options {
	const char *const *topics; /* names or globs */
	size_t topic_count;
	uint32_t queue; /* the only queue to read, or MQ_ANY_QUEUE for all */
	struct mq_filter filter;

	enum mq_start start; /* ignored by a group that has a cursor */
	uint64_t count;
	int64_t since_us;
	int64_t until_us; /* inclusive, or MQ_NEVER */

	/* Keep reading new messages; otherwise stop at the end that the store
	 * had when the consumer was opened. */
	bool follow;

	const char *group; /* NULL for none */
	bool peek; /* start at the group's cursors, but do not join or commit */

	/* For commits; the topic's setting applies if it is stricter. */
	enum mq_flush flush;
	int cancel_fd; /* mq_wait returns while this is readable; -1 for none */

	enum mq_sharing sharing;

	/* How long the member may go without mq_alive: at least 1 second, or 0
	 * for the default. */
	int64_t stuck_us;

	/* How long a lease lasts unless it is extended. */
	int64_t lease_us;
	uint32_t attempts; /* a message is dead-lettered after this many */

	/* Without follow: finish only when the group has no lease or retry
	 * left. */
	bool drain;

	/* Return batches that hold no messages, only a reference to their
	 * frame, which mq_read_frames can get from any copy of the log.  The
	 * filter then only skips whole frames, so the caller must apply it to
	 * each message. */
	bool by_reference;

	/* For a consumer that follows a cluster: if a broker group is down, a
	 * commit or acknowledgement for it returns at once and is sent when the
	 * group is back.  If any is never sent, mq_close fails. */
	bool commit_later;

	/* Optional, for a consumer that does not commit: an array of struct
	 * mq_bookmark to resume from.  In a store that has a bookmark, the
	 * consumer skips what was read before, and ignores MQ_START_LAST and
	 * MQ_START_TIME.  With MQ_START_LAST, opening adds a bookmark for the
	 * starting point in each store. */
	struct mq_buf *bookmarks;
	uint32_t bookmark_store; /* set by the library */

	/* Optional, for a consumer without a group: a counter to which it adds
	 * the messages that expired before it reached them.  Reading continues
	 * after them.  Opening adds the messages that expired after the
	 * bookmarks. */
	uint64_t *missed;
};

/* Whether these options make the consumer a member of a group. */
static inline bool
mq_options_commit(const struct mq_consumer_options *options)
{
	return options->group != NULL && !options->peek;
}

/* The result of mq_fetch: a range of consecutive offsets in one queue.  The
 * filter may leave some or all of its messages out.  A batch is valid until the
 * next fetch. */
struct mq_batch {
	uint32_t source; /* identifies the queue, for mq_done */
	uint64_t first_offset;
	uint64_t next_offset;

	/* If lines.data is not NULL, this holds all the bodies, each ended by
	 * the delimiter, and the caller need not call mq_next. */
	struct mq_bytes lines;
	uint8_t delimiter;
	struct mq_frame_reference frame; /* with by_reference */
	int64_t time_us; /* when it was stored; not set by a remote store */

	/* The place just before the batch, if options.bookmarks is set. */
	struct mq_bookmark bookmark;
};

/* Check the syntax of a topic name or glob as mq_consumer_open does.  This
 * needs no store, so a program can reject bad arguments early. */
int mq_topic_pattern_check(const char *pattern, struct mq_error *e);

/* Open a consumer, and join its group if it has one.  Without follow, a name or
 * glob that matches no topic is EX_NOINPUT. */
int mq_consumer_open(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_consumer **opened, struct mq_error *e);

/* Returns 1 with the next batch, or 0 if there is none now.  After 0,
 * mq_consumer_fetch_state tells whether more may come. */
int mq_fetch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e);

/* Returns 1 with the batch's next message, or 0 after its last. */
int mq_next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e);

/* Why the last fetch returned nothing. */
enum mq_fetch_state {
	/* The fetch returned early so that the caller can do other work; fetch
	 * again, as mq_wait will not block for long. */
	MQ_MORE,

	/* There is nothing to read now; call mq_wait. */
	MQ_CAUGHT_UP,
	MQ_FINISHED /* there will never be anything more to read */
};

enum mq_fetch_state mq_consumer_fetch_state(const struct mq_consumer *consumer);

static inline bool
mq_consumer_finished(const struct mq_consumer *consumer)
{
	return mq_consumer_fetch_state(consumer) == MQ_FINISHED;
}

/* After a fetch has returned nothing, sleep until there may be more to read, or
 * until deadline_us.  Returns 1 if cancel_fd ended the wait, otherwise 0. */
int mq_wait(struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e);

/* Mark the messages before offset as finished, in the queue that a batch's
 * source identifies.  This only changes the consumer's memory. */
void mq_done(struct mq_consumer *consumer, uint32_t source, uint64_t offset);

/* Store the offsets given to mq_done as the group's cursors.  Does nothing for
 * a consumer that is not a member of a group. */
int mq_commit(struct mq_consumer *consumer, struct mq_error *e);

/* Send a heartbeat, to show the group that this member is making progress.  It
 * is cheap enough to call often.  A member loses its queues if it sends none
 * for stuck_us while another member is waiting.  If it had uncommitted messages
 * from those queues, all its later fetches and commits fail with EX_TEMPFAIL
 * and the code ESTALE. */
void mq_alive(struct mq_consumer *consumer);

/* Leave the group and free the consumer, without committing.  Accepts NULL. */
void mq_consumer_close(struct mq_consumer *consumer);

/* Leases.
 *
 * With MQ_BY_LEASE or MQ_IN_ORDER, a consumer leases messages instead of
 * fetching them, and reports the outcome of each.  A message whose lease runs
 * out is offered again.  mq_wait and mq_consumer_fetch_state treat
 * mq_lease_jobs as a fetch. */

/* A leased message. */
struct mq_job {
	struct mq_message message;
	struct mq_lease lease;
};

/* Lease messages, set *jobs to them, and return their number, which may be less
 * than is available.  If any retries are due, the call returns only retries, up
 * to max_again.  Otherwise it returns up to max_new new messages.  The jobs are
 * valid until the next call.  A copy of a job's lease is valid as long as the
 * consumer is open. */
int mq_lease_jobs(struct mq_consumer *consumer, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e);

/* Returns how many messages mq_lease_jobs has dead-lettered for this consumer
 * because they had no attempts left. */
uint64_t mq_consumer_dead_lettered(const struct mq_consumer *consumer);

/* What to do with a leased message. */
enum mq_verdict {
	MQ_ACK, /* the message is finished */

	/* Offer it again after delay_us, or dead-letter it if this was its last
	 * attempt. */
	MQ_RETRY,
	MQ_DEAD,   /* dead-letter it now */
	MQ_RETURN, /* give it back untried; the attempt does not count */
	MQ_EXTEND  /* make the lease end delay_us from now */
};

enum mq_ack_result {
	MQ_APPLIED,	  /* the verdict was applied */
	MQ_DEAD_LETTERED, /* the message is now a dead letter */
	MQ_STALE /* the lease was no longer held, so nothing was done */
};

/* A verdict on one lease, and the result of applying it. */
struct mq_outcome {
	struct mq_lease lease;
	enum mq_verdict verdict;
	int64_t delay_us;
	const char *error; /* the reason to put in a dead letter, in UTF-8 */

	/* Treat the lease as stale as soon as it has run out.  Otherwise it is
	 * stale only once the message has been leased again, and MQ_EXTEND is a
	 * renewal, which never shortens the lease. */
	bool strict_expiry;

	enum mq_ack_result result; /* set by mq_acknowledge */
};

/* Acknowledge, retry, dead-letter, return or extend leases, and set the result
 * of each outcome.  Outcomes for the same message apply in the order given.
 * The call is fastest if they are sorted by queue and offset.  A topic's flush
 * setting applies if it is stricter than flush. */
int mq_acknowledge(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e);

/* Finding messages by key or by id. */

/* Everything that the options point to must outlive the query. */
struct mq_query_options {
	struct mq_bytes key;	    /* data is NULL for a query by id */
	const char *topic;	    /* a name or a glob; NULL for all */
	int64_t since_us, until_us; /* inclusive */
};

/* Open a query, which sees the log as it is now.  A query by key updates the
 * key index if it can; the results are correct even if it cannot. */
int mq_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e);

/* Returns 1 with the next unexpired message that has the key, in the order
 * stored, or 0 after the last.  The message is valid until the next call. */
int mq_query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e);

/* Returns 1 with the message that has this id, or 0 if there is none or it has
 * expired.  The message is valid until the next call. */
int mq_query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e);

/* Free a query.  Accepts NULL. */
void mq_query_close(struct mq_query *query);

/* Statistics.
 *
 * These calls need no write access.  They lock the store only to release
 * delayed messages that are due, so the numbers for two queues may be from
 * slightly different moments. */

#define MQ_RECENT_US (60 * MQ_SECOND)
#define MQ_NO_CURSOR UINT64_MAX

struct mq_stats_options {
	const char *const *topics; /* names or globs; none means all */
	size_t topic_count;
	bool may_be_missing; /* a name or glob may match no topic */

	/* Report only this group's lags, and no topics; NULL for all. */
	const char *group;
	bool by_queue; /* report a lag for each queue instead of each topic */

	/* Report no lags, and count the frames of delayed and prepared messages
	 * in each topic's bytes. */
	bool sizes;
};

/* Statistics of one topic.  Only appended includes expired messages. */
struct mq_topic_stats {
	const char *name;
	uint32_t queues;
	uint64_t messages;
	uint64_t bytes; /* size of the messages' frames, before any packing */
	uint64_t appended;
	uint64_t delayed;	      /* not yet due, and so in no queue */
	uint64_t recent;	      /* stored within the last MQ_RECENT_US */
	int64_t oldest_us, newest_us; /* MQ_NEVER if the topic is empty */
};

/* How far a group is behind in one queue, or the sum over a topic's queues. */
struct mq_lag {
	const char *group, *topic;
	uint32_t queue;	 /* MQ_ANY_QUEUE in a sum */
	uint64_t cursor; /* MQ_NO_CURSOR in a sum, or if there is none */
	uint64_t end;
	uint64_t messages; /* not yet finished by the group, and not expired */
	int64_t age_us;	   /* age of the oldest of those messages */

	/* For a topic, the running members, including idle standbys.  For a
	 * queue, 1 if a member owns it. */
	uint32_t members;
	uint64_t leases;  /* how many of the messages are leased now */
	uint64_t retries; /* how many are waiting for another attempt */

	/* Dead letters of the whole group, repeated in each of its lags. */
	uint64_t dead;

	uint64_t generation; /* tells the topic from others of the same name */

	/* The group's stored filter, written as options of mq-tail and
	 * shortened to fit; or "" if it has none. */
	char filter[128];
};

/* The result of mq_stats.  It owns the names that its entries point to, and
 * can be filled again without being freed. */
struct mq_stats {
	int64_t time_us;
	struct mq_buf topics; /* struct mq_topic_stats, sorted by name */
	struct mq_buf lags;   /* struct mq_lag, in mq_lag_order */
	struct mq_buf topic_names, group_names;
};

/* Collect the statistics of topics and groups.  Free them with
 * mq_stats_free. */
int mq_stats(struct mq *mq, const struct mq_stats_options *options,
    struct mq_stats *stats, struct mq_error *e);
void mq_stats_free(struct mq_stats *stats);

/* Comparison functions for qsort and bsearch: topics by name, and lags by
 * group, topic and queue. */
int mq_topic_order(const void *left, const void *right);
int mq_lag_order(const void *left, const void *right);

struct mq_disk_usage {
	uint64_t used_bytes; /* disk space that the store's files occupy */
	uint64_t free_bytes; /* left on its file system for ordinary users */
};

/* Measure the store's disk usage. */
int mq_disk_usage(struct mq *mq, struct mq_disk_usage *space,
    struct mq_error *e);

/* Fill counts with a struct mq_request_counts for each kind of request that
 * the store's servers have handled. */
int mq_request_stats(struct mq *mq, struct mq_buf *counts, struct mq_error *e);

/* One mq-serve of a broker group, as it last reported to the name servers. */
struct mq_broker_node {
	char address[MQ_LOCATION_SIZE];
	bool primary, silent;
	uint64_t term, epoch, end;
};

/* A broker group: a primary and its replicas. */
struct mq_broker {
	char name[MQ_NAME_MAX + 1];
	struct mq_buf nodes; /* struct mq_broker_node */
	bool up;

	/* The primary and its replicas, if the group is up. */
	struct mq_description primary;
};

/* Fill brokers with a struct mq_broker for each of a cluster's broker groups,
 * up or down, sorted by name.  A store that is not a cluster has none.  Free
 * the result with mq_brokers_free. */
int mq_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e);
void mq_brokers_free(struct mq_buf *brokers);

/* Administering groups.
 *
 * A group exists as long as it has cursors.  Seeking and deleting are flushed,
 * and fail with EX_TEMPFAIL while a running member could overwrite the
 * change. */

enum mq_seek_to {
	MQ_SEEK_EARLIEST,
	MQ_SEEK_LATEST,
	MQ_SEEK_OFFSET,
	MQ_SEEK_TIME,	/* the first message stored at or after time_us */
	MQ_SEEK_CURRENT /* do not move; only clear the filter */
};

struct mq_seek_options {
	const char *group, *topic;
	uint32_t queue; /* or MQ_ANY_QUEUE for all */
	enum mq_seek_to to;
	uint64_t offset;
	int64_t time_us;
	bool dry_run;
};

/* How a seek moved the cursor in one queue, and where that queue ends. */
struct mq_cursor_move {
	uint32_t queue;
	uint64_t from; /* or MQ_NO_CURSOR */
	uint64_t to, end;
};

/* Move a group's cursors in one topic and clear its filter in those queues,
 * creating the group if necessary.  Fills moves with a struct mq_cursor_move
 * for each queue. */
int mq_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e);

/* Delete a group's cursors, leases and retries.  An unknown group is
 * EX_NOINPUT. */
int mq_group_delete(struct mq *mq, const char *group, struct mq_error *e);

/* Move a group's dead letters back to the ends of their original queues, where
 * only this group sees them.  Members may be running.  Sets *moved to the
 * number moved, even on failure. */
int mq_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e);

/* Maintenance.  These calls report what they find to the observer. */

struct mq_gc_options {
	/* Retention for topics that do not set their own. */
	struct mq_settings fallbacks;
	int64_t pack_after_us; /* pack segments of this age; or MQ_NEVER */
	bool dry_run;
};

struct mq_gc_topic {
	char name[MQ_NAME_MAX + 1];
	uint64_t messages; /* how many expired */
	uint64_t bytes;
};

/* What mq_gc did, or in a dry run would do.  The caller frees topics. */
struct mq_gc_report {
	struct mq_buf topics; /* struct mq_gc_topic */
	uint64_t segments;    /* how many were packed */
	uint64_t bytes_before, bytes_after;
};

/* Expire the messages that the topics' retention settings no longer keep, and
 * reclaim their disk space. */
int mq_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e);

/* Verify the log and the files derived from it, or repair them.  Returns 1 if
 * damage remains, otherwise 0. */
int mq_check(struct mq *mq, bool repair, struct mq_error *e);

/* Call emit with a line of text for each frame of the log.  Returns 1 if it had
 * to skip damage, otherwise 0. */
typedef int mq_line_fn(void *arg, struct mq_bytes line, struct mq_error *);
int mq_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e);

/* Bring the derived files up to date, or rebuild them from the log, and flush
 * them. */
int mq_index(struct mq *mq, bool rebuild, struct mq_error *e);

/* Keep the key index up to date, and release delayed messages when they are
 * due.  Returns only on failure.  The process can be killed at any moment
 * without losing anything. */
int mq_index_follow(struct mq *mq, struct mq_error *e);

#endif
