#include "cli/open_wait.h"

#include <errno.h>

#include "base/io.h"
#include "base/text.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "cluster/cluster.h"
#include "cluster/consume/replica_consumer.h"

#define STORE_RETRY_US (100 * MQ_MS)
#define CLUSTER_LOOKUP_US (500 * MQ_MS)

static bool wait_reported;

/* Is there no such topic, or none that matches the glob?  Returns false if that
 * cannot be found out, as when a broker group is down. */
static bool
is_missing(struct mq *mq, const char *topic)
{
	struct mq_settings settings;
	struct mq_buf names = { 0 };
	struct mq_error e;
	const char *name = NULL;
	bool missing;

	if (!mq_is_glob(topic))
		return mq_topic_settings(mq, topic, &settings, &e) == -1 &&
		    e.status == EX_NOINPUT;
	missing = mq_topic_list(mq, &names, &e) == 0;
	while (missing && (name = mq_names_next(&names, name)) != NULL)
		missing = !mq_glob_matches(topic, name);
	mq_buf_free(&names);
	return missing;
}

/* mq is NULL if the store itself is missing. */
static void
report_wait(const char *store, struct mq *mq,
    const struct mq_consumer_options *read)
{
	struct mq_buf list = { 0 };

	for (size_t i = 0; i < read->topic_count; i++) {
		const char *const topic = read->topics[i];

		if (mq == NULL || is_missing(mq, topic))
			mq_buf_printf(&list, "%s%s %s",
			    list.size > 0 ? ", " : "",
			    mq_is_glob(topic) ? "a topic that matches" :
						"topic",
			    topic);
	}
	if (list.size > 0)
		mq_reportf("waiting for %.*s: the store %s %s yet",
		    MQ_BYTES_ARG(mq_buf_bytes(&list)), store,
		    mq == NULL ? "does not exist" : "has no such topic");
	wait_reported = true;
	mq_buf_free(&list);
}

void
mq_report_missing_topics(const struct mq_cli *cli, struct mq *mq,
    const struct mq_consumer_options *read)
{
	const struct mq_options quick = { .store = cli->store,
		.timeout_us = CLUSTER_LOOKUP_US,
		.fail_fast = true };
	struct mq_error ignored; /* the consumer will report it */
	struct mq *own;

	if (!read->follow || wait_reported)
		return;
	/* In a cluster, use a separate fail-fast handle.  On the consumer's
	 * handle the lookup would wait for a broker group that is down, and
	 * delay the messages of the other groups. */
	if (!mq_is_cluster_url(cli->store)) {
		report_wait(cli->store, mq, read);
	} else if (mq_open(&own, &quick, &ignored) == 0) {
		report_wait(cli->store, own, read);
		(void)mq_close(own, &ignored);
	}
}

int
mq_open_wait(const struct mq_cli *cli, struct mq_consumer_options *read,
    int64_t idle_us, struct mq **mq, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	struct pollfd cancel = { .fd = read->cancel_fd, .events = POLLIN };

	while (mq_cli_open(cli, false, mq, e) == -1) {
		const int64_t now_us = mq_clock_steady_us();

		if (!read->follow || e->code != ENOENT)
			return -1;
		if (!wait_reported)
			report_wait(cli->store, NULL, read);
		/* Every message will be new. */
		if (read->start == MQ_START_LAST)
			read->start = MQ_START_OLDEST;
		if (mq_stop_requested() || now_us - start_us >= idle_us ||
		    mq_clock_wall_us() > read->until_us)
			return 0;
		if (mq_poll(&cancel, 1, now_us + STORE_RETRY_US) == -1)
			return mq_fail(e, errno, "wait for the store");
		if (cancel.revents != 0 && !mq_stop_requested())
			return mq_fail(e, EPIPE, "write standard output");
	}
	return 1;
}

int
mq_open_reader(const struct mq_cli *cli, const struct mq_consumer_options *read,
    struct mq **mq, struct mq_consumer **consumer, struct mq_error *e)
{
	const struct mq_options options = mq_cli_options(cli, false);

	if (mq_consumer_open_anywhere(mq, &options, read, consumer, e) == -1)
		return -1;
	mq_report_missing_topics(cli, *mq, read);
	return 0;
}
