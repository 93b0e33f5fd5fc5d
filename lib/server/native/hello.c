/* The hello, which logs the client in and opens the store; and the checks of
 * the client's rights. */
#include <inttypes.h>

#include "log/error_codes.h"
#include "server/native/session_internal.h"
#include "store/flush.h"

#define PING_MIN_US (50 * MQ_MS)
#define PING_MAX_US (5 * MQ_SECOND)

bool
mq_session_may(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name)
{
	return s->service->access == NULL ||
	    mq_user_may(s->user, rights, realm, name);
}

int
mq_session_need(const struct mq_session *s, unsigned int rights,
    enum mq_realm realm, const char *name, struct mq_error *e)
{
	return s->service->access == NULL ?
	    0 :
	    mq_user_need(s->user, rights, realm, name, e);
}

int
mq_session_need_writable(const struct mq_session *s, struct mq_error *e)
{
	if (s->service->read_only)
		return mq_refuse(e, EX_NOPERM,
		    "permission denied: the server is read-only");
	return 0;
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

static bool
allows(const void *session, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	return mq_session_may(session, rights, realm, name);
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
	if (s->service->read_only)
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

static int
open_store(struct mq_session *s, struct mq_hello *hello,
    const struct mq_observer *observer, struct mq_error *e)
{
	const struct mq_options options = { s->service->store,
		hello->create && !s->service->read_only &&
		    mq_session_may(s, MQ_WRITE, MQ_OF_TOPIC, NULL),
		hello->timeout_us, .observer = *observer };

	if (mq_local_open(&s->mq, &options, e) == -1 ||
	    (hello->primary && check_primary(s, hello, e) == -1))
		return -1;
	s->mq->clustered = s->service->clustered;
	if (s->user != NULL) {
		s->mq->rights_check = (struct mq_rights_check){ allows,
			.arg = s };
		if (mq_quota_open(&s->quota, &s->mq->store.dir, s->user, e) ==
		    -1)
			return -1;
	}
	mq_request_counters_open(&s->traffic, &s->mq->store.dir);
	if (hello->unflushed.end == 0)
		return 0;
	/* The client's previous session left a write unflushed, so this session
	 * must flush it. */
	if (mq_store_adopt_unflushed(&s->mq->store, &hello->unflushed, e) == -1)
		return -1;
	return mq_broker_require_flush(s->mq, MQ_FLUSH_ASYNC, e);
}

int
mq_hello_check(const struct mq_hello *hello, struct mq_error *e)
{
	if (hello->oldest > MQ_PROTOCOL_VERSION ||
	    hello->newest < MQ_PROTOCOL_VERSION)
		return mq_refuse(e, EX_CONFIG,
		    "the client speaks protocol versions %" PRIu64
		    " to %" PRIu64
		    ", and the server only %d; upgrade the older",
		    hello->oldest, hello->newest, MQ_PROTOCOL_VERSION);
	return 0;
}

int
mq_serve_hello(struct mq_session *s, struct mq_codec *c,
    const struct mq_claim *known, const struct mq_observer *observer,
    struct mq_error *e)
{
	struct mq_claim claim = *known;
	struct mq_hello hello = { 0 };
	struct mq_codec out;

	mq_code_hello(c, &hello);
	if (mq_session_check(s, c, e) == -1 || mq_hello_check(&hello, e) == -1)
		return -1;
	claim.user = hello.user;
	claim.secret = hello.secret;
	if (s->service->access != NULL)
		s->user = mq_access_identify(s->service->access, &claim, e);
	explicit_bzero(mq_unconst(s->request.fields.data),
	    s->request.fields.size);
	if ((s->service->access != NULL && s->user == NULL) ||
	    open_store(s, &hello, observer, e) == -1)
		return -1;
	s->timeout_us = hello.timeout_us;
	s->keepalive.interval_us =
	    mq_sooner((int64_t)mq_max((uint64_t)hello.timeout_us / 3,
			  PING_MIN_US),
		PING_MAX_US);
	out = mq_encoder(&s->reply);
	s->store_id = s->mq->store.format.store_id;
	mq_code_id(&out, &s->store_id);
	if (hello.primary)
		(void)mq_code_u64(&out, hello.term);
	return mq_session_result(s, e) == -1 ? -1 : MQ_PROTOCOL_VERSION;
}
