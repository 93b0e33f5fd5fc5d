/* The interface that programs use; mq_replica.h adds replication.
 *
 * Nothing here depends on the store being local: handles are opaque, work goes
 * a batch at a time, and no caller's code runs while a lock is held, but for
 * the observer.  Functions return -1 and fill the error on failure.  A handle,
 * and all that is opened from it, is for one thread at a time.
 *
 * In a cluster, a broker group that is down is EX_TEMPFAIL with the code
 * EHOSTDOWN.  A listing that fails so has been filled from the others. */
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

/* The store. */

struct mq_options {
	const char *store;
	bool create;
	int64_t timeout_us; /* for a process that is in the way and frozen */
	struct mq_observer observer;

	/* A remote store is waited for, up to the timeout, whenever it is lost.
	 * With this, also if it is not there to begin with. */
	bool patient;

	/* A cluster's broker group that is down gets one try, even if there is
	 * no other.  It is for figures, which should not wait for a failover.
	 */
	bool hasty;
};

/* A store that does not exist yet fails with the code ENOENT. */
int mq_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e);

/* When writes made with MQ_FLUSH_ASYNC need mq_flush, on the steady clock;
 * MQ_NEVER if there are none.  A program must not sleep past it. */
int64_t mq_flush_due(const struct mq *mq);
int mq_flush(struct mq *mq, struct mq_error *e);

/* Flushes what is due, and frees the handle even if that fails. */
int mq_close(struct mq *mq, struct mq_error *e);

/* Topics. */

enum mq_change {
	MQ_TOPIC_CREATE,
	MQ_TOPIC_SET,
	MQ_TOPIC_DELETE
};

/* The name "" sets the store's defaults.  In a cluster, a change of brokers or
 * queues waits up to the timeout for groups to consume what moves. */
int mq_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e);

/* Every value is filled in; given tells which are the topic's own.  In a
 * cluster, the placement of a topic without brokers has only self: its home. */
int mq_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e);

/* Sorted names, a NUL after each; walk them with mq_names_next. */
int mq_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e);

/* Producing.  A message is acknowledged once it is in the log and in those of
 * so many replicas and, with MQ_FLUSH_SYNC, on their disks.  After a failure,
 * no later one is acknowledged. */

#define MQ_ANY_QUEUE UINT32_MAX

struct mq_producer_options {
	const char *topic;
	uint32_t queue;
	enum mq_flush flush; /* the topic's is a floor */
	bool compress;
	bool keep_ids;

	/* A message is held back until both times have come, and until the
	 * transaction, if there is one, is committed. */
	int64_t delay_us;
	int64_t at_us;
	const char *transaction;

	/* Nothing is stored before mq_producer_commit.  It excludes keep_ids
	 * and holding back, and unique ids are kept but not compared. */
	bool atomic;

	uint32_t replicas; /* the topic's is a floor */

	/* For an atomic one: the topic or glob that its consumer reads.  A new
	 * topic gets its queues and retention, and in a cluster is created on
	 * its broker group. */
	const char *beside;

	/* With keep_ids, unless it is NULL: the producer adds a bool for each
	 * message that it acknowledges, true if the message was dropped as a
	 * duplicate.  The caller empties the buffer and frees it. */
	struct mq_buf *dropped;

	/* Messages without keys all go to keyless_queue, modulo the number of
	 * queues, and are not spread.  Keys still choose their own queues. */
	bool has_keyless_queue;
	uint32_t keyless_queue;
};

struct mq_producer_status {
	uint64_t acknowledged;
	uint64_t duplicates; /* of those, dropped for their unique ids */
	uint64_t uncertain;  /* written since, but not as durably as asked */
	uint64_t pending;    /* sent, and not yet acknowledged or committed */
	size_t max_message;
	size_t batch_bytes; /* worth gathering, if it is there to be read */
	uint32_t queues;
	uint64_t placement; /* its version; 0 for a topic without brokers */
};

/* Creates the topic if need be, and if the store allows. */
int mq_producer_open(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **opened, struct mq_error *e);

/* Take up changes to the topic's settings, as sending does.  For use before
 * refusing a message on the strength of the status. */
int mq_producer_refresh(struct mq_producer *producer, struct mq_error *e);

/* Add a message to the batch, which is sent if that fills it.  Only
 * mq_producer_send is sure to wait for the acknowledgements.  A message that is
 * refused, with EX_DATAERR, is refused after those before it are sent. */
int mq_produce(struct mq_producer *producer, const struct mq_message *message,
    struct mq_error *e);
int mq_producer_send(struct mq_producer *producer, struct mq_error *e);

/* Send lines, each ended by the delimiter: a newline or NUL.  All have the
 * key, tag and headers of shared.  This is the fast way: nothing is copied. */
int mq_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e);

/* The input has come to a clean end: send the rest.  A transaction can be
 * committed only if each of its producers has said so.  A producer whose
 * transaction has been decided fails with the code ECANCELED; and the code is
 * EINPROGRESS if it is not known whether it was sealed. */
int mq_producer_seal(struct mq_producer *producer, struct mq_error *e);

/* For an atomic producer: store all that it has been given since the last call
 * and commit the consumer, of the same store, as one step. */
int mq_producer_commit(struct mq_producer *producer,
    struct mq_consumer *consumer, struct mq_error *e);

/* With keep_ids, the ids acknowledged since the last call, in the order
 * produced; a duplicate has its original's.  They are good until the producer
 * is next used. */
size_t mq_producer_take_ids(struct mq_producer *producer,
    const struct mq_id **ids);

const struct mq_producer_status *mq_producer_status(const struct mq_producer
	*producer);

/* Messages that were not sent are dropped. */
void mq_producer_close(struct mq_producer *producer);

/* Transactions. */

struct mq_transaction {
	char name[MQ_NAME_MAX + 1];
	int64_t opened_us;
	uint64_t messages;
	uint64_t unsealed; /* producers that are still at work, or failed */
};

/* Oldest first; for qsort. */
int mq_transaction_order(const void *left, const void *right);

/* Fills open, which the caller frees, with the undecided ones, in that order.
 */
int mq_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e);

/* Commit or abort, and flush.  To repeat a decision is no error.  An unknown
 * name is EX_NOINPUT; one unsealed or decided otherwise, EX_DATAERR. */
int mq_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e);

/* Consuming.  Messages come in the order they were stored. */

enum mq_start {
	MQ_START_OLDEST,
	MQ_START_LAST,	 /* count messages before the end, in all */
	MQ_START_OFFSET, /* at the offset count */
	MQ_START_TIME
};

struct mq_filter {
	struct mq_bytes key;
	struct mq_bytes tags;	 /* any of these, each a packed string */
	struct mq_bytes headers; /* all of these, packed by mq_header_add */
};

/* A group's filter is stored with its cursors, and may have so many bytes.  A
 * member with another gets EX_CONFIG until a seek has cleared it. */
#define MQ_GROUP_FILTER_MAX 4000

/* How the members of a group divide its work.  Those that are running must
 * agree on this and on the filter; a newcomer that does not gets EX_CONFIG. */
enum mq_way {
	MQ_BY_QUEUE, /* with mq_fetch and mq_commit */
	MQ_BY_LEASE, /* with mq_take_jobs and mq_settle */
	MQ_IN_ORDER  /* the same, but a queue has one message out at a time */
};

/* What it points to must outlive the consumer. */
struct mq_consumer_options {
	const char *const *topics; /* names or globs */
	size_t topic_count;
	uint32_t queue;
	struct mq_filter filter;

	enum mq_start start; /* for a group, only if it has no cursor */
	uint64_t count;
	int64_t since_us;
	int64_t until_us; /* inclusive, or MQ_NEVER */
	bool follow; /* otherwise the end is where it stands at the start */

	const char *group; /* NULL for none */
	bool peek; /* start at its cursors, but own and commit nothing */
	enum mq_flush flush; /* of commits; the topic's is a floor */
	int cancel_fd;	     /* ends a wait while it is readable; or -1 */

	enum mq_way way;
	int64_t stuck_us; /* see mq_alive; 0 for the default; at least 1s */
	int64_t lease_us;
	uint32_t attempts; /* after so many, a message is a dead letter */
	bool drain; /* without follow: end only with no lease or retry left */

	/* A batch has no messages, but names the frame that has them.  The
	 * filter has been applied only to whole frames. */
	bool by_reference;

	/* For a follower of a cluster: a commit or a settlement for a broker
	 * group that is down returns at once, and is made when that is back. If
	 * one never is, mq_close fails. */
	bool defers;

	/* For one that does not commit: NULL, or struct mq_bookmark.  In a
	 * store that has one it skips what was read, and starts neither by
	 * count nor by time.  MQ_START_LAST adds one for where it starts in
	 * each store. */
	struct mq_buf *bookmarks;
	uint32_t bookmark_store; /* the library's own */

	/* For one without a group, unless it is NULL: the consumer adds the
	 * number of messages that expired before it reached them, and goes on.
	 * Opening adds those that expired after the bookmarks. */
	uint64_t *missed;
};

static inline bool
mq_options_commit(const struct mq_consumer_options *options)
{
	return options->group != NULL && !options->peek;
}

/* Consecutive offsets of one queue, of which the filter may pass any or none.
 * It is good until the next fetch. */
struct mq_batch {
	uint32_t source; /* names the queue to mq_done */
	uint64_t first_offset;
	uint64_t next_offset;
	/* If present, these are all of its bodies, each ended by the delimiter,
	 * and mq_next need not be called. */
	struct mq_bytes lines;
	uint8_t delimiter;
	struct mq_reference frame;   /* with by_reference */
	int64_t time_us;	     /* when it was stored; not set remotely */
	struct mq_bookmark bookmark; /* just before it, if they are asked for */
};

/* What opening checks of each name or glob, for use before there is a store. */
int mq_topic_pattern_check(const char *pattern, struct mq_error *e);

int mq_consumer_open(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_consumer **opened, struct mq_error *e);

/* Returns 1 with a batch, or 0 when there is no more for now. */
int mq_fetch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e);

/* Returns 1 with the batch's next message, or 0 after its last. */
int mq_next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e);

/* What it means that a fetch found nothing. */
enum mq_supply {
	MQ_MORE, /* it has stopped to let the caller breathe; no wait is long */
	MQ_CAUGHT_UP,
	MQ_FINISHED /* none will ever find anything */
};

enum mq_supply mq_consumer_supply(const struct mq_consumer *consumer);

static inline bool
mq_consumer_finished(const struct mq_consumer *consumer)
{
	return mq_consumer_supply(consumer) == MQ_FINISHED;
}

/* After a fetch found nothing, sleep until another might, or until the steady
 * deadline.  Returns 1 if cancel_fd ended it, otherwise 0. */
int mq_wait(struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e);

/* Note that all before the offset is done; and store what has been noted as
 * the group's cursors. */
void mq_done(struct mq_consumer *consumer, uint32_t source, uint64_t offset);
int mq_commit(struct mq_consumer *consumer, struct mq_error *e);

/* Show the other members that work goes on; it is cheap.  One that does not for
 * its stuck_us, while another waits, loses its queues.  If it had fetched from
 * them more than it committed, every fetch and commit from then on fails with
 * EX_TEMPFAIL and the code ESTALE. */
void mq_alive(struct mq_consumer *consumer);

/* Gives up the group's queues.  It does not commit. */
void mq_consumer_close(struct mq_consumer *consumer);

/* Leases.  A take stands in for a fetch, also to mq_wait and
 * mq_consumer_supply. */

struct mq_job {
	struct mq_message message;
	struct mq_lease lease;
};

/* Lease messages and return how many, which may be fewer than there are.  While
 * any is due for another attempt, only such are given, up to max_again;
 * otherwise up to max_new.  The jobs are good until the next take, and copies
 * of their leases for as long as the consumer. */
int mq_take_jobs(struct mq_consumer *consumer, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e);

/* How many messages its takes have found out of attempts, and made dead. */
uint64_t mq_consumer_buried(const struct mq_consumer *consumer);

enum mq_verdict {
	MQ_ACK,
	MQ_RETRY,  /* after delay_us; but dead if that was its last attempt */
	MQ_DEAD,   /* at once */
	MQ_RETURN, /* it was not tried, so the attempt does not count */
	MQ_EXTEND  /* the lease now ends in delay_us */
};

enum mq_result {
	MQ_SETTLED,
	MQ_BURIED, /* it is now a dead letter */
	MQ_STALE   /* the lease is no longer held, and nothing was done */
};

struct mq_outcome {
	struct mq_lease lease;
	enum mq_verdict verdict;
	int64_t delay_us;
	const char *error; /* for the dead letter: UTF-8 */

	/* Stale once it has run out, not only once taken again.  Without this,
	 * MQ_EXTEND is a renewal, which never shortens the lease. */
	bool punctual;

	enum mq_result result; /* filled in */
};

/* Store the outcomes, in order.  It is quickest with neighbouring messages side
 * by side.  The topics' flush settings are floors. */
int mq_settle(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e);

/* Finding messages by key or by id. */

/* What it points to must outlive the query. */
struct mq_query_options {
	struct mq_bytes key;	    /* absent for a query by id */
	const char *topic;	    /* a name or a glob; NULL for all */
	int64_t since_us, until_us; /* inclusive */
};

/* A query sees the log as it stands now.  One by key brings the key index up to
 * date if it can, and is right whether or not. */
int mq_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e);

/* Each returns 1 with a live message, good until the next call, or 0.  The
 * first gives those with the key, in the order they were stored. */
int mq_query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e);
int mq_query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e);

void mq_query_close(struct mq_query *query);

/* Surveys.  They need no right to write, and take a lock only to release what
 * is due, so the figures of two queues may be of slightly different moments. */

#define MQ_RECENT_US (60 * MQ_SECOND)
#define MQ_NO_CURSOR UINT64_MAX

struct mq_survey_options {
	const char *const *topics; /* names or globs; none for all */
	size_t topic_count;
	bool may_be_missing; /* otherwise each of them must match */
	const char *group;   /* this one's lags and no topics; NULL for all */
	bool by_queue;	     /* a lag for each queue, not for each topic */
};

/* Expired messages count only in appended. */
struct mq_topic_figures {
	const char *name;
	uint32_t queues;
	uint64_t messages;
	uint64_t bytes; /* of their frames, before any packing */
	uint64_t appended;
	uint64_t delayed;	      /* not yet due, and in no queue */
	uint64_t recent;	      /* stored within MQ_RECENT_US */
	int64_t oldest_us, newest_us; /* MQ_NEVER if it is empty */
};

/* A group's place in a queue, or summed over a topic's queues. */
struct mq_lag {
	const char *group, *topic;
	uint32_t queue;	 /* MQ_ANY_QUEUE in a sum */
	uint64_t cursor; /* MQ_NO_CURSOR in a sum, or if it has none */
	uint64_t end;
	uint64_t messages; /* that are unread and have not expired */
	int64_t age_us;	   /* of the oldest of them */
	/* Of a topic, with any that stand by; of a queue, 1 if it is held. */
	uint32_t members;
	uint64_t leases;  /* of the messages, those that are out now */
	uint64_t retries; /* and those that wait for another attempt */
	uint64_t dead;	  /* letters of the whole group: the same in each lag */

	uint64_t generation; /* of the topic */

	/* The stored filter as options of mq-tail, shortened to fit; or "". */
	char filter[128];
};

/* All zeros to begin.  It may be filled again, and owns the names. */
struct mq_survey {
	int64_t time_us;
	struct mq_buf topics; /* struct mq_topic_figures, by name */
	struct mq_buf lags;   /* struct mq_lag, in mq_lag_order */
	struct mq_buf topic_names, group_names;
};

int mq_survey(struct mq *mq, const struct mq_survey_options *options,
    struct mq_survey *survey, struct mq_error *e);
void mq_survey_free(struct mq_survey *survey);

/* By name; and by group, topic and queue.  They are for qsort and bsearch. */
int mq_topic_order(const void *left, const void *right);
int mq_lag_order(const void *left, const void *right);

struct mq_space {
	uint64_t used_bytes; /* by the store's files, on the disk */
	uint64_t free_bytes; /* on its file system, to any user */
};

int mq_space(struct mq *mq, struct mq_space *space, struct mq_error *e);

/* Fills figures, which the caller frees, with a struct mq_request_figures for
 * each kind that has been served. */
int mq_requests(struct mq *mq, struct mq_buf *figures, struct mq_error *e);

/* One mq-serve of a broker group, as the name servers last heard it. */
struct mq_broker_node {
	char address[MQ_LOCATION_SIZE];
	bool primary, silent;
	uint64_t term, epoch, end;
};

struct mq_broker {
	char name[MQ_NAME_MAX + 1];
	struct mq_buf nodes; /* struct mq_broker_node */
	bool up;
	struct mq_description primary; /* with its replicas, if it is up */
};

/* Fills brokers, all zeros to begin, with a cluster's broker groups by name,
 * whether up or down.  Any other store has none. */
int mq_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e);
void mq_brokers_free(struct mq_buf *brokers);

/* Groups.  A group exists while it has cursors.  A change is flushed, and is
 * refused with EX_TEMPFAIL while a member could overwrite it. */

enum mq_seek_to {
	MQ_SEEK_EARLIEST,
	MQ_SEEK_LATEST,
	MQ_SEEK_OFFSET,
	MQ_SEEK_TIME,	/* the first message stored at or after it */
	MQ_SEEK_CURRENT /* where it is, so that only the filter is cleared */
};

struct mq_seek_options {
	const char *group, *topic;
	uint32_t queue; /* or MQ_ANY_QUEUE for all */
	enum mq_seek_to to;
	uint64_t offset;
	int64_t time_us;
	bool dry_run;
};

struct mq_move {
	uint32_t queue;
	uint64_t from; /* or MQ_NO_CURSOR */
	uint64_t to, end;
};

/* Creates the group if need be, and clears its filter in those queues.  Fills
 * moves, which the caller frees, with a struct mq_move for each queue. */
int mq_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e);

int mq_group_delete(struct mq *mq, const char *group, struct mq_error *e);

/* Move the group's dead letters back to the ends of their queues, where only it
 * sees them.  Members may be running.  Sets *moved even on failure. */
int mq_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e);

/* Upkeep.  Findings go to the observer. */

struct mq_gc_options {
	struct mq_settings stand_ins; /* for topics without their own */
	int64_t pack_after_us;	      /* or MQ_NEVER */
	bool dry_run;
};

struct mq_gc_topic {
	char name[MQ_NAME_MAX + 1];
	uint64_t messages; /* that expired */
	uint64_t bytes;
};

/* All zeros to begin; the caller frees topics. */
struct mq_gc_report {
	struct mq_buf topics; /* struct mq_gc_topic */
	uint64_t segments;    /* that were packed */
	uint64_t bytes_before, bytes_after;
};

/* Expire what the topics' settings no longer keep, and reclaim its space. */
int mq_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e);

/* Verify the log and the derived files.  Returns 1 if damage is left. */
int mq_check(struct mq *mq, bool repair, struct mq_error *e);

/* Describe each frame in a line.  Returns 1 if it stepped over damage. */
typedef int mq_line_fn(void *arg, struct mq_bytes line, struct mq_error *);
int mq_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e);

/* Bring the derived files up to date, or make them all again, and flush them.
 */
int mq_index(struct mq *mq, bool rebuild, struct mq_error *e);

/* Keep the key index up to date, and release delayed messages when due.  It
 * returns only on failure; nothing is lost by ending the process at any moment.
 */
int mq_index_follow(struct mq *mq, struct mq_error *e);

#endif
