/* The requests to a remote store that need no handle: topics, groups,
 * transactions, statistics and maintenance.  Each encodes its fields after
 * begin(), sends them with call(), and decodes result().  The server's side is
 * server/native/serve_admin.c. */
#include "base/io.h"
#include "client/remote.h"

#define INDEX_US (10 * MQ_SECOND)

static struct mq_codec
begin(struct mq *mq)
{
	return mq_encoder(&mq_remote_of(mq)->request);
}

/* What to do if the connection is lost before the reply to a request. */
enum {
	ONCE = 1,   /* fail, as the request is not safe to send again */
	CHANGES = 2 /* on failure, say that the outcome is unknown */
};

/* A connection that was lost while idle is made again first, since nothing can
 * have been sent on it. */
static int
call_once(struct mq_remote *r, const struct mq_remote_request *request,
    struct mq_error *e)
{
	int64_t deadline_us = 0;

	if (mq_remote_poll_all(r, e) == -1 &&
	    !mq_remote_reconnect(r, &deadline_us, e))
		return -1;
	return mq_remote_call(r, request, e);
}

/* Send the request that begin() started, and return its value or -1.  Its
 * result is left for result() to decode. */
static int
call(struct mq *mq, enum mq_packet_type type, unsigned int flags,
    struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	const struct mq_remote_request request = { type,
		.fields = &r->request };
	const int rc = flags & ONCE ? call_once(r, &request, e) :
				      mq_remote_call_retrying(r, &request, e);

	if (rc == -1 && (flags & CHANGES) && e->code == MQ_CONNECTION_LOST)
		mq_error_suffix(e, "; outcome unknown");
	return rc;
}

static struct mq_codec *
result(struct mq *mq)
{
	return &mq_remote_of(mq)->in;
}

/* Call this after decoding a result.  It fails if the result was malformed, or
 * if the list, which may be NULL, ran out of memory. */
static int
finish(struct mq *mq, const struct mq_buf *list, struct mq_error *e)
{
	if (mq_remote_verify(mq_remote_of(mq), result(mq), e) == -1)
		return -1;
	return list != NULL ? mq_buf_check(list, e) : 0;
}

/* Make a call whose result is one list, which replaces the contents of *list.
 */
static int
call_for_list(struct mq *mq, enum mq_packet_type type, unsigned int flags,
    mq_code_list_fn *code, struct mq_buf *list, struct mq_error *e)
{
	if (call(mq, type, flags, e) == -1)
		return -1;
	mq_buf_clear(list);
	code(result(mq), list);
	return finish(mq, list, e);
}

int
mq_remote_topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e)
{
	struct mq_settings wanted = settings != NULL ?
	    *settings :
	    (struct mq_settings){ 0 };
	struct mq_codec out = begin(mq);

	(void)mq_code_u64(&out, change);
	(void)mq_code_name(&out, name);
	mq_code_settings(&out, &wanted, 0);
	return call(mq, MQ_CHANGE,
	    change == MQ_TOPIC_DELETE ? CHANGES | ONCE : CHANGES, e);
}

int
mq_remote_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e)
{
	struct mq_codec out = begin(mq);
	struct mq_settings own;

	(void)mq_code_name(&out, name);
	if (call(mq, MQ_SETTINGS_GET, 0, e) == -1)
		return -1;
	mq_code_settings(result(mq), &own, 0);
	mq_code_settings(result(mq), settings, 0);
	mq_settings_complete(settings, NULL);
	settings->given = own.given;
	return finish(mq, NULL, e);
}

int
mq_remote_topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e)
{
	(void)begin(mq);
	return call_for_list(mq, MQ_TOPICS, 0, mq_code_topic_names, names, e);
}

int
mq_remote_stats(struct mq *mq, const struct mq_stats_options *options,
    struct mq_stats *stats, struct mq_error *e)
{
	struct mq_stats_options wanted = *options;
	struct mq_codec out = begin(mq);

	mq_code_stats_options(&out, &wanted, NULL);
	if (call(mq, MQ_SURVEY, 0, e) == -1)
		return -1;
	mq_buf_clear(&stats->topics);
	mq_buf_clear(&stats->lags);
	mq_code_stats(result(mq), stats);
	mq_remote_move_result(mq_remote_of(mq), &stats->topic_names);
	return mq_buf_check(&stats->topics, e) == -1 ?
	    -1 :
	    finish(mq, &stats->lags, e);
}

int
mq_remote_disk_usage(struct mq *mq, struct mq_disk_usage *space,
    struct mq_error *e)
{
	(void)begin(mq);
	if (call(mq, MQ_SPACE, 0, e) == -1)
		return -1;
	*space = (struct mq_disk_usage){ 0 };
	mq_code_space(result(mq), space);
	return finish(mq, NULL, e);
}

int
mq_remote_request_stats(struct mq *mq, struct mq_buf *stats, struct mq_error *e)
{
	(void)begin(mq);
	return call_for_list(mq, MQ_REQUESTS, 0, mq_code_request_stats, stats,
	    e);
}

int
mq_remote_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	struct mq_seek_options wanted = *options;
	struct mq_codec out = begin(mq);

	mq_code_seek(&out, &wanted);
	return call_for_list(mq, MQ_SEEK, options->dry_run ? 0 : CHANGES | ONCE,
	    mq_code_moves, moves, e);
}

int
mq_remote_group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_name(&out, group);
	return call(mq, MQ_UNGROUP, CHANGES | ONCE, e);
}

int
mq_remote_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	const bool confined = mq_remote_is_confined(mq_remote_of(mq));
	struct mq_codec out = begin(mq);
	int rc;

	*moved = 0;
	(void)mq_code_name(&out, group);
	if (confined && mq_remote_encode_writable(mq, group, e) == -1)
		return -1;
	*result(mq) = mq_decoder_of(mq_bytes_of(NULL));
	rc = call(mq, confined ? MQ_REDRIVE_TO : MQ_REDRIVE, CHANGES | ONCE, e);
	if (rc == -1 && confined && e->status == EX_CONFIG &&
	    !mq_code_more(result(mq)))
		return mq_remote_unsupported(mq_remote_of(mq),
		    "redrive for a confined user", e);
	*moved = mq_code_u64(result(mq), 0);
	return rc == -1 ? -1 : finish(mq, NULL, e);
}

int
mq_remote_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e)
{
	(void)begin(mq);
	return call_for_list(mq, MQ_TRANSACTIONS, 0, mq_code_transactions, open,
	    e);
}

int
mq_remote_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_name(&out, name);
	(void)mq_code_bool(&out, commit);
	return call(mq, MQ_DECIDE, CHANGES, e);
}

int
mq_remote_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e)
{
	struct mq_gc_options wanted = *options;
	struct mq_codec out = begin(mq);
	int rc;

	mq_code_gc(&out, &wanted);
	rc = call(mq, MQ_GC, 0, e);
	mq_code_gc_report(result(mq), report);
	return rc == -1 ? -1 : finish(mq, &report->topics, e);
}

int
mq_remote_check(struct mq *mq, bool repair, struct mq_error *e)
{
	struct mq_codec out = begin(mq);
	int damaged;

	(void)mq_code_bool(&out, repair);
	return (damaged = call(mq, MQ_CHECK, 0, e)) == -1 ? -1 : damaged > 0;
}

struct dump_output {
	mq_line_fn *emit;
	void *arg;
};

static int
on_dump_line(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	const struct dump_output *const dump_output = owner;

	return end == NULL ?
	    dump_output->emit(dump_output->arg, packet->fields, e) :
	    0;
}

int
mq_remote_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e)
{
	struct dump_output dump_output = { emit, arg };
	int damaged;

	(void)begin(mq);
	damaged = call_once(mq_remote_of(mq),
	    &(struct mq_remote_request){ MQ_DUMP, &mq_remote_of(mq)->request,
		.on_reply = on_dump_line, .owner = &dump_output },
	    e);
	return damaged == -1 ? -1 : damaged > 0;
}

int
mq_remote_index(struct mq *mq, bool rebuild, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_bool(&out, rebuild);
	return call(mq, MQ_INDEX, 0, e) == -1 ? -1 : 0;
}

int
mq_remote_index_follow(struct mq *mq, struct mq_error *e)
{
	do
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + INDEX_US);
	while (mq_remote_index(mq, false, e) == 0);
	return -1;
}

int
mq_remote_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_u64(&out, detail);
	if (call(mq, MQ_DESCRIBE, 0, e) == -1)
		return -1;
	mq_code_description(result(mq), description);
	return finish(mq, NULL, e);
}

/* This is safe to repeat: promoting twice only skips a term. */
int
mq_remote_promote(struct mq *mq, uint64_t term, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_u64(&out, term);
	return call(mq, MQ_PROMOTE, 0, e);
}

/* A single server has no broker groups to list. */
int
mq_remote_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e)
{
	(void)mq;
	(void)brokers;
	(void)e;
	return 0;
}
