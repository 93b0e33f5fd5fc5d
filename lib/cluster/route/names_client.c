#include "cluster/route/names_client.h"

#include <errno.h>
#include <stdlib.h>

#include "base/thread.h"

/* Disconnect after this long without a question, because each connection
 * occupies a process on the name server. */
#define IDLE_US (5 * MQ_SECOND)

struct server_thread {
	struct mq_names_client *names_client;
	struct mq_names_connection link; /* used only by this server's thread */
	bool started, asked, answered;
	struct mq_names_question question;
	struct mq_names_answer answer;
};

/* Reference counted in users: the caller and each running thread. */
struct mq_names_client {
	pthread_mutex_t lock;
	pthread_cond_t questions, answers;
	size_t users;
	bool closed;
	struct mq_name_servers servers;
	struct server_thread threads[];
};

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
wait_until(struct mq_names_client *client, pthread_cond_t *event,
    int64_t deadline_us)
{
	return mq_clock_steady_us() < deadline_us &&
	    mq_thread_wait(event, &client->lock, deadline_us) == 0;
}

/* Drop a reference, and free the client if it was the last.  Called with the
 * lock held, which it releases. */
static void
unlock_and_unref(struct mq_names_client *client)
{
	const bool last = --client->users == 0;

	(void)pthread_mutex_unlock(&client->lock);
	if (!last)
		return;
	for (size_t i = 0; i < client->servers.count; i++)
		mq_names_answer_free(&client->threads[i].answer);
	free(client);
}

/* Called with the lock held, like send_question below.  Both release the lock
 * while they work. */
static void
disconnect(struct server_thread *a)
{
	(void)pthread_mutex_unlock(&a->names_client->lock);
	mq_names_connection_close(&a->link);
	(void)pthread_mutex_lock(&a->names_client->lock);
}

static void
send_question(struct server_thread *a)
{
	const struct mq_names_question question = a->question;
	struct mq_names_answer answer;

	a->asked = false;
	(void)pthread_mutex_unlock(&a->names_client->lock);
	ask_and_wait(&a->link, &question, &answer);
	(void)pthread_mutex_lock(&a->names_client->lock);
	mq_names_answer_free(&a->answer);
	a->answer = answer;
	a->answered = true;
	(void)pthread_cond_signal(&a->names_client->answers);
}

static void *
run_thread(void *arg)
{
	struct server_thread *const a = arg;
	struct mq_names_client *const client = a->names_client;
	int64_t idle_us = MQ_NEVER;

	(void)pthread_mutex_lock(&client->lock);
	while (!client->closed)
		if (a->asked) {
			send_question(a);
			idle_us = mq_clock_steady_us() + IDLE_US;
		} else if (!wait_until(client, &client->questions, idle_us)) {
			disconnect(a);
			idle_us = MQ_NEVER;
		}
	disconnect(a);
	unlock_and_unref(client);
	return NULL;
}

int
mq_names_client_open(struct mq_names_client **opened,
    const struct mq_name_servers *servers, int64_t timeout_us,
    struct mq_error *e)
{
	struct mq_names_client *const client = calloc(1,
	    sizeof(*client) + servers->count * sizeof(struct server_thread));

	if (client == NULL)
		return mq_fail(e, errno, "ask the name servers");
	client->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	client->questions = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	client->answers = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	client->users = 1;
	client->servers = *servers;
	for (size_t i = 0; i < servers->count; i++) {
		client->threads[i].names_client = client;
		client->threads[i].link =
		    (struct mq_names_connection){ client->servers.urls[i],
			    client->servers.cluster, .timeout_us = timeout_us };
	}
	*opened = client;
	return 0;
}

void
mq_names_client_close(struct mq_names_client *client)
{
	if (client == NULL)
		return;
	(void)pthread_mutex_lock(&client->lock);
	client->closed = true;
	(void)pthread_cond_broadcast(&client->questions);
	unlock_and_unref(client);
}

static void
start_thread(struct server_thread *a)
{
	pthread_t thread;
	const int code = mq_thread_start(&thread, run_thread, a);

	if (code == 0) {
		(void)pthread_detach(thread);
		a->started = true;
		a->names_client->users++;
		return;
	}
	a->answer.number = a->question.number;
	a->answered = true;
	(void)mq_fail(&a->answer.failure, code, "start a thread");
}

void
mq_names_client_ask(struct mq_names_client *client, size_t server,
    const struct mq_names_question *question)
{
	struct server_thread *const a = &client->threads[server];

	(void)pthread_mutex_lock(&client->lock);
	a->question = *question;
	a->asked = true;
	if (!a->started)
		start_thread(a);
	(void)pthread_mutex_unlock(&client->lock);
	(void)pthread_cond_broadcast(&client->questions);
}

bool
mq_names_client_receive(struct mq_names_client *client, int64_t deadline_us,
    size_t *server, struct mq_names_answer *answer)
{
	struct server_thread *found = NULL;

	(void)pthread_mutex_lock(&client->lock);
	do
		for (size_t i = 0; found == NULL && i < client->servers.count;
		     i++)
			if (client->threads[i].answered)
				found = &client->threads[ *server = i];
	while (found == NULL &&
	    wait_until(client, &client->answers, deadline_us));
	if (found != NULL) {
		*answer = found->answer;
		found->answer = (struct mq_names_answer){ 0 };
		found->answered = false;
	}
	(void)pthread_mutex_unlock(&client->lock);
	return found != NULL;
}
