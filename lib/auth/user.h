/* The parsed form of the access file, shared by the parser (access_file.c), the
 * checks (access.c) and mq-user. */
#ifndef MQ_AUTH_USER_H
#define MQ_AUTH_USER_H

#include "auth/access.h"
#include "base/buf.h"

/* The prefix that selects this realm in a pattern, as in "group/billing". */
static inline const char *
mq_realm_prefix(enum mq_realm realm)
{
	if (realm == MQ_OF_GROUP)
		return "group/";
	return realm == MQ_OF_TRANSACTION ? "transaction/" : "";
}

struct mq_rule {
	enum mq_right right;
	enum mq_realm realm;
	char *glob;
};

struct mq_user {
	char *name;
	char *hash, *certificate; /* NULL for none */
	bool has_uid;
	uid_t uid;
	bool anonymous;
	bool is_store_admin; /* has "admin = *": may do anything */
	struct mq_buf rules; /* struct mq_rule */
	struct mq_limits limits;
};

struct mq_access {
	_Atomic size_t references; /* references besides the first */
	struct mq_buf users;	   /* struct mq_user */
};

/* The user with this certificate name, the user with this uid, and the
 * anonymous user.  Each returns NULL if there is none. */
const struct mq_user *mq_access_by_certificate(const struct mq_access *access,
    const char *name);
const struct mq_user *mq_access_by_uid(const struct mq_access *access,
    uid_t uid);
const struct mq_user *mq_access_anonymous(const struct mq_access *access);

#endif
