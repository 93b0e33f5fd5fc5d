/* Identifying a client, and checking a user's rights. */
#include "auth/secret.h"
#include "auth/user.h"
#include "base/checksum.h"
#include "base/text.h"

static const struct mq_user *
next_user(const struct mq_access *access, const struct mq_user *previous)
{
	const struct mq_user *const users = MQ_BUF_ITEMS(&access->users,
	    struct mq_user);
	const size_t i = previous == NULL ? 0 : (size_t)(previous - users) + 1;

	return i < MQ_BUF_COUNT(&access->users, struct mq_user) ? &users[i] :
								  NULL;
}

static bool
is_given(const char *text)
{
	return text != NULL && text[0] != '\0';
}

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

const struct mq_user *
mq_access_find(const struct mq_access *access, const char *name)
{
	const struct mq_user *user = NULL;

	while ((user = next_user(access, user)) != NULL)
		if (same_text(user->name, name))
			break;
	return user;
}

const struct mq_user *
mq_access_by_certificate(const struct mq_access *access, const char *name)
{
	const struct mq_user *user = NULL;

	while ((user = next_user(access, user)) != NULL)
		if (same_text(user->certificate, name))
			break;
	return user;
}

const struct mq_user *
mq_access_by_uid(const struct mq_access *access, uid_t uid)
{
	const struct mq_user *user = NULL;

	while ((user = next_user(access, user)) != NULL)
		if (user->has_uid && user->uid == uid)
			break;
	return user;
}

const struct mq_user *
mq_access_anonymous(const struct mq_access *access)
{
	const struct mq_user *user = NULL;

	while ((user = next_user(access, user)) != NULL)
		if (user->anonymous)
			break;
	return user;
}

bool
mq_access_has_secrets(const struct mq_access *access)
{
	const struct mq_user *user = NULL;

	while ((user = next_user(access, user)) != NULL)
		if (user->hash != NULL)
			return true;
	return false;
}

/* Choose some user's hash to check a secret against when the name has none.
 * Refusing an unknown name then takes as long as refusing a real one, so timing
 * does not reveal which names exist.  A name always gets the same hash, because
 * hash methods differ in speed. */
static const char *
decoy_for(const struct mq_access *access, const char *name)
{
	const uint32_t seed = mq_checksum(0, mq_bytes_of(name));
	const struct mq_user *user = NULL;
	const char *decoy = NULL;
	uint32_t best = 0;

	while ((user = next_user(access, user)) != NULL) {
		uint32_t score;

		if (user->hash == NULL)
			continue;
		if ((score = mq_checksum(seed, mq_bytes_of(user->hash))) >=
		    best) {
			best = score;
			decoy = user->hash;
		}
	}
	return decoy;
}

static const struct mq_user *
by_secret(const struct mq_access *access, const char *name, const char *secret)
{
	const struct mq_user *const user = mq_access_find(access, name);
	const char *const decoy = decoy_for(access, name);

	if (user != NULL && user->hash != NULL)
		return mq_secret_matches(secret, user->hash) ? user : NULL;
	if (decoy != NULL)
		(void)mq_secret_matches(secret, decoy);
	return NULL;
}

/* Identify a client that gave no secret: by its certificate, by its uid, or as
 * the anonymous user, in that order.  If it named a user, only that user can
 * match. */
static const struct mq_user *
by_transport(const struct mq_access *access, const struct mq_claim *claim)
{
	const struct mq_user *const candidates[] = {
		is_given(claim->certificate) ?
		    mq_access_by_certificate(access, claim->certificate) :
		    NULL,
		claim->has_uid ? mq_access_by_uid(access, claim->uid) : NULL,
		mq_access_anonymous(access),
	};

	for (size_t i = 0; i < MQ_COUNT(candidates); i++)
		if (candidates[i] != NULL &&
		    (!is_given(claim->user) ||
			strcmp(candidates[i]->name, claim->user) == 0))
			return candidates[i];
	return NULL;
}

/* The error does not quote the name that the client gave, which might be a
 * secret in the wrong field. */
const struct mq_user *
mq_access_identify(const struct mq_access *access, const struct mq_claim *claim,
    struct mq_error *e)
{
	const struct mq_user *user;

	if (is_given(claim->forced_user)) {
		if ((user = mq_access_find(access, claim->forced_user)) == NULL)
			mq_error_set(e, EX_NOPERM, 0,
			    "log in: the access file has no user %s",
			    claim->forced_user);
		return user;
	}
	if (is_given(claim->secret))
		user = by_secret(access, claim->user == NULL ? "" : claim->user,
		    claim->secret);
	else
		user = by_transport(access, claim);
	if (user == NULL)
		mq_error_set(e, EX_NOPERM, 0, "log in: %s",
		    is_given(claim->user) || is_given(claim->secret) ?
			"wrong user or secret" :
			"credentials are needed; name their file in MQ_CREDENTIALS");
	return user;
}

const char *
mq_user_name(const struct mq_user *user)
{
	return user->name;
}

bool
mq_user_is_anonymous(const struct mq_user *user)
{
	return user->anonymous;
}

bool
mq_user_may(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	const struct mq_rule *const rules = MQ_BUF_ITEMS(&user->rules,
	    struct mq_rule);

	if (user->is_store_admin)
		return true;
	for (size_t i = 0; i < MQ_BUF_COUNT(&user->rules, struct mq_rule); i++)
		if (rules[i].realm == realm &&
		    (rules[i].right & (rights | MQ_ADMIN)) != 0 &&
		    (name == NULL || mq_glob_matches(rules[i].glob, name)))
			return true;
	return false;
}

static bool
allows(const void *user, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	return mq_user_may(user, rights, realm, name);
}

struct mq_rights_check
mq_user_rights(const struct mq_user *user)
{
	if (user == NULL || user->is_store_admin)
		return (struct mq_rights_check){ NULL };
	return (struct mq_rights_check){ allows, user, user->name };
}

int
mq_user_need(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	const struct mq_rights_check check = mq_user_rights(user);

	return mq_rights_need(&check, rights, realm, name, e);
}

static bool
same_rules(const struct mq_buf *a, const struct mq_buf *b)
{
	const struct mq_rule *const x = MQ_BUF_ITEMS(a, struct mq_rule);
	const struct mq_rule *const y = MQ_BUF_ITEMS(b, struct mq_rule);

	if (a->size != b->size)
		return false;
	for (size_t i = 0; i < MQ_BUF_COUNT(a, struct mq_rule); i++)
		if (x[i].right != y[i].right || x[i].realm != y[i].realm ||
		    strcmp(x[i].glob, y[i].glob) != 0)
			return false;
	return true;
}

bool
mq_user_same(const struct mq_user *a, const struct mq_user *b)
{
	return same_text(a->name, b->name) && same_text(a->hash, b->hash) &&
	    same_text(a->certificate, b->certificate) &&
	    a->has_uid == b->has_uid && a->uid == b->uid &&
	    a->anonymous == b->anonymous && same_rules(&a->rules, &b->rules) &&
	    a->limits.bytes_per_second == b->limits.bytes_per_second &&
	    a->limits.stored_bytes == b->limits.stored_bytes &&
	    a->limits.connections == b->limits.connections;
}

struct mq_limits
mq_user_limits(const struct mq_user *user)
{
	return user->limits;
}
