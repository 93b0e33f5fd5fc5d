#include "store/replica/role.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "log/error_codes.h"
#include "store/kvfile.h"
#include "store/replica/election.h"

#define NAME "role"

/* Values of control->role.  Any other, as during a change, means unknown. */
enum {
	CACHED_PRIMARY = 0x5052494d,
	CACHED_REPLICA = 0x5245504c
};

static void
parse_line(void *arg, const char *key, const char *value)
{
	struct mq_role *const role = arg;

	if (strcmp(key, "primary") == 0)
		(void)strlcpy(role->primary, value, sizeof(role->primary));
	else if (strcmp(key, "seeding") == 0)
		role->seeding = strtoull(value, NULL, 10);
	else if (strcmp(key, "repaired") == 0)
		role->repaired = true;
}

int
mq_role_read(const struct mq_dir *dir, struct mq_role *role, struct mq_error *e)
{
	int found;

	*role = (struct mq_role){ .replica = false };
	found = mq_kvfile_read(dir, NAME, parse_line, role, e);
	role->replica = found == 1;
	return found == -1 ? -1 : 0;
}

static int
save_role(const struct mq_dir *dir, const struct mq_role *role,
    struct mq_error *e)
{
	char text[2 * MQ_LOCATION_SIZE];

	(void)snprintf(text, sizeof(text),
	    "replica\nprimary %s\nseeding %" PRIu64 "\n%s", role->primary,
	    role->seeding, role->repaired ? "repaired\n" : "");
	return mq_kvfile_write(dir, NAME, role->replica ? text : NULL, e);
}

int
mq_role_write(struct mq_store *store, const struct mq_role *role,
    struct mq_error *e)
{
	if (store->control != NULL)
		store->control->role = 0;
	return save_role(&store->dir, role, e) == -1 ? -1 :
						       mq_role_load(store, e);
}

int
mq_role_load(struct mq_store *store, struct mq_error *e)
{
	struct mq_role role;

	if (mq_role_read(&store->dir, &role, e) == -1)
		return -1;
	if (store->control != NULL)
		store->control->role = role.replica ? CACHED_REPLICA :
						      CACHED_PRIMARY;
	return 0;
}

int
mq_store_is_replica(const struct mq_store *store, struct mq_error *e)
{
	const uint32_t cached = store->view == MQ_VIEW_SHARED ?
	    store->control->role :
	    0;
	struct mq_role role;

	if (cached == CACHED_PRIMARY || cached == CACHED_REPLICA)
		return cached == CACHED_REPLICA;
	return mq_role_read(&store->dir, &role, e) == -1 ? -1 : role.replica;
}

static int
need_leadership(const struct mq_store *store, struct mq_error *e)
{
	const int leadership = mq_store_leadership(store, e);

	if (leadership == MQ_UNELECTED || leadership == MQ_LEADER)
		return 0;
	if (leadership != -1)
		mq_error_set(e, EX_TEMPFAIL, MQ_NOT_PRIMARY,
		    "write to store %s: %s", store->dir.path,
		    leadership == MQ_HANDING_OVER ?
			"it is handing over to another primary" :
			"mq-elect has not made it the primary; see mq-elect --status");
	return -1;
}

int
mq_store_need_primary(const struct mq_store *store, struct mq_error *e)
{
	const int replica = mq_store_is_replica(store, e);
	struct mq_role role;

	if (replica != 1)
		return replica == -1 ? -1 : need_leadership(store, e);
	if (mq_role_read(&store->dir, &role, e) == 0)
		mq_error_set(e, EX_TEMPFAIL, MQ_NOT_PRIMARY,
		    "write to store %s: it is a replica; write to its primary%s%s",
		    store->dir.path, role.primary[0] != '\0' ? ", " : "",
		    role.primary);
	return -1;
}
