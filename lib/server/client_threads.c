#include "server/client_threads.h"

#include <sys/eventfd.h>

#include <bsd/sys/queue.h>
#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "base/thread.h"

/* How long to wait for the threads after asking them to end, and again after
 * shutting down their sockets. */
#define ENDING_US (3 * MQ_SECOND)

/* The limit on secrets being checked at once.  A hash that an operator chose
 * may take 16 MiB to check. */
#define CHECKS_MAX 8

struct mq_client_thread {
	LIST_ENTRY(mq_client_thread) link;
	struct mq_client_threads *threads;
	pthread_t thread;
	struct mq_handshake
	    handshake; /* a copy from when the client connected */
	struct mq_new_connection arrival;
	struct mq_error refusal;
	char who[MQ_ADDRESS_TEXT_SIZE];

	struct mq_access *access; /* the access file that user belongs to */
	const struct mq_user *user;
};

LIST_HEAD(client_thread_list, mq_client_thread);

struct mq_client_threads {
	const struct mq_handshake *handshake;
	struct mq_log_limit *log;
	int stop_fd, ended_fd;
	size_t count;
	sem_t checks;

	/* Protects the fields below, and each thread's user. */
	pthread_mutex_t lock;

	struct client_thread_list working, ended;
	struct mq_access *access;
};

int
mq_client_threads_open(struct mq_client_threads **opened,
    const struct mq_handshake *handshake, struct mq_log_limit *log,
    struct mq_error *e)
{
	struct mq_client_threads *const threads = malloc(sizeof(*threads));

	if (threads == NULL)
		return mq_fail(e, errno, "wait for clients");
	*threads = (struct mq_client_threads){ handshake, log,
		eventfd(0, EFD_CLOEXEC), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.access = mq_access_hold(handshake->access) };
	*opened = threads;
	if (threads->stop_fd == -1 || threads->ended_fd == -1 ||
	    sem_init(&threads->checks, 0, CHECKS_MAX) == -1)
		return mq_fail(e, errno, "wait for clients");
	return 0;
}

static void
free_client_thread(struct mq_client_thread *client_thread)
{
	mq_access_free(client_thread->access);
	mq_tls_config_free(client_thread->handshake.tls);
	free(client_thread);
}

/* The socket is closed with the lock held, so that another thread cannot shut
 * down a new socket that reuses its descriptor. */
static void *
run_client_thread(void *arg)
{
	struct mq_client_thread *const client_thread = arg;
	struct mq_client_threads *const threads = client_thread->threads;
	struct mq_error e;

	if (mq_handshake_and_serve(&client_thread->handshake,
		&client_thread->arrival, &e) == -1)
		mq_log_limit_report(threads->log, client_thread->who, e.what);
	(void)pthread_mutex_lock(&threads->lock);
	mq_close_fd(&client_thread->arrival.stream.in);
	LIST_REMOVE(client_thread, link);
	LIST_INSERT_HEAD(&threads->ended, client_thread, link);
	(void)pthread_mutex_unlock(&threads->lock);
	(void)eventfd_write(threads->ended_fd, 1);
	return NULL;
}

int
mq_client_threads_start(struct mq_client_threads *threads,
    const struct mq_new_connection *arrival, const char *who,
    struct mq_error *e)
{
	struct mq_client_thread *const client_thread = calloc(1,
	    sizeof(*client_thread));
	int code;

	if (client_thread == NULL)
		return mq_refuse(e, EX_TEMPFAIL, "serve a client: %s",
		    strerror(errno));
	client_thread->threads = threads;
	client_thread->handshake = (struct mq_handshake){
		threads->handshake->daemon, threads->handshake->exposure,
		.tls = mq_tls_config_hold(threads->handshake->tls),
		.signal_fd = threads->stop_fd
	};
	client_thread->arrival = *arrival;
	client_thread->arrival.client_thread = client_thread;
	if (arrival->refusal != NULL) {
		client_thread->refusal = *arrival->refusal;
		client_thread->arrival.refusal = &client_thread->refusal;
	}
	(void)strlcpy(client_thread->who, who, sizeof(client_thread->who));
	(void)pthread_mutex_lock(&threads->lock);
	if ((code = mq_thread_start(&client_thread->thread, run_client_thread,
		 client_thread)) == 0)
		LIST_INSERT_HEAD(&threads->working, client_thread, link);
	(void)pthread_mutex_unlock(&threads->lock);
	if (code != 0) {
		free_client_thread(client_thread);
		return mq_refuse(e, EX_TEMPFAIL, "serve a client: %s",
		    strerror(code));
	}
	threads->count++;
	return 0;
}

int
mq_client_threads_fd(const struct mq_client_threads *threads)
{
	return threads->ended_fd;
}

size_t
mq_client_threads_count(const struct mq_client_threads *threads)
{
	return threads->count;
}

void
mq_client_threads_reap(struct mq_client_threads *threads)
{
	struct mq_client_thread *client_thread, *next;
	eventfd_t ended;

	(void)eventfd_read(threads->ended_fd, &ended);
	(void)pthread_mutex_lock(&threads->lock);
	client_thread = LIST_FIRST(&threads->ended);
	LIST_INIT(&threads->ended);
	(void)pthread_mutex_unlock(&threads->lock);
	for (; client_thread != NULL; client_thread = next, threads->count--) {
		next = LIST_NEXT(client_thread, link);
		(void)pthread_join(client_thread->thread, NULL);
		free_client_thread(client_thread);
	}
}

static bool
is_unchanged(const struct mq_client_threads *threads,
    const struct mq_user *user)
{
	const struct mq_user *const now = mq_access_find(threads->access,
	    mq_user_name(user));

	return now != NULL && mq_user_same(now, user);
}

void
mq_client_threads_reload(struct mq_client_threads *threads)
{
	struct mq_client_thread *client_thread;

	(void)pthread_mutex_lock(&threads->lock);
	mq_access_free(threads->access);
	threads->access = mq_access_hold(threads->handshake->access);
	LIST_FOREACH(client_thread, &threads->working, link)
	if (client_thread->user != NULL &&
	    !is_unchanged(threads, client_thread->user))
		(void)shutdown(client_thread->arrival.stream.in, SHUT_RDWR);
	(void)pthread_mutex_unlock(&threads->lock);
}

static const struct mq_user *
check_claim(struct mq_client_threads *threads, const struct mq_access *access,
    const struct mq_claim *claim, struct mq_error *e)
{
	const struct mq_user *user;

	while (sem_wait(&threads->checks) == -1)
		continue; /* only a signal can make it fail */
	user = mq_access_identify(access, claim, e);
	(void)sem_post(&threads->checks);
	return user;
}

/* Checking a secret is slow, so it is done without the lock, and repeated if
 * the access file was reloaded meanwhile. */
int
mq_client_thread_identify(struct mq_client_thread *client_thread,
    const struct mq_claim *claim, struct mq_access **access,
    const struct mq_user **user, struct mq_error *e)
{
	struct mq_client_threads *const threads = client_thread->threads;

	for (*access = NULL;;) {
		struct mq_access *const tried = *access;

		(void)pthread_mutex_lock(&threads->lock);
		*access = mq_access_hold(threads->access);
		if (*access == tried) {
			mq_access_free(client_thread->access);
			client_thread->access = tried;
			client_thread->user = *user = tried != NULL ? *user :
								      NULL;
		}
		(void)pthread_mutex_unlock(&threads->lock);
		if (*access == tried)
			return 0;
		mq_access_free(tried);
		if ((*user = check_claim(threads, *access, claim, e)) == NULL) {
			mq_access_free(*access);
			*access = NULL;
			return -1;
		}
	}
}

static void
await_end(struct mq_client_threads *threads)
{
	const int64_t deadline_us = mq_clock_steady_us() + ENDING_US;
	struct pollfd ended = { .fd = threads->ended_fd, .events = POLLIN };

	while (threads->count > 0 && mq_clock_steady_us() < deadline_us)
		if (mq_poll(&ended, 1, deadline_us) == 1)
			mq_client_threads_reap(threads);
}

size_t
mq_client_threads_end(struct mq_client_threads *threads)
{
	struct mq_client_thread *client_thread;

	(void)eventfd_write(threads->stop_fd, 1);
	await_end(threads);
	(void)pthread_mutex_lock(&threads->lock);
	LIST_FOREACH(client_thread, &threads->working, link)
	(void)shutdown(client_thread->arrival.stream.in, SHUT_RDWR);
	(void)pthread_mutex_unlock(&threads->lock);
	await_end(threads);
	if (threads->count > 0)
		return threads->count;
	mq_access_free(threads->access);
	mq_close_fd(&threads->stop_fd);
	mq_close_fd(&threads->ended_fd);
	free(threads);
	return 0;
}
