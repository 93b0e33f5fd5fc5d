/* Shared by the files that implement routes.h.  routes.c asks the name servers,
 * route_merge.c merges their answers, route_cache.c keeps the result on disk,
 * topic_locations.c finds topics, and connect.c finds primaries. */
#ifndef MQ_CLUSTER_ROUTE_ROUTES_INTERNAL_H
#define MQ_CLUSTER_ROUTE_ROUTES_INTERNAL_H

#include "cluster/route/names_client.h"

/* The client's state for one name server. */
struct mq_name_server_state {
	struct mq_names_answer last; /* the last successful answer */
	struct mq_error failure;     /* set if a question has failed since */
	uint64_t asked, answered;    /* numbers of the last questions */
	int64_t busy_us;	     /* since when an answer has been awaited */
};

/* Progress in finding a broker group's primary, shared by all connections to
 * that group. */
struct mq_connect_state {
	char broker[MQ_NAME_MAX + 1];
	size_t turn;	  /* selects the next node to try */
	int64_t guess_us; /* how long to wait for a node's hello */
	int64_t until_us; /* make no hurried attempt before this time */

	/* Of the routes at the last attempt; a change cancels until_us. */
	uint64_t digest;
};

struct mq_routes {
	struct mq_options options; /* store points to servers.cluster */
	struct mq_name_servers servers;
	struct mq_names_client *names_client;
	struct mq_name_server_state *server_states;
	size_t preferred;
	uint64_t questions;
	int64_t asked_us, consulted_us;

	/* The known table changes with every answer.  Callers hold pointers
	 * into shown, so it is updated only by mq_routes_refresh. */
	struct mq_route_table known, shown;
	uint64_t known_digest, shown_digest;
	bool unsaved;

	struct mq_buf connect_states; /* struct mq_connect_state */
};

/* Ask one name server after another, until one gives a full answer or all have
 * timed out.  With a topic, which may be NULL, also ask who holds it.  Returns
 * the question's number.  Defined in routes.c. */
uint64_t mq_routes_ask_and_wait(struct mq_routes *r, const char *topic);

/* Return a server's answer to the numbered question, or NULL if it gave
 * none. */
const struct mq_names_answer *mq_routes_answer(const struct mq_routes *r,
    size_t server, uint64_t number);

/* Merge the answers that have arrived, and ask again if gap_us has passed since
 * the last question.  With in_doubt, ask every server instead of only the
 * preferred one.  Never blocks.  Returns when to call it next. */
int64_t mq_routes_poll(struct mq_routes *r, int64_t gap_us, bool in_doubt);

/* Call after changing the known table, to update its digest and the cache. */
void mq_routes_changed(struct mq_routes *r);

/* Update known from the answers, which come newest first.  Defined in
 * route_merge.c. */
int mq_route_table_merge(struct mq_route_table *known,
    const struct mq_route_table *const *answers, size_t count, int64_t wall_us,
    struct mq_error *e);

/* Does the answer seem to be of another cluster?  That is, does it list broker
 * groups, none of which has a known store id? */
bool mq_route_table_is_foreign(const struct mq_route_table *known,
    const struct mq_route_table *answer);

/* The cache on disk (route_cache.c).  Errors are ignored, since the cache is
 * optional.  Loading returns the time since the file was saved or renewed, or
 * MQ_NEVER.  Renewing only updates the file's modification time. */
int64_t mq_route_cache_load(struct mq_routes *r);
void mq_route_cache_renew(const struct mq_routes *r);
void mq_route_cache_save(struct mq_routes *r);

#endif
