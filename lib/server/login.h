/* A gateway client's login: its user, rights and quotas.  A login may outlive
 * its connection.  Only one thread at a time may use it. */
#ifndef MQ_SERVER_LOGIN_H
#define MQ_SERVER_LOGIN_H

#include "auth/quota.h"
#include "log/dir.h"
#include "server/gateway.h"

/* All zeros means not logged in. */
struct mq_login {
	struct mq_gateway *gateway;
	struct mq_access *access;
	const struct mq_user *user; /* NULL without an access file */
	struct mq_quota *quota;	    /* for mq_quota_charge */
	struct mq_dir quota_dir;    /* open while there is a quota */
};

/* Log a client in with the user and secret that it gave, either of which may be
 * NULL.  The login counts against the user's limit on connections.  Fails with
 * EX_NOPERM or EX_TEMPFAIL if refused.  The client is disconnected if a reload
 * changes the user of its latest login. */
int mq_login_open(struct mq_login *login, struct mq_gateway *gateway,
    const struct mq_daemon_client *client, const char *user, const char *secret,
    struct mq_error *e);
void mq_login_close(struct mq_login *login);

/* Check a right, for operations that do not go through a borrowed handle, such
 * as an append request. */
bool mq_login_may(const struct mq_login *login, unsigned int rights,
    enum mq_realm realm, const char *name);
int mq_login_need(const struct mq_login *login, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Like mq_gateway_borrow, but the handle has only the user's rights; see
 * authorize.h. */
int mq_login_borrow(const struct mq_login *login, struct mq **mq,
    struct mq_error *e);
int mq_login_borrow_as(const struct mq_login *login, enum mq_handle_kind kind,
    struct mq **mq, struct mq_error *e);
void mq_login_return(const struct mq_login *login, struct mq *mq,
    const struct mq_error *failure);

#endif
