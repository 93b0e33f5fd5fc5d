#include "server/login.h"

#include "server/authorize.h"
#include "server/client_threads.h"

/* The directory is opened for each login, as the store may have been replaced
 * since the last. */
static int
open_quota(struct mq_pass *pass, struct mq_error *e)
{
	const struct mq_gateway *const g = pass->gateway;
	struct mq_limits limits = { 0 };

	if (pass->user != NULL)
		limits = mq_user_limits(pass->user);
	if (limits.bytes_per_second == 0 && limits.connections == 0)
		return 0;
	if (mq_dir_open(&pass->quota_dir,
		g->own_quotas != NULL ? g->own_quotas : g->store.options.store,
		false, e) == -1) {
		e->status = EX_UNAVAILABLE;
		return -1;
	}
	if (mq_quota_open(&pass->quota, &pass->quota_dir, pass->user, e) == 0)
		return 0;
	mq_dir_close(&pass->quota_dir);
	return -1;
}

int
mq_pass_open(struct mq_pass *pass, struct mq_gateway *gateway,
    const struct mq_guest *guest, const char *user, const char *secret,
    struct mq_error *e)
{
	struct mq_claim claim = guest->claim;

	*pass = (struct mq_pass){ .gateway = gateway };
	claim.user = user;
	claim.secret = secret;
	if (mq_crew_identify(guest->hand, &claim, &pass->access, &pass->user,
		e) == 0 &&
	    open_quota(pass, e) == 0)
		return 0;
	mq_pass_close(pass);
	return -1;
}

void
mq_pass_close(struct mq_pass *pass)
{
	if (pass->quota != NULL) {
		mq_quota_close(pass->quota);
		mq_dir_close(&pass->quota_dir);
	}
	mq_access_free(pass->access);
	*pass = (struct mq_pass){ NULL };
}

bool
mq_pass_may(const struct mq_pass *pass, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	return pass->gateway != NULL &&
	    (pass->user == NULL ||
		mq_user_may(pass->user, rights, realm, name));
}

int
mq_pass_need(const struct mq_pass *pass, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	if (pass->gateway == NULL)
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: log in first");
	return pass->user == NULL ?
	    0 :
	    mq_user_need(pass->user, rights, realm, name, e);
}

static bool
is_restricted(const struct mq_pass *pass)
{
	return !mq_pass_may(pass, MQ_ADMIN, MQ_OF_STORE, NULL);
}

int
mq_pass_borrow(const struct mq_pass *pass, struct mq **mq, struct mq_error *e)
{
	return mq_pass_borrow_as(pass, MQ_LOAN_PLAIN, mq, e);
}

int
mq_pass_borrow_as(const struct mq_pass *pass, enum mq_loan loan, struct mq **mq,
    struct mq_error *e)
{
	struct mq *inner;

	if (mq_spares_take(pass->gateway->spares, loan, &inner, e) == -1)
		return -1;
	*mq = inner;
	if (!is_restricted(pass) ||
	    mq_guarded_open(mq, inner, pass->user, e) == 0)
		return 0;
	mq_gateway_return(pass->gateway, inner, NULL);
	*mq = NULL;
	return -1;
}

void
mq_pass_return(const struct mq_pass *pass, struct mq *mq,
    const struct mq_error *failure)
{
	if (mq != NULL)
		mq_gateway_return(pass->gateway,
		    is_restricted(pass) ? mq_guarded_unwrap(mq) : mq, failure);
}
