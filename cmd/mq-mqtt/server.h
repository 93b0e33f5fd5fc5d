/*
 * The state that all clients share.
 *
 * The fan-out thread (fanout.c) reads the log once for everybody, and queues
 * each message for the sessions that subscribe to it.  A session that is
 * disconnected, or whose queue is full, falls "behind": it later reads what it
 * missed from the log by itself (backlog.c).  The timer thread (timers.c)
 * publishes wills, expires sessions and saves state (state_log.h).
 *
 * One lock covers all of this state, and is never held while waiting for the
 * store.  The functions here need the lock unless they say otherwise.  Times
 * are wall-clock times unless they say otherwise.
 */
#ifndef MQ_MQTT_SERVER_H
#define MQ_MQTT_SERVER_H

#include "direct_append.h"
#include "message.h"
#include "names.h"
#include "positions.h"
#include "state_log.h"

#define SESSIONS_MAX 1000000
#define SUBSCRIPTIONS_MAX 1024 /* for each session */
#define FILTER_MAX 4096
#define CLIENT_ID_MAX 1024
#define DELIVERY_IDS_MAX 8
#define FOREVER UINT32_MAX /* a session expiry that means never */

/* A message on its way to a session. */
struct delivery {
	TAILQ_ENTRY(delivery) link;
	struct message *message;
	struct mqtt_session *share; /* the share to return it to; or NULL */
	uint32_t ids[DELIVERY_IDS_MAX];
	uint16_t packet_id;
	uint8_t id_count, qos;
	bool retain;
	bool sent;     /* on this connection */
	bool received; /* PUBREC has arrived */
};

struct deliveries {
	TAILQ_HEAD(delivery_list, delivery) list;
	size_t count, bytes;
	size_t retained_bytes; /* bytes of messages not read from the log */
};

/* A node in the tree of filters: "a/+/c" is three levels below the root. */
struct level {
	struct mq_map_entry entry;
	struct level *parent;
	struct mq_map children;
	LIST_HEAD(, mqtt_subscription) subscriptions;
};

/* The options that SUBSCRIBE gives to one filter. */
struct subscription_options {
	uint32_t id; /* subscription identifier; 0 for none */
	uint8_t qos;
	bool no_local, retain_as_published;
};

struct mqtt_subscription {
	struct mq_map_entry entry; /* keyed by the filter as given */
	struct mq_bytes filter;
	char *topic; /* NULL if the filter starts with a wildcard */
	struct mqtt_session *session;
	struct subscription_options options;
	struct mq_buf since; /* the log's end at the time of subscribing */
	int64_t since_us;    /* used for broker groups missing from since */

	/* A subscription is either at a level of the tree or a member of a
	 * share. */
	struct level *level;
	struct mqtt_session *share;
	LIST_ENTRY(mqtt_subscription) link;
	TAILQ_ENTRY(mqtt_subscription) turn;
};

/* A QoS 2 publication for which the client has not yet sent PUBREL. */
struct receipt {
	uint64_t serial; /* the message's unique id is made from this */
	uint16_t packet_id;
	bool stored;
};

struct will {
	struct mq_map_entry entry;
	struct message *message;
	struct mqtt_session *session; /* NULL once it cannot be cancelled */
	uint32_t delay;
	int64_t due_us;
	bool published; /* appended, and waiting for the flush */
};

/* The part of a client's connection that other threads use. */
struct mqtt_connection {
	int wake_fd;
	bool woken, taken_over;
	size_t window;
};

/* An MQTT session.  A shared subscription ("share") is also a session, one that
 * has no client and distributes its queue among its members. */
struct mqtt_session {
	struct mq_map_entry entry; /* key: USER/CLIENT or [USER]$share/... */
	struct mq_bytes client;
	struct mqtt_connection *connection; /* NULL while disconnected */
	uint32_t expiry;		    /* in seconds */
	int64_t joined_us, left_us;
	struct mq_map subscriptions;
	size_t subscription_count, no_locals, shares;
	struct will *will;
	bool stored, dirty;
	bool altered; /* the client made a change that may not be stored yet */

	struct deliveries queue, inflight;
	uint16_t last_id;
	struct mq_buf receipts;

	struct mq_buf
	    positions; /* messages before these are not to be queued */

	/* While behind: the end of the messages that the fan-out skipped. */
	struct mq_buf missed;

	int64_t positions_us;
	bool behind, reading;

	bool is_share;
	TAILQ_HEAD(, mqtt_subscription) members;

	/* Scratch space for subscriptions_match. */
	struct delivery offer;
	struct mqtt_session *next_offered;
};

struct retained {
	struct mq_map_entry entry;
	struct message *message;
};

struct mqtt_server {
	struct mq_gateway gateway;
	const char *name;
	uint64_t max_packet, max_retained;
	struct mq_id store_id; /* not set for a cluster */
	struct state_log state_log;
	struct direct_append direct_append;
	struct mq_error failure; /* error to exit with; status 0 if none */

	pthread_mutex_t lock;
	pthread_cond_t disconnected, timer_wake, saved;
	struct mq_map sessions, shares, retained, wills;
	size_t session_count, retained_bytes;
	struct level root;
	struct mq_buf positions; /* how far the fan-out has read */
	int64_t positions_us;
	int64_t due_us; /* when a will or an expiry is next due */
	/* When direct_append_maintain is due; steady clock. */
	_Atomic int64_t maintain_us;
	int64_t claim_us;      /* when to claim the gateway's name again */
	int64_t saved_us;      /* when state was last saved */
	uint64_t begun, ended; /* counts of rounds of saving */
	struct mq_map held; /* topics, or "*", known to have a retention hold */
	bool dirty, save_now, stopping;
	bool full; /* the last round of saving found the disk full */

	int stop_fd;
	pthread_t fanout_thread, timer_thread;
	struct mq_map holds; /* used only by the timer thread */
};

static inline void
server_lock(struct mqtt_server *s)
{
	(void)pthread_mutex_lock(&s->lock);
}

static inline void
server_unlock(struct mqtt_server *s)
{
	(void)pthread_mutex_unlock(&s->lock);
}

/* session.c */
void deliveries_add(struct deliveries *all, struct delivery *d);
void deliveries_remove(struct deliveries *all, struct delivery *d);
void delivery_free(struct delivery *d);
struct mqtt_session *session_make(struct mqtt_server *s, struct mq_bytes key,
    bool share);
void session_end(struct mqtt_server *s, struct mqtt_session *session);
void session_leave(struct mqtt_server *s, struct mqtt_session *session);
void session_wake(struct mqtt_session *session);
bool session_is_full(const struct mqtt_session *session);
/* Is the session persistent?  A share is if any of its members is. */
bool session_is_persistent(const struct mqtt_session *session);
int64_t session_ends_us(const struct mqtt_session *session);

/* Queue a copy of the delivery.  Returns false if out of memory. */
bool session_queue(struct mqtt_session *session, const struct delivery *offer);

/* Find where the session would resume reading after a crash.  Sets the
 * positions, unless they are NULL, and returns the log's time there. */
int64_t session_resume_position(const struct mqtt_server *s,
    const struct mqtt_session *session, struct mq_buf *positions);

/* The time of the oldest message that the session's client has not
 * acknowledged. */
int64_t session_oldest_us(const struct mqtt_server *s,
    const struct mqtt_session *session);

/* After the log has lost its end: forget the session's positions, so that it
 * resumes by time. */
void session_rewind(struct mqtt_server *s, struct mqtt_session *session);

/* subscription.c.  The filter text must be valid, and not already among the
 * session's subscriptions. */
struct mqtt_subscription *subscription_make(struct mqtt_server *s,
    struct mqtt_session *session, struct mq_bytes text,
    const struct mq_buf *since, int64_t since_us);
void subscription_set(struct mqtt_subscription *sub,
    struct subscription_options options);
void subscription_end(struct mqtt_server *s, struct mqtt_subscription *sub);
bool filter_starts_wild(struct mq_bytes filter);

/* Return the sessions that subscribe to the message, linked by next_offered,
 * each with its offer filled in.  The caller must set each offer's message back
 * to NULL. */
struct mqtt_session *subscriptions_match(struct mqtt_server *s,
    struct message *message);
/* A quick test: could any filter match a name with this first level? */
bool subscriptions_cover(struct mqtt_server *s, struct mq_bytes name);

/* Merge one matching subscription's options into the offer, as a session gets a
 * message only once however many of its filters match. */
void subscription_offer(const struct mqtt_subscription *sub,
    struct message *message, struct delivery *offer);

/* share.c.  Move the share's queued messages to members that have room. */
void share_distribute(struct mqtt_session *share);

/* Return to a share the messages that it gave to member n.  If only is NULL, do
 * so for all of n's shares. */
void share_take_back(struct mqtt_session *session,
    const struct mqtt_session *only);

/* fanout.c and backlog.c.  Call these without the lock. */
int fanout_find_end(struct mqtt_server *s, const char *topic,
    struct mq_buf *positions, struct mq_error *e);
void *fanout_run(void *server);

/* Queue more messages from the log for a session that is behind.  The caller
 * has set session->reading, which this clears. */
int backlog_read(struct mqtt_server *s, struct mqtt_session *session,
    struct mq_error *e);

/* store_check.c; call without the lock.  After store_check_start, opening a
 * handle fails with the code MQ_REPLACED if it leads to a different store, and
 * with MQ_START_OVER if the log lacks part of what the fan-out has read. */
int store_check_start(struct mqtt_server *s, struct mq_error *e);
int store_check_fail(const struct mqtt_server *s, int code, struct mq_error *e);

/* retained.c.  A message with an empty body clears the name's retained message.
 * retained_set returns false if there is no room. */
bool retained_set(struct mqtt_server *s, struct message *message, bool save);
bool retained_queue(struct mqtt_server *s, const struct mqtt_subscription *sub);

/* Undo retained_set by restoring the replaced message, which may be NULL.  Does
 * nothing if a newer message has been retained since. */
void retained_undo(struct mqtt_server *s, const struct message *message,
    struct message *replaced);
void retained_drop(struct mqtt_server *s, struct retained *r, bool save);

/* will.c.  will_make takes over the caller's reference to the message.  Pass an
 * absent key for a new will. */
struct will *will_make(struct mqtt_server *s, struct mq_bytes key,
    struct message *message, uint32_t delay);
void will_end(struct mqtt_server *s, struct will *w);
void will_schedule(struct mqtt_server *s, struct will *w, int64_t due_us);
/* Detach the session's will, if any, and have it published at once. */
void will_release(struct mqtt_server *s, struct mqtt_session *session);

/* Publish the wills that are due.  Releases the lock while appending. */
void wills_publish(struct mqtt_server *s);

/* records.c.  Each save function queues records for the state log. */
void save_session(struct mqtt_server *s, struct mqtt_session *session);
void save_progress(struct mqtt_server *s, struct mqtt_session *session);
void save_end(struct mqtt_server *s, struct mqtt_session *session);
void save_retained(struct mqtt_server *s, struct mq_bytes name,
    const struct message *message);
void save_will(struct mqtt_server *s, const struct will *w, bool live);
void save_all(void *server); /* call without the lock */
int restore_all(struct mqtt_server *s, struct mq_map *records,
    struct mq_error *e);

/* retention_hold.c.  holds_find loads the existing holds, holds_plan works out
 * where they should be, and holds_move moves them there.  *any_us is the time
 * wanted by filters that start with a wildcard.  Only holds_plan is called with
 * the lock. */
int holds_find(struct mqtt_server *s, struct mq_error *e);
int holds_plan(struct mqtt_server *s, int64_t *any_us, struct mq_error *e);
int holds_move(struct mqtt_server *s, int64_t any_us, struct mq_error *e);

/* Wait for the timer thread to put a hold on the topic, or on "*", for a new
 * persistent subscription.  Call without the lock. */
void holds_await(struct mqtt_server *s, const char *topic, bool may_create);

/* timers.c */
int server_start(void *server, struct mq_error *e);
void server_stop(void *server);

/* Append messages as mq_append_batcher_post_and_wait does.  Call without the
 * lock. */
int server_append(struct mqtt_server *s, struct mq_append_request *append,
    struct mq_error *e);

/* Stop the gateway with this error, saving nothing.  Call without the lock. */
void server_abandon(struct mqtt_server *s, const struct mq_error *why);

/* Have the timer thread check wills and session expiry by this time. */
void timers_schedule(struct mqtt_server *s, int64_t due_us);

/* Tell the timer thread that there is state to save in its next round. */
void timers_save_soon(struct mqtt_server *s);

/* Start a round of saving now, and wait for it with the lock released. */
void timers_save_now(struct mqtt_server *s);

#endif
