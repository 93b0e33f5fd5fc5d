/* A gateway's client, once it is known who that is: its rights and its quotas.
 * A pass may outlive its connection, and is for one thread at a time. */
#ifndef MQ_SERVER_LOGIN_H
#define MQ_SERVER_LOGIN_H

#include "auth/quota.h"
#include "log/dir.h"
#include "server/gateway.h"

/* All zeros is none. */
struct mq_pass {
	struct mq_gateway *gateway;
	struct mq_access *access;
	const struct mq_user *user; /* NULL without an access file */
	struct mq_quota *quota;	    /* for mq_quota_charge */
	struct mq_dir quota_dir;    /* open while there is a quota */
};

/* The user and the secret are as the client gives them, or NULL.  It counts as
 * a connection of that user; EX_NOPERM or EX_TEMPFAIL if it is refused.  The
 * guest is cut off if a reload changes the user of its last pass. */
int mq_pass_open(struct mq_pass *pass, struct mq_gateway *gateway,
    const struct mq_guest *guest, const char *user, const char *secret,
    struct mq_error *e);
void mq_pass_close(struct mq_pass *pass);

/* For what does not go through a borrowed handle, such as a parcel. */
bool mq_pass_may(const struct mq_pass *pass, unsigned int rights,
    enum mq_realm realm, const char *name);
int mq_pass_need(const struct mq_pass *pass, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* As mq_gateway_borrow, but the handle has only the user's rights; see
 * server/authorize.h. */
int mq_pass_borrow(const struct mq_pass *pass, struct mq **mq,
    struct mq_error *e);
int mq_pass_borrow_as(const struct mq_pass *pass, enum mq_loan loan,
    struct mq **mq, struct mq_error *e);
void mq_pass_return(const struct mq_pass *pass, struct mq *mq,
    const struct mq_error *failure);

#endif
