/* What the parts of a session share.  session.c reads requests and ends their
 * replies, hello.c logs the client in, handles.c keeps its open handles,
 * keepalive.c pings it during long requests, and the serve_*.c files carry the
 * requests out. */
#ifndef MQ_SERVER_NATIVE_SESSION_INTERNAL_H
#define MQ_SERVER_NATIVE_SESSION_INTERNAL_H

#include <pthread.h>

#include "auth/quota.h"
#include "broker/broker.h"
#include "server/native/session.h"
#include "store/request_stats.h"
#include "wire/codec.h"

/* A producer, consumer or query, under a number that the client chose.  At most
 * one of the three pointers is set. */
struct mq_handle {
	struct mq_producer *producer;
	struct mq_consumer *consumer;
	struct mq_query *query;

	/* Memory that its options point into. */
	struct mq_buf request, topics, bookmarks;

	/* An estimate of its memory: the most that any request has left in its
	 * buffers. */
	size_t memory;

	/* What PLACE packets have told the client so far: how many queues, and
	 * which state to resume from. */
	size_t queues_told;
	struct mq_resumption told;
};

/* The thread that pings the client; see keepalive.c. */
struct mq_keepalive {
	pthread_mutex_t lock; /* guards wire.out and these fields */
	pthread_cond_t change;
	pthread_t thread;
	bool started, parked, quitting;
	int64_t interval_us;
	int64_t busy_us; /* when the request began; MQ_NEVER if idle */
};

struct mq_session {
	const struct mq_service *service;
	struct mq_wire wire;
	struct mq_keepalive keepalive;
	struct mq *mq;
	struct mq_id store_id;	    /* the id that the client was told */
	const struct mq_user *user; /* NULL without an access file */
	int64_t timeout_us;	    /* the client's timeout */
	struct mq_quota *quota;
	uint64_t charged; /* how much of wire.traffic is charged */

	/* Bytes that decompressing appends has added, not yet charged to the
	 * quota. */
	uint64_t expanded;

	struct mq_request_counters traffic;

	struct mq_buf handles;
	struct mq_packet request;
	struct mq_buf reply; /* the fields of the packet being encoded */
	struct mq_unpacker unpacker;

	/* How long this request has waited for messages.  The request
	 * statistics leave that out. */
	int64_t waited_us;

	int64_t progress_us;
	size_t notices; /* notices sent since the last END */
	int cancel_fd;
	bool sends_files;
	bool ending; /* end the session after this reply */
};

/* Carry out a request, whose fields the codec decodes.  Returns the value for
 * its END, or -1. */
typedef int mq_serve_fn(struct mq_session *, struct mq_codec *,
    struct mq_error *);

mq_serve_fn mq_serve_producer, mq_serve_append, mq_serve_status, mq_serve_seal,
    mq_serve_step;
mq_serve_fn mq_serve_consumer, mq_serve_fetch, mq_serve_commit, mq_serve_take,
    mq_serve_wait, mq_serve_settle;
mq_serve_fn mq_serve_query, mq_serve_matches, mq_serve_lookup;
mq_serve_fn mq_serve_topics, mq_serve_settings, mq_serve_change,
    mq_serve_survey, mq_serve_space, mq_serve_requests, mq_serve_seek,
    mq_serve_ungroup, mq_serve_redrive, mq_serve_transactions, mq_serve_decide,
    mq_serve_gc, mq_serve_check, mq_serve_dump, mq_serve_index;

mq_serve_fn mq_serve_describe, mq_serve_promote, mq_serve_forget, mq_serve_ship,
    mq_serve_pull, mq_serve_mirror, mq_serve_apply, mq_serve_holding,
    mq_serve_frames;

/* Fail unless the client supports our protocol version. */
int mq_hello_check(const struct mq_hello *hello, struct mq_error *e);

/* Log the client in and open the store.  known holds what the transport knows
 * about the client.  Returns the protocol version, or -1. */
int mq_serve_hello(struct mq_session *s, struct mq_codec *c,
    const struct mq_claim *known, const struct mq_observer *observer,
    struct mq_error *e);

/* Fail because the client broke the protocol, and end the session. */
int mq_session_reject(struct mq_session *s, const char *why,
    struct mq_error *e);

/* Call this after decoding a request's last field.  It rejects the client if
 * any field was malformed. */
int mq_session_check(struct mq_session *s, const struct mq_codec *c,
    struct mq_error *e);

/* Does the client have any of these rights?  mq_session_need fails with
 * EX_NOPERM if not. */
bool mq_session_may(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name);
int mq_session_need(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Fail if the server is read-only. */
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

/* Create s->cancel_fd if necessary.  It becomes readable when the client sends
 * more or disconnects, or when a signal comes. */
int mq_session_open_cancel_fd(struct mq_session *s, struct mq_error *e);

/* Send a packet made of s->reply and then rest, or part of a file.  Small
 * packets are buffered until mq_session_flush. */
int mq_session_send(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, struct mq_error *e);
int mq_session_send_file(struct mq_session *s, enum mq_packet_type type, int fd,
    uint64_t offset, size_t size, struct mq_error *e);

/* Send s->reply as a RESULT. */
int mq_session_result(struct mq_session *s, struct mq_error *e);

/* Send the RESULT even if rc is -1, to tell how far the failed request got.
 * Returns rc, keeping its error, or -1 if the sending fails. */
int mq_session_result_anyway(struct mq_session *s, int rc, struct mq_error *e);

/* Write the buffered packets.  This does not flush the store. */
int mq_session_flush(struct mq_session *s, struct mq_error *e);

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
mq_serve_fn mq_serve_close, mq_serve_alive;
void mq_handles_free(struct mq_session *s);

static inline void
mq_handle_count_memory(struct mq_handle *handle, size_t bytes)
{
	handle->memory = (size_t)mq_max(handle->memory, bytes);
}

/* Call this before work that may make a handle use more memory.  It fails if
 * the other handles already use too much. */
int mq_handles_need_room(const struct mq_session *s,
    const struct mq_handle *handle, struct mq_error *e);

/* The largest APPEND that the open producers allow. */
size_t mq_handles_limit(const struct mq_session *s);

/* How long the client may be idle.  It is MQ_NEVER unless the client is a group
 * member or is replicating. */
int64_t mq_handles_silence_us(const struct mq_session *s);

/* Refuse names and globs that would be slow to match with every topic. */
int mq_serve_check_globs(const char *const *names, size_t count,
    struct mq_error *e);

/* Decode the offsets of a COMMIT or a STEP, and mark them as done. */
int mq_serve_done(struct mq_session *s, struct mq_codec *c,
    struct mq_consumer *consumer, struct mq_error *e);

/* keepalive.c */

/* Say whether the client is waiting for us to finish a request, and so needs
 * pings. */
void mq_keepalive_set_busy(struct mq_session *s, bool busy);
void mq_keepalive_stop(struct mq_keepalive *keepalive);

#endif
