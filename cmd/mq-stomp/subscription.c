/* Handling SUBSCRIBE and UNSUBSCRIBE. */
#include "subscription.h"

#include <sys/eventfd.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include <bsd/string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/cli.h"
#include "model/level_wildcard.h"

#define SUBSCRIPTIONS_MAX 128 /* for each connection */
#define PREFETCH 100
#define PREFETCH_AUTO 1000
#define PREFETCH_MAX 10000
#define QUEUE_GROUP "stomp"

static struct stomp_subscription *
find_subscription(const struct stomp_session *s, const char *id)
{
	struct stomp_subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, entry)
	if (strcmp(sub->id, id) == 0)
		break;
	return sub;
}

static int
parse_mode(struct stomp_subscription *sub, const struct frame *f,
    struct mq_error *e)
{
	const char *const text = frame_header(f, "ack");

	if (text == NULL || frame_is_word(text, "auto"))
		sub->mode = AUTO;
	else if (frame_is_word(text, "client"))
		sub->mode = CUMULATIVE;
	else if (frame_is_word(text, "client-individual"))
		sub->mode = INDIVIDUAL;
	else
		return mq_refuse(e, EX_USAGE,
		    "ack must be auto, client or client-individual");
	return 0;
}

static int
parse_prefetch(struct stomp_subscription *sub, const struct frame *f,
    struct mq_error *e)
{
	const char *name = "prefetch-count", *text = frame_header(f, name);
	uint64_t count = sub->mode == AUTO ? PREFETCH_AUTO : PREFETCH;

	if (text == NULL)
		text = frame_header(f, name = "activemq.prefetchSize");
	if (text != NULL &&
	    mq_number_parse(text, 0, INT64_MAX, &count, e) == -1) {
		mq_error_prefix(e, "%s", name);
		return -1;
	}
	sub->prefetch = count == 0 ? PREFETCH_MAX :
				     (size_t)mq_min(count, PREFETCH_MAX);
	return 0;
}

/* Refuse other brokers' options.  Ignoring them would deliver or consume
 * messages that the client did not want. */
static int
refuse_unsupported(const struct frame *f, struct mq_error *e)
{
	static const char *const switches[] = { "browser", "no-local",
		"activemq.noLocal", "activemq.exclusive",
		"activemq.retroactive", "exclusive" };
	const char *const text = frame_header(f, "selector");

	if (text != NULL && mq_trimmed(mq_bytes_of(text)).size > 0)
		return mq_refuse(e, EX_USAGE,
		    "selectors are not supported; filter with the headers mq-tag and mq-key");
	for (size_t i = 0; i < MQ_COUNT(switches); i++) {
		bool wanted = false;

		if (frame_flag(f, switches[i], &wanted, e) == -1)
			return -1;
		if (wanted)
			return mq_refuse(e, EX_USAGE, "%s is not supported",
			    switches[i]);
	}
	return 0;
}

/* Refuse unknown mq-* headers: a misspelt filter or group would consume
 * messages meant for others. */
static int
refuse_misspelt(const struct frame *f, struct mq_error *e)
{
	const char *name = NULL, *value = NULL;

	while (frame_next_header(f, &name, &value))
		if (strncasecmp(name, "mq-", 3) == 0 &&
		    strcasecmp(name, "mq-tag") != 0 &&
		    strcasecmp(name, "mq-key") != 0 &&
		    strcasecmp(name, "mq-group") != 0)
			return mq_refuse(e, EX_USAGE,
			    "SUBSCRIBE has no header \"%.200s\"; it has mq-tag, mq-key and mq-group",
			    name);
	return 0;
}

static int
parse_filter(struct stomp_subscription *sub, const struct frame *f,
    struct mq_error *e)
{
	const char *const tags = frame_header(f, "mq-tag");
	const char *const key = frame_header(f, "mq-key");

	sub->has_key = key != NULL;
	mq_buf_add_bytes(&sub->key, mq_bytes_of(key));
	if (tags != NULL && mq_cli_tags(&sub->tags, tags, e) == -1)
		return -1;
	return mq_buf_check(&sub->key, e);
}

/* Choose the subscription's group.  A filter needs a group of its own, because
 * messages that it skips count as consumed for the whole group. */
static int
parse_group(struct stomp_subscription *sub, const struct frame *f,
    bool is_queue, struct mq_error *e)
{
	const char *group = frame_header(f, "mq-group");

	if (!is_queue && group != NULL)
		return mq_refuse(e, EX_USAGE, "mq-group is only for /queue/");
	if (!is_queue) {
		if (durable_name(sub->session, f, sub->topic, sub->group, e) ==
		    -1)
			return -1;
		sub->durable = sub->group[0] != '\0';
		return 0;
	}
	if (group == NULL && (sub->has_key || sub->tags.size > 0))
		return mq_refuse(e, EX_USAGE,
		    "a filter on a queue needs a group of its own; add the header mq-group");
	if (group == NULL)
		group = QUEUE_GROUP;
	(void)strlcpy(sub->group, group, sizeof(sub->group));
	return mq_name_check("group", group, e);
}

static int
parse_subscription(struct stomp_subscription *sub, const struct frame *f,
    const char *id, struct mq_error *e)
{
	const enum version version = sub->version;
	struct destination d;

	if (destination_of(f, &d, e) == -1)
		return -1;
	(void)strlcpy(sub->topic, d.topic, sizeof(sub->topic));
	if (mq_has_level_wildcard(d.topic))
		return mq_refuse(e, EX_USAGE,
		    "wildcards are not supported; subscribe to each topic");
	if (refuse_unsupported(f, e) == -1 || refuse_misspelt(f, e) == -1 ||
	    parse_mode(sub, f, e) == -1 || parse_prefetch(sub, f, e) == -1 ||
	    parse_filter(sub, f, e) == -1 ||
	    parse_group(sub, f, d.is_queue, e) == -1)
		return -1;
	mq_buf_add_bytes(&sub->head, mq_bytes_of("MESSAGE\n"));
	frame_add_text(&sub->head, version, "subscription", id);
	frame_add_text(&sub->head, version, "destination",
	    frame_header(f, "destination"));
	if ((sub->id = strdup(id)) == NULL ||
	    (sub->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "subscribe");
	return mq_buf_check(&sub->head, e);
}

static void
free_subscription(struct stomp_subscription *sub)
{
	sub->session->server->subscriptions--;
	mq_close_fd(&sub->wake_fd);
	mq_buf_free(&sub->tags);
	mq_buf_free(&sub->key);
	mq_buf_free(&sub->head);
	mq_buf_free(&sub->inflight);
	free(sub->id);
	free(sub);
}

static int
start_subscription(struct stomp_subscription *sub, const struct frame *f,
    const char *id, struct mq_error *e)
{
	struct stomp_server *const server = sub->session->server;
	int code;

	if (++server->subscriptions > server->max_subscriptions)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the gateway has its limit of %" PRIu64 " subscriptions",
		    server->max_subscriptions);
	if (parse_subscription(sub, f, id, e) == -1)
		return -1;
	code = mq_thread_start(&sub->thread, subscription_thread_run, sub);
	return code == 0 ? 0 : mq_fail(e, code, "subscribe");
}

int
subscribe(struct stomp_session *s, const struct frame *f, struct mq_error *e)
{
	struct stomp_subscription *sub;
	const char *id;

	if (frame_need(f, "id", &id, e) == -1)
		return -1;
	if (find_subscription(s, id) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "subscription \"%.200s\" already exists", id);
	if (s->subscription_count == SUBSCRIPTIONS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a connection may have at most %d subscriptions",
		    SUBSCRIPTIONS_MAX);
	if ((sub = malloc(sizeof(*sub))) == NULL)
		return mq_fail(e, errno, "subscribe");
	*sub = (struct stomp_subscription){ s, .number = ++s->last_number,
		.version = s->parser.version, .wake_fd = -1 };
	if (start_subscription(sub, f, id, e) == -1) {
		free_subscription(sub);
		return -1;
	}
	LIST_INSERT_HEAD(&s->subscriptions, sub, entry);
	s->subscription_count++;
	connection_await(&s->connection, &sub->caught_up);
	return connection_check(&s->connection, e);
}

/* End one subscription, or all if only is NULL.  In auto mode, queued messages
 * are written first, or they would be both delivered and returned to the
 * group. */
static void
end_subscriptions(struct stomp_session *s,
    const struct stomp_subscription *only, bool abandoned)
{
	struct stomp_subscription *sub, *next;
	bool drains = false;

	(void)pthread_mutex_lock(&s->connection.lock);
	LIST_FOREACH(sub, &s->subscriptions, entry)
	if (only == NULL || sub == only) {
		sub->stage = HALTED;
		sub->abandoned = abandoned;
		drains |= sub->mode == AUTO && sub->inflight.size > 0;
	}
	(void)pthread_mutex_unlock(&s->connection.lock);
	if (drains)
		connection_drain(&s->connection);
	(void)pthread_mutex_lock(&s->connection.lock);
	LIST_FOREACH(sub, &s->subscriptions, entry)
	if (sub->stage == HALTED) {
		sub->stage = ENDING;
		subscription_thread_wake(sub);
	}
	(void)pthread_mutex_unlock(&s->connection.lock);
	LIST_FOREACH_SAFE(sub, &s->subscriptions, entry, next)
	if (sub->stage == ENDING) {
		connection_await(&s->connection, &sub->ended);
		(void)pthread_join(sub->thread, NULL);
		LIST_REMOVE(sub, entry);
		s->subscription_count--;
		free_subscription(sub);
	}
}

void
subscriptions_halt(struct stomp_session *s)
{
	struct stomp_subscription *sub;

	(void)pthread_mutex_lock(&s->connection.lock);
	LIST_FOREACH(sub, &s->subscriptions, entry)
	sub->stage = HALTED;
	(void)pthread_mutex_unlock(&s->connection.lock);
}

int
subscriptions_end(struct stomp_session *s, bool abandoned, struct mq_error *e)
{
	end_subscriptions(s, NULL, abandoned);
	return connection_check(&s->connection, e);
}

int
unsubscribe(struct stomp_session *s, const struct frame *f, struct mq_error *e)
{
	char group[MQ_NAME_MAX + 1] = "";
	struct destination d = { .topic = NULL };
	struct stomp_subscription *sub;
	const char *id;

	if (frame_need(f, "id", &id, e) == -1)
		return -1;
	if ((sub = find_subscription(s, id)) != NULL)
		d = (struct destination){
			sub->group[0] != '\0' && !sub->durable, sub->topic
		};
	else if (frame_header(f, "destination") != NULL &&
	    destination_of(f, &d, e) == -1)
		return -1;
	if (!d.is_queue && durable_name(s, f, d.topic, group, e) == -1)
		return -1;
	if (sub == NULL && group[0] == '\0')
		return mq_refuse(e, EX_USAGE,
		    "there is no subscription \"%.200s\"", id);
	if (sub != NULL)
		end_subscriptions(s, sub, false);
	if (connection_check(&s->connection, e) == -1)
		return -1;
	return group[0] == '\0' ? 0 : durable_delete(s, group, e);
}

void
subscriptions_on_output(void *arg)
{
	const struct stomp_session *const s = arg;
	struct stomp_subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, entry)
	if (sub->watches_output) {
		sub->watches_output = false;
		subscription_thread_wake(sub);
	}
}
