/*
 * The state that all clients share.
 *
 * The fan-out (fanout.c) reads the subscribed topics once for everybody, and
 * queues each message for its sessions.  A session that is disconnected, or
 * whose queue is full, falls "behind": it later reads what it missed from the
 * log by itself (backlog.c).  Persistent sessions, retained messages and wills
 * are records (records.c) in a topic called the state log (state_log.c).
 *
 * All of this belongs to the loop's thread.  A task uses only its own struct
 * and the functions that take a struct mq.
 */
#ifndef MQ_MQTT_SERVER_H
#define MQ_MQTT_SERVER_H

#include <pthread.h>

#include "server/core/reader.h"
#include "server/core/request.h"
#include "server/core/task.h"
#include "session.h"
#include "waiter.h"

#define RETRY_US (500 * MQ_MS)

/* A glob that matches no topic which clients can use. */
#define NO_TOPIC STATE_LOG_PREFIX ":*"

/* A read of some topics, from these positions to the present end. */
struct scan {
	struct mq_map topics; /* bare entries; may include ANY_TOPIC */
	struct mq_buf positions;
	int64_t since_us; /* for a broker group that has no position */
	bool failed;	  /* for lack of memory */
};

struct fanout {
	/* Every message before these positions, in a subscribed topic, has been
	 * offered to its sessions. */
	struct mq_buf positions;
	int64_t positions_us;

	struct mq_map topics; /* those subscribed to, and those being read */
	struct mq_reader *reader;
	bool is_open, reads_all;
	bool needs_all; /* the store refuses to read some topic by name */
	struct mq_timer next_turn, restart;
	struct waiters waiters;

	struct mq_batch batch;
	bool in_batch;

	/* Since its last turn: when clients last published, and how much. */
	int64_t published_us;
	size_t batches, packets;

	/* Between two readers, the task finds how far the positions can move
	 * without passing a message. */
	struct mq_task task;
	struct scan scan;
	struct mq_buf unread;
	bool skipping;
};

#define RECORD_OVERHEAD 64 /* about what a record takes in the log */

struct state_log {
	char topic[MQ_NAME_MAX + 1];

	/* The records and the waiters of the next write, and of the one in
	 * progress. */
	struct state_write {
		struct mq_buf records;
		struct waiters waiters;
		bool sync;
	} writes[2], *next, *current;
	struct mq_buf messages;
	struct mq_request request;
	struct mq_channel channel;
	struct mq_timer timer;
	bool unflushed;

	uint64_t failures, repaired; /* unequal while a record may be missing */
	struct mq_error failure;

	/* The bytes written since the last copy began, and that copy's size. */
	uint64_t bytes, copy_bytes;
	uint64_t queued_bytes; /* since the start */
};

/* The gateway's membership of the state log's group.  It keeps out a second
 * gateway with the same name, and its cursor marks the last complete copy. */
struct claim {
	struct mq_options store;
	const char *topics[1];
	uint64_t token;
	struct mq_consumer_options options;
	struct mq *mq;
	struct mq_consumer *member;
	uint64_t passed; /* the offset that the member has reached */
	bool taken;	 /* by another gateway */
};

/* What a new handle on the store must find.  Any thread may open one. */
struct store_check {
	pthread_mutex_t lock;
	_Atomic bool has_id; /* false for a cluster */
	struct mq_id id;
	struct mq_buf seen; /* the furthest positions that are in use */
};

struct mqtt_server {
	struct mq_server *core;
	const char *name;
	uint64_t max_packet, max_retained, max_memory;

	struct mq_map sessions, shares, retained, wills;
	struct mq_map large; /* large messages from the log, by id */
	struct sessions lists[SESSION_LISTS];
	size_t session_count, retained_bytes, backlog_reads;
	struct level root;
	size_t kept, cached, unshared, reserved, overdrawn; /* see memory.c */

	TAILQ_HEAD(, mqtt_client) woken; /* these may have something to send */
	struct mq_timer deliver_timer;
	struct batch *spare_batch;
	struct mq_buf scratch;

	struct fanout fanout;
	struct state_log state_log;
	struct claim claim;
	struct store_check check;
	struct save_round *round;
	struct mq_map holds;

	bool stopping;
	bool abandoned; /* the name or the store is lost, so write no more */
};

/* Will the store refuse the same message again? */
static inline bool
is_refusal(const struct mq_error *e)
{
	return e->status == EX_DATAERR || e->status == EX_NOINPUT ||
	    e->status == EX_NOPERM || e->status == EX_USAGE;
}

/* memory.c.  Count bytes that must be kept, or that the log has too.  A
 * negative number releases them. */
void memory_keep(struct mqtt_server *s, ssize_t bytes);
void memory_cache(struct mqtt_server *s, ssize_t bytes);

/* Fail with MQTT_OVER_QUOTA unless so much more may be kept.  What is lasting
 * stays after its client has gone, and has a lower limit. */
int memory_admit(struct mqtt_server *s, size_t bytes, bool lasting,
    struct mq_error *e);

/* How many messages a client with this window may have in flight now. */
size_t memory_window(const struct mqtt_server *s, size_t window);

/* Evict sessions' messages until the rest fit. */
void memory_trim(struct mqtt_server *s);

/* log_read.c.  Call take for each batch until it returns nonzero, and return
 * that, or 0 at the end. */
typedef int batch_fn(void *arg, struct mq_consumer *consumer,
    const struct mq_batch *batch, struct mq_error *e);
int log_read(struct mq *mq, const struct mq_consumer_options *options,
    batch_fn *take, void *arg, struct mq_error *e);
int scan_run(struct scan *scan, struct mq *mq, batch_fn *take, void *arg,
    struct mq_error *e);
void scan_add(struct scan *scan, const char *topic);
void scan_free(struct scan *scan);

/* Open a consumer of the topic at the positions, which fails with EX_CONFIG
 * unless they are in the log.  Empty positions are set to the log's end. */
int log_probe(struct mq *mq, const char *topic, struct mq_buf *positions,
    struct mq_error *e);

/* fanout.c */
void fanout_start(struct mqtt_server *s);
void fanout_stop(struct mqtt_server *s);

/* Count a subscription to a topic, and return a copy of its name that lasts
 * until fanout_remove, or NULL.  Once the fan-out has started, fanout_reads
 * must be true, or this must be called from the callback of fanout_await. */
const char *fanout_add(struct mqtt_server *s, const char *topic);
void fanout_remove(struct mqtt_server *s, const char *topic);
bool fanout_reads(struct mqtt_server *s, const char *topic);
void fanout_await(struct mqtt_server *s, struct waiter *w, waiter_fn *done);

/* A client has sent a batch with messages, of so many packets. */
void fanout_expect(struct mqtt_server *s, size_t packets);

/* The log has lost its end, so forget all positions and go on by time. */
void fanout_rewind(struct mqtt_server *s, const struct mq_error *why);

/* deliver.c.  Send what is queued for the clients that have been woken. */
void deliver_all(struct mq_timer *deliver_timer);

/* retained.c.  A message with an empty body clears the name's retained message.
 * With save, retained_set fails if there is no room. */
struct retained {
	struct mq_map_entry entry;
	struct message *message;
};

int retained_set(struct message *message, bool save, struct mq_error *e);
void retained_drop(struct retained *r, bool save);

/* Undo retained_set by restoring the replaced message, which may be NULL.  Does
 * nothing if a newer message has been retained since. */
void retained_undo(const struct message *message, struct message *replaced);

/* Fill found with the struct message * that match the filter, and return how
 * many were examined. */
size_t retained_find(struct mqtt_server *s, struct mq_bytes filter,
    struct mq_buf *found);

/* state_log.c.  Queue a record, whose key is the kind followed by the name.
 * Records are stored in the order queued.  This frees the value; an empty one
 * deletes the key. */
void state_log_init(struct mqtt_server *s);
void state_log_put(struct mqtt_server *s, char kind, struct mq_bytes name,
    struct mq_buf *value);

/* Call done, perhaps at once, when every queued record is in the log, and with
 * sync as durable as --flush asks.  It fails while a record may be missing. */
void state_log_await(struct mqtt_server *s, struct waiter *w, bool sync,
    waiter_fn *done);

/* Record that the log may have lost records, so that a full copy is needed. */
void state_log_invalidate(struct mqtt_server *s, const struct mq_error *why);

/* claim.c.  All of these block.  claim_open claims the name, again if need be,
 * and claim_close must follow even if it fails. */
void claim_init(struct claim *c, const struct mq_options *store,
    const char *topic);
int claim_open(struct claim *c, struct mq_error *e);
void claim_close(struct claim *c);

/* Fetch as the member, which shows that it still is one.  With to_end, pass
 * every record written so far, so that a commit lets them expire. */
int claim_renew(struct claim *c, bool to_end, struct mq_error *e);

/* store_check.c.  The check for struct mq_options.  It fails with the code
 * MQ_REPLACED for another store, and with MQ_START_OVER for a log that lacks
 * the positions seen. */
int store_check(void *server, struct mq *mq, struct mq_error *e);
int store_check_start(struct mqtt_server *s, struct mq *mq, struct mq_error *e);
int store_check_fail(const struct mqtt_server *s, int code, struct mq_error *e);

/* Check only the positions seen.  With advance, add the log's end to them. */
int store_check_positions(struct mqtt_server *s, struct mq *mq, bool advance,
    struct mq_error *e);

/* Add to the positions seen, or forget them all if positions is NULL. */
void store_check_note(struct mqtt_server *s, const struct mq_buf *positions);

/* records.c.  Each save function queues records for the state log. */
void save_session(struct mqtt_session *session);
void save_progress(struct mqtt_session *session);
void save_end(struct mqtt_session *session);
void save_retained(struct mqtt_server *s, struct mq_bytes name,
    const struct message *message);
void save_will(const struct will *w, bool live);

/* Save the live item that follows the key in *place, which starts empty, and
 * update that.  Returns false if there is none. */
bool save_next(struct mqtt_server *s, struct mq_buf *place);

/* Read the state log through the claim's handle. */
int restore_all(struct mqtt_server *s, struct mq_error *e);

/* retention_hold.c.  holds_find loads the existing holds, holds_plan works out
 * where they should be, and holds_move moves them there. */
int holds_find(struct mqtt_server *s, struct mq *mq, struct mq_error *e);
int holds_plan(struct mqtt_server *s, struct mq_error *e);
int holds_move(struct mqtt_server *s, struct mq *mq, struct mq_error *e);
bool holds_cover(struct mqtt_server *s, const char *topic);

/* save_round.c.  Have a round of saving begin within half a second; or begin
 * one now, and call done after it. */
int round_start(struct mqtt_server *s, struct mq_error *e);
void round_soon(struct mqtt_server *s);
void round_await(struct mqtt_server *s, struct waiter *w, waiter_fn *done);

/* A record has been queued. */
void round_note_write(struct mqtt_server *s);

/* Is the topic known to have a retention hold? */
bool round_has_held(struct mqtt_server *s, const char *topic);

/* A read has failed, so check the claim and the store. */
void round_check_store(struct mqtt_server *s, const struct mq_error *why);

/* Save for the last time. */
void round_stop(struct mqtt_server *s);

#endif
