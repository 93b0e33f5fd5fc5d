/* What the parts of a session share.  session.c reads requests and answers
 * them, hello.c finds out who the client is, keepalive.c shows life during long
 * work, and the serve_ files carry requests out. */
#ifndef MQ_SERVER_NATIVE_SESSION_INTERNAL_H
#define MQ_SERVER_NATIVE_SESSION_INTERNAL_H

#include <pthread.h>

#include "auth/quota.h"
#include "broker/broker.h"
#include "server/native/session.h"
#include "store/request_stats.h"
#include "wire/codec.h"

/* The client numbers them.  At most one of the three is set. */
struct mq_handle {
	struct mq_producer *producer;
	struct mq_consumer *consumer;
	struct mq_query *query;
	struct mq_buf request, topics, bookmarks; /* its options point there */

	size_t weight; /* the most that one request has left in its buffers */
	size_t sources_told;
	struct mq_resumption told;
};

struct mq_pulse {
	pthread_mutex_t lock; /* of the wire's output, and of what follows */
	pthread_cond_t change;
	pthread_t thread;
	bool started, parked, quitting;
	int64_t interval_us;
	int64_t busy_us; /* since when the client has waited; MQ_NEVER if not */
};

struct mq_session {
	const struct mq_service *service;
	struct mq_wire wire;
	struct mq_pulse pulse;
	struct mq *mq;
	struct mq_id store_id;	    /* as the client knows it */
	const struct mq_user *user; /* NULL without an access file */
	int64_t timeout_us;	    /* the client's */
	struct mq_quota *quota;
	uint64_t charged; /* of the wire's traffic */

	/* What zstd has added to that, and is still unpaid. */
	uint64_t expanded;

	struct mq_traffic traffic;

	struct mq_buf handles;
	struct mq_packet request;
	struct mq_buf reply; /* the fields being put together */
	struct mq_unpacker unpacker;
	int64_t waited_us; /* within this request, at the client's wish */
	int64_t progress_us;
	size_t notices; /* since the last end */
	int cancel_fd;
	bool sends_files;
	bool ending; /* after this request's answer */
};

/* Carry out a request, whose fields are in the codec.  Returns the value for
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

/* Fail unless it has a version in common with us. */
int mq_hello_check(const struct mq_hello *hello, struct mq_error *e);

int mq_serve_hello(struct mq_session *s, struct mq_codec *c,
    const struct mq_claim *known, const struct mq_observer *observer,
    struct mq_error *e);

/* Say that the client has broken the protocol, which ends the session. */
int mq_session_reject(struct mq_session *s, const char *why,
    struct mq_error *e);

/* After the last field of a request: reject it if any was bad. */
int mq_session_check(struct mq_session *s, const struct mq_codec *c,
    struct mq_error *e);

/* Has the client any of the rights?  The second fails if not. */
bool mq_session_may(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name);
int mq_session_need(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Fail if the server takes no writes. */
int mq_session_need_writable(const struct mq_session *s, struct mq_error *e);

/* Call this after decoding a request's last field.  It fails if the request is
 * malformed, if it writes to a read-only server, or if the client has none of
 * the rights. */
int mq_session_authorize(struct mq_session *s, const struct mq_codec *c,
    bool writes, unsigned int rights, enum mq_realm realm, const char *name,
    struct mq_error *e);

/* For a request about the whole store, after its last field: check it, and the
 * rights to it. */
int mq_session_admit(struct mq_session *s, const struct mq_codec *c,
    bool writes, struct mq_error *e);

/* Have cancel_fd, which is readable when the client says more, or goes, or when
 * we are signalled. */
int mq_session_watch(struct mq_session *s, struct mq_error *e);

/* Send s->reply as a packet's fields, and then these bytes.  What is small
 * waits for company. */
int mq_session_send(struct mq_session *s, enum mq_packet_type type,
    struct mq_bytes rest, struct mq_error *e);
int mq_session_send_file(struct mq_session *s, enum mq_packet_type type, int fd,
    uint64_t offset, size_t size, struct mq_error *e);
int mq_session_result(struct mq_session *s, struct mq_error *e);
int mq_session_result_anyway(struct mq_session *s, int rc, struct mq_error *e);
int mq_session_flush(struct mq_session *s, struct mq_error *e);

/* handles.c.  These read a handle's number.  For a free one the request is
 * kept, and the codec turned to the copy. */
enum mq_handle_kind {
	MQ_FREE_HANDLE,
	MQ_PRODUCER_HANDLE,
	MQ_CONSUMER_HANDLE,
	MQ_QUERY_HANDLE
};

struct mq_handle *mq_handle_take(struct mq_session *s, struct mq_codec *c,
    enum mq_handle_kind kind, struct mq_error *e);
mq_serve_fn mq_serve_close, mq_serve_alive;
void mq_handles_free(struct mq_session *s);

static inline void
mq_handle_weigh(struct mq_handle *handle, size_t bytes)
{
	handle->weight = (size_t)mq_max(handle->weight, bytes);
}

/* Before work that may add to a handle's weight: fail if the others hold much.
 */
int mq_handles_need_room(const struct mq_session *s,
    const struct mq_handle *handle, struct mq_error *e);

/* The largest request that the open producers allow. */
size_t mq_handles_limit(const struct mq_session *s);

/* How long the client may be silent, given the groups that it is a member of.
 */
int64_t mq_handles_silence_us(const struct mq_session *s);

/* Refuse names and globs that would be slow to match with every topic. */
int mq_serve_check_globs(const char *const *names, size_t count,
    struct mq_error *e);

/* Note the offsets that a commit or a step lists. */
int mq_serve_done(struct mq_session *s, struct mq_codec *c,
    struct mq_consumer *consumer, struct mq_error *e);

/* keepalive.c */

/* The client is now waiting for us, or no longer is. */
void mq_pulse_busy(struct mq_session *s, bool busy);
void mq_pulse_stop(struct mq_pulse *pulse);

#endif
