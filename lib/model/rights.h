/* Access rights, and a callback through which the library checks them for names
 * that the caller cannot know in advance, such as the topics that match a
 * glob. */
#ifndef MQ_MODEL_RIGHTS_H
#define MQ_MODEL_RIGHTS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum mq_right {
	MQ_READ = 1,
	MQ_WRITE = 2,
	MQ_ADMIN = 4,
	MQ_ANY_RIGHT = MQ_READ | MQ_WRITE | MQ_ADMIN
};

enum mq_realm {
	MQ_OF_STORE,
	MQ_OF_TOPIC,
	MQ_OF_GROUP,
	MQ_OF_TRANSACTION
};

/* A rights check.  A zeroed struct allows everything. */
struct mq_rights_check {
	bool (*allows)(const void *arg, unsigned int rights, enum mq_realm,
	    const char *name);
	const void *arg;
	const char *user; /* the name, for errors */
};

/* True if the user has at least one of the rights. */
static inline bool
mq_rights_allow(const struct mq_rights_check *check, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	return check->allows == NULL ||
	    check->allows(check->arg, rights, realm, name);
}

/* Fail with EX_NOPERM unless mq_rights_allow is true. */
int mq_rights_need(const struct mq_rights_check *check, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

#endif
