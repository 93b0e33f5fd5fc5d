/* Sessions and what they hold: subscriptions, deliveries and wills.  Times are
 * on the wall clock. */
#ifndef MQ_MQTT_SESSION_H
#define MQ_MQTT_SESSION_H

#include "message.h"
#include "names.h"
#include "positions.h"

#define SESSIONS_MAX 1000000
#define SUBSCRIPTIONS_MAX 1024 /* for each session */
#define DELIVERY_IDS_MAX 8
#define QUEUE_MAX 8192
#define QUEUE_BYTES (2 * MQ_MIB)
#define FOREVER UINT32_MAX /* a session expiry that means never */

/* A message on its way to a session. */
struct delivery {
	TAILQ_ENTRY(delivery) link;
	struct message *message;
	struct mqtt_session *share; /* the share to return it to; or NULL */
	uint32_t ids[DELIVERY_IDS_MAX];
	uint16_t packet_id;
	uint8_t id_count, qos;
	bool retain, duplicate;
	bool sent;     /* on this connection */
	bool received; /* PUBREC has arrived */

	/* It is in flight, retained, or was given out by a share, so reading
	 * the log again cannot replace it. */
	bool pinned;
};

/* The memory counted for a pinned delivery, with room for a reference. */
#define DELIVERY_BYTES (sizeof(struct delivery) + sizeof(struct message))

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
	const char *topic; /* ANY_TOPIC if the filter starts with a wildcard */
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
	struct mq_timer timer;
};

/* The server's lists of sessions, each with the oldest entry first. */
enum session_list {
	UNSAVED, /* its progress has changed */
	CACHING, /* it may hold messages that the log has too */
	STARVED, /* it waits for its turn to read the log */
	SESSION_LISTS
};

struct sessions {
	TAILQ_HEAD(, mqtt_session) list;
	size_t count;
};

/* An MQTT session.  A shared subscription ("share") is also a session, one that
 * has no client and distributes its queue among its members. */
struct mqtt_session {
	struct mq_map_entry entry; /* key: USER/CLIENT or [USER]$share/... */
	struct mqtt_server *server;
	struct mqtt_client *client; /* NULL while disconnected */
	uint32_t expiry;	    /* in seconds */
	struct mq_timer expiry_timer;
	int64_t joined_us, left_us;
	struct mq_map subscriptions;
	size_t subscription_count, no_locals, shares;
	struct will *will;
	bool stored;
	bool altered; /* the client made a change that may not be stored yet */
	TAILQ_ENTRY(mqtt_session) links[SESSION_LISTS];

	struct deliveries queue, inflight;
	uint16_t last_id;
	struct mq_buf receipts;

	/* Messages before these are not to be queued. */
	struct mq_buf positions;
	int64_t positions_us;

	/* While behind: the end of the messages that the fan-out skipped. */
	struct mq_buf missed;
	bool behind;
	struct backlog_read *reading;

	bool is_share;
	TAILQ_HEAD(, mqtt_subscription) members;

	/* Scratch space for subscriptions_match. */
	struct delivery offer;
	struct mqtt_session *next_offered;
};

/* session.c */
void deliveries_add(struct deliveries *all, struct delivery *d);
void deliveries_remove(struct deliveries *all, struct delivery *d);
void delivery_pin(struct delivery *d);
void delivery_drop(struct deliveries *all, struct delivery *d);

/* Give a delivery another form of its message, whose reference it takes. */
void delivery_replace(struct deliveries *all, struct delivery *d,
    struct message *message);

/* Add a copy of the offer.  Returns false if out of memory. */
bool session_queue(struct mqtt_session *session, struct deliveries *to,
    const struct delivery *offer);

/* Put a session at the end of a list unless it is in it, or take it out. */
void session_list(struct mqtt_session *session, enum session_list which,
    bool listed);

struct mqtt_session *session_make(struct mqtt_server *s, struct mq_bytes key,
    bool share);
void session_end(struct mqtt_session *session);
void session_leave(struct mqtt_session *session);
void session_schedule_expiry(struct mqtt_session *session);
int64_t session_ends_us(const struct mqtt_session *session);
bool session_is_full(const struct mqtt_session *session);

/* A share is persistent if any of its members is. */
bool session_is_persistent(const struct mqtt_session *session);

/* Have the session's progress saved in the next round. */
void session_changed(struct mqtt_session *session);

/* Have a session's client, or a share's members, take what is queued. */
void session_wake(struct mqtt_session *session);

/* Stop queueing for the session, which will read on from here by itself. */
void session_fall_behind(struct mqtt_session *session);

/* Free the messages that the session can read from the log again. */
void session_evict(struct mqtt_session *session);

/* Find where the session would resume reading after a crash.  Sets the
 * positions, unless they are NULL, and returns the log's time there. */
int64_t session_resume_position(const struct mqtt_session *session,
    struct mq_buf *positions);

/* The time of the oldest message that the session still needs. */
int64_t session_oldest_us(const struct mqtt_session *session);

/* After the log has lost its end: forget the session's positions, so that it
 * resumes by time. */
void session_rewind(struct mqtt_session *session);

/* subscription.c.  The filter text must be valid, and not already among the
 * session's subscriptions. */
struct mqtt_subscription *subscription_make(struct mqtt_session *session,
    struct mq_bytes text, const struct mq_buf *since, int64_t since_us);
void subscription_set(struct mqtt_subscription *sub,
    struct subscription_options options);
void subscription_end(struct mqtt_subscription *sub);

/* The memory that a subscription to this filter may take. */
size_t subscription_size(struct mq_bytes text);

/* Return the sessions that subscribe to the message, linked by next_offered,
 * each with its offer filled in.  The caller must set each offer's message back
 * to NULL. */
struct mqtt_session *subscriptions_match(struct mqtt_server *s,
    struct message *message);

/* Merge one matching subscription's options into the offer, as a session gets a
 * message only once however many of its filters match. */
void subscription_offer(const struct mqtt_subscription *sub,
    struct message *message, struct delivery *offer);

/* share.c.  Move the share's queued messages to members that have room. */
void share_distribute(struct mqtt_session *share);

/* Return to a share the messages that it gave to this member.  If only is NULL,
 * do so for all the member's shares. */
void share_take_back(struct mqtt_session *session,
    const struct mqtt_session *only);

/* Call share_distribute for each share of which the session is a member. */
void shares_distribute(struct mqtt_session *session);

/* backlog.c.  Read, in the session's turn, the messages for its references, or
 * else more of those that it missed.  The second cancels that. */
void backlog_request(struct mqtt_session *session);
void backlog_cancel(struct mqtt_session *session);

/* will.c.  will_make takes over the caller's reference to the message.  Pass an
 * absent key for a new will. */
struct will *will_make(struct mq_bytes key, struct message *message,
    uint32_t delay);
void will_end(struct will *w);

/* The will's client has gone: publish it after its delay. */
void will_schedule(struct will *w);

/* Detach the will from its session, and publish it now.  Accepts NULL. */
void will_publish(struct will *w);

#endif
