/*
 * Subscriptions, kept in a tree with a node for each level of a filter, and the
 * matching of messages against that tree.
 */
#include "server.h"

/* The positions, the topic's entry in the fan-out, and malloc's overhead. */
#define SUBSCRIPTION_EXTRA_BYTES 512
#define LEVEL_EXTRA_BYTES 24

size_t
subscription_size(struct mq_bytes text)
{
	size_t size = sizeof(struct mqtt_subscription) + 2 * text.size +
	    SUBSCRIPTION_EXTRA_BYTES;

	while (text.data != NULL) {
		(void)mqtt_level_next(&text);
		size += sizeof(struct level) + LEVEL_EXTRA_BYTES;
	}
	return size;
}

static void
prune(struct level *level)
{
	while (level->parent != NULL && RB_EMPTY(&level->children) &&
	    LIST_EMPTY(&level->subscriptions)) {
		struct level *const parent = level->parent;

		mq_map_delete(&parent->children, level);
		level = parent;
	}
}

static bool
add_to_tree(struct mqtt_subscription *sub)
{
	struct level *level = &sub->session->server->root;

	for (struct mq_bytes rest = sub->filter; rest.data != NULL;) {
		const struct mq_bytes word = mqtt_level_next(&rest);
		struct level *child = mq_map_find(&level->children, word);

		if (child == NULL &&
		    (child = mq_map_add(&level->children, word,
			 sizeof(*child))) == NULL) {
			prune(level);
			return false;
		}
		child->parent = level;
		level = child;
	}
	sub->level = level;
	LIST_INSERT_HEAD(&level->subscriptions, sub, link);
	return true;
}

/* Allocate a subscription.  The caller then adds it to the tree or to a
 * share. */
static struct mqtt_subscription *
alloc_subscription(struct mqtt_session *session, struct mq_bytes text,
    size_t filter_size, const struct mq_buf *since, int64_t since_us)
{
	struct mqtt_subscription *const sub =
	    mq_map_add(&session->subscriptions, text, sizeof(*sub));
	char topic[MQ_NAME_MAX + 1];

	if (sub == NULL)
		return NULL;
	sub->session = session;
	sub->filter = mq_bytes_at(sub->entry.key.data + text.size - filter_size,
	    filter_size);
	sub->since_us = since_us;
	positions_advance_all(&sub->since, since);
	if (!sub->since.failed && mqtt_topic_of(sub->filter, topic) &&
	    (sub->topic = fanout_add(session->server, topic)) != NULL) {
		memory_keep(session->server, (ssize_t)subscription_size(text));
		session->subscription_count++;
		return sub;
	}
	mq_buf_free(&sub->since);
	mq_map_delete(&session->subscriptions, sub);
	return NULL;
}

static struct mqtt_session *
make_share(struct mqtt_server *s, struct mq_bytes key,
    const struct mqtt_subscription *first)
{
	struct mqtt_session *const share = session_make(s, key, true);
	struct mqtt_subscription *own;

	if (share == NULL)
		return NULL;
	own = alloc_subscription(share, first->filter, first->filter.size,
	    &first->since, first->since_us);
	if (own == NULL || !add_to_tree(own)) {
		session_end(share);
		return NULL;
	}
	own->options.qos = 2;
	return share;
}

/* Give a member the share's starting position.  Only members' subscriptions are
 * stored, and after a restart the share is rebuilt from any one of them. */
static bool
inherit_start(struct mqtt_subscription *member, struct mqtt_session *share)
{
	const struct mqtt_subscription *const own =
	    mq_map_first(&share->subscriptions);

	mq_buf_clear(&member->since);
	positions_advance_all(&member->since, &own->since);
	member->since_us = own->since_us;
	return !member->since.failed;
}

/* Join a share, creating it if necessary.  If the filter starts with a
 * wildcard, each user gets a separate share, as users may be allowed different
 * topics. */
static bool
join_share(struct mqtt_subscription *sub)
{
	struct mqtt_server *const s = sub->session->server;
	struct mq_bytes rest = sub->session->entry.key;
	struct mq_buf key = { 0 };

	if (is_any_topic(sub->topic))
		mq_buf_add_bytes(&key, mqtt_level_next(&rest));
	mq_buf_add_bytes(&key, sub->entry.key);
	if (!key.failed &&
	    (sub->share = mq_map_find(&s->shares, mq_buf_bytes(&key))) == NULL)
		sub->share = make_share(s, mq_buf_bytes(&key), sub);
	mq_buf_free(&key);
	if (sub->share == NULL)
		return false;
	sub->session->shares++;
	TAILQ_INSERT_TAIL(&sub->share->members, sub, turn);
	return inherit_start(sub, sub->share);
}

struct mqtt_subscription *
subscription_make(struct mqtt_session *session, struct mq_bytes text,
    const struct mq_buf *since, int64_t since_us)
{
	struct mq_bytes group, filter;
	struct mqtt_subscription *sub;

	if (!mqtt_filter_split(text, &group, &filter) ||
	    (sub = alloc_subscription(session, text, filter.size, since,
		 since_us)) == NULL)
		return NULL;
	if (group.data != NULL ? join_share(sub) : add_to_tree(sub))
		return sub;
	subscription_end(sub);
	return NULL;
}

void
subscription_set(struct mqtt_subscription *sub,
    struct subscription_options options)
{
	sub->session->no_locals += options.no_local;
	sub->session->no_locals -= sub->options.no_local;
	sub->options = options;
}

void
subscription_end(struct mqtt_subscription *sub)
{
	struct mqtt_session *const session = sub->session;

	if (sub->level != NULL) {
		LIST_REMOVE(sub, link);
		prune(sub->level);
	} else if (sub->share != NULL) {
		TAILQ_REMOVE(&sub->share->members, sub, turn);
		share_take_back(session, sub->share);
		session->shares--;
		if (TAILQ_EMPTY(&sub->share->members))
			session_end(sub->share);
	}
	session->no_locals -= sub->options.no_local;
	session->subscription_count--;
	mq_buf_free(&sub->since);
	fanout_remove(session->server, sub->topic);
	memory_keep(session->server,
	    -(ssize_t)subscription_size(sub->entry.key));
	mq_map_delete(&session->subscriptions, sub);
}

/* A position means nothing in a log that has since lost its end, so a message
 * of another epoch is judged by its time too. */
static bool
is_earlier(const struct mqtt_subscription *sub, const struct message *message)
{
	const struct mq_bookmark *const since = mq_bookmark_find(&sub->since,
	    message->place.store);

	if (since == NULL)
		return message->time_us < sub->since_us - MQ_CLOCK_SLACK_US;
	return positions_passed(&sub->since, &message->place) &&
	    (since->epoch_mark == message->place.epoch_mark ||
		message->time_us < sub->since_us);
}

void
subscription_offer(const struct mqtt_subscription *sub, struct message *message,
    struct delivery *offer)
{
	const struct subscription_options *const options = &sub->options;

	if (is_earlier(sub, message) ||
	    (options->no_local && message->origin.data != NULL &&
		mq_bytes_equal(message->origin, sub->session->entry.key)))
		return;
	if (offer->message == NULL)
		*offer = (struct delivery){ .message = message };
	offer->qos = (uint8_t)mq_max(offer->qos,
	    mq_min(options->qos, message->qos));
	offer->retain |= message->retain && options->retain_as_published;
	if (options->id != 0 && offer->id_count < DELIVERY_IDS_MAX)
		offer->ids[offer->id_count++] = options->id;
}

static void
collect(const struct level *level, struct message *message,
    struct mqtt_session **found)
{
	const struct mqtt_subscription *sub;

	if (level == NULL)
		return;
	LIST_FOREACH (sub, &level->subscriptions, link) {
		struct mqtt_session *const session = sub->session;
		const bool listed = session->offer.message != NULL;

		subscription_offer(sub, message, &session->offer);
		if (!listed && session->offer.message != NULL) {
			session->next_offered = *found;
			*found = session;
		}
	}
}

/* A depth-first search.  Each level of the name leaves at most one branch on
 * the stack, which bounds the stack's size. */
struct mqtt_session *
subscriptions_match(struct mqtt_server *s, struct message *message)
{
	struct branch {
		struct level *level;
		struct mq_bytes rest;
	} branches[MQTT_LEVELS_MAX + 2];
	struct mqtt_session *found = NULL;

	branches[0] = (struct branch){ &s->root, message->name };
	for (size_t count = 1; count > 0;) {
		struct branch b = branches[--count];
		struct mq_map *const children = &b.level->children;
		const bool wild = b.level != &s->root ||
		    message->name.data[0] != '$';

		if (wild)
			collect(mq_map_find(children, mq_bytes_of("#")),
			    message, &found);
		if (b.rest.data == NULL) {
			collect(b.level, message, &found);
			continue;
		}
		if ((b.level = mq_map_find(children,
			 mqtt_level_next(&b.rest))) != NULL)
			branches[count++] = b;
		if (wild &&
		    (b.level = mq_map_find(children, mq_bytes_of("+"))) != NULL)
			branches[count++] = b;
	}
	return found;
}
