/* Work that must block, such as a query, statistics or gc.  A small pool of
 * threads runs it, so that the loop never waits.  Connections take turns, and
 * each has at most one task running, so none can occupy the pool. */
#ifndef MQ_SERVER_CORE_TASK_H
#define MQ_SERVER_CORE_TASK_H

#include "server/core/connection.h"

enum mq_task_store {
	MQ_TASK_STORE,	   /* run gets a handle, with the connection's rights */
	MQ_TASK_FAIL_FAST, /* such a handle, opened with fail_fast */
	MQ_TASK_UNCHECKED, /* a handle with the server's own rights */
	MQ_TASK_NO_STORE   /* run gets NULL */
};

/* A task belongs to its caller, who usually embeds it in a larger struct. */
struct mq_task {
	/* Called in a thread of the pool.  It must close whatever it opens from
	 * mq, and may call no function of the core but those marked below. */
	int (*run)(struct mq_task *task, struct mq *mq, struct mq_error *e);

	/* Called afterwards in the loop's thread, with NULL or the error. */
	void (*done)(struct mq_task *task, const struct mq_error *failure);

	struct mq_connection *connection; /* as in struct mq_request */
	enum mq_task_store store;

	/* The task may take minutes, as gc or replication does.  Such tasks
	 * have threads of their own, and past 64 fail with EX_TEMPFAIL. */
	bool lengthy;

	struct {
		TAILQ_ENTRY(mq_task) link, connection_link;
		struct mq_server *server; /* NULL unless it is in progress */
		struct mq_task_run *run;
		bool is_login, cancelled;
	} internal;
};

void mq_task_submit(struct mq_server *server, struct mq_task *task);

/* Make a task's cancel descriptor readable, if the task is in progress. */
void mq_task_cancel(struct mq_task *task);

/* Close the handles that the pool keeps, as after the store was replaced. */
void mq_task_drop_handles(struct mq_server *server);

/* For run: add bytes to the connection's output.  If it has no room, wait for
 * some, or without wait drop the bytes.  Returns false once the connection is
 * closed. */
bool mq_task_send(struct mq_task *task, struct mq_bytes bytes, bool wait);

/* For run: a descriptor that becomes readable when the connection is closed or
 * the server is stopping; or -1 if none could be made. */
int mq_task_cancel_fd(struct mq_task *task);

/* Run a function in a thread of its own for as long as the server runs, and
 * again after a pause whenever it fails.  It should return soon after cancel_fd
 * becomes readable; otherwise the process exits without it.  Call this from the
 * configuration's start. */
int mq_server_background(struct mq_server *server, const char *name,
    int (*run)(void *arg, int cancel_fd, struct mq_error *e), void *arg,
    struct mq_error *e);

#endif
