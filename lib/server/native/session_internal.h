/* What the parts of a session share.
 *
 *   session.c     takes the client's requests, and waits and pings for them
 *   dispatch.c    starts and ends each request, with its quota and statistics
 *   hello.c       logs the client in, and checks its rights
 *   blocking.c    runs the requests that block, in tasks
 *   unflushed.c   keeps track of the writes that await their flush
 *   handles.c     keeps the client's producers, consumers and queries
 *   wait_queue.c  wakes a group's waiting workers one at a time
 *   serve_*.c     carry the requests out
 *
 * A session has one request in progress, called its call, and its input is
 * paused meanwhile.  A call is a chain of steps.  A step that has to wait names
 * the next one and returns MQ_PENDING.  While a step runs in a task, the call,
 * the handles, s->mq and s->reply belong to that task's thread. */
#ifndef MQ_SERVER_NATIVE_SESSION_INTERNAL_H
#define MQ_SERVER_NATIVE_SESSION_INTERNAL_H

#include "broker/broker.h"
#include "server/core/request.h"
#include "server/core/task.h"
#include "server/native/framing.h"
#include "server/native/session.h"
#include "store/request_stats.h"

#define MQ_PENDING (-2)

struct mq_session;

/* Start a request, whose fields the codec decodes.  Returns the value for its
 * END, -1 or MQ_PENDING. */
typedef int mq_serve_fn(struct mq_session *, struct mq_codec *,
    struct mq_error *);

/* Continue a request.  rc is the result of what it waited for, and if that is
 * -1 then *e has the error.  Returns as above. */
typedef int mq_step_fn(struct mq_session *, int rc, struct mq_error *e);

/* The store that sessions were opened on.  The handle only identifies it and
 * gives access to its directory, and never has a view. */
struct mq_served_store {
	struct mq *mq;
	struct mq_request_counters counters;
	size_t references;
};

/* A producer, consumer or query, under a number that the client chose.  At most
 * one of the three pointers is set. */
struct mq_handle {
	struct mq_producer *producer;
	struct mq_consumer *consumer;
	struct mq_query *query;

	/* Memory that its options point into. */
	struct mq_buf request, topics, bookmarks;

	size_t memory; /* an estimate of what else it holds */

	/* The rest is for a consumer. */
	struct mq_buf notices; /* lines not yet sent, each ended by a NUL */
	struct mq_wait_queue *wait_queue;

	/* What PLACE packets have told the client so far: how many queues, and
	 * which state to resume from. */
	size_t queues_told;
	struct mq_resumption told;
};

/* What a call is waiting for. */
enum mq_awaited {
	MQ_AWAITS_NOTHING,
	MQ_AWAITS_LOGIN,
	MQ_AWAITS_OPERATION,
	MQ_AWAITS_TASK,
	MQ_AWAITS_ROOM,
	MQ_AWAITS_TIME
};

struct mq_call {
	uint8_t type; /* 0 between calls */
	struct mq_codec fields;
	struct mq_shared *input; /* holds the fields, if they are large */

	enum mq_awaited awaited;
	mq_step_fn *next;
	int64_t wake_us; /* for MQ_AWAITS_TIME */

	/* The call is a long poll, since this time; or 0.  It sends no pings,
	 * and more input ends it. */
	int64_t polling_us;

	/* The request statistics leave out the time spent waiting for
	 * messages. */
	int64_t start_us, waited_us;
	size_t notices; /* how many have been sent */
	size_t memory;	/* from mq_handles_await_memory */

	/* For the steps. */
	struct mq_handle *handle;
	struct mq_append append;
	int64_t deadline_us;
	uint64_t budget, spent;
	uint64_t dead_lettered;	      /* before a TAKE */
	struct mq_producer *producer; /* of a STEP */
	uint64_t acknowledged;	      /* its count before that */
	int value;
	void *state; /* from malloc, and freed when the call ends */
};

enum mq_task_kind {
	MQ_SHORT_TASK,
	MQ_WRITING_TASK, /* it may wait for the lock or for replicas */
	MQ_LENGTHY_TASK	 /* it may take minutes */
};

/* The session's work in the core's pool; see blocking.c. */
struct mq_blocking {
	struct mq_task task;
	bool running;
	bool awaits_thread; /* it is among the service's writers */
	bool queued; /* a call's task waits for one that flushes or closes */

	mq_serve_fn *serve;
	enum mq_task_kind kind;
	int value;
	struct mq_buf output; /* whole packets, to be sent afterwards */
	int64_t progress_us;

	/* The state of s->mq after the last task, for the loop's thread. */
	bool is_open, replicates;
	int64_t flush_due_us, close_due_us;
};

struct mq_session {
	struct mq_connection *connection;
	struct mq_server *server;
	const struct mq_server_config *config;
	struct mq_service *service;

	/* Set by the hello. */
	struct mq_served_store *store;
	struct mq_id store_id; /* the id that the client was told */
	struct mq_rights_check rights;
	int64_t timeout_us;
	bool greeted;

	struct mq_call call;
	struct mq_request request;
	struct mq_channel channel; /* binds the writes to one store */
	struct mq_blocking blocking;
	struct mq_buf handles; /* a struct mq_handle * for each number */
	struct mq_buf reply;   /* the fields of the packet being encoded */
	struct mq_buf items;   /* the messages or outcomes of the call */
	struct mq_unpacker unpacker;
	TAILQ_ENTRY(mq_session)
	link; /* in a wait queue, or among the writers */

	/* A handle for the requests that block.  It is opened when one comes,
	 * and closed when nothing has needed it for a second. */
	struct mq *mq;
	int cancel_fd; /* an eventfd that ends a PULL's wait, or -1 */

	/* The last write that was acknowledged before its flush; and why such a
	 * write was lost, or NULL. */
	struct mq_frame_marker unflushed, next_unflushed;
	struct mq_error *loss;

	/* Bytes of requests, with what decompressing them has added; and how
	 * many bytes in both directions the quota has been charged. */
	uint64_t received, charged;

	struct mq_timer timer;
	int64_t ping_us;    /* when the call is next due for a ping */
	int64_t idle_us;    /* when the last call ended */
	int64_t silence_us; /* how long the client may be idle, or MQ_NEVER */
	bool has_buffers;   /* that an idle session should not keep */

	bool more_input; /* the client has sent more than the call */
	bool input_ended, stopping, closed;
	bool ending;   /* end the session after this reply */
	bool reported; /* the client has been told why it ends */

	uint8_t small_fields[256];
};

/* These run in the loop's thread. */
mq_serve_fn mq_serve_hello, mq_serve_alive, mq_serve_flush, mq_serve_close;
mq_serve_fn mq_serve_append, mq_serve_step, mq_serve_decide, mq_serve_perform;
mq_serve_fn mq_serve_consumer, mq_serve_fetch, mq_serve_commit, mq_serve_take,
    mq_serve_wait, mq_serve_settle, mq_serve_pull;

/* These run in a task. */
mq_serve_fn mq_serve_producer, mq_serve_status, mq_serve_seal;
mq_serve_fn mq_serve_query, mq_serve_matches, mq_serve_lookup;
mq_serve_fn mq_serve_topics, mq_serve_settings, mq_serve_change,
    mq_serve_survey, mq_serve_space, mq_serve_requests, mq_serve_seek,
    mq_serve_ungroup, mq_serve_redrive, mq_serve_redrive_to,
    mq_serve_transactions, mq_serve_gc, mq_serve_check, mq_serve_dump,
    mq_serve_index;
mq_serve_fn mq_serve_describe, mq_serve_promote, mq_serve_forget, mq_serve_ship,
    mq_serve_mirror, mq_serve_apply, mq_serve_holding, mq_serve_frames;

/* session.c */

/* Submit s->request.  Returns MQ_PENDING. */
int mq_session_submit(struct mq_session *s, mq_step_fn *next);

/* Submit s->request.op as a long poll that lasts until the deadline. */
int mq_session_poll(struct mq_session *s, int64_t deadline_us,
    mq_step_fn *next);

/* Wait until the output has room, or until a time.  These return MQ_PENDING, or
 * fail if the client is gone. */
int mq_session_await_room(struct mq_session *s, mq_step_fn *next,
    struct mq_error *e);
int mq_session_sleep(struct mq_session *s, int64_t wake_us, mq_step_fn *next,
    struct mq_error *e);

/* What the call waited for has happened: run its next step. */
void mq_session_resume(struct mq_session *s, int rc, struct mq_error *e);

/* Whether a long poll with this deadline should wait. */
bool mq_session_may_wait(const struct mq_session *s, int64_t deadline_us);

/* Make sure that the session's timer expires when something is next due. */
void mq_session_schedule(struct mq_session *s);

/* The client has shut down its side, and all its requests are answered. */
bool mq_session_is_done(const struct mq_session *s);

/* Once the session is done or closed, and no call is in progress, close all
 * that it has open. */
void mq_session_release(struct mq_session *s);

/* Fail with the code MQ_CONNECTION_LOST. */
int mq_session_lost(struct mq_error *e);

/* dispatch.c */

/* Start a call, and end one with the result of its last step. */
int mq_call_begin(struct mq_session *s, const struct mq_packet *packet,
    struct mq_error *e);
void mq_call_end(struct mq_session *s, int rc, struct mq_error *e);

/* Charge the traffic since the last time to the user's quota.  Returns 0 if the
 * client may continue at once, or as mq_session_sleep. */
int mq_session_await_quota(struct mq_session *s, mq_step_fn *next,
    struct mq_error *e);

/* Charge the quota for whatever it has not been charged. */
void mq_session_charge_rest(struct mq_session *s);

/* Fail because the client broke the protocol, and end the session. */
int mq_session_reject(struct mq_session *s, const char *why,
    struct mq_error *e);

/* Call this after decoding a request's last field.  It rejects the client if
 * any field was malformed. */
int mq_session_check(struct mq_session *s, const struct mq_codec *c,
    struct mq_error *e);

/* Send a packet made of s->reply and then rest.  This and the next three work
 * in a task too. */
int mq_session_send(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, struct mq_error *e);

/* Send s->reply as a RESULT. */
int mq_session_result(struct mq_session *s, struct mq_error *e);

/* Send the RESULT even if rc is -1, to tell how far the failed request got.
 * Returns rc, keeping its error, or -1 if the sending fails. */
int mq_session_result_anyway(struct mq_session *s, int rc, struct mq_error *e);

/* Send a NOTICE, unless the call has had too many. */
void mq_session_notice(struct mq_session *s, const char *line);

/* Send a packet made of s->reply and then part of a file. */
int mq_session_send_file(struct mq_session *s, enum mq_packet_type type, int fd,
    uint64_t offset, size_t size, struct mq_error *e);

/* hello.c */

/* Does the client have any of these rights?  mq_session_need fails with
 * EX_NOPERM if not. */
bool mq_session_may(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name);
int mq_session_need(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Fail if the server is read-only, or has lost a write of this client. */
int mq_session_need_writable(const struct mq_session *s, struct mq_error *e);

/* Call this after decoding a request's last field.  It fails if the request is
 * malformed, if it writes to a read-only server, or if the client has none of
 * the rights. */
int mq_session_authorize(struct mq_session *s, const struct mq_codec *c,
    bool writes, unsigned int rights, enum mq_realm realm, const char *name,
    struct mq_error *e);

/* mq_session_authorize for a request that needs admin rights to the whole
 * store. */
int mq_session_authorize_admin(struct mq_session *s, const struct mq_codec *c,
    bool writes, struct mq_error *e);

/* Fail with MQ_REPLACED unless dir is that of the session's store. */
int mq_session_check_store(const struct mq_session *s, const struct mq_dir *dir,
    struct mq_error *e);

/* Fail with MQ_REPLACED unless the session's store is still at its path.  An
 * operation would go to whatever store is there.  The second is for a write on
 * s->channel, which makes that check itself after its first write. */
int mq_session_check_path(const struct mq_session *s, struct mq_error *e);
int mq_session_check_channel(const struct mq_session *s, struct mq_error *e);

void mq_session_leave_store(struct mq_session *s);

/* blocking.c */

/* Call serve in a task, with the call's fields, and then next, if not NULL,
 * with its result.  After the hello, serve finds s->mq open.  Returns
 * MQ_PENDING. */
int mq_blocking_run(struct mq_session *s, mq_serve_fn *serve,
    enum mq_task_kind kind, mq_step_fn *next);

/* If the call's task is waiting for a thread, drop it and return true. */
bool mq_blocking_withdraw(struct mq_session *s);

/* The default for next: end the call, noting any write that awaits a flush. */
mq_step_fn mq_blocking_end;

/* In a task: open a handle on the store, with the client's rights. */
int mq_blocking_open(struct mq_session *s, bool create, struct mq **opened,
    struct mq_error *e);

/* In a lengthy task: send the packets so far, waiting for room. */
int mq_blocking_push(struct mq_session *s, struct mq_error *e);

/* When s->mq should be flushed or closed, and starting the task that does so.
 */
int64_t mq_blocking_due(const struct mq_session *s);
void mq_blocking_tidy(struct mq_session *s);

/* unflushed.c */

/* End a call that has written, with the result rc.  marker names its write if
 * that awaits a flush, and is zeros otherwise. */
int mq_unflushed_note(struct mq_session *s,
    const struct mq_frame_marker *marker, int rc);

/* Record that the write at marker awaits a flush, and return rc.  If writes of
 * an earlier epoch have to be flushed first, return MQ_PENDING instead, and
 * continue with next. */
int mq_unflushed_note_then(struct mq_session *s,
    const struct mq_frame_marker *marker, int rc, mq_step_fn *next);

/* Flush the session's writes, of which there must be some.  next must pass its
 * result through mq_unflushed_flushed.  Returns MQ_PENDING. */
int mq_unflushed_flush(struct mq_session *s, mq_step_fn *next);
mq_step_fn mq_unflushed_flushed;

/* Record that such writes may have been lost, for the reason in *e, and give *e
 * the code MQ_WRITES_LOST. */
void mq_unflushed_lose(struct mq_session *s, struct mq_error *e);

/* Fail if a write that the client was promised has been lost. */
int mq_unflushed_check(const struct mq_session *s, struct mq_error *e);

/* handles.c */
enum mq_handle_kind {
	MQ_FREE_HANDLE,
	MQ_PRODUCER_HANDLE,
	MQ_CONSUMER_HANDLE,
	MQ_QUERY_HANDLE
};

/* Decode a handle's number and return the handle, or NULL if it is not of that
 * kind.  A free handle is about to be opened with options that point into the
 * request, so the request is copied, and c then decodes the copy. */
struct mq_handle *mq_handle_decode(struct mq_session *s, struct mq_codec *c,
    enum mq_handle_kind kind, struct mq_error *e);

/* Close every handle.  No task may be running. */
void mq_handles_free(struct mq_session *s);
bool mq_handles_have_query(const struct mq_session *s);

/* Count what the session holds against --max-memory. */
void mq_handles_count_memory(struct mq_session *s);

/* Count more memory until the call ends, and return 0.  If there is too little,
 * wait a while and then run the step again, or in the end fail.  The session's
 * buffers must not be in use. */
int mq_handles_await_memory(struct mq_session *s, size_t more,
    mq_step_fn *again, struct mq_error *e);

/* Free the buffers that are kept only for speed. */
void mq_handles_trim(struct mq_session *s);

/* The largest APPEND that the open producers allow. */
size_t mq_handles_limit(const struct mq_session *s);

/* How long the client may be idle.  It is MQ_NEVER unless the client is a group
 * member or is replicating. */
int64_t mq_handles_silence_us(const struct mq_session *s);

/* serve_produce.c: the task that removes a producer's count from the log. */
mq_serve_fn mq_serve_forget_producer;

/* serve_consume.c */

/* Decode the offsets of a COMMIT or a STEP, and mark them as done. */
int mq_serve_done(struct mq_session *s, struct mq_codec *c,
    struct mq_consumer *consumer, struct mq_error *e);

/* Decode a consumer's handle into s->call.handle.  It must share by queue if
 * by_queue is set, and by lease otherwise. */
int mq_serve_decode_consumer(struct mq_session *s, struct mq_codec *c,
    bool by_queue, struct mq_error *e);

/* Decode the wait of a long poll, and return its deadline. */
int64_t mq_serve_decode_deadline(struct mq_session *s, struct mq_codec *c);

/* Make s->request.op an operation of this type on the call's consumer. */
struct mq_op *mq_serve_consumer_op(struct mq_session *s, enum mq_op_type type);

/* Send the consumer's notices; and with them a PLACE, if anything has changed
 * that the client needs in order to resume on another connection. */
void mq_serve_notices(struct mq_session *s, struct mq_handle *handle);
int mq_serve_place(struct mq_session *s, struct mq_handle *handle,
    struct mq_error *e);

/* serve_fetch.c */
int mq_serve_bookmark(struct mq_session *s, const struct mq_bookmark *bookmark,
    struct mq_error *e);

/* wait_queue.c */

/* Put a leasing consumer in the queue of those that would be given the same
 * messages, or take it out. */
void mq_wait_queue_join(struct mq_session *s, struct mq_handle *handle);
void mq_wait_queue_leave(struct mq_session *s, struct mq_handle *handle);

/* Carry out the long poll of a WAIT. */
int mq_wait_queue_wait(struct mq_session *s, struct mq_error *e);

/* A TAKE on this handle has been carried out.  took_all means that it got some
 * messages, but fewer than it asked for. */
void mq_wait_queue_taken(struct mq_handle *handle, bool took_all);

#endif
