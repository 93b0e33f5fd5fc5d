/* What the parts of a client's routes share.  routes.c asks the name servers,
 * route_merge.c weighs what they say, route_cache.c keeps it on the disk,
 * topic_locations.c finds topics, and connect.c leads connections to primaries.
 */
#ifndef MQ_CLUSTER_ROUTE_ROUTES_INTERNAL_H
#define MQ_CLUSTER_ROUTE_ROUTES_INTERNAL_H

#include "cluster/route/names_client.h"

/* A name server, as we know it. */
struct mq_informant {
	struct mq_answer last;	  /* of those that were no failure */
	struct mq_error failure;  /* if status, and more recent than that */
	uint64_t asked, answered; /* the numbers of the last questions */
	int64_t busy_us;	  /* since when it has owed an answer */
};

/* Of a group, for all the connections to it. */
struct mq_rest {
	char broker[MQ_NAME_MAX + 1];
	size_t turn;	  /* through its nodes */
	int64_t guess_us; /* how long to wait for the hello of one */
	int64_t until_us; /* no hurried try before then, */
	uint64_t digest;  /* unless the routes have changed from this */
};

struct mq_routes {
	struct mq_options options; /* its URL is that of the servers */
	struct mq_name_servers servers;
	struct mq_inquiry *inquiry;
	struct mq_informant *informants;
	size_t preferred;
	uint64_t questions;
	int64_t asked_us, consulted_us;

	/* The first changes with every answer, and the second, which callers
	 * have pointers into, only when they ask for that. */
	struct mq_atlas known, shown;
	uint64_t known_digest, shown_digest;
	bool unsaved;

	struct mq_buf rests; /* struct mq_rest */
};

/* routes.c.  Ask one name server after another, until one has a full answer or
 * all have had their time.  The topic may be NULL.  Returns the question's
 * number. */
uint64_t mq_routes_consult(struct mq_routes *r, const char *topic);

/* Its answer to that question; NULL if it has given none. */
const struct mq_answer *mq_routes_answer(const struct mq_routes *r,
    size_t server, uint64_t number);

/* Take in what has come and, if it is gap_us since the last time, ask again:
 * all of them if in doubt.  It never waits.  Returns when to call it next. */
int64_t mq_routes_tend(struct mq_routes *r, int64_t gap_us, bool in_doubt);

/* After a change to known. */
void mq_routes_note(struct mq_routes *r);

/* route_merge.c.  Bring known up to date with answers, the newest first. */
int mq_atlas_merge(struct mq_atlas *known,
    const struct mq_atlas *const *answers, size_t count, int64_t wall_us,
    struct mq_error *e);

/* Has the answer groups, and none with a store that is known? */
bool mq_atlas_is_foreign(const struct mq_atlas *known,
    const struct mq_atlas *answer);

/* route_cache.c.  None can fail: without a cache there is only less known.  The
 * first returns how long ago it was saved or renewed, or MQ_NEVER. */
int64_t mq_route_cache_load(struct mq_routes *r);
void mq_route_cache_renew(const struct mq_routes *r);
void mq_route_cache_save(struct mq_routes *r);

#endif
