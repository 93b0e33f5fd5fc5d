/* Creating, changing, deleting and looking up topics, and the store's
 * defaults. */
#include <inttypes.h>

#include "base/text.h"
#include "broker/gc/discard.h"
#include "broker/group/cursors.h"
#include "broker/growth.h"
#include "broker/lease/inflight_update.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/flush.h"
#include "store/replica/election.h"
#include "store/state/records.h"

uint32_t
mq_topics_version(const struct mq *mq)
{
	return mq->store.view == MQ_VIEW_SHARED ?
	    mq->store.control->topics_version :
	    0;
}

int
mq_defaults_load(struct mq *mq, struct mq_error *e)
{
	const uint32_t version = mq_topics_version(mq);
	struct mq_topic_state state;
	int leadership;

	if (mq->defaults_view == mq->store.views &&
	    mq->defaults_version == version)
		return 0;
	if (mq_state_get_topic(&mq->store.state, mq_bytes_of(""), &state, e) ==
	    -1)
		return -1;
	mq_settings_decode(&mq->defaults, state.settings);
	mq_settings_complete(&mq->defaults, NULL);
	if ((leadership = mq_store_leadership(&mq->store, e)) == -1)
		return -1;
	if (leadership != MQ_UNELECTED &&
	    !mq_setting_given(&mq->defaults, MQ_SET_REPLICAS))
		mq->defaults.value[MQ_SET_REPLICAS] = 1;
	mq->defaults_view = mq->store.views;
	mq->defaults_version = version;
	return 0;
}

int
mq_topic_find(struct mq *mq, const char *name, struct mq_topic *topic,
    struct mq_error *e)
{
	struct mq_topic_state state;
	int found;

	if (mq_defaults_load(mq, e) == -1 ||
	    (found = mq_state_get_topic(&mq->store.state, mq_bytes_of(name),
		 &state, e)) == -1)
		return -1;
	topic->generation = state.generation;
	mq_settings_decode(&topic->settings, state.settings);
	mq_settings_complete(&topic->settings, &mq->defaults);
	if (found && name[0] != '\0') {
		topic->settings.value[MQ_SET_QUEUES] = state.queues;
		topic->settings.given |= 1U << MQ_SET_QUEUES;
	}
	return found;
}

int
mq_topic_missing(const struct mq *mq, const char *name, struct mq_error *e)
{
	/* The topic may exist past the damage, so report that instead. */
	if (mq->store.damage.status != 0) {
		*e = mq->store.damage;
		return -1;
	}
	return mq_refuse(e, EX_NOINPUT, "topic %s: no such topic in %s", name,
	    mq->store.dir.path);
}

int
mq_queue_missing(const char *topic, uint32_t queue, uint64_t queues,
    struct mq_error *e)
{
	return mq_refuse(e, EX_USAGE,
	    "topic %s has no queue %" PRIu32 ": its last is %" PRIu64, topic,
	    queue, queues - 1);
}

int
mq_topic_names(struct mq *mq, unsigned int rights, struct mq_buf *names,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	const int rc = mq_state_list(&mq->store.state, MQ_KIND_TOPIC, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	mq_buf_clear(names);
	while (rc == 0 && mq_decoder_more(&d)) {
		const struct mq_bytes name = mq_decode_string(&d);
		char text[MQ_NAME_MAX + 1] = "";

		memcpy(text, name.data, name.size);
		if (name.size > 0 &&
		    mq_rights_allow(&mq->rights_check, rights, MQ_OF_TOPIC,
			text))
			mq_buf_add(names, text, name.size + 1);
	}
	mq_buf_free(&keys);
	return rc == -1 ? -1 : mq_buf_check(names, e);
}

struct broker_topic_request {
	struct mq *mq;
	const char *name;
	enum mq_change change;
	/* A producer is creating it, and accepts an existing topic. */
	bool implicit;
	const struct mq_settings *wanted;
	struct mq_settings *settings;
	struct mq_buf *names;
	uint64_t deleted; /* the generation of the deleted topic */
};

static int
read_names(void *arg, struct mq_error *e)
{
	const struct broker_topic_request *const r = arg;

	if (r->mq->store.damage.status != 0)
		return mq_topic_missing(r->mq, "", e);
	return mq_topic_names(r->mq, MQ_ANY_RIGHT, r->names, e);
}

int
mq_local_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e)
{
	struct broker_topic_request r = { .mq = mq, .names = names };

	return mq_broker_read(mq, read_names, &r, e);
}

static int
read_settings(void *arg, struct mq_error *e)
{
	const struct broker_topic_request *const r = arg;
	struct mq_topic topic;
	const int found = mq_topic_find(r->mq, r->name, &topic, e);

	if (found == -1)
		return -1;
	if (r->mq->store.damage.status != 0 || (!found && r->name[0] != '\0'))
		return mq_topic_missing(r->mq, r->name, e);
	*r->settings = topic.settings;
	return 0;
}

int
mq_local_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e)
{
	struct broker_topic_request r = {
		.mq = mq, .name = name, .settings = settings
	};

	return mq_broker_read(mq, read_settings, &r, e);
}

static int
add_topic_frame(struct mq_store *store, const char *name,
    const struct mq_topic *topic, uint64_t queues, struct mq_error *e)
{
	struct mq_buf text = { 0 }, body = { 0 };
	struct mq_settings own = topic->settings;
	int rc;

	if (name[0] != '\0')
		/* The record has a separate field for the queue count. */
		own.given &= ~(1U << MQ_SET_QUEUES);
	mq_settings_encode(&own, &text);
	mq_topic_encode(&(struct mq_topic_record){ mq_bytes_of(name),
			    topic->generation, (uint32_t)queues,
			    mq_buf_bytes(&text) },
	    &body);
	if ((rc = mq_buf_check(&text, e)) == 0)
		rc = mq_unit_add_record(store, MQ_FRAME_TOPIC, &body, e);
	mq_buf_free(&text);
	mq_buf_free(&body);
	return rc;
}

/* Delete a topic.  Its timers and leases are changed only by work frames, so
 * the unit must drop them explicitly. */
static int
add_deletion(struct mq_store *store, const char *name,
    const struct mq_topic *topic, struct mq_error *e)
{
	if (mq_timers_discard_some(store, topic->generation, e) == -1 ||
	    mq_inflight_drop_all(store, topic->generation, NULL, e) == -1)
		return -1;
	return add_topic_frame(store, name, topic, 0, e);
}

int
mq_topic_add_unlimited(struct mq *mq, const char *name, struct mq_topic *topic,
    struct mq_error *e)
{
	const int found = mq_topic_find(mq, name, topic, e);
	struct mq_settings lasting = { 1U << MQ_SET_MAX_AGE |
		    1U << MQ_SET_MAX_SIZE,
		.value = { [MQ_SET_MAX_AGE] = MQ_UNLIMITED,
		    [MQ_SET_MAX_SIZE] = MQ_UNLIMITED } };

	if (found == -1)
		return -1;
	if ((lasting.given &= ~topic->settings.given) == 0)
		return 0;
	if (!found) {
		topic->generation = mq->store.unit.end;
		topic->settings.value[MQ_SET_QUEUES] = 1;
	}
	mq_settings_apply(&topic->settings, &lasting);
	return add_topic_frame(&mq->store, name, topic,
	    topic->settings.value[MQ_SET_QUEUES], e);
}

/* Creating a topic again is not an error if it already has the given
 * settings. */
static int
check_same(const struct broker_topic_request *r, const struct mq_topic *topic,
    struct mq_error *e)
{
	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++)
		if (mq_setting_given(r->wanted, i) &&
		    r->wanted->value[i] != topic->settings.value[i])
			return mq_refuse(e, EX_DATAERR,
			    "create topic %s: it exists, with %s set otherwise; use "
			    "mq-topic set",
			    r->name, mq_setting_name(i));
	return 0;
}

/* Whether applying wanted would leave the topic's own settings unchanged. */
static bool
changes_nothing(const struct mq_settings *wanted, const struct mq_settings *own)
{
	if (((own->given & ~wanted->cleared) | wanted->given) != own->given)
		return false;
	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++)
		if (mq_setting_given(wanted, i) &&
		    wanted->value[i] != own->value[i])
			return false;
	return true;
}

/* Check a change of placement.  Only a cluster's client may make one, because
 * it changes the topic on every broker group.  If two clients offer the same
 * version, the second to arrive is rejected.  The code is then MQ_MISPLACED if
 * this store already has that placement or a later one. */
static int
check_placement(const struct broker_topic_request *r,
    const struct mq_topic *topic, bool found, struct mq_error *e)
{
	const struct mq_placement *const own = &topic->settings.placement;
	const struct mq_placement *const wanted = &r->wanted->placement;
	const uint32_t changed = r->wanted->given | r->wanted->cleared;
	const bool same = mq_placement_equal(own, wanted);

	if ((wanted->version > 0) != (wanted->brokers[0] != '\0') ||
	    (wanted->version > 0 && r->name[0] == '\0'))
		return mq_refuse(e, EX_USAGE,
		    "brokers: only a topic in a cluster has them; use -s cluster://...");
	if (wanted->version == 0 && own->version > 0 &&
	    r->change == MQ_TOPIC_SET && (changed & 1U << MQ_SET_QUEUES))
		return mq_refuse(e, EX_USAGE,
		    "queues: topic %s is placed on broker groups; use -s cluster://...",
		    r->name);
	if (wanted->version == 0 || !found ||
	    (r->change == MQ_TOPIC_SET && wanted->version > own->version))
		return 0;
	if (same &&
	    (r->change == MQ_TOPIC_CREATE ||
		changes_nothing(r->wanted, &topic->settings)))
		return 0;
	mq_error_set(e, EX_TEMPFAIL,
	    same || own->version > wanted->version ? MQ_MISPLACED : 0,
	    "change topic %s: someone else is changing it; try again", r->name);
	return -1;
}

/* Check that the topic may get more queues.  In a cluster, a move first closes
 * the queues, so that no more messages can be deferred, and then itself waits
 * for the backlog on every broker group.  The code MQ_MISPLACED lets a later
 * move skip an interrupted one that this store rejects. */
static int
check_growth(const struct broker_topic_request *r, const struct mq_topic *topic,
    uint64_t before, struct mq_error *e)
{
	const struct mq_placement *const placement = &r->wanted->placement;
	struct mq *const mq = r->mq;

	if (placement->version > 0) {
		if (placement->next_queues <= before ||
		    mq_growth_check_deferred(mq, r->name, topic->generation,
			e) == 0)
			return 0;
		if (e->code == 0)
			e->code = MQ_MISPLACED;
		return -1;
	}
	if (topic->settings.value[MQ_SET_QUEUES] == before)
		return 0;
	if (mq_growth_check_deferred(mq, r->name, topic->generation, e) == -1)
		return -1;
	return mq_growth_check_groups(mq, r->name, topic->generation,
	    (uint32_t)before, e);
}

static int
build_change(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct broker_topic_request *const r = arg;
	const bool is_defaults = r->name[0] == '\0';
	struct mq_topic topic;
	const int found = mq_topic_find(r->mq, r->name, &topic, e);
	uint64_t before, queues;

	if (found == -1 ||
	    (r->change != MQ_TOPIC_DELETE &&
		check_placement(r, &topic, found, e) == -1))
		return -1;
	if (found && r->change == MQ_TOPIC_CREATE) {
		if (check_same(r, &topic, e) == -1)
			return -1;
		/* The topic's creator may not have flushed it, so our flush
		 * must cover it. */
		return r->implicit ? 0 : mq_store_require_flush(store, e);
	}
	if (!found && !is_defaults && r->change != MQ_TOPIC_CREATE)
		return mq_topic_missing(r->mq, r->name, e);
	if (r->implicit && !r->mq->defaults.value[MQ_SET_AUTO_CREATE]) {
		(void)mq_topic_missing(r->mq, r->name, e);
		mq_error_suffix(e,
		    ", and auto-create is off; use mq-topic create");
		return -1;
	}
	if (r->change == MQ_TOPIC_DELETE) {
		r->deleted = topic.generation;
		return add_deletion(store, r->name, &topic, e);
	}
	if (!found)
		topic.generation = store->unit.end;
	before = topic.settings.value[MQ_SET_QUEUES];
	mq_settings_apply(&topic.settings, r->wanted);
	if (r->wanted->cleared & 1U << MQ_SET_QUEUES)
		topic.settings.value[MQ_SET_QUEUES] =
		    r->mq->defaults.value[MQ_SET_QUEUES];
	queues = is_defaults ? 1 : topic.settings.value[MQ_SET_QUEUES];
	if (found && !is_defaults && queues < before)
		return mq_refuse(e, EX_USAGE,
		    "queues: topic %s has %" PRIu64 ", and they can only grow",
		    r->name, before);
	if (found && !is_defaults && check_growth(r, &topic, before, e) == -1)
		return -1;
	return add_topic_frame(store, r->name, &topic, queues, e);
}

int
mq_local_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e)
{
	struct broker_topic_request r = { mq, name, change,
		.wanted = settings };
	struct mq_write write = { build_change, &r,
		.frees_space = change != MQ_TOPIC_CREATE };

	if ((name[0] != '\0' || change != MQ_TOPIC_SET) &&
	    mq_name_check("topic", name, e) == -1)
		return -1;
	/* Release the delayed messages that are due first, so that they do not
	 * prevent adding queues. */
	if (change == MQ_TOPIC_SET &&
	    ((settings->given | settings->cleared) & 1U << MQ_SET_QUEUES) &&
	    mq_release_all(mq, e) == -1)
		return -1;
	if ((change != MQ_TOPIC_CREATE && mq_cursors_prepare(mq, e) == -1) ||
	    mq_broker_write(mq, &write, e) == -1)
		return -1;
	if (r.deleted != 0 && mq_timers_discard(mq, r.deleted, e) == -1)
		return -1;
	return mq_broker_make_change_durable(mq, e);
}

int
mq_topic_add_default(struct mq *mq, const char *name, struct mq_error *e)
{
	static const struct mq_settings none;
	struct broker_topic_request r = { mq, name, MQ_TOPIC_CREATE, true,
		.wanted = &none };

	return build_change(&mq->store, &r, e);
}

static int
build_default(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct broker_topic_request *const r = arg;

	(void)store;
	return mq_topic_add_default(r->mq, r->name, e);
}

int
mq_topic_ensure(struct mq *mq, const char *name, struct mq_error *e)
{
	struct broker_topic_request r = { mq, .name = name };
	struct mq_write write = { build_default, &r, .producer = true };

	return mq_broker_write(mq, &write, e);
}

void
mq_local_set_rights(struct mq *mq, const struct mq_rights_check *rights)
{
	mq->rights_check = *rights;
}
