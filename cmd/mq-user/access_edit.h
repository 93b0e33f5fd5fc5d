/* Editing the text of an access file.  Each edit leaves the other lines as they
 * are, and fails unless a server would accept the result. */
#ifndef MQ_USER_ACCESS_EDIT_H
#define MQ_USER_ACCESS_EDIT_H

#include "base/buf.h"

struct mq_access_edit {
	const char *path; /* for messages */
	const char *user;
	const char *hash; /* NULL for no secret */
	struct mq_bytes before;
	struct mq_buf after; /* the caller frees it */
};

/* Add a section for the user.  Each setting is KEY=VALUE. */
int mq_access_add(struct mq_access_edit *edit, const char *const *settings,
    size_t count, struct mq_error *e);

/* Replace the user's secret with edit->hash. */
int mq_access_renew(struct mq_access_edit *edit, struct mq_error *e);

/* Remove the user's section. */
int mq_access_remove(struct mq_access_edit *edit, struct mq_error *e);

#endif
