#include "failover/etcd_state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"

#define KEY_SIZE (4 * MQ_NAME_MAX)
#define NODES "nodes/"
#define HEALTH "health/"
#define VERSION 1

static const char *const level_names[] = { [MQ_HEALTHY] = "healthy",
	[MQ_SUSPECT] = "suspect",
	[MQ_FULL] = "full",
	[MQ_DAMAGED] = "damaged",
	[MQ_UNSERVED] = "unserved",
	[MQ_FAILED] = "failed" };

static const char *
key_of(const struct mq_etcd_state *state, const char *first, const char *second,
    char key[KEY_SIZE])
{
	(void)snprintf(key, KEY_SIZE, "%s/%s/%s%s", state->prefix,
	    state->broker, first, second);
	return key;
}

/* An incarnation is stored as a hex string, since 64 bits do not fit in a JSON
 * number. */
static json_t *
incarnation_to_json(uint64_t election_incarnation)
{
	return json_sprintf("%016" PRIx64, election_incarnation);
}

static json_t *
id_to_json(const struct mq_id *id)
{
	char text[MQ_ID_TEXT_SIZE];

	mq_id_format(id, text);
	return json_string(text);
}

static bool
parse_name(char name[MQ_NAME_MAX + 1], const char *text)
{
	(void)strlcpy(name, text, MQ_NAME_MAX + 1);
	return mq_name_problem(mq_bytes_of(text)) == NULL;
}

static bool
parse_group(struct mq_group_record *group, json_t *value)
{
	const char *primary, *store, *name, *replaced = NULL;
	json_int_t version, term;
	json_t *set, *election_incarnation;

	if (json_unpack(value, "{sI, sI, ss, ss, so, s?s}", "version", &version,
		"term", &term, "store", &store, "primary", &primary, "set",
		&set, "replaced", &replaced) == -1 ||
	    version != VERSION || term < 1 ||
	    json_object_size(set) > MQ_SET_MAX)
		return false;
	group->term = (uint64_t)term;
	json_object_foreach(set, name, election_incarnation)
	{
		struct mq_in_sync_entry *const entry =
		    &group->set[group->count++];

		if (!parse_name(entry->name, name) ||
		    !json_is_string(election_incarnation))
			return false;
		entry->election_incarnation =
		    strtoull(json_string_value(election_incarnation), NULL, 16);
	}
	return parse_name(group->primary, primary) &&
	    mq_id_parse(store, &group->store_id) &&
	    (replaced == NULL || mq_id_parse(replaced, &group->replaced_id)) &&
	    mq_in_sync_find(group, primary) != NULL;
}

static json_t *
group_to_json(const struct mq_group_record *group)
{
	json_t *set = json_object();

	for (size_t i = 0; set != NULL && i < group->count; i++)
		if (json_object_set_new(set, group->set[i].name,
			incarnation_to_json(group->set[i]
						.election_incarnation)) == -1) {
			json_decref(set);
			set = NULL;
		}
	return json_pack("{si, sI, so, ss, so, so}", "version", VERSION, "term",
	    (json_int_t)group->term, "store", id_to_json(&group->store_id),
	    "primary", group->primary, "set", set, "replaced",
	    id_to_json(&group->replaced_id));
}

static bool
parse_node(struct mq_candidate *node, const char *name, json_t *value)
{
	const char *address, *store, *election_incarnation;
	json_int_t leader_term, term, end, at_rest_for, ttl = 0;
	int learner, abstains, complete;

	if (json_unpack(value, "{ss, ss, ss, sb, sb, sb, sI, sI, sI, sI, s?I}",
		"address", &address, "store", &store, "life",
		&election_incarnation, "learner", &learner, "abstains",
		&abstains, "whole", &complete, "office", &leader_term, "term",
		&term, "end", &end, "at_rest_for", &at_rest_for, "ttl",
		&ttl) == -1 ||
	    ttl > INT32_MAX || ttl < 0)
		return false;
	*node = (struct mq_candidate){ .learner = learner,
		.abstains = abstains,
		.candidacy = { .election_incarnation =
				   strtoull(election_incarnation, NULL, 16),
		    .term = (uint64_t)term,
		    .end = (uint64_t)end,
		    .complete = complete,
		    .leader_term = (uint64_t)leader_term },
		.at_rest_for = at_rest_for,
		.lease.seconds = ttl };
	return parse_name(node->name, name) && term >= 0 &&
	    mq_id_parse(store, &node->candidacy.store_id) &&
	    strlcpy(node->address, address, sizeof(node->address)) <
	    sizeof(node->address);
}

static json_t *
node_to_json(const struct mq_candidate *node)
{
	const struct mq_candidacy *const candidacy = &node->candidacy;

	return json_pack("{ss, so, so, sb, sb, sb, sI, sI, sI, sI, sI}",
	    "address", node->address, "store", id_to_json(&candidacy->store_id),
	    "life", incarnation_to_json(candidacy->election_incarnation),
	    "learner", node->learner, "abstains", node->abstains, "whole",
	    candidacy->complete, "office", (json_int_t)candidacy->leader_term,
	    "term", (json_int_t)candidacy->term, "end",
	    (json_int_t)candidacy->end, "at_rest_for",
	    (json_int_t)node->at_rest_for, "ttl",
	    (json_int_t)node->lease.seconds);
}

/* Parse a key under "health/".  An unknown level, from a later release, counts
 * as the worst. */
static void
parse_health(struct mq_etcd_state *state, const char *key, json_t *value)
{
	struct mq_health health = { MQ_HEALTHY };
	char name[MQ_NAME_MAX + 1];
	const char *level, *problem;
	json_int_t room;

	if (!parse_name(name, key) ||
	    json_unpack(value, "{ss, ss, sI}", "level", &level, "problem",
		&problem, "room", &room) == -1)
		return;
	while (health.level < MQ_FAILED &&
	    strcmp(level, level_names[health.level]) != 0)
		health.level++;
	mq_health_set(&health, health.level, problem);
	health.room = (uint64_t)room;
	mq_etcd_state_set_health(state, name, &health);
}

/* Parse one key.  A node's key that cannot be parsed is treated as absent, but
 * a group's key that cannot be parsed is an error. */
static int
parse_entry(void *arg, const struct mq_etcd_entry *entry, struct mq_error *e)
{
	struct mq_etcd_state *const state = arg;
	const char *const wish =
	    json_string_value(json_object_get(entry->value, "primary"));

	if (strcmp(entry->key, "group") == 0) {
		state->group.revision = entry->revision;
		if (!parse_group(&state->group, entry->value))
			return mq_refuse(e, EX_CONFIG,
			    "etcd's key %s/%s/group is not one that this mq-elect can read",
			    state->prefix, state->broker);
	} else if (strcmp(entry->key, "wish") == 0 && wish != NULL) {
		(void)strlcpy(state->wish, wish, sizeof(state->wish));
	} else if (strncmp(entry->key, HEALTH, strlen(HEALTH)) == 0) {
		parse_health(state, entry->key + strlen(HEALTH), entry->value);
	} else if (strncmp(entry->key, NODES, strlen(NODES)) == 0) {
		if (state->count == MQ_CANDIDATES_MAX)
			return 0;
		if (parse_node(&state->nodes[state->count],
			entry->key + strlen(NODES), entry->value))
			state->nodes[state->count++].lease.id = entry->lease;
	}
	return 0;
}

int
mq_etcd_state_read(struct mq_etcd_state *state, struct mq_error *e)
{
	char prefix[KEY_SIZE];

	state->group = (struct mq_group_record){ .revision = 0 };
	state->count = state->health_count = 0;
	state->wish[0] = '\0';
	return mq_etcd_list(state->etcd, key_of(state, "", "", prefix),
	    parse_entry, state, e);
}

int
mq_etcd_state_swap(const struct mq_etcd_state *state,
    const struct mq_group_record *group, struct mq_error *e)
{
	json_t *const value = group_to_json(group);
	char key[KEY_SIZE];
	const int rc = mq_etcd_swap(state->etcd,
	    key_of(state, "group", "", key), state->group.revision, value, e);

	json_decref(value);
	return rc;
}

int
mq_etcd_state_put_node(const struct mq_etcd_state *state,
    const struct mq_candidate *node, struct mq_error *e)
{
	const struct mq_candidate *const known = mq_etcd_state_node(state,
	    node->name);
	json_t *const before = known != NULL ? node_to_json(known) : NULL;
	json_t *const value = node_to_json(node);
	char key[KEY_SIZE];
	int rc = 0;

	if (known == NULL && state->count == MQ_CANDIDATES_MAX)
		rc = mq_refuse(e, EX_TEMPFAIL,
		    "broker group %s already has %d nodes", state->broker,
		    MQ_CANDIDATES_MAX);
	else if (known == NULL || known->lease.id != node->lease.id ||
	    !json_equal(before, value))
		rc = mq_etcd_put(state->etcd,
			 key_of(state, NODES, node->name, key), value,
			 node->lease.id, e) == -1 ?
		    -1 :
		    1;
	json_decref(before);
	json_decref(value);
	return rc;
}

int
mq_etcd_state_put_wish(const struct mq_etcd_state *state, const char *node,
    int64_t lease, struct mq_error *e)
{
	json_t *const value = json_pack("{ss}", "primary", node);
	char key[KEY_SIZE];
	const int rc = mq_etcd_put(state->etcd, key_of(state, "wish", "", key),
	    value, lease, e);

	json_decref(value);
	return rc;
}

int
mq_etcd_state_put_health(const struct mq_etcd_state *state, const char *name,
    const struct mq_health *health, int64_t lease, struct mq_error *e)
{
	json_t *const value = json_pack("{ss, ss, sI}", "level",
	    level_names[health->level], "problem", health->problem, "room",
	    (json_int_t)health->room);
	char key[KEY_SIZE];
	const int rc = mq_etcd_put(state->etcd,
	    key_of(state, HEALTH, name, key), value, lease, e);

	json_decref(value);
	return rc;
}

/* Return the index of the node's entry, or health_count if there is none. */
static size_t
find_health(const struct mq_etcd_state *state, const char *name)
{
	size_t i = 0;

	while (i < state->health_count &&
	    strcmp(state->health[i].name, name) != 0)
		i++;
	return i;
}

const struct mq_health *
mq_etcd_state_health(const struct mq_etcd_state *state, const char *name)
{
	static const struct mq_health healthy = { MQ_HEALTHY };
	const size_t i = find_health(state, name);

	return i < state->health_count ? &state->health[i].health : &healthy;
}

void
mq_etcd_state_set_health(struct mq_etcd_state *state, const char *name,
    const struct mq_health *health)
{
	const size_t i = find_health(state, name);

	if (i == MQ_COUNT(state->health))
		return;
	(void)strlcpy(state->health[i].name, name,
	    sizeof(state->health[i].name));
	state->health[i].health = *health;
	state->health_count += i == state->health_count;
}

const struct mq_candidate *
mq_etcd_state_node(const struct mq_etcd_state *state, const char *name)
{
	for (size_t i = 0; i < state->count; i++)
		if (strcmp(state->nodes[i].name, name) == 0)
			return &state->nodes[i];
	return NULL;
}

const struct mq_in_sync_entry *
mq_in_sync_find(const struct mq_group_record *group, const char *name)
{
	for (size_t i = 0; i < group->count; i++)
		if (strcmp(group->set[i].name, name) == 0)
			return &group->set[i];
	return NULL;
}

void
mq_in_sync_remove(struct mq_group_record *group, const char *name)
{
	const struct mq_in_sync_entry *const entry = mq_in_sync_find(group,
	    name);

	if (entry != NULL)
		group->set[entry - group->set] = group->set[--group->count];
}

void
mq_in_sync_put(struct mq_group_record *group, const char *name,
    uint64_t election_incarnation)
{
	mq_in_sync_remove(group, name);
	if (group->count == MQ_SET_MAX)
		return;
	(void)strlcpy(group->set[group->count].name, name, MQ_NAME_MAX + 1);
	group->set[group->count++].election_incarnation = election_incarnation;
}
