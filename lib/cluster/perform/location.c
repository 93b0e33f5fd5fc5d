#include "cluster/perform/location.h"

#include <errno.h>

#include "cluster/placement.h"

/* A broker group refuses messages for a queue that has moved away.  But only a
 * lookup tells readers of the move, and writers of a new broker group. */
#define KEPT_US (2 * MQ_SECOND)
#define LOCATIONS_MAX 4096

void
mq_location_forget(struct mq_cluster *c, const char *topic)
{
	struct mq_location *const location = mq_map_find(&c->locations,
	    mq_bytes_of(topic));

	if (location != NULL)
		location->due_us = 0;
}

void
mq_locations_forget(struct mq_cluster *c)
{
	void *location;

	while ((location = mq_map_first(&c->locations)) != NULL)
		mq_map_delete(&c->locations, location);
	c->location_count = 0;
}

static int
find_homes(struct mq_cluster *c, const struct mq_placement *placement,
    struct mq_location *location, struct mq_error *e)
{
	for (uint32_t i = 0; i < location->count; i++) {
		struct mq_home *const home = &location->homes[i];
		char name[MQ_NAME_MAX + 1];

		mq_brokers_home(placement->brokers, i, name);
		home->broker_group = mq_cluster_broker_group(c, name, e);
		if (home->broker_group == NULL)
			return -1;
		home->takes_keyless = mq_placement_has_open_queue(placement,
		    name, location->queues);
	}
	return 0;
}

static struct mq_location *
remember(struct mq_cluster *c, const char *topic,
    const struct mq_topic_copies *copies, struct mq_error *e)
{
	const struct mq_settings *const settings = &copies->settings;
	const bool placed = settings->placement.version > 0;
	const uint32_t count = placed ?
	    mq_brokers_count(settings->placement.brokers) :
	    1;
	struct mq_location *location;

	if (c->location_count == LOCATIONS_MAX)
		mq_locations_forget(c);
	if ((location = mq_map_add(&c->locations, mq_bytes_of(topic),
		 sizeof(*location) + count * sizeof(struct mq_home))) == NULL) {
		(void)mq_fail(e, ENOMEM, "find topic %s", topic);
		return NULL;
	}
	location->due_us = mq_clock_steady_us() + KEPT_US;
	location->max_message = (size_t)settings->value[MQ_SET_MAX_MESSAGE];
	location->queues = (uint32_t)settings->value[MQ_SET_QUEUES];
	location->replicas = (uint32_t)settings->value[MQ_SET_REPLICAS];
	location->count = count;
	location->homes[0] = (struct mq_home){ copies->authority, true };
	if (placed && find_homes(c, &settings->placement, location, e) == -1) {
		mq_map_delete(&c->locations, location);
		return NULL;
	}
	c->location_count++;
	return location;
}

/* A broker group that a topic has left keeps an older placement, so a location
 * that proved wrong is replaced only after asking all of them. */
int
mq_location_find(struct mq_cluster *c, const char *topic,
    const struct mq_location **found, struct mq_error *e)
{
	struct mq_location *const old = mq_map_find(&c->locations,
	    mq_bytes_of(topic));
	struct mq_topic_copies copies = { 0 };
	int rc;

	if ((*found = old) != NULL && mq_clock_steady_us() < old->due_us)
		return 1;
	rc = old != NULL && old->due_us == 0 ?
	    mq_topic_search(c, topic, &copies, e) :
	    mq_topic_locate(c, topic, &copies, e);
	if (rc == 0 && old != NULL && copies.found.size == 0 &&
	    copies.down.status != 0) {
		old->due_us = mq_clock_steady_us() + KEPT_US;
		rc = 1;
	} else if (rc == 0) {
		if (old != NULL) {
			mq_map_delete(&c->locations, old);
			c->location_count--;
		}
		if (copies.authority == NULL)
			rc = mq_topic_copies_need_none(topic, &copies, e);
		else
			rc = (*found = remember(c, topic, &copies, e)) == NULL ?
			    -1 :
			    1;
	}
	mq_topic_copies_free(&copies);
	return rc;
}
