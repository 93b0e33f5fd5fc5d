/* SUBSCRIBE and UNSUBSCRIBE. */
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

#define SUBSCRIPTIONS_MAX 128 /* of a connection */
#define PREFETCH 100
#define PREFETCH_AUTO 1000
#define PREFETCH_MAX 10000
#define QUEUE_GROUP "stomp"

static struct subscription *
find(const struct session *s, const char *id)
{
	struct subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, link)
	if (strcmp(sub->id, id) == 0)
		break;
	return sub;
}

static int
take_mode(struct subscription *sub, const struct frame *f, struct mq_error *e)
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
take_prefetch(struct subscription *sub, const struct frame *f,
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

/* To ignore these would deliver, or consume, what the client did not want. */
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

/* A misspelt filter or group would consume messages that are meant for others.
 */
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
take_filter(struct subscription *sub, const struct frame *f, struct mq_error *e)
{
	const char *const tags = frame_header(f, "mq-tag");
	const char *const key = frame_header(f, "mq-key");

	sub->has_key = key != NULL;
	mq_buf_add_bytes(&sub->key, mq_bytes_of(key));
	if (tags != NULL && mq_cli_tags(&sub->tags, tags, e) == -1)
		return -1;
	return mq_buf_check(&sub->key, e);
}

/* What a group's filter leaves out is done, for all who share the group. */
static int
take_group(struct subscription *sub, const struct frame *f, bool is_queue,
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
describe(struct subscription *sub, const struct frame *f, const char *id,
    struct mq_error *e)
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
	    take_mode(sub, f, e) == -1 || take_prefetch(sub, f, e) == -1 ||
	    take_filter(sub, f, e) == -1 ||
	    take_group(sub, f, d.is_queue, e) == -1)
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
discard(struct subscription *sub)
{
	sub->session->server->subscriptions--;
	mq_close_fd(&sub->wake_fd);
	mq_buf_free(&sub->tags);
	mq_buf_free(&sub->key);
	mq_buf_free(&sub->head);
	mq_buf_free(&sub->held);
	free(sub->id);
	free(sub);
}

static int
start(struct subscription *sub, const struct frame *f, const char *id,
    struct mq_error *e)
{
	struct server *const server = sub->session->server;
	int code;

	if (++server->subscriptions > server->max_subscriptions)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the gateway has its limit of %" PRIu64 " subscriptions",
		    server->max_subscriptions);
	if (describe(sub, f, id, e) == -1)
		return -1;
	code = mq_thread_start(&sub->thread, feed_run, sub);
	return code == 0 ? 0 : mq_fail(e, code, "subscribe");
}

int
subscribe(struct session *s, const struct frame *f, struct mq_error *e)
{
	struct subscription *sub;
	const char *id;

	if (frame_need(f, "id", &id, e) == -1)
		return -1;
	if (find(s, id) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "subscription \"%.200s\" already exists", id);
	if (s->subscription_count == SUBSCRIPTIONS_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a connection may have at most %d subscriptions",
		    SUBSCRIPTIONS_MAX);
	if ((sub = malloc(sizeof(*sub))) == NULL)
		return mq_fail(e, errno, "subscribe");
	*sub = (struct subscription){ s, .number = ++s->last_number,
		.version = s->parser.version, .wake_fd = -1 };
	if (start(sub, f, id, e) == -1) {
		discard(sub);
		return -1;
	}
	LIST_INSERT_HEAD(&s->subscriptions, sub, link);
	s->subscription_count++;
	link_await(&s->link, &sub->settled);
	return link_check(&s->link, e);
}

/* Of one subscription, or of all for NULL.  What is queued in the mode auto is
 * written first, or it would be both delivered and given back. */
static void
end(struct session *s, const struct subscription *only, bool abandoned)
{
	struct subscription *sub, *next;
	bool drains = false;

	(void)pthread_mutex_lock(&s->link.lock);
	LIST_FOREACH(sub, &s->subscriptions, link)
	if (only == NULL || sub == only) {
		sub->stage = HALTED;
		sub->abandoned = abandoned;
		drains |= sub->mode == AUTO && sub->held.size > 0;
	}
	(void)pthread_mutex_unlock(&s->link.lock);
	if (drains)
		link_drain(&s->link);
	(void)pthread_mutex_lock(&s->link.lock);
	LIST_FOREACH(sub, &s->subscriptions, link)
	if (sub->stage == HALTED) {
		sub->stage = ENDING;
		feed_wake(sub);
	}
	(void)pthread_mutex_unlock(&s->link.lock);
	LIST_FOREACH_SAFE(sub, &s->subscriptions, link, next)
	if (sub->stage == ENDING) {
		link_await(&s->link, &sub->ended);
		(void)pthread_join(sub->thread, NULL);
		LIST_REMOVE(sub, link);
		s->subscription_count--;
		discard(sub);
	}
}

void
subscriptions_halt(struct session *s)
{
	struct subscription *sub;

	(void)pthread_mutex_lock(&s->link.lock);
	LIST_FOREACH(sub, &s->subscriptions, link)
	sub->stage = HALTED;
	(void)pthread_mutex_unlock(&s->link.lock);
}

int
subscriptions_end(struct session *s, bool abandoned, struct mq_error *e)
{
	end(s, NULL, abandoned);
	return link_check(&s->link, e);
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
	if ((sub = find(s, id)) != NULL)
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
		end(s, sub, false);
	if (link_check(&s->link, e) == -1)
		return -1;
	return group[0] == '\0' ? 0 : durable_delete(s, group, e);
}

void
subscriptions_note_progress(void *arg)
{
	const struct session *const s = arg;
	struct subscription *sub;

	LIST_FOREACH(sub, &s->subscriptions, link)
	if (sub->watches_output) {
		sub->watches_output = false;
		feed_wake(sub);
	}
}
