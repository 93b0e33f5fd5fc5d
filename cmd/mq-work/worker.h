/* A worker is one of the pool's -P slots: the process that runs there, and the
 * messages (tasks) that it has been given. A job has one task, and a coprocess
 * up to a window of them. */
#ifndef MQ_WORK_WORKER_H
#define MQ_WORK_WORKER_H

#include "command_check.h"
#include "coprocess.h"
#include "job.h"
#include "prefetch.h"

#define MQ_WINDOW_MAX 1000000

/* The settings and state that all workers of a pool share. */
struct mq_worker_shared {
	struct mq_command command;
	int64_t timeout_us; /* for one message; or MQ_NEVER */
	int64_t grace_us;   /* from SIGTERM to SIGKILL */
	bool coprocess;
	size_t window; /* unanswered messages that one coprocess may have */
	struct mq_output output; /* the format of a coprocess's input */
	struct mq_ack_batch acks;

	struct mq_environment environment;
	int epoll_fd;
	/* Some coprocess has answered, or we have warned that none does. */
	bool answered;
	uint64_t answers;  /* since messages were last leased */
	bool lost_process; /* a coprocess has ended; the pool clears this */
	struct mq_command_check check;

	/* This many more messages are sent one at a time, to find which message
	 * of a window made its coprocess fail. */
	size_t singles;
};

/* A worker with only shared set, and the rest zeroed, is idle. */
struct mq_worker {
	struct mq_worker_shared *shared;
	struct mq_process process;
	struct mq_buf tasks; /* struct mq_task, in the order given */
	size_t done;	     /* how many tasks have their verdicts */
	int64_t since_us;    /* when work on the next task began */
	/* Why the process failed; "" if it did not. */
	char cause[MQ_CAUSE_SIZE];
	/* mq-work's exit status if the command seems broken; or 0. */
	int broken;

	struct mq_coprocess coprocess;
	size_t line_bytes;   /* recent average size of a message's line */
	int64_t answered_us; /* when it last answered or was last idle */
	uint64_t pace_ns;    /* recent time for one answer */
	bool alone;	     /* its one message must run alone */
	bool dismissed, timed_out;
	bool self_ended;     /* not ended by a signal from us */
	bool by_word, by_id; /* kinds of answer it has given */
	/* The delay before a restart, and when it is over. */
	int64_t pause_us, resume_us;
};

/* Return how many tasks await a verdict, and how many more the worker can
 * accept now. */
size_t mq_worker_load(const struct mq_worker *w);
size_t mq_worker_room(const struct mq_worker *w, int64_t now_us);

/* Start a job. On failure its message is returned to the group. */
int mq_worker_start_job(struct mq_worker *w, const struct mq_job *job,
    struct mq_error *e);

/* Write up to count prefetched messages to the coprocess, starting it if
 * necessary. Returns how many were written, or -1. 0 means that the first must
 * wait for an idle worker. */
int mq_worker_send(struct mq_worker *w, struct mq_prefetch *prefetch,
    size_t count, int64_t now_us, struct mq_error *e);

/* Handle the worker's answers, exit and timeouts, and add the verdicts to the
 * ack batch. Call this after any event, and by the time that mq_worker_due
 * returns. */
int mq_worker_update(struct mq_worker *w, int64_t now_us, struct mq_error *e);
int64_t mq_worker_due(const struct mq_worker *w);

/* Return until when the pool may sleep without polling this worker: 0 if it
 * must be polled now, and MQ_NEVER if it is idle. */
int64_t mq_worker_nap(const struct mq_worker *w);

/* mq_worker_renew adds a renewal of each lease to the ack batch. Once that is
 * stored, mq_worker_check_leases ends the process if any lease was lost. */
void mq_worker_renew(struct mq_worker *w);
void mq_worker_check_leases(struct mq_worker *w, int64_t now_us);

/* There will be no more messages, so close a coprocess's input once all is
 * sent. */
void mq_worker_dismiss(struct mq_worker *w, int64_t now_us);

/* Kill any running process, and return its messages to the group. */
void mq_worker_close(struct mq_worker *w);

#endif
