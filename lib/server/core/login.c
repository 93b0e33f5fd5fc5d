/* Identifying a connection's user, and the quotas on connections and traffic.
 */
#include <errno.h>
#include <stdlib.h>

#include "server/core/internal.h"

struct mq_login_attempt {
	struct mq_task task; /* checks a secret, which is slow */
	void (*done)(struct mq_connection *, const struct mq_error *);
	struct mq_claim claim;
	char certificate[MQ_NAME_MAX + 1];

	struct mq_access *access;   /* that the claim is checked against */
	const struct mq_user *user; /* or NULL, with a refusal */
	struct mq_error refusal;
	bool is_checked;

	size_t text_size;
	char text[]; /* the user and the secret */
};

struct mq_login_quota {
	struct mq_dir dir;
	struct mq_quota *quota;
};

/* Stands for an attempt for which there was no memory. */
static struct mq_login_attempt failed_attempt = { .is_checked = true };

const struct mq_user *
mq_connection_user(const struct mq_connection *c)
{
	return c->login.user;
}

struct mq_access *
mq_connection_access(const struct mq_connection *c)
{
	return c->login.access;
}

int
mq_login_check(const struct mq_connection *c, struct mq_error *e)
{
	if (c->login.user != NULL || c->server->security.access == NULL)
		return 0;
	return mq_refuse(e, EX_NOPERM, "permission denied: log in first");
}

/* Quotas. */

/* The directory is opened for each login, as the store may have been replaced
 * since the last. */
int
mq_connection_open_quota(struct mq_connection *c, struct mq_error *e)
{
	const struct mq_server *const server = c->server;
	const char *const path = server->security.own_quotas != NULL ?
	    server->security.own_quotas :
	    server->config->store.store;
	struct mq_limits limits = { 0 };
	struct mq_login_quota *q;

	if (c->login.user != NULL)
		limits = mq_user_limits(c->login.user);
	if (c->login.quota != NULL || path == NULL || c->stage > MQ_ENDING ||
	    (limits.bytes_per_second == 0 && limits.connections == 0))
		return 0;
	if ((q = malloc(sizeof(*q))) == NULL)
		return mq_fail(e, errno, "count a connection");
	if (mq_dir_open(&q->dir, path, false, e) == -1) {
		e->status = EX_UNAVAILABLE;
	} else if (mq_quota_open(&q->quota, &q->dir, c->login.user, e) == -1) {
		mq_dir_close(&q->dir);
	} else {
		c->login.quota = q;
		return 0;
	}
	free(q);
	return -1;
}

struct mq_quota *
mq_connection_quota(const struct mq_connection *c)
{
	return c->login.quota == NULL ? NULL : c->login.quota->quota;
}

void
mq_login_charge(struct mq_connection *c, uint64_t bytes)
{
	struct mq_error ignored; /* it cannot fail without a deadline */
	int64_t resume_us;

	if (c->login.quota == NULL || c->server->protocol->charges_quota)
		return;
	(void)mq_quota_charge(c->login.quota->quota, bytes, MQ_NEVER,
	    &resume_us, &ignored);
	if (resume_us > mq_clock_steady_us())
		c->login.resume_us = resume_us;
	mq_connection_touch(c);
}

void
mq_login_close_quota(struct mq_connection *c)
{
	struct mq_login_quota *const q = c->login.quota;

	if (q == NULL)
		return;
	mq_quota_close(q->quota);
	mq_dir_close(&q->dir);
	free(q);
	c->login.quota = NULL;
}

/* Logging in. */

static int
identify(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct mq_login_attempt *const a = MQ_CONTAINER(task,
	    struct mq_login_attempt, task);

	(void)mq;
	a->user = mq_access_identify(a->access, &a->claim, e);
	return a->user == NULL ? -1 : 0;
}

static void
identified(struct mq_task *task, const struct mq_error *failure)
{
	struct mq_login_attempt *const a = MQ_CONTAINER(task,
	    struct mq_login_attempt, task);

	if (failure != NULL) {
		a->user = NULL;
		a->refusal = *failure;
	}
	a->is_checked = true;
	mq_login_finish(task->connection);
}

static void
check_claim(struct mq_connection *c, struct mq_login_attempt *a)
{
	const char *const secret = a->claim.secret;

	mq_access_free(a->access);
	a->access = mq_access_hold(c->server->security.access);
	a->is_checked = a->access == NULL || secret == NULL ||
	    secret[0] == '\0';
	if (!a->is_checked) {
		a->task = (struct mq_task){ identify, identified, c,
			MQ_TASK_NO_STORE, .internal.is_login = true };
		mq_task_submit(c->server, &a->task);
	} else if (a->access != NULL) {
		(void)identify(&a->task, NULL, &a->refusal);
	}
	mq_connection_touch(c);
}

static size_t
size_of(const char *text)
{
	return text == NULL ? 0 : strlen(text) + 1;
}

void
mq_connection_login(struct mq_connection *c, const char *user,
    const char *secret,
    void (*done)(struct mq_connection *c, const struct mq_error *refusal))
{
	const size_t size = size_of(user) + size_of(secret);
	struct mq_login_attempt *const a = calloc(1, sizeof(*a) + size);
	struct mq_error why;

	if (a == NULL) {
		(void)mq_fail(&why, ENOMEM, "log in");
		mq_connection_abort(c, &why);
		failed_attempt.done = done;
		c->login.attempt = &failed_attempt;
		return;
	}
	a->done = done;
	a->text_size = size;
	a->claim = c->login.claim;
	if (user != NULL)
		a->claim.user = memcpy(a->text, user, size_of(user));
	if (secret != NULL)
		a->claim.secret = memcpy(a->text + size_of(user), secret,
		    size_of(secret));
	/* The TLS session may end while a thread checks the claim. */
	if (a->claim.certificate != NULL)
		a->claim.certificate = memcpy(a->certificate,
		    a->claim.certificate, size_of(a->claim.certificate));
	c->login.attempt = a;
	check_claim(c, a);
}

bool
mq_login_is_ready(const struct mq_connection *c)
{
	return c->login.attempt != NULL && c->login.attempt->is_checked;
}

/* Take on the attempt's user, or none if it is refused. */
static int
set_user(struct mq_connection *c, const struct mq_login_attempt *a,
    struct mq_error *e)
{
	struct mq_login *const login = &c->login;

	if (login->access != NULL && login->access != a->access) {
		mq_buf_add(&login->earlier, &login->access,
		    sizeof(struct mq_access *));
		login->access = NULL;
	}
	if (login->access == NULL)
		login->access = mq_access_hold(a->access);
	if (login->user != a->user)
		mq_login_close_quota(c);
	login->user = a->user;
	if (c->stage != MQ_OPEN) {
		mq_error_set(e, EX_UNAVAILABLE, ECONNRESET,
		    "log in: the connection is closed");
	} else if (a->access != NULL && a->user == NULL) {
		*e = a->refusal;
	} else if (mq_websocket_check_login(c, a->claim.secret, e) == 0 &&
	    (c->server->protocol->charges_quota ||
		mq_connection_open_quota(c, e) == 0)) {
		login->rights = mq_user_rights(login->user);
		mq_list_remove(c, MQ_LIST_UNIDENTIFIED);
		/* Or it would wake an idle server at the time limit to log in.
		 */
		mq_timer_set(c->server, &c->timer, MQ_NEVER);
		return 0;
	}
	login->user = NULL;
	return -1;
}

void
mq_login_finish(struct mq_connection *c)
{
	struct mq_login_attempt *const a = c->login.attempt;
	struct mq_error e;
	int rc;

	if (!mq_login_is_ready(c))
		return;
	if (c->stage == MQ_OPEN && a->access != c->server->security.access) {
		check_claim(c, a); /* the file was reloaded meanwhile */
		return;
	}
	rc = set_user(c, a, &e);
	c->login.attempt = NULL;
	mq_connection_touch(c);
	a->done(c, rc == -1 ? &e : NULL);
	if (a == &failed_attempt)
		return;
	mq_access_free(a->access);
	explicit_bzero(a->text, a->text_size);
	free(a);
}

void
mq_login_free(struct mq_connection *c)
{
	struct mq_buf *const earlier = &c->login.earlier;

	for (size_t i = 0; i < MQ_BUF_COUNT(earlier, struct mq_access *); i++)
		mq_access_free(MQ_BUF_ITEMS(earlier, struct mq_access *)[i]);
	mq_buf_free(earlier);
	mq_login_close_quota(c);
	mq_access_free(c->login.access);
}
