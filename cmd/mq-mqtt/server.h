/* What all clients share.  The hub's thread reads the log once for everybody,
 * and queues each message for the sessions that want it.  A session that is
 * away, or whose queue is full, is behind: it reads the log by itself, later.
 * The keeper's thread does what is due: wills, expiry and saving.
 *
 * One lock covers all of it, and is never held while waiting for the store.
 * Functions here need it unless they say otherwise.  Times are the calendar's.
 */
#ifndef MQ_MQTT_SERVER_H
#define MQ_MQTT_SERVER_H

#include "direct_append.h"
#include "message.h"
#include "names.h"
#include "positions.h"
#include "state_log.h"

#define SESSIONS_MAX 1000000
#define SUBSCRIPTIONS_MAX 1024 /* of a session */
#define FILTER_MAX 4096
#define CLIENT_ID_MAX 1024
#define DELIVERY_IDS_MAX 8
#define FOREVER UINT32_MAX /* as a session's expiry */

/* A message on its way to a session. */
struct delivery {
	TAILQ_ENTRY(delivery) link;
	struct note *note;
	struct session *share; /* that takes it back if need be; or NULL */
	uint32_t ids[DELIVERY_IDS_MAX];
	uint16_t packet_id;
	uint8_t id_count, qos;
	bool retain;
	bool sent;     /* on this connection */
	bool received; /* PUBREC has come */
};

struct deliveries {
	TAILQ_HEAD(delivery_list, delivery) list;
	size_t count, bytes;
	size_t retained_bytes; /* of those that are not from the log */
};

struct level {
	struct mq_map_entry entry;
	struct level *parent;
	struct mq_map children;
	LIST_HEAD(, subscription) subscriptions;
};

struct terms {
	uint32_t id; /* 0 for none */
	uint8_t qos;
	bool no_local, retain_as_published;
};

struct subscription {
	struct mq_map_entry entry; /* the text as given */
	struct mq_bytes filter;
	char *topic; /* NULL if the filter starts with a wildcard */
	struct session *session;
	struct terms terms;
	struct mq_buf since; /* the log's end when it was made */
	int64_t since_us;    /* for a broker group that has no mark there */

	/* It is at a level of the tree, or else a member of a share. */
	struct level *level;
	struct session *share;
	LIST_ENTRY(subscription) link;
	TAILQ_ENTRY(subscription) turn;
};

/* A QoS 2 publication that its sender has yet to release. */
struct receipt {
	uint64_t serial; /* makes its unique id */
	uint16_t packet_id;
	bool stored;
};

struct will {
	struct mq_map_entry entry;
	struct note *note;
	struct session *session; /* NULL once nothing can call it off */
	uint32_t delay;
	int64_t due_us;
	bool published; /* and waits for the flush */
};

/* A connection, as other threads see it. */
struct presence {
	int wake_fd;
	bool woken, ousted;
	size_t window;
};

/* A shared subscription is one too, which deals its queue out to members. */
struct session {
	struct mq_map_entry
	    entry; /* USER/CLIENT, or for a share, USER$share/... */
	struct mq_bytes client;
	struct presence *presence; /* NULL while it is away */
	uint32_t expiry;	   /* in seconds */
	int64_t joined_us, left_us;
	struct mq_map subscriptions;
	size_t subscription_count, no_locals, shares;
	struct will *will;
	bool stored, dirty;
	bool altered; /* by its client, and that is not known to be stored */

	struct deliveries queue, flights;
	uint16_t last_id;
	struct mq_buf receipts;

	struct mq_buf marks; /* nothing before them is to be queued */

	/* While behind: the end of what the hub left out. */
	struct mq_buf missed;

	int64_t marks_us;
	bool behind, reading;

	bool is_share;
	TAILQ_HEAD(, subscription) members;

	/* While a message is being matched. */
	struct delivery offer;
	struct session *next_offered;
};

struct retained {
	struct mq_map_entry entry;
	struct note *note;
};

struct server {
	struct mq_gateway gateway;
	const char *name;
	uint64_t max_packet, max_retained;
	struct mq_id store_id; /* unless it is a cluster */
	struct ledger ledger;
	struct express express;
	struct mq_error failure; /* to exit with; its status is 0 if none */

	pthread_mutex_t lock;
	pthread_cond_t departure, chores, kept;
	struct mq_map sessions, shares, retained, wills;
	size_t session_count, retained_bytes;
	struct level root;
	struct mq_buf marks; /* the hub's */
	int64_t marks_us;
	int64_t due_us;		 /* of the keeper's next round */
	_Atomic int64_t tend_us; /* the express, on the steady clock */
	int64_t claim_us;	 /* when it next claims the gateway's name */
	int64_t kept_us;	 /* when it last saved */
	uint64_t begun, ended;	 /* rounds of saving */
	struct mq_map held; /* topics, or *, whose groups are known to exist */
	bool dirty, hurried, stopping;
	bool full; /* the last round of saving met a full disk */

	int stop_fd;
	pthread_t hub, keeper;
	struct mq_map pins; /* the keeper's own */
};

static inline void
server_lock(struct server *s)
{
	(void)pthread_mutex_lock(&s->lock);
}

static inline void
server_unlock(struct server *s)
{
	(void)pthread_mutex_unlock(&s->lock);
}

/* session.c */
void deliveries_add(struct deliveries *all, struct delivery *d);
void deliveries_remove(struct deliveries *all, struct delivery *d);
void delivery_free(struct delivery *d);
struct session *session_make(struct server *s, struct mq_bytes key, bool share);
void session_end(struct server *s, struct session *n);
void session_leave(struct server *s, struct session *n);
void session_wake(struct session *n);
bool session_is_full(const struct session *n);
bool session_lasts(const struct session *n);
int64_t session_ends_us(const struct session *n);

/* Queue a copy of the delivery; false if there is no memory. */
bool session_queue(struct session *n, const struct delivery *offer);

/* Set marks to where it would go on after a crash, and return the time there.
 * The marks may be NULL. */
int64_t session_place(const struct server *s, const struct session *n,
    struct mq_buf *marks);

/* The time of the oldest message that its client has yet to acknowledge. */
int64_t session_oldest_us(const struct server *s, const struct session *n);

/* Forget places in a log whose end has been lost, and go by the time. */
void session_rewind(struct server *s, struct session *n);

/* subscription.c.  The text must be valid, and new to the session. */
struct subscription *subscription_make(struct server *s, struct session *n,
    struct mq_bytes text, const struct mq_buf *since, int64_t since_us);
void subscription_set(struct subscription *sub, struct terms terms);
void subscription_end(struct server *s, struct subscription *sub);
bool filter_starts_wild(struct mq_bytes filter);

/* Return the sessions that want the note, linked by next_offered, each with its
 * offer filled in.  The caller sets each offer's note back to NULL. */
struct session *subscriptions_match(struct server *s, struct note *note);
bool subscriptions_cover(struct server *s, struct mq_bytes name);

/* Add what one subscription asks for to an offer of a note that matches it. */
void subscription_offer(const struct subscription *sub, struct note *note,
    struct delivery *offer);

/* share.c */
void share_deal(struct session *share);

/* Give back what a member has of one share, or for NULL of any. */
void share_take_back(struct session *n, const struct session *only);

/* fanout.c and backlog.c, without the lock. */
int hub_find_end(struct server *s, const char *topic, struct mq_buf *marks,
    struct mq_error *e);
void *hub_run(void *server);

/* Queue more for a session that is behind, and whose reading the caller set. */
int backlog_read(struct server *s, struct session *n, struct mq_error *e);

/* guard.c, without the lock.  From the first call on, a new handle fails with
 * the code MQ_REPLACED if it is of another store, and with MQ_START_OVER if its
 * log lacks some of what the hub has read. */
int guard_start(struct server *s, struct mq_error *e);
int guard_fail(const struct server *s, int code, struct mq_error *e);

/* retained.c.  An empty body clears; false if there is no room. */
bool retained_set(struct server *s, struct note *note, bool save);
bool retained_queue(struct server *s, const struct subscription *sub);

/* Put back what it replaced, which may be NULL, unless another has come. */
void retained_undo(struct server *s, const struct note *note,
    struct note *replaced);
void retained_drop(struct server *s, struct retained *r, bool save);

/* will.c.  It takes the note; the key is absent for a new one. */
struct will *will_make(struct server *s, struct mq_bytes key, struct note *note,
    uint32_t delay);
void will_end(struct server *s, struct will *w);
void will_schedule(struct server *s, struct will *w, int64_t due_us);
void will_release(struct server *s, struct session *n);

/* Publish those that are due, dropping the lock meanwhile. */
void wills_publish(struct server *s);

/* records.c */
void save_session(struct server *s, struct session *n);
void save_progress(struct server *s, struct session *n);
void save_end(struct server *s, struct session *n);
void save_retained(struct server *s, struct mq_bytes name,
    const struct note *note);
void save_will(struct server *s, const struct will *w, bool live);
void save_all(void *server); /* without the lock */
int restore_all(struct server *s, struct mq_map *records, struct mq_error *e);

/* retention_hold.c, without the lock but for pins_plan, whose places pins_move
 * takes. */
int pins_find(struct server *s, struct mq_error *e);
int pins_plan(struct server *s, int64_t *any_us, struct mq_error *e);
int pins_move(struct server *s, int64_t any_us, struct mq_error *e);

/* Wait until a lasting subscription to the topic, or to *, holds it. */
void pins_await(struct server *s, const char *topic, bool may_create);

/* timers.c */
int server_start(void *server, struct mq_error *e);
void server_stop(void *server);

/* Without the lock; it is as mq_courier_deliver. */
int server_append(struct server *s, struct mq_parcel *parcel,
    struct mq_error *e);

/* Without the lock: stop the gateway with this failure, and save nothing. */
void server_abandon(struct server *s, const struct mq_error *why);

void keeper_call(struct server *s, int64_t due_us);

/* Something is to be saved, or a place has moved; there is no hurry. */
void keeper_remind(struct server *s);

/* Have that done now, dropping the lock meanwhile. */
void keeper_hurry(struct server *s);

#endif
