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

struct mq_hand {
	LIST_ENTRY(mq_hand) link;
	struct mq_crew *crew;
	pthread_t thread;
	struct mq_gate gate; /* a copy from when the client connected */
	struct mq_gate_arrival arrival;
	struct mq_error refusal;
	char who[MQ_ADDRESS_TEXT_SIZE];

	struct mq_access *access; /* the access file that user belongs to */
	const struct mq_user *user;
};

LIST_HEAD(client_thread_list, mq_hand);

struct mq_crew {
	const struct mq_gate *gate;
	struct mq_throttle *log;
	int stop_fd, ended_fd;
	size_t count;
	sem_t checks;

	/* Protects the fields below, and each thread's user. */
	pthread_mutex_t lock;

	struct client_thread_list working, ended;
	struct mq_access *access;
};

int
mq_crew_open(struct mq_crew **opened, const struct mq_gate *gate,
    struct mq_throttle *log, struct mq_error *e)
{
	struct mq_crew *const crew = malloc(sizeof(*crew));

	if (crew == NULL)
		return mq_fail(e, errno, "wait for clients");
	*crew = (struct mq_crew){ gate, log, eventfd(0, EFD_CLOEXEC),
		eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.access = mq_access_hold(gate->access) };
	*opened = crew;
	if (crew->stop_fd == -1 || crew->ended_fd == -1 ||
	    sem_init(&crew->checks, 0, CHECKS_MAX) == -1)
		return mq_fail(e, errno, "wait for clients");
	return 0;
}

static void
free_client_thread(struct mq_hand *hand)
{
	mq_access_free(hand->access);
	mq_tls_config_free(hand->gate.tls);
	free(hand);
}

/* The socket is closed with the lock held, so that another thread cannot shut
 * down a new socket that reuses its descriptor. */
static void *
run_client_thread(void *arg)
{
	struct mq_hand *const hand = arg;
	struct mq_crew *const crew = hand->crew;
	struct mq_error e;

	if (mq_gate_admit(&hand->gate, &hand->arrival, &e) == -1)
		mq_throttle_report(crew->log, hand->who, e.what);
	(void)pthread_mutex_lock(&crew->lock);
	mq_close_fd(&hand->arrival.stream.in);
	LIST_REMOVE(hand, link);
	LIST_INSERT_HEAD(&crew->ended, hand, link);
	(void)pthread_mutex_unlock(&crew->lock);
	(void)eventfd_write(crew->ended_fd, 1);
	return NULL;
}

int
mq_crew_start(struct mq_crew *crew, const struct mq_gate_arrival *arrival,
    const char *who, struct mq_error *e)
{
	struct mq_hand *const hand = calloc(1, sizeof(*hand));
	int code;

	if (hand == NULL)
		return mq_refuse(e, EX_TEMPFAIL, "serve a client: %s",
		    strerror(errno));
	hand->crew = crew;
	hand->gate = (struct mq_gate){ crew->gate->daemon, crew->gate->exposure,
		.tls = mq_tls_config_hold(crew->gate->tls),
		.signal_fd = crew->stop_fd };
	hand->arrival = *arrival;
	hand->arrival.hand = hand;
	if (arrival->refusal != NULL) {
		hand->refusal = *arrival->refusal;
		hand->arrival.refusal = &hand->refusal;
	}
	(void)strlcpy(hand->who, who, sizeof(hand->who));
	(void)pthread_mutex_lock(&crew->lock);
	if ((code = mq_thread_start(&hand->thread, run_client_thread, hand)) ==
	    0)
		LIST_INSERT_HEAD(&crew->working, hand, link);
	(void)pthread_mutex_unlock(&crew->lock);
	if (code != 0) {
		free_client_thread(hand);
		return mq_refuse(e, EX_TEMPFAIL, "serve a client: %s",
		    strerror(code));
	}
	crew->count++;
	return 0;
}

int
mq_crew_fd(const struct mq_crew *crew)
{
	return crew->ended_fd;
}

size_t
mq_crew_count(const struct mq_crew *crew)
{
	return crew->count;
}

void
mq_crew_reap(struct mq_crew *crew)
{
	struct mq_hand *hand, *next;
	eventfd_t ended;

	(void)eventfd_read(crew->ended_fd, &ended);
	(void)pthread_mutex_lock(&crew->lock);
	hand = LIST_FIRST(&crew->ended);
	LIST_INIT(&crew->ended);
	(void)pthread_mutex_unlock(&crew->lock);
	for (; hand != NULL; hand = next, crew->count--) {
		next = LIST_NEXT(hand, link);
		(void)pthread_join(hand->thread, NULL);
		free_client_thread(hand);
	}
}

static bool
is_unchanged(const struct mq_crew *crew, const struct mq_user *user)
{
	const struct mq_user *const now = mq_access_find(crew->access,
	    mq_user_name(user));

	return now != NULL && mq_user_same(now, user);
}

void
mq_crew_reload(struct mq_crew *crew)
{
	struct mq_hand *hand;

	(void)pthread_mutex_lock(&crew->lock);
	mq_access_free(crew->access);
	crew->access = mq_access_hold(crew->gate->access);
	LIST_FOREACH(hand, &crew->working, link)
	if (hand->user != NULL && !is_unchanged(crew, hand->user))
		(void)shutdown(hand->arrival.stream.in, SHUT_RDWR);
	(void)pthread_mutex_unlock(&crew->lock);
}

static const struct mq_user *
check_claim(struct mq_crew *crew, const struct mq_access *access,
    const struct mq_claim *claim, struct mq_error *e)
{
	const struct mq_user *user;

	while (sem_wait(&crew->checks) == -1)
		continue; /* only a signal can make it fail */
	user = mq_access_identify(access, claim, e);
	(void)sem_post(&crew->checks);
	return user;
}

/* Checking a secret is slow, so it is done without the lock, and repeated if
 * the access file was reloaded meanwhile. */
int
mq_crew_identify(struct mq_hand *hand, const struct mq_claim *claim,
    struct mq_access **access, const struct mq_user **user, struct mq_error *e)
{
	struct mq_crew *const crew = hand->crew;

	for (*access = NULL;;) {
		struct mq_access *const tried = *access;

		(void)pthread_mutex_lock(&crew->lock);
		*access = mq_access_hold(crew->access);
		if (*access == tried) {
			mq_access_free(hand->access);
			hand->access = tried;
			hand->user = *user = tried != NULL ? *user : NULL;
		}
		(void)pthread_mutex_unlock(&crew->lock);
		if (*access == tried)
			return 0;
		mq_access_free(tried);
		if ((*user = check_claim(crew, *access, claim, e)) == NULL) {
			mq_access_free(*access);
			*access = NULL;
			return -1;
		}
	}
}

static void
await_end(struct mq_crew *crew)
{
	const int64_t deadline_us = mq_clock_steady_us() + ENDING_US;
	struct pollfd ended = { .fd = crew->ended_fd, .events = POLLIN };

	while (crew->count > 0 && mq_clock_steady_us() < deadline_us)
		if (mq_poll(&ended, 1, deadline_us) == 1)
			mq_crew_reap(crew);
}

size_t
mq_crew_end(struct mq_crew *crew)
{
	struct mq_hand *hand;

	(void)eventfd_write(crew->stop_fd, 1);
	await_end(crew);
	(void)pthread_mutex_lock(&crew->lock);
	LIST_FOREACH(hand, &crew->working, link)
	(void)shutdown(hand->arrival.stream.in, SHUT_RDWR);
	(void)pthread_mutex_unlock(&crew->lock);
	await_end(crew);
	if (crew->count > 0)
		return crew->count;
	mq_access_free(crew->access);
	mq_close_fd(&crew->stop_fd);
	mq_close_fd(&crew->ended_fd);
	free(crew);
	return 0;
}
