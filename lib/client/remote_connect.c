/* Opening a remote store, connecting to it again, and closing it. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "client/credentials.h"
#include "client/remote.h"
#include "log/error_codes.h"

#define PATIENCE_MIN_US (500 * MQ_MS)

/* How long to retry the first connection, in case the server is restarting. */
#define FIRST_TRIES_US MQ_SECOND

/* How long to wait for the first hello while ssh may be asking for a
 * password. */
#define PROMPT_US (120 * MQ_SECOND)

/* The pause between attempts to connect doubles within this range. */
#define PAUSE_MIN_US (5 * MQ_MS)
#define PAUSE_MAX_US (250 * MQ_MS)

/* Shorter limits for use with a primary finder, which cannot tell us of a new
 * primary while we are connecting. */
#define FINDER_DIAL_US (500 * MQ_MS)
#define FINDER_PAUSE_MAX_US (100 * MQ_MS)

/* How long closing waits for frames that were requested ahead and are no longer
 * wanted.  It waits only so that the server sees no broken connection. */
#define UNWANTED_US (100 * MQ_MS)

enum attempt_flags {
	FIRST = 1,     /* the store has never been connected */
	SINGLE_TRY = 2 /* the caller makes only this attempt */
};

static const struct mq_driver driver = { MQ_DRIVER_TABLE(mq_remote_) };

/* Only the first connection may create the store.  If the store is missing
 * later, its disk may just not be mounted. */
static int
encode_hello(struct mq_remote *r, bool first, struct mq_buf *fields,
    struct mq_error *e)
{
	struct mq_hello hello = { MQ_PROTOCOL_VERSION, MQ_PROTOCOL_VERSION,
		first && r->options.create, r->options.timeout_us,
		.unflushed = r->unflushed, .primary = r->finder != NULL,
		.term = r->candidate.term };
	struct mq_codec out = mq_encoder(fields);
	struct mq_credentials credentials;
	int rc = mq_credentials_load(&credentials, r->options.store, r->cluster,
	    e);

	if (rc == 0 && credentials.secret[0] != '\0' && !r->link.confidential &&
	    !credentials.cleartext)
		rc = mq_refuse(e, EX_CONFIG,
		    "%s: the secret would cross the network in clear; use tls:// or ssh://, or put \"cleartext = yes\" in the credentials",
		    r->options.store);
	if (rc == 0) {
		hello.user = credentials.user[0] != '\0' ? credentials.user :
							   NULL;
		hello.secret = credentials.secret[0] != '\0' ?
		    credentials.secret :
		    NULL;
		mq_code_hello(&out, &hello);
	}
	explicit_bzero(&credentials, sizeof(credentials));
	return rc;
}

/* Exchange hellos, and check that the server has the store that we expect. */
static int
exchange_hellos(struct mq_remote *r, bool first, struct mq_error *e)
{
	struct mq_buf fields = { 0 };
	struct mq_id store_id;
	int version = encode_hello(r, first, &fields, e);

	if (version == 0)
		version = mq_remote_call(r,
		    &(struct mq_remote_request){ MQ_HELLO, .fields = &fields },
		    e);
	freezero(fields.data, fields.size);
	if (version == -1)
		return -1;
	if (version > MQ_PROTOCOL_VERSION) {
		mq_error_set(e, EX_CONFIG, 0,
		    "%s: the server speaks protocol version %d, and this client only %d; upgrade mq",
		    r->options.store, version, MQ_PROTOCOL_VERSION);
		return mq_remote_fail(r, e);
	}
	mq_code_id(&r->in, &store_id);
	if (r->finder != NULL)
		r->candidate.term = mq_code_u64(&r->in, 0);
	r->in.in.bad |= version != MQ_PROTOCOL_VERSION;
	if (mq_remote_verify(r, &r->in, e) == -1)
		return -1;
	if (r->finder != NULL &&
	    memcmp(&store_id, &r->candidate.store_id, sizeof(store_id)) != 0)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "%s: it serves another store", r->options.store);
	if (!first && memcmp(&store_id, &r->store_id, sizeof(store_id)) != 0) {
		mq_error_set(e, EX_TEMPFAIL, MQ_REPLACED,
		    "%s: the store was deleted or replaced while in use; start again",
		    r->options.store);
		return mq_remote_fail(r, e);
	}
	r->store_id = store_id;
	r->greeted = true;
	return 0;
}

/* Called during waits: drop the connection if another node has become
 * primary. */
static int
watch_primary(void *remote, int64_t *due_us, struct mq_error *e)
{
	struct mq_remote *const r = remote;

	if (r->finder->look(r->finder, due_us, e) == 0)
		return 0;
	e->code = MQ_CONNECTION_LOST;
	mq_transport_abandon(&r->link);
	return -1;
}

static int
connect_within(struct mq_remote *r, bool first, int64_t dial_us,
    int64_t hello_us, struct mq_error *e)
{
	if (mq_dial(&r->link, r->options.store, r->cluster,
		mq_clock_steady_us() + dial_us, e) == -1) {
		e->code = e->status == EX_UNAVAILABLE ? MQ_CONNECTION_LOST : 0;
		return -1;
	}
	r->wire = (struct mq_wire){ r->link.stream, hello_us, .duplex = true,
		.watch = r->finder != NULL ? watch_primary : NULL,
		.watcher = r };
	if (exchange_hellos(r, first, e) == -1) {
		mq_remote_disconnect(r, NULL);
		return -1;
	}
	r->wire.patience_us = r->patience_us;
	return 0;
}

/* Try the nodes that the primary finder suggests.  An old address may now
 * belong to another service or store, so such errors count as a lost connection
 * and are retried. */
static int
connect_to_primary(struct mq_remote *r, unsigned int attempt_flags,
    int64_t left_us, struct mq_error *e)
{
	bool again = true;
	int rc = -1;

	while (again) {
		again = false;
		if ((rc = r->finder->next(r->finder, attempt_flags & SINGLE_TRY,
			 &r->candidate, e)) == 0) {
			const int64_t hello_us = mq_sooner(left_us,
			    r->candidate.patience_us);

			rc = connect_within(r, attempt_flags & FIRST,
			    mq_sooner(hello_us, FINDER_DIAL_US), hello_us, e);
			again = r->finder->tried(r->finder, rc == -1 ? e : NULL,
			    r->candidate.term);
		}
		if (rc == 0 ||
		    (e->status != EX_UNAVAILABLE && e->status != EX_NOINPUT &&
			e->code != MQ_CONNECTION_LOST))
			break;
		e->code = MQ_CONNECTION_LOST;
		r->failed.status = 0;
	}
	return rc;
}

static int
connect_once(struct mq_remote *r, unsigned int attempt_flags,
    int64_t deadline_us, struct mq_error *e)
{
	const bool first = attempt_flags & FIRST;
	const bool may_prompt = first &&
	    strncasecmp(r->options.store, "ssh:", 4) == 0 &&
	    isatty(STDERR_FILENO);
	const int64_t now_us = mq_clock_steady_us();
	const int64_t left_us = deadline_us - now_us > PATIENCE_MIN_US ?
	    deadline_us - now_us :
	    PATIENCE_MIN_US;

	if (r->finder != NULL)
		return connect_to_primary(r, attempt_flags, left_us, e);
	return connect_within(r, first, left_us,
	    may_prompt ? PROMPT_US : left_us, e);
}

static void
explain_failure(struct mq_remote *r, struct mq_error *e)
{
	if (r->finder != NULL && e->code == MQ_CONNECTION_LOST)
		r->finder->give_up(r->finder, e);
}

/* Try to connect until last_try_us, with growing pauses.  Returns 1 once
 * connected, 0 if cancel_fd became readable, or -1.
 *
 * When reconnecting, EX_TEMPFAIL is retried too: the server may be refusing us
 * only because it still counts the connection that we lost. */
static int
connect_retrying(struct mq_remote *r, bool first, int64_t deadline_us,
    int64_t last_try_us, int cancel_fd, struct mq_error *e)
{
	struct pollfd cancel = { .fd = cancel_fd, .events = POLLIN };
	const int64_t longest_us = r->finder != NULL ? FINDER_PAUSE_MAX_US :
						       PAUSE_MAX_US;

	/* A primary that has just failed a request still accepts a hello, so
	 * pause first, or we would retry in a tight loop. */
	if (r->outage.last_us != 0 &&
	    mq_poll(&cancel, 1,
		mq_sooner(r->outage.last_us + FINDER_PAUSE_MAX_US,
		    last_try_us)) == 1)
		return 0;
	for (int64_t pause_us = PAUSE_MIN_US;
	     connect_once(r, first ? FIRST : 0, deadline_us, e) == -1;
	     pause_us = mq_sooner(2 * pause_us, longest_us)) {
		const int64_t now_us = mq_clock_steady_us();
		const bool transient = e->code == MQ_CONNECTION_LOST ||
		    (e->status == EX_TEMPFAIL && !first);

		if (!transient || r->failed.status != 0 ||
		    now_us >= last_try_us)
			return -1;
		if (mq_poll(&cancel, 1,
			mq_sooner(now_us + pause_us / 2 +
				arc4random_uniform((uint32_t)pause_us / 2),
			    last_try_us)) == 1)
			return 0;
	}
	return 1;
}

int
mq_remote_reconnect_or_cancel(struct mq_remote *r, int cancel_fd,
    int64_t *deadline_us, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int rc = -1;

	if (e->code != MQ_CONNECTION_LOST || r->failed.status != 0 ||
	    r->fail_fast_us != 0)
		return -1;
	if (*deadline_us == 0)
		*deadline_us = now_us + r->options.timeout_us;
	if (now_us <= *deadline_us)
		rc = connect_retrying(r, false, *deadline_us, *deadline_us,
		    cancel_fd, e);
	if (rc == -1) {
		explain_failure(r, e);
		r->failed = *e;
	}
	return rc;
}

bool
mq_remote_reconnect(struct mq_remote *r, int64_t *deadline_us,
    struct mq_error *e)
{
	return mq_remote_reconnect_or_cancel(r, -1, deadline_us, e) == 1;
}

bool
mq_remote_try_reconnecting(struct mq_remote *r)
{
	struct mq_error ignored;

	return r->failed.status == 0 &&
	    (r->greeted ||
		(r->fail_fast_us == 0 &&
		    connect_once(r, SINGLE_TRY, 0, &ignored) == 0));
}

int
mq_remote_call_retrying(struct mq_remote *r,
    const struct mq_remote_request *request, struct mq_error *e)
{
	int64_t deadline_us = 0;
	int rc;

	do
		rc = mq_remote_call(r, request, e);
	while (rc == -1 && mq_remote_reconnect(r, &deadline_us, e));
	return rc;
}

/* The server does delayed flushes by itself, so the client has none to
 * schedule. */
int64_t
mq_remote_flush_due(const struct mq *mq)
{
	(void)mq;
	return MQ_NEVER;
}

int
mq_remote_flush(struct mq *mq, struct mq_error *e)
{
	static const struct mq_buf nothing;
	struct mq_remote *const r = mq_remote_of(mq);

	if (r->loss.status != 0) {
		*e = r->loss;
		return -1;
	}
	if (r->unflushed.end == 0)
		return 0;
	return mq_remote_call_retrying(r,
	    &(struct mq_remote_request){ MQ_FLUSH, .fields = &nothing }, e);
}

/* Closing waits for the pending replies, so that the next command finds this
 * one's queues already released. */
int
mq_remote_close(struct mq *mq, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	const int rc = mq_remote_flush(mq, e);
	struct mq_error ignored;

	if (r->frames.pieces > 0)
		r->fail_fast_us = mq_clock_steady_us() + UNWANTED_US;
	(void)mq_remote_drain(r, &ignored);
	/* A replica accepts another source only after this session has ended,
	 * so wait for the server to close its side. */
	if (r->copy.pushing && r->link.stream.in != -1)
		mq_linger(r->link.stream.in, r->link.stream.out,
		    mq_sooner(r->patience_us, MQ_SECOND));
	mq_remote_disconnect(r, NULL);
	mq_buf_free(&r->awaited);
	mq_buf_free(&r->frames.asked);
	mq_buf_free(&r->sequences);
	mq_buf_free(&r->request);
	mq_buf_free(&r->result);
	if (r->finder != NULL)
		r->finder->close(r->finder);
	else
		free(mq_unconst(r->options.store));
	free(r);
	return rc;
}

struct mq_remote *
mq_remote_make(const struct mq_options *options, const char *cluster,
    struct mq_primary_finder *finder, struct mq_error *e)
{
	struct mq_remote *const r = calloc(1, sizeof(*r));

	if (r != NULL) {
		*r = (struct mq_remote){ &driver, *options,
			options->timeout_us > PATIENCE_MIN_US ?
			    options->timeout_us :
			    PATIENCE_MIN_US,
			.cluster = cluster, .finder = finder,
			.link.stream.in = -1, .connection = 1 };
		r->options.store = finder != NULL ? r->candidate.address :
						    strdup(options->store);
		if (r->options.store != NULL)
			return r;
	}
	(void)mq_fail(e, errno, "open store %s", options->store);
	if (finder != NULL)
		finder->close(finder);
	free(r);
	return NULL;
}

int
mq_remote_connect(struct mq_remote *r, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	const int64_t timeout_us = r->options.timeout_us;

	if (connect_retrying(r, true, now_us + timeout_us,
		now_us +
		    (r->options.retry_open ?
			    timeout_us :
			    mq_sooner(timeout_us, FIRST_TRIES_US)),
		-1, e) == 1)
		return 0;
	explain_failure(r, e);
	return -1;
}

int
mq_remote_try_connecting(struct mq_remote *r, struct mq_error *e)
{
	if (connect_once(r, FIRST | SINGLE_TRY,
		mq_clock_steady_us() + r->options.timeout_us, e) == 0)
		return 0;
	explain_failure(r, e);
	return -1;
}

int
mq_remote_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_make(options, NULL, NULL, e);
	struct mq_error ignored;

	if (r == NULL)
		return -1;
	if (mq_remote_connect(r, e) == -1) {
		(void)mq_remote_close((struct mq *)(void *)r, &ignored);
		return -1;
	}
	*opened = (struct mq *)(void *)r;
	return 0;
}
