/* Handling SUBSCRIBE and UNSUBSCRIBE. */
#include "subscription.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include <bsd/string.h>

#include "cli/cli.h"
#include "model/level_wildcard.h"

#define SUBSCRIPTIONS_MAX 128 /* for each connection */
#define PREFETCH 100
#define PREFETCH_AUTO 1000
#define PREFETCH_MAX 10000
#define QUEUE_GROUP "stomp"

struct subscription *
subscription_find(const struct session *s, const char *id)
{
	struct subscription *sub;

	LIST_FOREACH (sub, &s->subscriptions, entry)
		if (!sub->ended && strcmp(sub->id, id) == 0)
			break;
	return sub;
}

static int
parse_mode(struct subscription *sub, const struct frame *f, struct mq_error *e)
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
parse_prefetch(struct subscription *sub, const struct frame *f,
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
	for (size_t i = 0; i < f->header_count; i++) {
		const char *const name = (const char *)frame_name(f, i).data;

		if (strncasecmp(name, "mq-", 3) == 0 &&
		    strcasecmp(name, "mq-tag") != 0 &&
		    strcasecmp(name, "mq-key") != 0 &&
		    strcasecmp(name, "mq-group") != 0)
			return mq_refuse(e, EX_USAGE,
			    "SUBSCRIBE has no header \"%.200s\"; it has mq-tag, mq-key and mq-group",
			    name);
	}
	return 0;
}

static int
parse_filter(struct subscription *sub, const struct frame *f,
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
parse_group(struct subscription *sub, const struct frame *f, bool is_queue,
    struct mq_error *e)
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
parse_subscription(struct subscription *sub, const struct frame *f,
    const char *id, struct mq_error *e)
{
	const enum version version = sub->session->parser.version;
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
	return mq_buf_check(&sub->head, e);
}

/* Stop counting the subscription against the limits on their number. */
static void
retire(struct subscription *sub)
{
	if (!sub->ended) {
		sub->session->subscription_count--;
		sub->session->gateway->subscription_count--;
	}
	sub->ended = true;
}

void
subscription_free(struct subscription *sub)
{
	retire(sub);
	deliveries_stop(sub);
	session_release(sub->session, sub->bytes);
	LIST_REMOVE(sub, entry);
	mq_buf_free(&sub->tags);
	mq_buf_free(&sub->key);
	mq_buf_free(&sub->head);
	free(sub);
}

int
subscribe(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct gateway *const g = s->gateway;
	struct subscription *sub;
	const char *id;
	size_t bytes;

	if (frame_need(f, "id", &id, e) == -1)
		return -1;
	if (subscription_find(s, id) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "subscription \"%.200s\" already exists", id);
	if (s->subscription_count == SUBSCRIPTIONS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a connection may have at most %d subscriptions",
		    SUBSCRIPTIONS_MAX);
	if (g->subscription_count == g->max_subscriptions)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the gateway has its limit of %" PRIu64 " subscriptions",
		    g->max_subscriptions);
	bytes = sizeof(*sub) + strlen(id) + 1;
	if ((sub = calloc(1, bytes)) == NULL)
		return mq_fail(e, errno, "subscribe");
	sub->session = s;
	sub->number = ++s->last_number;
	memcpy(sub->id, id, strlen(id) + 1);
	LIST_INSERT_HEAD(&s->subscriptions, sub, entry);
	s->subscription_count++;
	g->subscription_count++;
	if (parse_subscription(sub, f, id, e) == -1)
		return -1;
	bytes += sub->tags.capacity + sub->key.capacity + sub->head.capacity;
	if (session_reserve(s, bytes, e) == -1)
		return -1;
	sub->bytes = bytes;
	s->waiting = true;
	return sub->durable ? durable_start(sub, e) : deliveries_start(sub, e);
}

/* A client that waits for a receipt reads every message before it.  Otherwise
 * ack:auto has yet to find out which ones it reads. */
void
subscription_end(struct subscription *sub, bool has_receipt)
{
	const struct mq_delivery_verdict all = { UINT64_MAX, true,
		.verdict = sub->mode == AUTO ? MQ_ACK : MQ_RETURN };

	retire(sub);
	if (sub->mode == AUTO && sub->deliveries.count > 0 && !has_receipt) {
		mq_subscriber_set_prefetch(sub->subscriber, 0);
		return;
	}
	deliveries_end(sub, &all, &sub->session->batch.acks);
	subscription_free(sub);
}

int
unsubscribe(struct session *s, const struct frame *f, struct mq_error *e)
{
	char group[MQ_NAME_MAX + 1] = "";
	struct destination d = { .topic = NULL };
	struct subscription *sub;
	const char *id;

	if (frame_need(f, "id", &id, e) == -1)
		return -1;
	if ((sub = subscription_find(s, id)) != NULL)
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
	if (group[0] != '\0' && durable_delete(s, group, e) == -1)
		return -1;
	if (sub != NULL)
		subscription_end(sub,
		    group[0] != '\0' || frame_header(f, "receipt") != NULL);
	return 0;
}
