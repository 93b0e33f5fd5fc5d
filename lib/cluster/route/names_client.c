#include "cluster/route/names_client.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>
#include <bsd/sys/queue.h>

#include "base/thread.h"

/* Disconnect after this long without a question, so that idle clients cost the
 * name server nothing. */
#define IDLE_US (5 * MQ_SECOND)

/* One client's exchange with one name server. */
struct asker {
	struct mq_names_client *client;
	struct server_thread *thread; /* NULL until the first question */
	TAILQ_ENTRY(asker) link;      /* in the thread's queue, while asked */
	bool asked, answered;
	struct mq_names_question question;
	struct mq_names_answer answer;
};

/* The thread for one name server.  It ends when no client uses it. */
struct server_thread {
	LIST_ENTRY(server_thread) others;
	char url[MQ_SERVER_URL_SIZE], cluster[MQ_CLUSTER_URL_SIZE];
	struct mq_names_connection link; /* used only by the thread */
	pthread_cond_t questions;
	TAILQ_HEAD(, asker) queue;
	struct asker *current; /* NULL if its client has been closed */
	size_t users;
};

struct mq_names_client {
	pthread_cond_t answers;
	int64_t timeout_us;
	struct mq_name_servers servers;
	struct asker askers[];
};

/* The lock is for every client and every thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, server_thread) threads;

void
mq_names_answer_free(struct mq_names_answer *answer)
{
	mq_route_table_free(&answer->table);
	mq_buf_free(&answer->holders);
}

static int
ask_routes(struct mq_names_connection *link, uint64_t digest,
    struct mq_buf *fields, struct mq_names_answer *answer, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(fields), *in;

	(void)mq_code_u64(&out, digest);
	if (mq_names_connection_call(link, MQ_ROUTES, fields, e) == -1)
		return -1;
	in = &link->remote->in;
	answer->digest = mq_code_u64(in, 0);
	answer->unchanged = digest != 0 && answer->digest == digest;
	if (!answer->unchanged)
		mq_code_route_table(in, &answer->table,
		    mq_is_local_url(link->url));
	return mq_remote_verify(link->remote, in, e);
}

static int
ask_holders(struct mq_names_connection *link, const char *topic,
    struct mq_buf *fields, struct mq_names_answer *answer, struct mq_error *e)
{
	struct mq_codec out = mq_encoder(fields), *in;

	/* Do not reconnect here.  The holders must come from the same server
	 * process that has just said which broker groups it knows. */
	(void)mq_code_name(&out, topic);
	if (mq_remote_call(link->remote,
		&(struct mq_remote_request){ MQ_HOLDERS, .fields = fields },
		e) == -1)
		return -1;
	in = &link->remote->in;
	for (size_t i = 0; mq_code_more(in); i++) {
		struct mq_topic_holder holder = { .topics = 0 };

		mq_code_holder(in, &holder);
		in->in.bad |= i == MQ_BROKERS_MAX;
		mq_buf_add(&answer->holders, &holder, sizeof(holder));
	}
	if (mq_remote_verify(link->remote, in, e) == -1)
		return -1;
	return mq_buf_check(&answer->holders, e);
}

/* Send a question to one name server and wait for its answer. */
static void
ask_and_wait(struct mq_names_connection *link,
    const struct mq_names_question *question, struct mq_names_answer *answer)
{
	struct mq_buf fields = { 0 };
	struct mq_error e;

	*answer = (struct mq_names_answer){ .number = question->number };
	if (ask_routes(link, question->digest, &fields, answer, &e) == -1 ||
	    (question->topic[0] != '\0' &&
		ask_holders(link, question->topic, &fields, answer, &e) ==
		    -1)) {
		mq_names_answer_free(answer);
		answer->failure = e;
	}
	answer->time_us = mq_clock_steady_us();
	mq_buf_free(&fields);
}

/* Wait for a condition variable, with the lock held.  Returns false once the
 * deadline has passed. */
static bool
wait_until(pthread_cond_t *event, int64_t deadline_us)
{
	return mq_clock_steady_us() < deadline_us &&
	    mq_thread_wait(event, &lock, deadline_us) == 0;
}

/* Called with the lock held, like send_question below.  Both release the lock
 * while they work. */
static void
disconnect(struct server_thread *t)
{
	(void)pthread_mutex_unlock(&lock);
	mq_names_connection_close(&t->link);
	(void)pthread_mutex_lock(&lock);
}

static void
send_question(struct server_thread *t, struct asker *a)
{
	const struct mq_names_question question = a->question;
	struct mq_names_answer answer;

	TAILQ_REMOVE(&t->queue, a, link);
	a->asked = false;
	t->current = a;
	t->link.timeout_us = a->client->timeout_us;
	(void)pthread_mutex_unlock(&lock);
	ask_and_wait(&t->link, &question, &answer);
	(void)pthread_mutex_lock(&lock);
	if (t->current == NULL) {
		mq_names_answer_free(&answer);
		return;
	}
	t->current = NULL;
	mq_names_answer_free(&a->answer);
	a->answer = answer;
	a->answered = true;
	(void)pthread_cond_signal(&a->client->answers);
}

static void *
run_thread(void *arg)
{
	struct server_thread *const t = arg;
	int64_t idle_us = MQ_NEVER;

	(void)pthread_mutex_lock(&lock);
	while (t->users > 0)
		if (!TAILQ_EMPTY(&t->queue)) {
			send_question(t, TAILQ_FIRST(&t->queue));
			idle_us = mq_clock_steady_us() + IDLE_US;
		} else if (!wait_until(&t->questions, idle_us)) {
			disconnect(t);
			idle_us = MQ_NEVER;
		}
	disconnect(t);
	(void)pthread_mutex_unlock(&lock);
	free(t);
	return NULL;
}

/* A child of fork has none of the threads, and one of them may have held the
 * lock. */
static void
forget_threads(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	LIST_INIT(&threads);
}

static int fork_error;

static void
watch_forks(void)
{
	fork_error = pthread_atfork(NULL, NULL, forget_threads);
}

int
mq_names_client_open(struct mq_names_client **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct mq_names_client *client;

	(void)pthread_once(&once, watch_forks);
	if (fork_error != 0)
		return mq_fail(e, fork_error, "ask the name servers");
	if ((client = calloc(1,
		 sizeof(*client) + servers->count * sizeof(struct asker))) ==
	    NULL)
		return mq_fail(e, errno, "ask the name servers");
	client->answers = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	client->timeout_us = timeout_us;
	client->servers = *servers;
	*opened = client;
	return 0;
}

static void
leave_thread(struct asker *a)
{
	struct server_thread *const t = a->thread;

	if (a->asked)
		TAILQ_REMOVE(&t->queue, a, link);
	if (t->current == a)
		t->current = NULL;
	if (--t->users == 0) {
		LIST_REMOVE(t, others);
		(void)pthread_cond_signal(&t->questions);
	}
}

void
mq_names_client_close(struct mq_names_client *client)
{
	if (client == NULL)
		return;
	(void)pthread_mutex_lock(&lock);
	for (size_t i = 0; i < client->servers.count; i++) {
		if (client->askers[i].thread != NULL)
			leave_thread(&client->askers[i]);
		mq_names_answer_free(&client->askers[i].answer);
	}
	(void)pthread_mutex_unlock(&lock);
	free(client);
}

/* Find or start the thread for a name server.  The cluster's URL matters too,
 * since it chooses the credentials.  Returns NULL and sets errno on failure. */
static struct server_thread *
thread_for(const char *url, const char *cluster)
{
	struct server_thread *t;
	pthread_t thread;

	LIST_FOREACH (t, &threads, others)
		if (strcmp(t->url, url) == 0 &&
		    strcmp(t->cluster, cluster) == 0)
			return t;
	if ((t = calloc(1, sizeof(*t))) == NULL)
		return NULL;
	(void)strlcpy(t->url, url, sizeof(t->url));
	(void)strlcpy(t->cluster, cluster, sizeof(t->cluster));
	t->link = (struct mq_names_connection){ t->url, .cluster = t->cluster };
	t->questions = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	TAILQ_INIT(&t->queue);
	if ((errno = mq_thread_start(&thread, run_thread, t)) != 0) {
		free(t);
		return NULL;
	}
	(void)pthread_detach(thread);
	LIST_INSERT_HEAD(&threads, t, others);
	return t;
}

void
mq_names_client_ask(struct mq_names_client *client, size_t server,
    const struct mq_names_question *question)
{
	struct asker *const a = &client->askers[server];

	(void)pthread_mutex_lock(&lock);
	a->client = client;
	a->question = *question;
	if (a->thread == NULL &&
	    (a->thread = thread_for(client->servers.urls[server],
		 client->servers.cluster)) != NULL)
		a->thread->users++;
	if (a->thread == NULL) {
		a->answer.number = question->number;
		a->answered = true;
		(void)mq_fail(&a->answer.failure, errno, "start a thread");
	} else if (!a->asked) {
		a->asked = true;
		TAILQ_INSERT_TAIL(&a->thread->queue, a, link);
		(void)pthread_cond_signal(&a->thread->questions);
	}
	(void)pthread_mutex_unlock(&lock);
}

bool
mq_names_client_receive(struct mq_names_client *client, int64_t deadline_us,
    size_t *server, struct mq_names_answer *answer)
{
	struct asker *found = NULL;

	(void)pthread_mutex_lock(&lock);
	do
		for (size_t i = 0; found == NULL && i < client->servers.count;
		     i++)
			if (client->askers[i].answered)
				found = &client->askers[ *server = i];
	while (found == NULL && wait_until(&client->answers, deadline_us));
	if (found != NULL) {
		*answer = found->answer;
		found->answer = (struct mq_names_answer){ 0 };
		found->answered = false;
	}
	(void)pthread_mutex_unlock(&lock);
	return found != NULL;
}
