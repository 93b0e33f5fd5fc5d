/* Acting for a user whose rights are narrower than those of the client's own
 * login.  The server does not know that user, so wherever it would find topics
 * by itself it is given a list of those that the user may use. */
#include "broker/lease/dead_letters.h"
#include "client/remote_consume.h"

/* Stands in for an empty list of topics: a glob that matches no name, since a
 * name has no control characters. */
#define NO_TOPIC "\t*"

void
mq_remote_set_rights(struct mq *mq, const struct mq_rights_check *rights)
{
	mq_remote_of(mq)->rights = *rights;
}

bool
mq_remote_is_confined(const struct mq_remote *r)
{
	return !mq_rights_allow(&r->rights, MQ_ADMIN, MQ_OF_STORE, NULL);
}

static void
add_name(struct mq_buf *names, const char *name)
{
	mq_buf_add(names, name, strlen(name) + 1);
}

/* Fill pointers with a pointer to each of the names, and return their number.
 */
static size_t
point_to(const struct mq_buf *names, struct mq_buf *pointers)
{
	const char *name = NULL;

	mq_buf_clear(pointers);
	while ((name = mq_names_next(names, name)) != NULL)
		mq_buf_add(pointers, (const void *)&name, sizeof(name));
	pointers->failed |= names->failed;
	return MQ_BUF_COUNT(pointers, const char *);
}

/* This does not reconnect: it may be part of opening a handle again. */
static int
list_topics(struct mq_remote *r, struct mq_buf *names, struct mq_error *e)
{
	static const struct mq_buf nothing;

	if (mq_remote_call(r,
		&(struct mq_remote_request){ MQ_TOPICS, .fields = &nothing },
		e) == -1)
		return -1;
	mq_code_topic_names(&r->in, names);
	return mq_remote_verify(r, &r->in, e) == -1 ? -1 :
						      mq_buf_check(names, e);
}

/* Add the matches of a glob to names.  As in a directory, a group that leases
 * does not match its own dead letters. */
static int
expand_glob(const struct mq_remote_consumer *c, const char *glob,
    const struct mq_buf *all, struct mq_buf *names, struct mq_error *e)
{
	const struct mq_remote *const r = c->handle.remote;
	const size_t before = names->size;
	char dead[MQ_NAME_MAX + 1] = "";
	const char *name = NULL;

	if (mq_topic_pattern_check(glob, e) == -1 ||
	    (c->options.sharing != MQ_BY_QUEUE && c->options.group != NULL &&
		mq_dead_letter_topic(c->options.group, dead, e) == -1))
		return -1;
	while ((name = mq_names_next(all, name)) != NULL)
		if (mq_glob_matches(glob, name) && strcmp(name, dead) != 0 &&
		    mq_rights_allow(&r->rights, MQ_READ, MQ_OF_TOPIC, name))
			add_name(names, name);
	if (names->size > before || c->options.follow)
		return 0;
	return mq_refuse(e, EX_NOINPUT, "topic %s: no such topic in %s", glob,
	    r->options.store);
}

bool
mq_remote_expands_globs(const struct mq_remote_consumer *c)
{
	if (!mq_remote_is_confined(c->handle.remote))
		return false;
	for (size_t i = 0; i < c->options.topic_count; i++)
		if (mq_is_glob(c->options.topics[i]))
			return true;
	return false;
}

int
mq_remote_expand_globs(struct mq_remote_consumer *c, struct mq_error *e)
{
	struct mq_remote_globs *const globs = &c->globs;
	struct mq_buf all = { 0 }, names = { 0 };
	int rc = list_topics(c->handle.remote, &all, e);

	for (size_t i = 0; rc == 0 && i < c->options.topic_count; i++)
		if (mq_is_glob(c->options.topics[i]))
			rc = expand_glob(c, c->options.topics[i], &all, &names,
			    e);
		else
			add_name(&names, c->options.topics[i]);
	if (names.size == 0)
		add_name(&names, NO_TOPIC);
	if (rc == 0 && (rc = mq_buf_check(&names, e)) == 0 &&
	    !mq_bytes_equal(mq_buf_bytes(&names),
		mq_buf_bytes(&globs->names))) {
		const struct mq_buf old = globs->names;

		globs->names = names;
		names = old;
		globs->count = point_to(&globs->names, &globs->topics);
		rc = mq_buf_check(&globs->topics, e) == -1 ? -1 : 1;
	}
	globs->due_us = c->options.follow ? mq_clock_steady_us() + MQ_GLOBS_US :
					    MQ_NEVER;
	mq_buf_free(&all);
	mq_buf_free(&names);
	return rc;
}

int
mq_remote_encode_writable(struct mq *mq, const char *group, struct mq_error *e)
{
	struct mq_remote *const r = mq_remote_of(mq);
	struct mq_buf all = { 0 }, allowed = { 0 };
	const int rc = mq_remote_topic_list(mq, &all, e);
	struct mq_codec out = mq_encoder(&r->request);
	const char *name = NULL;
	const char *const *topics;
	size_t count;

	while (rc == 0 && (name = mq_names_next(&all, name)) != NULL)
		if (mq_rights_allow(&r->rights, MQ_WRITE, MQ_OF_TOPIC, name))
			mq_buf_add(&allowed, (const void *)&name, sizeof(name));
	topics = MQ_BUF_ITEMS(&allowed, const char *);
	count = MQ_BUF_COUNT(&allowed, const char *);
	(void)mq_code_name(&out, group);
	mq_code_names(&out, &topics, &count, NULL);
	r->request.failed |= allowed.failed;
	mq_buf_free(&all);
	mq_buf_free(&allowed);
	return rc;
}
