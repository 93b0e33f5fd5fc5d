/* The requests to a remote store that need no handle.  Most can be repeated
 * with the same effect; the others say when it is not known if they took place.
 */
#include "base/io.h"
#include "client/remote.h"

#define INDEX_US (10 * MQ_SECOND)

static struct mq_codec
begin(struct mq *mq)
{
	return mq_encoder(&mq_remote_of(mq)->request);
}

static int
insist(struct mq *mq, enum mq_packet_type type, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);

	return mq_remote_insist(r,
	    &(struct mq_ask){ type, .fields = &r->request }, e);
}

static int
unknown_if_lost(int rc, struct mq_error *e)
{
	if (rc == -1 && e->code == MQ_LINK_LOST)
		mq_error_suffix(e, "; outcome unknown");
	return rc;
}

/* A link that was lost while idle is mended first. */
static int
call_once(struct mq *mq, const struct mq_ask *ask, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	int64_t deadline_us = 0;

	if (mq_remote_catch_up(r, e) == -1 &&
	    !mq_remote_mend(r, &deadline_us, e))
		return -1;
	return mq_remote_call(r, ask, e);
}

static int
change_once(struct mq *mq, enum mq_packet_type type, struct mq_error *e)
{
	return unknown_if_lost(call_once(mq,
				   &(struct mq_ask){ type,
				       .fields = &mq_remote_of(mq)->request },
				   e),
	    e);
}

static struct mq_codec *
result(struct mq *mq)
{
	return &mq_remote_of(mq)->in;
}

/* After the last field of a result, and of the list made from it. */
static int
finish(struct mq *mq, const struct mq_buf *list, struct mq_error *e)
{
	if (mq_remote_verify(mq_remote_of(mq), result(mq), e) == -1)
		return -1;
	return list != NULL ? mq_buf_check(list, e) : 0;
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
	return change == MQ_TOPIC_DELETE ?
	    change_once(mq, MQ_CHANGE, e) :
	    unknown_if_lost(insist(mq, MQ_CHANGE, e), e);
}

int
mq_remote_topic_settings(struct mq *mq, const char *name,
    struct mq_settings *settings, struct mq_error *e)
{
	struct mq_codec out = begin(mq);
	struct mq_settings own;

	(void)mq_code_name(&out, name);
	if (insist(mq, MQ_SETTINGS_GET, e) == -1)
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
	if (insist(mq, MQ_TOPICS, e) == -1)
		return -1;
	for (mq_buf_clear(names); mq_code_more(result(mq));) {
		const char *const name = mq_code_name(result(mq), NULL);

		mq_buf_add(names, name, strlen(name) + 1);
	}
	return finish(mq, names, e);
}

int
mq_remote_survey(struct mq *mq, const struct mq_survey_options *options,
    struct mq_survey *survey, struct mq_error *e)
{
	struct mq_survey_options wanted = *options;
	struct mq_codec out = begin(mq), *const in = result(mq);

	mq_code_survey(&out, &wanted, NULL);
	if (insist(mq, MQ_SURVEY, e) == -1)
		return -1;
	mq_buf_clear(&survey->topics);
	mq_buf_clear(&survey->lags);
	survey->time_us = mq_code_time(in, 0);
	for (uint64_t left = mq_code_u64(in, 0); left > 0 && !in->in.bad;
	     left--) {
		struct mq_topic_figures topic = { 0 };

		mq_code_topic(in, &topic);
		mq_buf_add(&survey->topics, &topic, sizeof(topic));
	}
	while (mq_code_more(in)) {
		struct mq_lag lag = { 0 };

		mq_code_lag(in, &lag);
		mq_buf_add(&survey->lags, &lag, sizeof(lag));
	}
	mq_remote_adopt(mq_remote_of(mq), &survey->topic_names);
	return mq_buf_check(&survey->topics, e) == -1 ?
	    -1 :
	    finish(mq, &survey->lags, e);
}

int
mq_remote_space(struct mq *mq, struct mq_space *space, struct mq_error *e)
{
	(void)begin(mq);
	if (insist(mq, MQ_SPACE, e) == -1)
		return -1;
	*space = (struct mq_space){ 0 };
	mq_code_space(result(mq), space);
	return finish(mq, NULL, e);
}

int
mq_remote_requests(struct mq *mq, struct mq_buf *figures, struct mq_error *e)
{
	(void)begin(mq);
	if (insist(mq, MQ_REQUESTS, e) == -1)
		return -1;
	for (mq_buf_clear(figures); mq_code_more(result(mq));) {
		struct mq_request_figures kind = { 0 };

		mq_code_requests(result(mq), &kind);
		mq_buf_add(figures, &kind, sizeof(kind));
	}
	return finish(mq, figures, e);
}

int
mq_remote_group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	struct mq_seek_options wanted = *options;
	struct mq_codec out = begin(mq);

	mq_code_seek(&out, &wanted);
	if ((options->dry_run ? insist(mq, MQ_SEEK, e) :
				change_once(mq, MQ_SEEK, e)) == -1)
		return -1;
	for (mq_buf_clear(moves); mq_code_more(result(mq));) {
		struct mq_move move = { 0 };

		mq_code_move(result(mq), &move);
		mq_buf_add(moves, &move, sizeof(move));
	}
	return finish(mq, moves, e);
}

int
mq_remote_group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_name(&out, group);
	return change_once(mq, MQ_UNGROUP, e);
}

int
mq_remote_group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	struct mq_codec out = begin(mq);
	int rc;

	(void)mq_code_name(&out, group);
	*result(mq) = mq_decoder_of(mq_bytes_of(NULL));
	rc = change_once(mq, MQ_REDRIVE, e);
	*moved = mq_code_u64(result(mq), 0);
	return rc == -1 ? -1 : finish(mq, NULL, e);
}

int
mq_remote_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e)
{
	(void)begin(mq);
	if (insist(mq, MQ_TRANSACTIONS, e) == -1)
		return -1;
	for (mq_buf_clear(open); mq_code_more(result(mq));) {
		struct mq_transaction txn = { 0 };

		mq_code_transaction(result(mq), &txn);
		mq_buf_add(open, &txn, sizeof(txn));
	}
	return finish(mq, open, e);
}

int
mq_remote_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_name(&out, name);
	(void)mq_code_bool(&out, commit);
	return unknown_if_lost(insist(mq, MQ_DECIDE, e), e);
}

int
mq_remote_gc(struct mq *mq, const struct mq_gc_options *options,
    struct mq_gc_report *report, struct mq_error *e)
{
	struct mq_gc_options wanted = *options;
	struct mq_codec out = begin(mq);
	int rc;

	mq_code_gc(&out, &wanted);
	rc = insist(mq, MQ_GC, e);
	mq_code_gc_totals(result(mq), report);
	while (mq_code_more(result(mq))) {
		struct mq_gc_topic topic = { 0 };

		mq_code_gc_topic(result(mq), &topic);
		mq_buf_add(&report->topics, &topic, sizeof(topic));
	}
	return rc == -1 ? -1 : finish(mq, &report->topics, e);
}

int
mq_remote_check(struct mq *mq, bool repair, struct mq_error *e)
{
	struct mq_codec out = begin(mq);
	int damaged;

	(void)mq_code_bool(&out, repair);
	return (damaged = insist(mq, MQ_CHECK, e)) == -1 ? -1 : damaged > 0;
}

struct dumping {
	mq_line_fn *emit;
	void *arg;
};

static int
take_line(void *owner, struct mq_packet *packet, const struct mq_end *end,
    struct mq_error *e)
{
	const struct dumping *const dumping = owner;

	return end == NULL ? dumping->emit(dumping->arg, packet->fields, e) : 0;
}

int
mq_remote_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e)
{
	struct dumping dumping = { emit, arg };
	int damaged;

	(void)begin(mq);
	damaged = call_once(mq,
	    &(struct mq_ask){ MQ_DUMP, &mq_remote_of(mq)->request,
		.answer = take_line, .owner = &dumping },
	    e);
	return damaged == -1 ? -1 : damaged > 0;
}

int
mq_remote_index(struct mq *mq, bool rebuild, struct mq_error *e)
{
	struct mq_codec out = begin(mq);

	(void)mq_code_bool(&out, rebuild);
	return insist(mq, MQ_INDEX, e) == -1 ? -1 : 0;
}

int
mq_remote_index_follow(struct mq *mq, struct mq_error *e)
{
	do
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + INDEX_US);
	while (mq_remote_index(mq, false, e) == 0);
	return -1;
}

/* Only a cluster has any. */
int
mq_remote_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e)
{
	(void)mq;
	(void)brokers;
	(void)e;
	return 0;
}
