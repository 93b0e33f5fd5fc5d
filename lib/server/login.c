#include "server/login.h"

#include "server/authorize.h"
#include "server/client_threads.h"

/* The directory is opened for each login, as the store may have been replaced
 * since the last. */
static int
open_quota(struct mq_login *login, struct mq_error *e)
{
	const struct mq_gateway *const g = login->gateway;
	struct mq_limits limits = { 0 };

	if (login->user != NULL)
		limits = mq_user_limits(login->user);
	if (limits.bytes_per_second == 0 && limits.connections == 0)
		return 0;
	if (mq_dir_open(&login->quota_dir,
		g->own_quotas != NULL ? g->own_quotas : g->store.options.store,
		false, e) == -1) {
		e->status = EX_UNAVAILABLE;
		return -1;
	}
	if (mq_quota_open(&login->quota, &login->quota_dir, login->user, e) ==
	    0)
		return 0;
	mq_dir_close(&login->quota_dir);
	return -1;
}

int
mq_login_open(struct mq_login *login, struct mq_gateway *gateway,
    const struct mq_daemon_client *client, const char *user, const char *secret,
    struct mq_error *e)
{
	struct mq_claim claim = client->claim;

	*login = (struct mq_login){ .gateway = gateway };
	claim.user = user;
	claim.secret = secret;
	if (mq_client_thread_identify(client->client_thread, &claim,
		&login->access, &login->user, e) == 0 &&
	    open_quota(login, e) == 0)
		return 0;
	mq_login_close(login);
	return -1;
}

void
mq_login_close(struct mq_login *login)
{
	if (login->quota != NULL) {
		mq_quota_close(login->quota);
		mq_dir_close(&login->quota_dir);
	}
	mq_access_free(login->access);
	*login = (struct mq_login){ NULL };
}

bool
mq_login_may(const struct mq_login *login, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	return login->gateway != NULL &&
	    (login->user == NULL ||
		mq_user_may(login->user, rights, realm, name));
}

int
mq_login_need(const struct mq_login *login, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	if (login->gateway == NULL)
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: log in first");
	return login->user == NULL ?
	    0 :
	    mq_user_need(login->user, rights, realm, name, e);
}

static bool
is_restricted(const struct mq_login *login)
{
	return !mq_login_may(login, MQ_ADMIN, MQ_OF_STORE, NULL);
}

int
mq_login_borrow(const struct mq_login *login, struct mq **mq,
    struct mq_error *e)
{
	return mq_login_borrow_as(login, MQ_HANDLE_PLAIN, mq, e);
}

int
mq_login_borrow_as(const struct mq_login *login, enum mq_handle_kind kind,
    struct mq **mq, struct mq_error *e)
{
	struct mq *inner;

	if (mq_handle_pool_get(login->gateway->handle_pool, kind, &inner, e) ==
	    -1)
		return -1;
	*mq = inner;
	if (!is_restricted(login) ||
	    mq_authorized_open(mq, inner, login->user, e) == 0)
		return 0;
	mq_gateway_return(login->gateway, inner, NULL);
	*mq = NULL;
	return -1;
}

void
mq_login_return(const struct mq_login *login, struct mq *mq,
    const struct mq_error *failure)
{
	if (mq != NULL)
		mq_gateway_return(login->gateway,
		    is_restricted(login) ? mq_authorized_unwrap(mq) : mq,
		    failure);
}
