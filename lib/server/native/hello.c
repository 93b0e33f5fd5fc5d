/* The hello, which logs the client in and opens the store; and the checks of
 * the client's rights. */
#include <errno.h>
#include <stdlib.h>

#include "log/error_codes.h"
#include "server/native/session_internal.h"
#include "store/flush.h"

/* The state of a HELLO's call. */
struct greeting {
	struct mq_hello hello;
	struct mq_served_store *store; /* until the session takes it */
};

bool
mq_session_may(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	return mq_rights_allow(&s->rights, rights, realm, name);
}

int
mq_session_need(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	return mq_rights_need(&s->rights, rights, realm, name, e);
}

int
mq_session_need_writable(const struct mq_session *s, struct mq_error *e)
{
	if (s->config->read_only)
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: the server is read-only");
	return mq_unflushed_check(s, e);
}

int
mq_session_authorize(struct mq_session *s, const struct mq_codec *c,
    bool writes, unsigned int rights, enum mq_realm realm, const char *name,
    struct mq_error *e)
{
	if (mq_session_check(s, c, e) == -1 ||
	    (writes && mq_session_need_writable(s, e) == -1))
		return -1;
	return mq_session_need(s, rights, realm, name, e);
}

int
mq_session_authorize_admin(struct mq_session *s, const struct mq_codec *c,
    bool writes, struct mq_error *e)
{
	return mq_session_authorize(s, c, writes, MQ_ADMIN, MQ_OF_STORE, NULL,
	    e);
}

/* Fail with MQ_NOT_PRIMARY unless this store is the primary, in hello->term or
 * later.  Sets hello->term to the store's term. */
static int
check_primary(struct mq_session *s, struct mq_hello *hello, struct mq_error *e)
{
	struct mq_description d = { 0 };
	const char *why = NULL;

	if (mq_local_describe(s->mq, MQ_OF_ROLE, &d, e) == -1)
		return -1;
	mq_description_free(&d);
	if (s->config->read_only)
		why = "it is read-only";
	else if (!mq_accepts_writes(&d))
		why = d.replica ? "it is a replica" : "it is not in office";
	else if (d.term < hello->term)
		why = "a later one has been promoted";
	hello->term = d.term;
	if (why == NULL)
		return 0;
	mq_error_set(e, EX_TEMPFAIL, MQ_NOT_PRIMARY, "not the primary: %s",
	    why);
	return -1;
}

static bool
is_same_file(const struct mq_dir *a, const struct mq_dir *b)
{
	return a->format_device == b->format_device &&
	    a->format_inode == b->format_inode;
}

int
mq_session_check_store(const struct mq_session *s, const struct mq_dir *dir,
    struct mq_error *e)
{
	return is_same_file(&s->store->mq->store.dir, dir) ?
	    0 :
	    mq_dir_fail_replaced(dir, e);
}

int
mq_session_check_path(const struct mq_session *s, struct mq_error *e)
{
	return mq_dir_check_path(&s->store->mq->store.dir, NULL, e);
}

int
mq_session_check_channel(const struct mq_session *s, struct mq_error *e)
{
	return s->channel.internal.store != 0 ? 0 : mq_session_check_path(s, e);
}

static void
store_free(struct mq_served_store *store)
{
	struct mq_error ignored; /* the handle has written nothing */

	mq_request_counters_close(&store->counters);
	(void)mq_close(store->mq, &ignored);
	free(store);
}

void
mq_session_leave_store(struct mq_session *s)
{
	if (s->store == NULL || --s->store->references > 0)
		return;
	if (s->service->store == s->store)
		s->service->store = NULL;
	store_free(s->store);
}

/* Share the latest session's store if it is the one just opened, so that an
 * idle session has no descriptor but its connection's. */
static void
join_store(struct mq_session *s, struct mq_served_store *opened)
{
	const struct mq_served_store *const latest = s->service->store;

	if (latest != NULL &&
	    is_same_file(&latest->mq->store.dir, &opened->mq->store.dir) &&
	    latest->mq->store.format.writable ==
		opened->mq->store.format.writable) {
		store_free(opened);
	} else {
		s->service->store = opened;
		mq_request_counters_open(&opened->counters,
		    &opened->mq->store.dir);
	}
	s->store = s->service->store;
	s->store->references++;
}

static int
open_store(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct greeting *const g = s->call.state;
	struct mq_served_store *const store = calloc(1, sizeof(*store));
	struct mq_hello *const hello = &g->hello;

	(void)c;
	if (store == NULL)
		return mq_fail(e, errno, "open the store");
	if (mq_blocking_open(s,
		hello->create && !s->config->read_only &&
		    mq_session_may(s, MQ_WRITE, MQ_OF_TOPIC, NULL),
		&store->mq, e) == -1) {
		free(store);
		return -1;
	}
	store->mq->rights_check = (struct mq_rights_check){ NULL };
	g->store = store;
	s->store_id = store->mq->store.format.store_id;
	if (!hello->primary && hello->unflushed.end == 0)
		return 0;
	if (mq_blocking_open(s, false, &s->mq, e) == -1 ||
	    (hello->primary && check_primary(s, hello, e) == -1))
		return -1;
	if (hello->unflushed.end == 0)
		return 0;
	/* The client's previous session left a write unflushed, so this session
	 * must flush it. */
	if (mq_store_adopt_unflushed(&s->mq->store, &hello->unflushed, e) == -1)
		return -1;
	return mq_broker_require_flush(s->mq, MQ_FLUSH_ASYNC, e);
}

static int
store_opened(struct mq_session *s, int rc, struct mq_error *e)
{
	const struct greeting *const g = s->call.state;
	struct mq_codec out = mq_encoder(&s->reply);

	if (g->store != NULL)
		join_store(s, g->store);
	if (rc == -1 || mq_connection_open_quota(s->connection, e) == -1)
		return -1;
	mq_code_id(&out, &s->store_id);
	if (g->hello.primary)
		(void)mq_code_u64(&out, g->hello.term);
	if (mq_session_result(s, e) == -1)
		return -1;
	s->greeted = true;
	return mq_blocking_end(s, MQ_PROTOCOL_VERSION, e);
}

static int
logged_in(struct mq_session *s, int rc, struct mq_error *e)
{
	(void)e;
	if (rc == -1)
		return -1;
	s->rights = mq_user_rights(mq_connection_user(s->connection));
	return mq_blocking_run(s, open_store, MQ_SHORT_TASK, store_opened);
}

static void
login_done(struct mq_connection *c, const struct mq_error *refusal)
{
	struct mq_session *const s = mq_connection_state(c);
	struct mq_error e;

	if (refusal != NULL)
		e = *refusal;
	mq_session_resume(s, refusal != NULL ? -1 : 0, &e);
}

static int
log_in(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct greeting *const g = calloc(1, sizeof(*g));

	if ((s->call.state = g) == NULL)
		return mq_fail(e, errno, "log in");
	mq_code_hello(c, &g->hello);
	if (mq_session_check(s, c, e) == -1 ||
	    mq_hello_check(&g->hello, e) == -1)
		return -1;
	s->timeout_us = g->hello.timeout_us;
	s->call.awaited = MQ_AWAITS_LOGIN;
	s->call.next = logged_in;
	mq_connection_login(s->connection, g->hello.user, g->hello.secret,
	    login_done);
	g->hello.user = g->hello.secret = NULL;
	return MQ_PENDING;
}

int
mq_serve_hello(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const struct mq_bytes fields = c->in.rest;
	const int rc = log_in(s, c, e);

	explicit_bzero(mq_unconst(fields.data), fields.size);
	return rc;
}
