/* The access file: who the users are, and what each may do.  Whatever it does
 * not grant is denied.  access_file.c parses it, and access.c identifies
 * clients and checks their rights. */
#ifndef MQ_AUTH_ACCESS_H
#define MQ_AUTH_ACCESS_H

#include <sys/types.h>

#include "model/message.h"
#include "model/rights.h"

struct mq_access;
struct mq_user;

/* The evidence of who a client is.  Any part may be absent. */
struct mq_claim {
	const char *user, *secret; /* from the client's hello */
	const char
	    *forced_user; /* the user named on the server's command line */
	const char *certificate; /* the name in a verified certificate */
	bool has_uid;		 /* uid is that of a Unix socket's peer */
	uid_t uid;
};

/* An error in the file fails with EX_CONFIG, and the message gives its line. */
int mq_access_load(struct mq_access **access, const char *path,
    struct mq_error *e);
int mq_access_parse(struct mq_access **access, struct mq_bytes text,
    const char *path, struct mq_error *e);

/* Add a reference, or drop one; the last frees the access list.  Both are
 * thread-safe and accept NULL. */
struct mq_access *mq_access_hold(struct mq_access *access);
void mq_access_free(struct mq_access *access);

/* Log a client in.  Returns its user, valid until access is freed, or NULL with
 * EX_NOPERM. */
const struct mq_user *mq_access_identify(const struct mq_access *access,
    const struct mq_claim *claim, struct mq_error *e);

/* The user of that name, or NULL. */
const struct mq_user *mq_access_find(const struct mq_access *access,
    const char *name);

/* Can any user log in with a secret? */
bool mq_access_has_secrets(const struct mq_access *access);

const char *mq_user_name(const struct mq_user *user);
bool mq_user_is_anonymous(const struct mq_user *user);

/* Does the user have any of these rights?  MQ_ADMIN includes the others.  For
 * the store, name is NULL.  In another realm, NULL asks whether the user has
 * the rights to anything at all. */
bool mq_user_may(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name);

/* mq_user_may as a check for the library, valid as long as the user.  It is all
 * zeros for NULL, and for a user who may do everything. */
struct mq_rights_check mq_user_rights(const struct mq_user *user);

/* Fail with EX_NOPERM unless mq_user_may is true. */
int mq_user_need(const struct mq_user *user, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Are the two users' settings identical?  This tells whether reloading the file
 * changed a user. */
bool mq_user_same(const struct mq_user *a, const struct mq_user *b);

#define MQ_CONNECTIONS_MAX 1000000

/* A user's quotas. 0 means no limit. */
struct mq_limits {
	uint64_t bytes_per_second;
	uint64_t stored_bytes;
	uint32_t connections;
};

struct mq_limits mq_user_limits(const struct mq_user *user);

#endif
