/* Finding the broker groups that hold a topic.  For each group, use a name
 * server's answer if there is one, otherwise what was found earlier, and as a
 * last resort ask the group itself. */
#include "base/text.h"
#include "cluster/route/routes_internal.h"

/* The limit on topic names remembered for a broker group.  The oldest are
 * dropped first. */
#define MATCHED_BYTES (8 * MQ_KIB)

enum verdict {
	UNKNOWN,
	LACKS,
	HOLDS
};

static const char *
find_matched(const struct mq_route_entry *entry, const char *topic)
{
	const char *name = NULL;

	while ((name = mq_names_next(&entry->matched, name)) != NULL &&
	    strcmp(name, topic) != 0)
		continue;
	return name;
}

static bool
is_remembered(const struct mq_routes *r, const char *topic)
{
	for (size_t i = 0; i < mq_route_table_count(&r->known); i++)
		if (find_matched(mq_route_table_at(&r->known, i), topic) !=
		    NULL)
			return true;
	return false;
}

static void
remember(struct mq_routes *r, const char *broker, const char *topic, bool holds)
{
	struct mq_route_entry *const entry = mq_route_table_find(&r->known,
	    broker);
	const char *const old = entry != NULL ? find_matched(entry, topic) :
						NULL;
	const size_t size = strlen(topic) + 1;
	struct mq_buf *matched;

	if (entry == NULL || holds == (old != NULL))
		return;
	matched = &entry->matched;
	r->unsaved = true;
	if (old != NULL) {
		matched->size -= size;
		memmove(mq_unconst(old), old + size,
		    matched->size -
			(size_t)((const uint8_t *)old - matched->data));
		return;
	}
	while (matched->size + size > MATCHED_BYTES)
		mq_buf_drop(matched, strlen((const char *)matched->data) + 1);
	mq_buf_add(matched, topic, size);
	matched->failed = false; /* forgetting a name is harmless */
}

static enum verdict
verdict_of_name_servers(const struct mq_routes *r, const struct mq_route *route,
    uint64_t number)
{
	enum verdict verdict = UNKNOWN;

	for (size_t i = 0; i < r->servers.count; i++) {
		const struct mq_names_answer *const answer = mq_routes_answer(r,
		    i, number);
		const struct mq_route_entry *const reported = answer == NULL ?
		    NULL :
		    mq_route_table_find(&answer->table, route->broker);

		if (reported == NULL || !reported->listed ||
		    !mq_same_store(&reported->route.store_id, &route->store_id))
			continue;
		for (size_t j = 0;
		     j < MQ_BUF_COUNT(&answer->holders, struct mq_topic_holder);
		     j++)
			if (strcmp(MQ_BUF_ITEMS(&answer->holders,
				       struct mq_topic_holder)[j]
				       .broker,
				route->broker) == 0)
				return HOLDS;
		verdict = LACKS;
	}
	return verdict;
}

static enum verdict
ask_group(struct mq_routes *r, const char *broker, const char *topic)
{
	enum verdict verdict = UNKNOWN;
	struct mq_buf names = { 0 };
	struct mq_error ignored;
	struct mq *mq;

	if (mq_routes_try_connect(r, broker, &r->options, &mq, &ignored) == -1)
		return UNKNOWN;
	if (mq_remote_topic_list(mq, &names, &ignored) == 0)
		verdict = LACKS;
	for (const char *name = NULL;
	     verdict == LACKS && (name = mq_names_next(&names, name)) != NULL;)
		if (mq_is_glob(topic) ? mq_glob_matches(topic, name) :
					strcmp(topic, name) == 0)
			verdict = HOLDS;
	(void)mq_remote_close(mq, &ignored);
	mq_buf_free(&names);
	return verdict;
}

/* Decide for each broker group whether it holds the topic.  Connecting to a
 * group may change the routes, so the groups are asked in a second pass, which
 * goes by a copy of their names. */
static int
find_holders(struct mq_routes *r, const char *topic, uint64_t number,
    struct mq_buf *brokers, struct mq_error *e)
{
	const size_t count = mq_route_table_count(&r->known);
	const bool remembered = is_remembered(r, topic) && !mq_is_glob(topic);
	struct mq_buf names = { 0 };
	enum verdict verdicts[MQ_BROKERS_MAX];

	/* Assume that it holds the topic if it cannot be asked. */
	bool likely[MQ_BROKERS_MAX];

	const char *name = NULL;
	int rc;

	for (size_t i = 0; i < count; i++) {
		const struct mq_route_entry *const entry =
		    mq_route_table_at(&r->known, i);
		const bool matched = find_matched(entry, topic) != NULL;

		verdicts[i] = verdict_of_name_servers(r, &entry->route, number);
		if (verdicts[i] == UNKNOWN && (matched || remembered))
			verdicts[i] = matched ? HOLDS : LACKS;
		likely[i] = !entry->listed || entry->topics > 0;
		mq_buf_add(&names, entry->route.broker,
		    strlen(entry->route.broker) + 1);
	}
	rc = mq_buf_check(&names, e);
	for (size_t i = 0; rc == 0 && i < count; i++) {
		name = mq_names_next(&names, name);
		if (verdicts[i] == UNKNOWN)
			verdicts[i] = ask_group(r, name, topic);
		if (verdicts[i] == HOLDS ||
		    (verdicts[i] == UNKNOWN && likely[i]))
			mq_buf_add(brokers, name, strlen(name) + 1);
		if (verdicts[i] != UNKNOWN)
			remember(r, name, topic, verdicts[i] == HOLDS);
	}
	mq_buf_free(&names);
	mq_routes_changed(r);
	return rc == -1 ? -1 : mq_buf_check(brokers, e);
}

int
mq_routes_holders(struct mq_routes *r, const char *topic,
    struct mq_buf *brokers, struct mq_error *e)
{
	mq_buf_clear(brokers);
	if (topic[0] == '\0' || strlen(topic) > MQ_PATTERN_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a topic pattern has from 1 to %d bytes", MQ_PATTERN_MAX);
	return find_holders(r, topic, mq_routes_ask_and_wait(r, topic), brokers,
	    e);
}
