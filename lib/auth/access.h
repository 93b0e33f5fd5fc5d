/* The access file: who the users are, and what each may do.  All that it does
 * not grant is denied. */
#ifndef MQ_AUTH_ACCESS_H
#define MQ_AUTH_ACCESS_H

#include <sys/types.h>

#include "model/message.h"
#include "model/rights.h"

struct mq_access;
struct mq_user;

/* What is known of a client.  Any part may be absent. */
struct mq_claim {
	const char *user, *secret; /* as it says */
	const char *vouched;	 /* a user, by the server's own command line */
	const char *certificate; /* the name in one that has been verified */
	bool has_uid;		 /* of the other end of a Unix socket */
	uid_t uid;
};

/* A fault in the file is EX_CONFIG, with its line. */
int mq_access_load(struct mq_access **access, const char *path,
    struct mq_error *e);
int mq_access_parse(struct mq_access **access, struct mq_bytes text,
    const char *path, struct mq_error *e);

/* It is freed once more often than it is held, by any threads.  It may be NULL.
 */
struct mq_access *mq_access_hold(struct mq_access *access);
void mq_access_free(struct mq_access *access);

/* The user, who lasts as long as the file does; or NULL, with EX_NOPERM. */
const struct mq_user *mq_access_identify(const struct mq_access *access,
    const struct mq_claim *claim, struct mq_error *e);

/* NULL if there is none of that name. */
const struct mq_user *mq_access_find(const struct mq_access *access,
    const char *name);

/* Can any user log in with a secret? */
bool mq_access_has_secrets(const struct mq_access *access);

const char *mq_user_name(const struct mq_user *user);
bool mq_user_is_anonymous(const struct mq_user *user);

/* Has the user any of these rights?  Admin includes the others.  The name is
 * NULL for the store; and for another realm, it asks about anything in it. */
bool mq_user_may(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name);

/* Fails with EX_NOPERM if not. */
int mq_user_need(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Do two readings of the file say the same of them? */
bool mq_user_same(const struct mq_user *a, const struct mq_user *b);

#define MQ_CONNECTIONS_MAX 1000000

/* 0 is no limit. */
struct mq_limits {
	uint64_t bytes_per_second;
	uint32_t connections;
};

struct mq_limits mq_user_limits(const struct mq_user *user);

#endif
