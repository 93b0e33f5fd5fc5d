/* Serving the requests that need no handle: topics, groups, transactions,
 * statistics and maintenance.  The client's side is client/remote_admin.c. */
#include <stdlib.h>

#include "base/text.h"
#include "broker/lease/dead_letters.h"
#include "server/native/session_internal.h"

#define DUMP_BYTES (64 * MQ_KIB) /* gathered for one write */

/* Send the list as the result, unless rc is -1, and free it. */
static int
send_list(struct mq_session *s, int rc, mq_code_list_fn *code,
    struct mq_buf *list, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);

	if (rc == 0)
		code(&out, list);
	mq_buf_free(list);
	return rc == -1 ? -1 : mq_session_result(s, e);
}

int
mq_serve_topics(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_buf names = { 0 };

	(void)c;
	return send_list(s, mq_topic_list(s->mq, &names, e),
	    mq_code_topic_names, &names, e);
}

int
mq_serve_settings(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const name = mq_code_name(c, NULL);
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_settings settings;

	if (mq_session_check(s, c, e) == -1 ||
	    (name[0] != '\0' &&
		(mq_name_check("topic", name, e) == -1 ||
		    mq_session_need(s, MQ_ANY_RIGHT, MQ_OF_TOPIC, name, e) ==
			-1)) ||
	    mq_topic_settings(s->mq, name, &settings, e) == -1)
		return -1;
	mq_code_settings(&out, &settings, 0);
	settings.given = (1U << MQ_SETTINGS) - 1;
	mq_code_settings(&out, &settings, 0);
	return mq_session_result(s, e);
}

int
mq_serve_change(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const enum mq_change change = (enum mq_change)mq_code_up_to(c, 0,
	    MQ_TOPIC_DELETE);
	const char *const name = mq_code_name(c, NULL);
	char *const text = mq_unconst(mq_code_name(c, NULL));
	const bool of_store = name[0] == '\0';
	struct mq_settings settings;

	/* Parse the settings here, not in the codec, so that a newer client is
	 * told which setting we do not know. */
	if (mq_session_authorize(s, c, true, MQ_ADMIN,
		of_store ? MQ_OF_STORE : MQ_OF_TOPIC, of_store ? NULL : name,
		e) == -1 ||
	    mq_settings_parse_lines(&settings, text,
		of_store ? MQ_SETTINGS : MQ_TOPIC_SETTINGS, e) == -1)
		return -1;
	return mq_topic_change(s->mq, change, name, &settings, e);
}

static int
check_stats_rights(struct mq_session *s, const struct mq_stats_options *options,
    struct mq_error *e)
{
	for (size_t i = 0; i < options->topic_count; i++)
		if (!mq_is_glob(options->topics[i]) &&
		    mq_session_need(s, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			options->topics[i], e) == -1)
			return -1;
	return options->group == NULL ?
	    0 :
	    mq_session_need(s, MQ_READ, MQ_OF_GROUP, options->group, e);
}

int
mq_serve_survey(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_stats_options options = { 0 };
	struct mq_stats stats = { 0 };
	struct mq_buf names = { 0 };
	int rc = -1;

	mq_code_stats_options(c, &options, &names);
	if (mq_session_check(s, c, e) == 0 &&
	    mq_serve_check_globs(options.topics, options.topic_count, e) == 0 &&
	    check_stats_rights(s, &options, e) == 0 &&
	    mq_stats(s->mq, &options, &stats, e) == 0) {
		mq_code_stats(&out, &stats);
		rc = mq_session_result(s, e);
	}
	mq_stats_free(&stats);
	mq_buf_free(&names);
	return rc;
}

int
mq_serve_space(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_disk_usage space;

	(void)c;
	if (mq_disk_usage(s->mq, &space, e) == -1)
		return -1;
	mq_code_space(&out, &space);
	return mq_session_result(s, e);
}

/* The request statistics cover all users, so a client without rights to the
 * whole store gets an empty list. */
int
mq_serve_requests(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_buf stats = { 0 };
	const int rc = mq_session_may(s, MQ_ANY_RIGHT, MQ_OF_STORE, NULL) ?
	    mq_request_stats(s->mq, &stats, e) :
	    0;

	(void)c;
	return send_list(s, rc, mq_code_request_stats, &stats, e);
}

int
mq_serve_seek(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_seek_options options = { 0 };
	struct mq_buf moves = { 0 };

	mq_code_seek(c, &options);
	if (mq_session_authorize(s, c, !options.dry_run,
		options.dry_run ? MQ_READ : MQ_ADMIN, MQ_OF_GROUP,
		options.group, e) == -1 ||
	    mq_session_need(s, MQ_READ, MQ_OF_TOPIC, options.topic, e) == -1)
		return -1;
	return send_list(s, mq_group_seek(s->mq, &options, &moves, e),
	    mq_code_moves, &moves, e);
}

int
mq_serve_ungroup(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const group = mq_code_name(c, NULL);

	return mq_session_authorize(s, c, true, MQ_ADMIN, MQ_OF_GROUP, group,
		   e) == -1 ?
	    -1 :
	    mq_group_delete(s->mq, group, e);
}

/* The rights for a REDRIVE_TO: the client's own, but writing only to the topics
 * that it has listed. */
struct targets {
	const struct mq_rights_check *rights;
	const char **topics; /* sorted */
	size_t count;
};

static int
compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool
allows_target(const void *arg, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	const struct targets *const t = arg;

	if (realm == MQ_OF_TOPIC &&
	    (t->count == 0 ||
		bsearch((const void *)&name, (const void *)t->topics, t->count,
		    sizeof(name), compare_names) == NULL))
		rights &= ~(unsigned int)MQ_WRITE;
	return rights != 0 && mq_rights_allow(t->rights, rights, realm, name);
}

static int
redrive(struct mq_session *s, const struct mq_codec *c, const char *group,
    struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	char dead[MQ_NAME_MAX + 1];
	uint64_t moved;
	int rc;

	if (mq_session_authorize(s, c, true, MQ_ADMIN, MQ_OF_GROUP, group, e) ==
		-1 ||
	    mq_dead_letter_topic(group, dead, e) == -1 ||
	    mq_session_need(s, MQ_READ, MQ_OF_TOPIC, dead, e) == -1)
		return -1;
	rc = mq_group_redrive(s->mq, group, &moved, e);
	(void)mq_code_u64(&out, moved);
	return mq_session_result_anyway(s, rc, e);
}

int
mq_serve_redrive(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	return redrive(s, c, mq_code_name(c, NULL), e);
}

int
mq_serve_redrive_to(struct mq_session *s, struct mq_codec *c,
    struct mq_error *e)
{
	const char *const group = mq_code_name(c, NULL);
	struct targets targets = { .rights = &s->rights };
	struct mq_buf names = { 0 };
	const char *const *decoded;
	int rc;

	mq_code_names(c, &decoded, &targets.count, &names);
	targets.topics = MQ_BUF_ITEMS(&names, const char *);
	if (!c->in.bad && targets.count > 0)
		qsort((void *)targets.topics, targets.count,
		    sizeof(*targets.topics), compare_names);
	s->mq->rights_check = (struct mq_rights_check){ allows_target, &targets,
		s->rights.user };
	rc = redrive(s, c, group, e);
	s->mq->rights_check = s->rights;
	mq_buf_free(&names);
	return rc;
}

int
mq_serve_transactions(struct mq_session *s, struct mq_codec *c,
    struct mq_error *e)
{
	struct mq_buf open = { 0 };
	const int rc = mq_txn_list(s->mq, &open, e);
	struct mq_transaction *const all = MQ_BUF_ITEMS(&open,
	    struct mq_transaction);
	size_t visible = 0;

	(void)c;
	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&open, *all); i++)
		if (mq_session_may(s, MQ_ANY_RIGHT, MQ_OF_TRANSACTION,
			all[i].name))
			all[visible++] = all[i];
	open.size = visible * sizeof(*all);
	return send_list(s, rc, mq_code_transactions, &open, e);
}

int
mq_serve_decide(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const char *const name = mq_code_name(c, NULL);
	const bool commit = mq_code_bool(c, false);

	if (mq_session_check(s, c, e) == -1 || mq_unflushed_check(s, e) == -1 ||
	    mq_session_check_path(s, e) == -1)
		return -1;
	s->request.op = (struct mq_op){ MQ_OP_DECIDE,
		.decide = { name, commit }, .flush = MQ_FLUSH_SYNC };
	return mq_session_submit(s, NULL);
}

int
mq_serve_gc(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(&s->reply);
	struct mq_gc_options options = { 0 };
	struct mq_gc_report report = { 0 };
	int rc;

	mq_code_gc(c, &options);
	if (mq_session_authorize_admin(s, c, !options.dry_run, e) == -1)
		return -1;
	rc = mq_gc(s->mq, &options, &report, e);
	mq_code_gc_report(&out, &report);
	mq_buf_free(&report.topics);
	return mq_session_result_anyway(s, rc, e);
}

int
mq_serve_check(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const bool repair = mq_code_bool(c, false);

	return mq_session_authorize_admin(s, c, repair, e) == -1 ?
	    -1 :
	    mq_check(s->mq, repair, e);
}

static int
send_line(void *session, struct mq_bytes line, struct mq_error *e)
{
	struct mq_session *const s = session;

	mq_buf_clear(&s->reply);
	if (mq_session_send(s, MQ_RESULT, line, e) == -1)
		return -1;
	return s->blocking.output.size < DUMP_BYTES ? 0 :
						      mq_blocking_push(s, e);
}

int
mq_serve_dump(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	return mq_session_authorize_admin(s, c, false, e) == -1 ?
	    -1 :
	    mq_dump(s->mq, send_line, s, e);
}

int
mq_serve_index(struct mq_session *s, struct mq_codec *c, struct mq_error *e)
{
	const bool rebuild = mq_code_bool(c, false);

	return mq_session_authorize_admin(s, c, true, e) == -1 ?
	    -1 :
	    mq_index(s->mq, rebuild, e);
}
