/* Running the steps that block.  They work on a handle that the session has to
 * itself, because queries, replication and writes that await a flush all keep
 * state in it, and its timeout, rights and observer are the client's. */
#include "server/native/session_internal.h"

/* How long an unused handle stays open. */
#define KEEP_US MQ_SECOND
#define PROGRESS_US (100 * MQ_MS)

/* Tasks that write have threads of their own, or those that wait for a replica
 * could fill the pool and keep that replica from attaching.  This is the most
 * that run at once. */
#define WRITING_MAX 32

/* The session whose call this thread is running, for the observer's callbacks,
 * which take no argument. */
static _Thread_local struct mq_session *observed;

static int
push(struct mq_session *s, bool wait, struct mq_error *e)
{
	struct mq_buf *const output = &s->blocking.output;
	bool open;

	if (mq_buf_check(output, e) == -1)
		return -1;
	open = mq_task_send(&s->blocking.task, mq_buf_bytes(output), wait);
	mq_buf_clear(output);
	return open ? 0 : mq_session_lost(e);
}

int
mq_blocking_push(struct mq_session *s, struct mq_error *e)
{
	return push(s, true, e);
}

/* Send a notice or a progress report early, if that holds up nobody else: the
 * task has its own thread, and does not hold a lock. */
static void
push_aside(struct mq_session *s)
{
	struct mq_error ignored; /* the end of the call finds it again */

	if (s->blocking.kind == MQ_LENGTHY_TASK && s->mq != NULL &&
	    s->mq->store.locks_held == 0)
		(void)push(s, true, &ignored);
}

static void
pass_notice(const char *line)
{
	if (observed == NULL ||
	    observed->blocking.output.size >= MQ_FETCH_BYTES_MAX)
		return;
	mq_session_notice(observed, line);
	push_aside(observed);
}

/* A report is dropped if the client is not reading. */
static void
pass_progress(const char *work, uint64_t done, uint64_t total)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_buf bytes = { 0 };
	struct mq_packet_writer packet;
	struct mq_blocking *b;

	if (observed == NULL)
		return;
	b = &observed->blocking;
	if (done < total ? now_us < b->progress_us : b->progress_us == 0)
		return;
	b->progress_us = done < total ? now_us + PROGRESS_US : 0;
	packet = mq_packet_begin(&bytes, MQ_PROGRESS);
	(void)mq_code_name(&packet.out, work);
	(void)mq_code_u64(&packet.out, done);
	(void)mq_code_u64(&packet.out, total);
	mq_packet_finish(&packet, 0);
	if (!bytes.failed)
		(void)mq_task_send(&b->task, mq_buf_bytes(&bytes), false);
	mq_buf_free(&bytes);
}

int
mq_service_adopt(void *service, struct mq *mq, struct mq_error *e)
{
	(void)e;
	mq->clustered = ((const struct mq_service *)service)->clustered;
	return 0;
}

int
mq_blocking_open(struct mq_session *s, bool create, struct mq **opened,
    struct mq_error *e)
{
	const struct mq_options options = { s->config->store.store, create,
		s->timeout_us, .observer = { pass_notice, pass_progress } };

	if (mq_local_open(opened, &options, e) == -1)
		return -1;
	(*opened)->clustered = s->service->clustered;
	(*opened)->rights_check = s->rights;
	return 0;
}

static int
reopen(struct mq_session *s, struct mq_error *e)
{
	struct mq_error ignored; /* nothing was written */
	struct mq *mq;

	if (mq_session_check_path(s, e) == -1 ||
	    mq_blocking_open(s, false, &mq, e) == -1)
		return -1;
	if (mq_session_check_store(s, &mq->store.dir, e) == -1) {
		(void)mq_close(mq, &ignored);
		return -1;
	}
	s->mq = mq;
	return 0;
}

static int
flush_if_due(struct mq_session *s, struct mq_error *e)
{
	return s->mq != NULL && mq_clock_steady_us() >= mq_flush_due(s->mq) ?
	    mq_flush(s->mq, e) :
	    0;
}

static int
run_call(struct mq_task *task, struct mq *none, struct mq_error *e)
{
	struct mq_session *const s = MQ_CONTAINER(task, struct mq_session,
	    blocking.task);

	(void)none;
	observed = s;
	s->blocking.value = (s->greeted && s->mq == NULL &&
				reopen(s, e) == -1) ||
		flush_if_due(s, e) == -1 ?
	    -1 :
	    s->blocking.serve(s, &s->call.fields, e);
	observed = NULL;
	return s->blocking.value == -1 ? -1 : 0;
}

/* Copy what the loop's thread needs to know of s->mq while a task runs. */
static void
note_state(struct mq_session *s)
{
	struct mq_blocking *const b = &s->blocking;

	b->running = false;
	if (!(b->is_open = s->mq != NULL)) {
		b->replicates = false;
		return;
	}
	b->replicates = s->mq->replica_source != NULL ||
	    s->mq->replica_target != NULL;
	b->flush_due_us = s->mq->store.flush_error.status == 0 ?
	    mq_flush_due(s->mq) :
	    MQ_NEVER;
	b->close_due_us = b->replicates || s->mq->described != 0 ||
		mq_handles_have_query(s) ?
	    MQ_NEVER :
	    mq_server_now(s->server) + KEEP_US;
}

static void
send_output(struct mq_session *s)
{
	struct mq_buf *const from = &s->blocking.output;
	struct mq_buf *to;

	if (from->size == 0 && !from->failed)
		return;
	to = mq_connection_output(s->connection);
	to->failed |= from->failed;
	mq_buf_add_bytes(to, mq_buf_bytes(from));
	mq_buf_clear(from);
}

/* A replica's unflushed writes are left out, because its source sends lost data
 * again. */
int
mq_blocking_end(struct mq_session *s, int rc, struct mq_error *e)
{
	struct mq_frame_marker marker = { 0 };

	(void)e;
	if (s->mq != NULL && mq_flush_due(s->mq) != MQ_NEVER &&
	    s->call.type < MQ_MIRROR)
		marker = mq_broker_pending_flush(s->mq);
	return mq_unflushed_note(s, &marker, rc);
}

static void
admit_writer(struct mq_service *service)
{
	struct mq_session *const next = TAILQ_FIRST(&service->writers);

	service->writing--;
	if (next == NULL)
		return;
	TAILQ_REMOVE(&service->writers, next, link);
	next->blocking.awaits_thread = false;
	mq_task_submit(next->server, &next->blocking.task);
}

static void
call_done(struct mq_task *task, const struct mq_error *failure)
{
	struct mq_session *const s = MQ_CONTAINER(task, struct mq_session,
	    blocking.task);
	struct mq_error e;

	if (s->blocking.kind == MQ_WRITING_TASK)
		admit_writer(s->service);
	note_state(s);
	send_output(s);
	if (failure != NULL)
		e = *failure;
	mq_session_resume(s, failure != NULL ? -1 : s->blocking.value, &e);
}

static void
submit_call(struct mq_session *s)
{
	struct mq_blocking *const b = &s->blocking;

	b->queued = false;
	b->running = true;
	b->task = (struct mq_task){ run_call, call_done, s->connection,
		MQ_TASK_NO_STORE, .lengthy = b->kind != MQ_SHORT_TASK };
	b->awaits_thread = b->kind == MQ_WRITING_TASK && !s->closed &&
	    s->service->writing >= WRITING_MAX;
	s->service->writing += b->kind == MQ_WRITING_TASK;
	if (b->awaits_thread)
		TAILQ_INSERT_TAIL(&s->service->writers, s, link);
	else
		mq_task_submit(s->server, &b->task);
}

int
mq_blocking_run(struct mq_session *s, mq_serve_fn *serve,
    enum mq_task_kind kind, mq_step_fn *next)
{
	s->call.awaited = MQ_AWAITS_TASK;
	s->call.next = next != NULL ? next : mq_blocking_end;
	s->blocking.serve = serve;
	s->blocking.kind = kind;
	/* A dump cannot be resumed, and its reader may well be a pager. */
	if (s->call.type == MQ_DUMP)
		mq_connection_allow_stall(s->connection, true);
	if (s->blocking.running)
		s->blocking.queued = true;
	else
		submit_call(s);
	return MQ_PENDING;
}

bool
mq_blocking_withdraw(struct mq_session *s)
{
	struct mq_blocking *const b = &s->blocking;

	if (!b->awaits_thread)
		return false;
	TAILQ_REMOVE(&s->service->writers, s, link);
	s->service->writing--;
	b->awaits_thread = b->running = false;
	return true;
}

/* Flushing and closing the handle between calls. */

static int
run_flush(struct mq_task *task, struct mq *none, struct mq_error *e)
{
	(void)none;
	return mq_flush(MQ_CONTAINER(task, struct mq_session, blocking.task)
			    ->mq,
	    e);
}

static int
run_close(struct mq_task *task, struct mq *none, struct mq_error *e)
{
	struct mq_session *const s = MQ_CONTAINER(task, struct mq_session,
	    blocking.task);
	struct mq *const mq = s->mq;

	(void)none;
	s->mq = NULL;
	return mq_close(mq, e);
}

/* After a failure the client reconnects, and its hello then finds out whether
 * anything was lost. */
static void
tidy_done(struct mq_task *task, const struct mq_error *failure)
{
	struct mq_session *const s = MQ_CONTAINER(task, struct mq_session,
	    blocking.task);

	note_state(s);
	if (failure != NULL) {
		s->reported = true;
		s->blocking.flush_due_us = MQ_NEVER;
		if (s->closed)
			mq_server_log(s->server,
			    mq_connection_name(s->connection), failure->what);
		mq_connection_fail(s->connection, failure);
	}
	if (s->blocking.queued)
		submit_call(s);
	else if (s->closed || mq_session_is_done(s))
		mq_session_release(s);
	else if (s->call.type == 0 || s->call.polling_us != 0)
		mq_handles_count_memory(s);
	mq_session_schedule(s);
}

int64_t
mq_blocking_due(const struct mq_session *s)
{
	const struct mq_blocking *const b = &s->blocking;

	/* The steps of a PULL use the handle between their tasks. */
	return b->running || !b->is_open || s->call.type == MQ_PULL ?
	    MQ_NEVER :
	    mq_sooner(b->flush_due_us, b->close_due_us);
}

void
mq_blocking_tidy(struct mq_session *s)
{
	struct mq_blocking *const b = &s->blocking;
	const bool closes = s->closed || mq_session_is_done(s) ||
	    mq_server_now(s->server) >= b->close_due_us;

	b->running = true;
	b->task = (struct mq_task){ closes ? run_close : run_flush, tidy_done,
		s->connection, .store = MQ_TASK_NO_STORE };
	mq_task_submit(s->server, &b->task);
}
