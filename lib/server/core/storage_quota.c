/* A user's limit on stored bytes: the size of the topics that the user may
 * write.  Measuring that takes a task, so between measurements the server adds
 * up what the user appends.  While a user's append waits for a measurement, the
 * user's later writes wait behind it, to keep their order. */
#include <errno.h>

#include "base/units.h"
#include "server/core/internal.h"

/* A measurement is fresh for a second, or for ten times as long as it took. */
#define FRESH_US MQ_SECOND
#define FRESH_FACTOR 10

struct mq_storage_quota {
	struct mq_map_entry entry; /* by the user's name */
	struct mq_server *server;
	TAILQ_HEAD(, mq_request) waiting;

	bool is_measured, is_measuring;
	uint64_t measured,
	    added; /* added counts from the measurement's start */
	int64_t stale_us;

	/* For the task. */
	struct mq_task task;
	struct mq_access *access;
	const struct mq_user *user;
	uint64_t result, added_at_start;
	int64_t start_us;
};

static uint64_t
bytes_of_append(const struct mq_op_append *append)
{
	uint64_t bytes = append->lines.size;

	for (size_t i = 0; append->lines.data == NULL && i < append->count; i++)
		bytes += mq_message_size(&append->messages[i]);
	return bytes;
}

static uint64_t
bytes_of_request(const struct mq_request *request)
{
	uint64_t bytes = request->stores_later;

	for (const struct mq_op *op = &request->op; op != NULL; op = op->with)
		if (op->type == MQ_OP_APPEND)
			bytes += mq_max(bytes_of_append(&op->append), 1);
	return bytes;
}

static int
measure(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct mq_storage_quota *const q = MQ_CONTAINER(task,
	    struct mq_storage_quota, task);
	struct mq_stats stats = { 0 };
	const int rc = mq_stats(mq, &(struct mq_stats_options){ .sizes = true },
	    &stats, e);
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats.topics,
	    struct mq_topic_stats);

	q->result = 0;
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&stats.topics, struct mq_topic_stats); i++)
		if (mq_user_may(q->user, MQ_WRITE, MQ_OF_TOPIC, topics[i].name))
			q->result += topics[i].bytes;
	mq_stats_free(&stats);
	return rc;
}

/* Forward or refuse the request.  Returns false, and does neither, if that
 * needs a new measurement. */
static bool
decide(struct mq_storage_quota *q, struct mq_request *request)
{
	const struct mq_user *const user = request->connection->login.user;
	const uint64_t limit = user == NULL ? 0 :
					      mq_user_limits(user).stored_bytes;
	const uint64_t bytes = bytes_of_request(request);
	char text[MQ_UNITS_TEXT_SIZE];
	struct mq_error why;

	if (bytes == 0 || limit == 0 ||
	    (q->is_measured && q->measured + q->added + bytes <= limit)) {
		q->added += bytes;
		mq_request_forward(request, NULL);
		return true;
	}
	if (!q->is_measured || q->server->now_us >= q->stale_us)
		return false;
	mq_size_format(limit, text);
	mq_error_set(&why, EX_TEMPFAIL, EDQUOT,
	    "user %s is over quota: stored-bytes = %s", mq_user_name(user),
	    text);
	mq_request_forward(request, &why);
	return true;
}

/* If the store cannot be measured, the last measurement stands. */
static void
measured(struct mq_task *task, const struct mq_error *failure)
{
	struct mq_storage_quota *const q = MQ_CONTAINER(task,
	    struct mq_storage_quota, task);
	const int64_t now_us = q->server->now_us;
	struct mq_request *request;

	q->is_measuring = false;
	q->stale_us = now_us +
	    (int64_t)mq_max(FRESH_US,
		(uint64_t)(now_us - q->start_us) * FRESH_FACTOR);
	mq_access_free(q->access);
	if (failure == NULL) {
		q->is_measured = true;
		q->measured = q->result;
		q->added -= q->added_at_start;
	}
	while ((request = TAILQ_FIRST(&q->waiting)) != NULL) {
		TAILQ_REMOVE(&q->waiting, request, internal.link);
		if (!decide(q, request))
			mq_request_forward(request, failure);
	}
}

static void
start_measuring(struct mq_storage_quota *q, const struct mq_login *login)
{
	q->is_measuring = true;
	q->access = mq_access_hold(login->access);
	q->user = login->user;
	q->added_at_start = q->added;
	q->start_us = q->server->now_us;
	q->task = (struct mq_task){ measure, measured,
		.store = MQ_TASK_UNCHECKED };
	mq_task_submit(q->server, &q->task);
}

static struct mq_storage_quota *
quota_of(struct mq_server *server, const struct mq_user *user)
{
	const struct mq_bytes name = mq_bytes_of(mq_user_name(user));
	struct mq_storage_quota *q = mq_map_find(&server->storage_quotas, name);

	if (q == NULL &&
	    (q = mq_map_add(&server->storage_quotas, name, sizeof(*q))) !=
		NULL) {
		q->server = server;
		TAILQ_INIT(&q->waiting);
	}
	return q;
}

void
mq_storage_quota_submit(struct mq_request *request)
{
	const struct mq_connection *const c = request->connection;
	struct mq_storage_quota *q;
	struct mq_error why;
	bool appends;

	if (mq_user_limits(c->login.user).stored_bytes == 0) {
		mq_request_forward(request, NULL);
		return;
	}
	if ((q = quota_of(c->server, c->login.user)) == NULL) {
		(void)mq_fail(&why, ENOMEM, "check a quota");
		mq_request_forward(request, &why);
		return;
	}
	appends = bytes_of_request(request) > 0;
	if (!TAILQ_EMPTY(&q->waiting) || !decide(q, request))
		TAILQ_INSERT_TAIL(&q->waiting, request, internal.link);
	if (appends && !q->is_measuring &&
	    (!q->is_measured || c->server->now_us >= q->stale_us))
		start_measuring(q, &c->login);
}

void
mq_storage_quotas_free(struct mq_server *server)
{
	struct mq_storage_quota *q;

	while ((q = mq_map_first(&server->storage_quotas)) != NULL)
		mq_map_delete(&server->storage_quotas, q);
}
