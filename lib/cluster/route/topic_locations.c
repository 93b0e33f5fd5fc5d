/* Which groups have a topic.  For each, that is a name server's word; failing
 * that, what was heard before; and failing that, the group's own. */
#include "base/text.h"
#include "cluster/route/routes_internal.h"

/* Of the names that are remembered for a group; the oldest go first. */
#define HELD_BYTES (8 * MQ_KIB)

enum verdict {
	UNKNOWN,
	LACKS,
	HOLDS
};

static const char *
find_held(const struct mq_dossier *dossier, const char *topic)
{
	const char *name = NULL;

	while ((name = mq_names_next(&dossier->held, name)) != NULL &&
	    strcmp(name, topic) != 0)
		continue;
	return name;
}

static bool
is_remembered(const struct mq_routes *r, const char *topic)
{
	for (size_t i = 0; i < mq_atlas_count(&r->known); i++)
		if (find_held(mq_atlas_at(&r->known, i), topic) != NULL)
			return true;
	return false;
}

static void
remember(struct mq_routes *r, const char *broker, const char *topic, bool holds)
{
	struct mq_dossier *const dossier = mq_atlas_find(&r->known, broker);
	const char *const old = dossier != NULL ? find_held(dossier, topic) :
						  NULL;
	const size_t size = strlen(topic) + 1;
	struct mq_buf *held;

	if (dossier == NULL || holds == (old != NULL))
		return;
	held = &dossier->held;
	r->unsaved = true;
	if (old != NULL) {
		held->size -= size;
		memmove(mq_unconst(old), old + size,
		    held->size - (size_t)((const uint8_t *)old - held->data));
		return;
	}
	while (held->size + size > HELD_BYTES)
		mq_buf_drop(held, strlen((const char *)held->data) + 1);
	mq_buf_add(held, topic, size);
	held->failed = false; /* it is only less to go by */
}

static enum verdict
hearsay(const struct mq_routes *r, const struct mq_route *route,
    uint64_t number)
{
	enum verdict verdict = UNKNOWN;

	for (size_t i = 0; i < r->servers.count; i++) {
		const struct mq_answer *const answer = mq_routes_answer(r, i,
		    number);
		const struct mq_dossier *const said = answer == NULL ?
		    NULL :
		    mq_atlas_find(&answer->atlas, route->broker);

		if (said == NULL || !said->listed ||
		    !mq_same_store(&said->route.store_id, &route->store_id))
			continue;
		for (size_t j = 0;
		     j < MQ_BUF_COUNT(&answer->holders, struct mq_holder); j++)
			if (strcmp(MQ_BUF_ITEMS(&answer->holders,
				       struct mq_holder)[j]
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

	if (mq_routes_try_reaching(r, broker, &r->options, &mq, &ignored) == -1)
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

/* Reaching a group may change the routes, so those come last, and by name. */
static int
judge(struct mq_routes *r, const char *topic, uint64_t number,
    struct mq_buf *brokers, struct mq_error *e)
{
	const size_t count = mq_atlas_count(&r->known);
	const bool remembered = is_remembered(r, topic) && !mq_is_glob(topic);
	struct mq_buf names = { 0 };
	enum verdict verdicts[MQ_BROKERS_MAX];
	bool likely[MQ_BROKERS_MAX]; /* if it cannot be asked */
	const char *name = NULL;
	int rc;

	for (size_t i = 0; i < count; i++) {
		const struct mq_dossier *const dossier = mq_atlas_at(&r->known,
		    i);
		const bool held = find_held(dossier, topic) != NULL;

		verdicts[i] = hearsay(r, &dossier->route, number);
		if (verdicts[i] == UNKNOWN && (held || remembered))
			verdicts[i] = held ? HOLDS : LACKS;
		likely[i] = !dossier->listed || dossier->topics > 0;
		mq_buf_add(&names, dossier->route.broker,
		    strlen(dossier->route.broker) + 1);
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
	mq_routes_note(r);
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
	return judge(r, topic, mq_routes_consult(r, topic), brokers, e);
}
