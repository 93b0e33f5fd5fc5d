/* Keeping the routes up to date.  The preferred name server, which is the last
 * one that proved dependable, is asked first.  The others are asked only if it
 * is slow, fails, or knows too little. */
#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "cluster/route/routes_internal.h"

/* Wait this long before also asking the next server. */
#define NEXT_US (100 * MQ_MS)

/* How long to wait for an answer when there are old routes to fall back on. */
#define PATIENCE_US (500 * MQ_MS)

/* At start-up, retry for this long, as a name server may be restarting. */
#define FIRST_TRIES_US MQ_SECOND

#define PAUSE_US (50 * MQ_MS)

/* An answer counts as current for this long, and is merged with newer ones. */
#define FRESH_US (1500 * MQ_MS)

static bool
has_open_question(const struct mq_name_server_state *server_state)
{
	return server_state->answered < server_state->asked;
}

static void
ask_server(struct mq_routes *r, size_t server, uint64_t number,
    const char *topic, bool in_full)
{
	struct mq_name_server_state *const server_state =
	    &r->server_states[server];
	struct mq_names_question question = { number,
		.digest = in_full ? 0 : server_state->last.digest };

	if (topic != NULL)
		(void)strlcpy(question.topic, topic, sizeof(question.topic));
	r->asked_us = mq_clock_steady_us();
	if (!has_open_question(server_state))
		server_state->busy_us = r->asked_us;
	server_state->asked = number;
	mq_names_client_ask(r->names_client, server, &question);
}

void
mq_routes_changed(struct mq_routes *r)
{
	const uint64_t digest = mq_route_table_digest(&r->known);

	r->unsaved |= digest != r->known_digest;
	r->known_digest = digest;
	if (r->unsaved && r->known.complete)
		mq_route_cache_save(r);
}

/* Merge the newest answer, and the other servers' current ones, into the known
 * table.  If memory runs out, the routes stay as they were. */
static void
merge_answers(struct mq_routes *r, const struct mq_names_answer *newest)
{
	const struct mq_route_table *answers[MQ_NAME_SERVERS_MAX] = {
		&newest->table
	};
	const int64_t wall_us = mq_clock_wall_us();
	struct mq_error ignored;
	size_t count = 1;

	for (size_t i = 0; i < r->servers.count; i++) {
		const struct mq_names_answer *const other =
		    &r->server_states[i].last;

		if (other != newest && other->number != 0 &&
		    r->server_states[i].failure.status == 0 &&
		    other->time_us > newest->time_us - FRESH_US)
			answers[count++] = &other->table;
	}
	if (mq_route_table_merge(&r->known, answers, count, wall_us,
		&ignored) == -1)
		return;
	for (size_t i = 0; i < mq_route_table_count(&r->known); i++)
		r->unsaved |= mq_route_table_at(&r->known, i)->confirmed_us ==
		    wall_us;
	mq_routes_changed(r);
}

/* Is the answer complete, with the topics and a live primary for every broker
 * group that we know?  If not, another name server may know more. */
static bool
is_full(const struct mq_routes *r, const struct mq_route_table *answer)
{
	for (size_t i = 0; i < mq_route_table_count(&r->known); i++) {
		const struct mq_route_entry *const reported =
		    mq_route_table_find(answer,
			mq_route_table_at(&r->known, i)->route.broker);

		if (reported == NULL || !reported->listed ||
		    !mq_route_is_live(&reported->route) ||
		    reported->term < mq_route_table_at(&r->known, i)->term)
			return false;
	}
	return answer->complete;
}

static bool
is_dependable(const struct mq_routes *r, size_t server, int64_t now_us)
{
	const struct mq_name_server_state *const server_state =
	    &r->server_states[server];

	return server_state->failure.status == 0 &&
	    !(has_open_question(server_state) &&
		now_us >= server_state->busy_us + NEXT_US) &&
	    (server_state->last.number == 0 ||
		is_full(r, &server_state->last.table));
}

/* Receive and merge one answer.  Returns false if none comes by the
 * deadline. */
static bool
receive_answer(struct mq_routes *r, int64_t deadline_us)
{
	struct mq_name_server_state *server_state;
	struct mq_names_answer answer;
	size_t server;

	if (!mq_names_client_receive(r->names_client, deadline_us, &server,
		&answer))
		return false;
	server_state = &r->server_states[server];
	server_state->answered = answer.number;
	server_state->busy_us = answer.time_us;
	server_state->failure = answer.failure;
	if (answer.failure.status != 0 ||
	    (answer.unchanged && answer.digest != server_state->last.digest)) {
		mq_names_answer_free(&answer);
		return true;
	}
	if (answer.unchanged) {
		answer.table = server_state->last.table;
		server_state->last.table = (struct mq_route_table){ 0 };
	}
	mq_names_answer_free(&server_state->last);
	server_state->last = answer;
	if (server != r->preferred &&
	    !is_dependable(r, r->preferred, answer.time_us) &&
	    is_dependable(r, server, answer.time_us)) {
		r->preferred = server;
		r->unsaved = true;
	}
	merge_answers(r, &server_state->last);
	return true;
}

const struct mq_names_answer *
mq_routes_answer(const struct mq_routes *r, size_t server, uint64_t number)
{
	const struct mq_names_answer *const last =
	    &r->server_states[server].last;

	return last->number == number ? last : NULL;
}

static bool
has_full_answer(const struct mq_routes *r, uint64_t number)
{
	for (size_t i = 0; i < r->servers.count; i++)
		if (mq_routes_answer(r, i, number) != NULL &&
		    is_full(r, &r->server_states[i].last.table))
			return true;
	return false;
}

/* Return the time until which an answer to this question is worth waiting for,
 * or 0 if none is outstanding.  The wait counts from when a server became busy,
 * so one that has long been silent gets no more time. */
static int64_t
answer_deadline(const struct mq_routes *r, uint64_t number)
{
	bool informed = r->known.complete;
	int64_t latest_us = 0;

	for (size_t i = 0; i < r->servers.count; i++) {
		const struct mq_name_server_state *const server_state =
		    &r->server_states[i];

		informed |= mq_routes_answer(r, i, number) != NULL;
		if (server_state->asked == number &&
		    has_open_question(server_state) &&
		    server_state->busy_us > latest_us)
			latest_us = server_state->busy_us;
	}
	if (latest_us == 0)
		return 0;
	return latest_us +
	    (informed || r->options.timeout_us < PATIENCE_US ?
		    PATIENCE_US :
		    r->options.timeout_us);
}

uint64_t
mq_routes_ask_and_wait(struct mq_routes *r, const char *topic)
{
	const uint64_t number = ++r->questions;
	size_t first, asked = 0;

	while (receive_answer(r, 0))
		continue;
	first = r->preferred;
	while (!has_full_answer(r, number)) {
		const int64_t now_us = mq_clock_steady_us();
		int64_t until_us = answer_deadline(r, number);

		if (asked < r->servers.count)
			until_us = mq_sooner(until_us, r->asked_us + NEXT_US);
		if (now_us < until_us)
			(void)receive_answer(r, until_us);
		else if (asked < r->servers.count)
			ask_server(r, (first + asked++) % r->servers.count,
			    number, topic, topic == NULL);
		else
			break;
	}
	r->consulted_us = mq_clock_steady_us();
	return number;
}

int64_t
mq_routes_poll(struct mq_routes *r, int64_t gap_us, bool in_doubt)
{
	int64_t now_us, since_us;
	bool outstanding = false;

	while (receive_answer(r, 0))
		continue;
	now_us = mq_clock_steady_us();
	if (now_us >= r->asked_us + gap_us) {
		const uint64_t number = ++r->questions;

		in_doubt |= !is_dependable(r, r->preferred, now_us);
		for (size_t i = 0; i < r->servers.count; i++)
			if ((in_doubt || i == r->preferred) &&
			    !has_open_question(&r->server_states[i]))
				ask_server(r, i, number, NULL, false);
		r->asked_us = now_us;
	}
	for (size_t i = 0; i < r->servers.count; i++)
		outstanding |= has_open_question(&r->server_states[i]);
	/* An answer does not wake the caller, so have it poll at growing
	 * intervals. */
	since_us = now_us - r->asked_us;
	return mq_sooner(r->asked_us + gap_us,
	    outstanding ? now_us + since_us + PAUSE_US / 2 : MQ_NEVER);
}

bool
mq_routes_are_fresh(const struct mq_routes *r)
{
	const int64_t now_us = mq_clock_steady_us();

	for (size_t i = 0; i < r->servers.count; i++)
		if (r->server_states[i].failure.status == 0 &&
		    r->server_states[i].last.table.complete &&
		    r->server_states[i].last.time_us > now_us - FRESH_US)
			return true;
	return false;
}

/* Did some name servers answer, all of which have only just started? */
static bool
all_just_started(const struct mq_routes *r, uint64_t number)
{
	bool any = false;

	for (size_t i = 0; i < r->servers.count; i++) {
		const struct mq_names_answer *const answer = mq_routes_answer(r,
		    i, number);

		if (answer != NULL && answer->table.complete)
			return false;
		any |= answer != NULL;
	}
	return any;
}

static int
pause_until(int64_t deadline_us, struct mq_error *e)
{
	if (mq_poll(NULL, 0,
		mq_sooner(deadline_us, mq_clock_steady_us() + PAUSE_US)) == -1)
		return mq_fail(e, errno, "wait for the name servers");
	return 0;
}

static int
wait_for_warm_up(const struct mq_routes *r, int64_t deadline_us,
    struct mq_error *e)
{
	if (mq_clock_steady_us() >= deadline_us)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: the name servers have only just started, and may not have heard of every broker",
		    r->servers.cluster);
	return pause_until(deadline_us, e);
}

/* Is the known table good enough to start with?  It is not if a server that has
 * just started reports entirely different stores, as the cache may then be of
 * another cluster. */
static bool
can_start(const struct mq_routes *r, uint64_t number)
{
	for (size_t i = 0; all_just_started(r, number) && i < r->servers.count;
	     i++)
		if (mq_routes_answer(r, i, number) != NULL &&
		    mq_route_table_is_foreign(&r->known,
			&r->server_states[i].last.table))
			return false;
	return r->known.complete;
}

/* Returns true if no name server answered the question, with the most
 * informative of their errors in *e. */
static bool
all_failed(const struct mq_routes *r, uint64_t number, struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, 0, "%s: the server does not answer",
	    r->servers.urls[r->preferred]);
	for (size_t i = r->servers.count; i-- > 0;) {
		if (mq_routes_answer(r, i, number) != NULL)
			return false;
		if (r->server_states[i].failure.status != 0 &&
		    e->status == EX_UNAVAILABLE)
			*e = r->server_states[i].failure;
	}
	e->code = 0;
	return true;
}

/* Get the first routes from the name servers, or fall back on the cache. */
static int
fetch_first_routes(struct mq_routes *r, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	const int64_t deadline_us = start_us + r->options.timeout_us;
	const int64_t last_try_us = r->options.retry_open ?
	    deadline_us :
	    mq_sooner(deadline_us, start_us + FIRST_TRIES_US);

	for (;;) {
		const uint64_t number = mq_routes_ask_and_wait(r, NULL);
		const bool failed = all_failed(r, number, e);

		if (failed &&
		    (e->status == EX_NOPERM || e->status == EX_CONFIG))
			return -1;
		if (has_full_answer(r, number))
			mq_route_cache_renew(r);
		if (can_start(r, number))
			return 0;
		if (failed && mq_clock_steady_us() >= last_try_us) {
			mq_error_prefix(e,
			    "no name server can be reached, and no routes are cached");
			return -1;
		}
		if ((failed ? pause_until(last_try_us, e) :
			      wait_for_warm_up(r, deadline_us, e)) == -1)
			return -1;
	}
}

/* Copy the known table to the one that callers see.  Returns 1 if it
 * changed. */
static int
update_shown(struct mq_routes *r, struct mq_error *e)
{
	if (r->shown_digest != r->known_digest) {
		if (mq_route_table_copy(&r->shown, &r->known, e) == -1)
			return -1;
		r->shown_digest = r->known_digest;
		return 1;
	}
	for (size_t i = 0; i < mq_route_table_count(&r->shown); i++) {
		const struct mq_route *const to = mq_routes_at(r, i);
		const struct mq_route_entry *const from =
		    mq_route_table_find(&r->known, to->broker);

		for (size_t j = 0; from != NULL && j < mq_node_count(to) &&
		     j < mq_node_count(&from->route);
		     j++)
			mq_node_at(to, j)->end =
			    mq_node_at(&from->route, j)->end;
	}
	return 0;
}

/* May a producer start from the cache without asking a name server?  A
 * long-running producer uses routes up to a heartbeat old, so one that is
 * started for each message may do the same, and saves a connection. */
static bool
can_use_cache(struct mq_routes *r, int64_t age_us)
{
	bool live = mq_route_table_count(&r->known) > 0;

	for (size_t i = 0; i < mq_route_table_count(&r->known); i++)
		live &=
		    mq_route_is_live(&mq_route_table_at(&r->known, i)->route);
	if (!r->options.create || !live || age_us >= MQ_HEARTBEAT_INTERVAL_US)
		return false;
	r->asked_us = mq_clock_steady_us();
	return true;
}

static int
load_routes(struct mq_routes *r, const struct mq_options *options,
    struct mq_error *e)
{
	int64_t age_us;

	if (mq_name_servers_parse(&r->servers, options->store, e) == -1) {
		mq_error_prefix(e, "reach the cluster");
		return -1;
	}
	r->options = *options;
	r->options.store = r->servers.cluster;
	r->server_states = calloc(r->servers.count, sizeof(*r->server_states));
	if (r->server_states == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	if (mq_names_client_open(&r->names_client, &r->servers,
		options->timeout_us, e) == -1)
		return -1;
	age_us = mq_route_cache_load(r);
	r->known_digest = mq_route_table_digest(&r->known);
	if (!can_use_cache(r, age_us) && fetch_first_routes(r, e) == -1)
		return -1;
	return update_shown(r, e) == -1 ? -1 : 0;
}

int
mq_routes_open(struct mq_routes **opened, const struct mq_options *options,
    struct mq_error *e)
{
	struct mq_routes *const r = calloc(1, sizeof(*r));

	if (r == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	if (load_routes(r, options, e) == -1) {
		mq_routes_close(r);
		return -1;
	}
	*opened = r;
	return 0;
}

void
mq_routes_close(struct mq_routes *r)
{
	if (r == NULL)
		return;
	mq_names_client_close(r->names_client);
	for (size_t i = 0; r->server_states != NULL && i < r->servers.count;
	     i++)
		mq_names_answer_free(&r->server_states[i].last);
	free(r->server_states);
	mq_route_table_free(&r->known);
	mq_route_table_free(&r->shown);
	mq_buf_free(&r->connect_states);
	free(r);
}

int
mq_routes_refresh(struct mq_routes *r, bool urgent, struct mq_error *e)
{
	bool in_doubt = false;

	for (size_t i = 0; i < mq_route_table_count(&r->known); i++)
		in_doubt |=
		    !mq_route_is_live(&mq_route_table_at(&r->known, i)->route);
	if (urgent && mq_clock_steady_us() >= r->consulted_us + PAUSE_US)
		(void)mq_routes_ask_and_wait(r, NULL);
	else
		(void)mq_routes_poll(r, MQ_HEARTBEAT_INTERVAL_US, in_doubt);
	return update_shown(r, e);
}

size_t
mq_routes_count(const struct mq_routes *r)
{
	return mq_route_table_count(&r->shown);
}

const struct mq_route *
mq_routes_at(const struct mq_routes *r, size_t index)
{
	return &mq_route_table_at(&r->shown, index)->route;
}

const struct mq_route *
mq_routes_find(const struct mq_routes *r, const char *broker)
{
	const struct mq_route_entry *const entry =
	    mq_route_table_find(&r->shown, broker);

	return entry == NULL ? NULL : &entry->route;
}
