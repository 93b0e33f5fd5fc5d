#include "cluster/route/names_client.h"

#include <errno.h>
#include <stdlib.h>

#include "base/thread.h"

/* A client that has stopped asking does not keep a name server's process. */
#define IDLE_US (5 * MQ_SECOND)

struct asker {
	struct mq_inquiry *inquiry;
	struct mq_name_link link; /* the thread's own */
	bool started, asked, answered;
	struct mq_question question;
	struct mq_answer answer;
};

/* Whoever is the last to leave frees it. */
struct mq_inquiry {
	pthread_mutex_t lock;
	pthread_cond_t questions, answers;
	size_t users;
	bool closed;
	struct mq_name_servers servers;
	struct asker askers[];
};

void
mq_answer_free(struct mq_answer *answer)
{
	mq_atlas_free(&answer->atlas);
	mq_buf_free(&answer->holders);
}

static int
ask_routes(struct mq_name_link *link, uint64_t digest, struct mq_buf *fields,
    struct mq_answer *answer, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(fields), *in;

	(void)mq_code_u64(&out, digest);
	if (mq_name_link_call(link, MQ_ROUTES, fields, e) == -1)
		return -1;
	in = &link->remote->in;
	answer->digest = mq_code_u64(in, 0);
	answer->unchanged = digest != 0 && answer->digest == digest;
	if (!answer->unchanged)
		mq_code_atlas(in, &answer->atlas, mq_is_local_url(link->url));
	return mq_remote_verify(link->remote, in, e);
}

static int
ask_holders(struct mq_name_link *link, const char *topic, struct mq_buf *fields,
    struct mq_answer *answer, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(fields), *in;

	/* It must be the same server that has said which groups it knows. */
	(void)mq_code_name(&out, topic);
	if (mq_remote_call(link->remote,
		&(struct mq_ask){ MQ_HOLDERS, .fields = fields }, e) == -1)
		return -1;
	in = &link->remote->in;
	for (size_t i = 0; mq_code_more(in); i++) {
		struct mq_holder holder = { .topics = 0 };

		mq_code_holder(in, &holder);
		in->in.bad |= i == MQ_BROKERS_MAX;
		mq_buf_add(&answer->holders, &holder, sizeof(holder));
	}
	if (mq_remote_verify(link->remote, in, e) == -1)
		return -1;
	return mq_buf_check(&answer->holders, e);
}

/* Ask one, and wait. */
static void
consult(struct mq_name_link *link, const struct mq_question *question,
    struct mq_answer *answer)
{
	struct mq_buf fields = { 0 };
	struct mq_error e;

	*answer = (struct mq_answer){ .number = question->number };
	if (ask_routes(link, question->digest, &fields, answer, &e) == -1 ||
	    (question->topic[0] != '\0' &&
		ask_holders(link, question->topic, &fields, answer, &e) ==
		    -1)) {
		mq_answer_free(answer);
		answer->failure = e;
	}
	answer->time_us = mq_clock_steady_us();
	mq_buf_free(&fields);
}

/* With the lock held; false once the deadline has passed. */
static bool
await(struct mq_inquiry *q, pthread_cond_t *event, int64_t deadline_us)
{
	return mq_clock_steady_us() < deadline_us &&
	    mq_thread_wait(event, &q->lock, deadline_us) == 0;
}

/* With the lock held, which it gives up. */
static void
leave(struct mq_inquiry *q)
{
	const bool last = --q->users == 0;

	(void)pthread_mutex_unlock(&q->lock);
	if (!last)
		return;
	for (size_t i = 0; i < q->servers.count; i++)
		mq_answer_free(&q->askers[i].answer);
	free(q);
}

/* These two are called with the lock held, and do their work without it. */
static void
hang_up(struct asker *a)
{
	(void)pthread_mutex_unlock(&a->inquiry->lock);
	mq_name_link_close(&a->link);
	(void)pthread_mutex_lock(&a->inquiry->lock);
}

static void
put_question(struct asker *a)
{
	const struct mq_question question = a->question;
	struct mq_answer answer;

	a->asked = false;
	(void)pthread_mutex_unlock(&a->inquiry->lock);
	consult(&a->link, &question, &answer);
	(void)pthread_mutex_lock(&a->inquiry->lock);
	mq_answer_free(&a->answer);
	a->answer = answer;
	a->answered = true;
	(void)pthread_cond_signal(&a->inquiry->answers);
}

static void *
run(void *arg)
{
	struct asker *const a = arg;
	struct mq_inquiry *const q = a->inquiry;
	int64_t idle_us = MQ_NEVER;

	(void)pthread_mutex_lock(&q->lock);
	while (!q->closed)
		if (a->asked) {
			put_question(a);
			idle_us = mq_clock_steady_us() + IDLE_US;
		} else if (!await(q, &q->questions, idle_us)) {
			hang_up(a);
			idle_us = MQ_NEVER;
		}
	hang_up(a);
	leave(q);
	return NULL;
}

int
mq_inquiry_open(struct mq_inquiry **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e)
{
	struct mq_inquiry *const q = calloc(1,
	    sizeof(*q) + servers->count * sizeof(struct asker));

	if (q == NULL)
		return mq_fail(e, errno, "ask the name servers");
	q->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	q->questions = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	q->answers = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	q->users = 1;
	q->servers = *servers;
	for (size_t i = 0; i < servers->count; i++) {
		q->askers[i].inquiry = q;
		q->askers[i].link = (struct mq_name_link){ q->servers.urls[i],
			q->servers.cluster, .timeout_us = timeout_us };
	}
	*opened = q;
	return 0;
}

void
mq_inquiry_close(struct mq_inquiry *q)
{
	if (q == NULL)
		return;
	(void)pthread_mutex_lock(&q->lock);
	q->closed = true;
	(void)pthread_cond_broadcast(&q->questions);
	leave(q);
}

static void
start(struct asker *a)
{
	pthread_t thread;
	const int code = mq_thread_start(&thread, run, a);

	if (code == 0) {
		(void)pthread_detach(thread);
		a->started = true;
		a->inquiry->users++;
		return;
	}
	a->answer.number = a->question.number;
	a->answered = true;
	(void)mq_fail(&a->answer.failure, code, "start a thread");
}

void
mq_inquiry_ask(struct mq_inquiry *q, size_t server,
    const struct mq_question *question)
{
	struct asker *const a = &q->askers[server];

	(void)pthread_mutex_lock(&q->lock);
	a->question = *question;
	a->asked = true;
	if (!a->started)
		start(a);
	(void)pthread_mutex_unlock(&q->lock);
	(void)pthread_cond_broadcast(&q->questions);
}

bool
mq_inquiry_take(struct mq_inquiry *q, int64_t deadline_us, size_t *server,
    struct mq_answer *answer)
{
	struct asker *found = NULL;

	(void)pthread_mutex_lock(&q->lock);
	do
		for (size_t i = 0; found == NULL && i < q->servers.count; i++)
			if (q->askers[i].answered)
				found = &q->askers[ *server = i];
	while (found == NULL && await(q, &q->answers, deadline_us));
	if (found != NULL) {
		*answer = found->answer;
		found->answer = (struct mq_answer){ 0 };
		found->answered = false;
	}
	(void)pthread_mutex_unlock(&q->lock);
	return found != NULL;
}
