/* One background function polls the store.  Each name server has another, its
 * sender, so that a slow one does not delay the others.  A heartbeat is sent
 * only after a successful poll, so a node whose store hangs or fails stops
 * sending them. */
#include "heartbeat.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"

#include "broker/broker.h"
#include "cluster/route/node_address.h"
#include "cluster/route/topic_list.h"
#include "server/core/task.h"

#define POLL_US (100 * MQ_MS)
#define RETRY_US (200 * MQ_MS)	   /* after a name server was not reached */
#define TIMEOUT_US (2 * MQ_SECOND) /* for a name server's reply */

/* The store's latest state, which the threads share under the lock. */
struct shared {
	struct mq_options options;
	bool read_only;
	pthread_mutex_t lock;
	pthread_cond_t polled;

	/* Counts of the polls, and of those that found a change. */
	uint64_t polls, changes;
	bool stopping;

	struct mq_heartbeat heartbeat;
	struct mq_buf list;
};

/* The thread for one name server. */
struct sender {
	struct shared *shared;
	struct mq_names_connection link;
	struct mq_buf fields;
	uint64_t polls, changes; /* the shared counts, as last seen and sent */
	int64_t due_us;
	int last_error; /* status of the last error reported, or 0 */
};

/* The polling thread's own state. */
struct poller {
	struct mq *mq;
	struct mq_description description;
	struct mq_buf list;
	uint64_t digest;

	/* The store's count of views, plus one, and the version of its topics,
	 * when list was made. */
	uint64_t view;
	uint32_t version;
};

static bool
is_wildcard(const struct mq_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
	return address->any.sa_family == AF_INET &&
	    address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
}

int
mq_heartbeat_set_address(struct mq_heartbeat_config *config, const char *given,
    const struct mq_listener *listener, struct mq_error *e)
{
	char url[MQ_LISTENER_URL_SIZE], path[PATH_MAX];
	const char *scheme = "", *relative;

	mq_listener_url(listener, url);
	if (given == NULL && is_wildcard(&listener->address))
		return mq_refuse(e, EX_USAGE,
		    "%s is no address for clients; give --advertise HOST:PORT",
		    url);
	if (given == NULL &&
	    (relative = mq_after_scheme(url, "unix:")) != NULL &&
	    realpath(relative, path) != NULL)
		given = path;
	if (given == NULL)
		given = url;
	else if (given[0] == '/')
		scheme = "unix:";
	else if (!mq_is_url(given))
		scheme = listener->tls ? "tls://" : "tcp://";
	if (strlcpy(config->address, scheme, sizeof(config->address)) >=
		sizeof(config->address) ||
	    strlcat(config->address, given, sizeof(config->address)) >=
		sizeof(config->address) ||
	    !mq_is_node_address(config->address))
		return mq_refuse(e, EX_USAGE,
		    "--advertise: give HOST:PORT, alone or after tcp:// or tls://, or the whole path of a socket");
	if (mq_advertised_check(config->address, e) == 0)
		return 0;
	mq_error_prefix(e, "--advertise");
	return -1;
}

static int
send_heartbeat(struct sender *sender, bool with_list, struct mq_error *e)
{
	struct shared *const b = sender->shared;
	struct mq_codec out = mq_encoder(&sender->fields);
	struct mq_heartbeat heartbeat;
	int rc;

	(void)pthread_mutex_lock(&b->lock);
	heartbeat = b->heartbeat;
	if (with_list && heartbeat.digest != 0)
		heartbeat.list = mq_buf_bytes(&b->list);
	mq_code_heartbeat(&out, &heartbeat);
	sender->changes = b->changes;
	(void)pthread_mutex_unlock(&b->lock);
	rc = mq_names_connection_call(&sender->link, MQ_REGISTER,
	    &sender->fields, e);
	if (with_list)
		mq_buf_free(&sender->fields);
	return rc;
}

/* Send a heartbeat, and again with the topic list if the name server asks for
 * that. */
static void
update_name_server(struct sender *sender)
{
	const struct mq_observer *const observer =
	    &sender->shared->options.observer;
	struct mq_error e;
	int rc = send_heartbeat(sender, false, &e);

	if (rc == 1)
		rc = send_heartbeat(sender, true, &e);
	if (rc == -1 && e.status != sender->last_error)
		mq_notice(observer, "register: %s", e.what);
	else if (rc != -1 && sender->last_error != 0)
		mq_notice(observer, "registered with %s", sender->link.url);
	sender->last_error = rc == -1 ? e.status : 0;
	sender->due_us = mq_clock_steady_us() - POLL_US / 2 +
	    (sender->last_error == EX_UNAVAILABLE ? RETRY_US :
						    MQ_HEARTBEAT_INTERVAL_US);
}

/* Send a heartbeat when the state has changed or one is due.  Also send one
 * when the name server has disconnected, since it may have restarted with no
 * state. */
static int
run_sender(void *arg, int cancel_fd, struct mq_error *e)
{
	struct sender *const sender = arg;
	struct shared *const b = sender->shared;

	(void)cancel_fd;
	(void)e;
	for (;;) {
		bool changed, stopping;

		(void)pthread_mutex_lock(&b->lock);
		while (sender->polls == b->polls && !b->stopping)
			(void)pthread_cond_wait(&b->polled, &b->lock);
		sender->polls = b->polls;
		changed = sender->changes != b->changes;
		stopping = b->stopping;
		(void)pthread_mutex_unlock(&b->lock);
		if (stopping)
			return 0;
		if (changed || mq_clock_steady_us() >= sender->due_us ||
		    (sender->last_error == 0 &&
			!mq_names_connection_is_up(&sender->link)))
			update_name_server(sender);
	}
}

/* Read the store's state.  Returns 1 if it rebuilt the topic list, 0 if not, or
 * -1. */
static int
poll_store(struct poller *poller, const struct mq_options *options,
    struct mq_error *e)
{
	bool was_long;

	if (poller->mq == NULL) {
		poller->view = 0;
		if (mq_local_open(&poller->mq, options, e) == -1)
			return -1;
	}
	if (mq_local_describe(poller->mq, MQ_OF_ROLE, &poller->description,
		e) == -1)
		return -1;
	if (poller->view == poller->mq->store.views + 1 &&
	    poller->version == mq_topics_version(poller->mq))
		return 0;
	was_long = poller->view != 0 && poller->digest == 0;
	poller->view = poller->mq->store.views + 1;
	poller->version = mq_topics_version(poller->mq);
	if (mq_topic_list_make(poller->mq, &poller->list, e) == -1)
		return -1;
	poller->digest = poller->list.size > MQ_TOPIC_LIST_MAX ?
	    0 :
	    mq_list_digest(mq_buf_bytes(&poller->list));
	if (poller->digest == 0 && !was_long)
		mq_notice(&options->observer,
		    "register: the topics' names take more than %zu MiB, so clients have to ask this group for them",
		    MQ_TOPIC_LIST_MAX / MQ_MIB);
	return 1;
}

/* Copy the result of a poll to the shared state, and wake the senders. */
static void
share_state(struct shared *b, struct poller *poller, bool relisted)
{
	const struct mq_description *const d = &poller->description;
	const bool primary = mq_accepts_writes(d) && !b->read_only;
	struct mq_node *const node = &b->heartbeat.node;

	(void)pthread_mutex_lock(&b->lock);
	b->changes += primary != node->primary || d->term != node->term ||
	    d->epoch != node->epoch || poller->digest != b->heartbeat.digest ||
	    !mq_same_store(&d->store_id, &b->heartbeat.store_id);
	b->heartbeat.store_id = d->store_id;
	b->heartbeat.digest = poller->digest;
	node->primary = primary;
	node->term = d->term;
	node->epoch = d->epoch;
	node->end = d->end;
	if (relisted) {
		const struct mq_buf spare = b->list;

		b->list = poller->list;
		poller->list = spare;
	}
	b->polls++;
	(void)pthread_mutex_unlock(&b->lock);
	(void)pthread_cond_broadcast(&b->polled);
}

static void
close_store(struct poller *poller)
{
	struct mq_error ignored; /* nothing was written */

	(void)mq_close(poller->mq, &ignored);
	poller->mq = NULL;
}

static int
run_poller(void *arg, int cancel_fd, struct mq_error *e)
{
	struct shared *const b = arg;
	struct pollfd cancel = { .fd = cancel_fd, .events = POLLIN };
	struct poller poller = { 0 };
	bool failing = false;
	int rc;

	do {
		if ((rc = poll_store(&poller, &b->options, e)) != -1) {
			share_state(b, &poller, rc == 1);
		} else {
			if (!failing)
				mq_notice(&b->options.observer, "register: %s",
				    e->what);
			close_store(&poller);
		}
		failing = rc == -1;
	} while ((rc = mq_poll(&cancel, 1,
		      mq_clock_steady_us() +
			  (failing ? MQ_HEARTBEAT_INTERVAL_US : POLL_US))) ==
	    0);
	if (rc == -1)
		(void)mq_fail(e, errno, "wait");
	close_store(&poller);
	mq_description_free(&poller.description);
	mq_buf_free(&poller.list);
	(void)pthread_mutex_lock(&b->lock);
	b->stopping = rc != -1;
	(void)pthread_mutex_unlock(&b->lock);
	(void)pthread_cond_broadcast(&b->polled);
	return rc == -1 ? -1 : 0;
}

int
mq_heartbeat_start(const struct mq_heartbeat_config *config,
    struct mq_server *server, struct mq_error *e)
{
	/* The threads may outlive the server. */
	static struct shared shared = { .lock = PTHREAD_MUTEX_INITIALIZER,
		.polled = PTHREAD_COND_INITIALIZER };
	static struct sender senders[MQ_NAME_SERVERS_MAX];

	shared.options = mq_server_config(server)->store;
	shared.options.create = false;
	shared.read_only = mq_server_config(server)->read_only;
	shared.heartbeat.broker = config->broker;
	memcpy(shared.heartbeat.node.address, config->address,
	    sizeof(config->address));
	for (size_t i = 0; i < config->servers.count; i++) {
		senders[i] = (struct sender){ &shared,
			.link = { config->servers.urls[i],
			    config->servers.cluster,
			    .timeout_us = TIMEOUT_US } };
		if (mq_server_background(server, "register", run_sender,
			&senders[i], e) == -1)
			return -1;
	}
	return mq_server_background(server, "register", run_poller, &shared, e);
}
