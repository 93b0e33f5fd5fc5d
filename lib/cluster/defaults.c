/* A broker group that joins after mq-topic defaults has run has the built-in
 * settings.  A topic created there would expire after 7 days though the user
 * asked to keep everything, so the group is given the others' defaults first.
 * Only those that keep messages safer are copied: the rest, such as replicas,
 * may differ between groups on purpose. */
#include "cluster/placement.h"

static const enum mq_setting protective[] = { MQ_SET_MAX_AGE, MQ_SET_FLUSH };

struct inheritance {
	const struct mq_broker_group *heir;
	struct mq_settings own, change;
};

/* Collect the other broker group's settings where they are safer.  For both
 * settings a larger value is safer, except max-age=consumed. */
static int
collect_safer_settings(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct inheritance *const in = arg;
	struct mq_settings other;

	if (broker_group == in->heir)
		return 0;
	if (mq_topic_settings(broker_group->mq, "", &other, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_COUNT(protective); i++) {
		const enum mq_setting setting = protective[i];
		const uint64_t value = other.value[setting];

		if (mq_setting_given(&in->own, setting) ||
		    value == MQ_CONSUMED || value <= in->change.value[setting])
			continue;
		in->change.value[setting] = value;
		in->change.given |= 1U << setting;
	}
	return 0;
}

static int
read_own(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct inheritance *const in = arg;

	if (mq_topic_settings(broker_group->mq, "", &in->own, e) == -1)
		return -1;
	memcpy(in->change.value, in->own.value, sizeof(in->change.value));
	return 0;
}

static int
write_own(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	const struct inheritance *const in = arg;

	return mq_topic_change(broker_group->mq, MQ_TOPIC_SET, "", &in->change,
	    e);
}

void
mq_defaults_inherit(struct mq_cluster *c, struct mq_broker_group *broker_group)
{
	struct inheritance in = { .heir = broker_group };
	struct mq_error e;

	if (mq_routes_count(c->routes) < 2 ||
	    mq_broker_group_call(c, broker_group, read_own, &in, &e) == -1)
		return;
	/* The broker groups that answer are enough, since all were given the
	 * same defaults. */
	(void)mq_cluster_visit(c, collect_safer_settings, &in, &e);
	if (in.change.given != 0 &&
	    mq_broker_group_call(c, broker_group, write_own, &in, &e) == -1)
		mq_notice(&c->options.observer,
		    "broker group %s lacks the defaults of the others: %s; have an administrator run mq-topic defaults again",
		    broker_group->broker, e.what);
}
