/* One of a pool's places: the process that runs there, and the messages that it
 * has been given.  A job is given one, and a coprocess a window of them. */
#ifndef MQ_WORK_WORKER_H
#define MQ_WORK_WORKER_H

#include "command_check.h"
#include "coprocess.h"
#include "job.h"
#include "prefetch.h"

#define MQ_WINDOW_MAX 1000000

/* What the workers of a pool share. */
struct mq_crew {
	struct mq_command command;
	int64_t timeout_us; /* for a message; or MQ_NEVER */
	int64_t grace_us;   /* from SIGTERM to SIGKILL */
	bool coprocess;
	size_t window; /* unanswered messages that one coprocess may have */
	struct mq_output output; /* the form of a coprocess's input */
	struct mq_results results;

	struct mq_environment environment;
	int epoll_fd;
	bool answered;	   /* a coprocess has, or we have said that none does */
	uint64_t answers;  /* since the last take */
	bool lost_process; /* a coprocess has ended; for the pool to clear */
	struct mq_trial trial;

	/* So many more messages are given one at a time, to find which of a
	 * window made its coprocess fail. */
	size_t singles;
};

/* All zeros, but for the crew, is an idle one. */
struct mq_worker {
	struct mq_crew *crew;
	struct mq_process process;
	struct mq_buf tasks;	   /* struct mq_task, in the order given */
	size_t done;		   /* how many of them have their verdicts */
	int64_t since_us;	   /* when work on the next began */
	char cause[MQ_CAUSE_SIZE]; /* why the process is ending; "" for no fault
				    */
	int broken; /* if that points at the command, the exit status for it */

	struct mq_coprocess coprocess;
	size_t line_bytes;   /* on average, of late */
	int64_t answered_us; /* when it last answered, or was last idle */
	uint64_t pace_ns;    /* for an answer, of late */
	bool alone;	     /* its one message is to have no company */
	bool dismissed, timed_out;
	bool
	    self_ended; /* it exited, or a signal that was not ours killed it */
	bool by_word, by_id;	     /* how this process has answered so far */
	int64_t pause_us, resume_us; /* between failures and the next start */
};

/* How many messages await its verdict, and how many more it wants now. */
size_t mq_worker_load(const struct mq_worker *w);
size_t mq_worker_room(const struct mq_worker *w, int64_t now_us);

/* Start a job.  On failure its message is returned. */
int mq_worker_start_job(struct mq_worker *w, const struct mq_job *job,
    struct mq_error *e);

/* Write up to count of the prefetched messages to a coprocess, which is started
 * if need be.  Returns how many: 0 if the first must wait for an idle worker.
 */
int mq_worker_feed(struct mq_worker *w, struct mq_prefetch *prefetch,
    size_t count, int64_t now_us, struct mq_error *e);

/* Act on all that has happened, and note the verdicts in the results.  It is to
 * be called after any event, and by the steady time that is due. */
int mq_worker_tend(struct mq_worker *w, int64_t now_us, struct mq_error *e);
int64_t mq_worker_due(const struct mq_worker *w);

/* Until when its events had better go unwatched; MQ_NEVER if it is idle. */
int64_t mq_worker_nap(const struct mq_worker *w);

/* Note a renewal of each lease; and once they are settled, end the process if
 * any was lost. */
void mq_worker_renew(struct mq_worker *w);
void mq_worker_check_leases(struct mq_worker *w, int64_t now_us);

/* There will be no more: let a coprocess see the end of its input. */
void mq_worker_dismiss(struct mq_worker *w, int64_t now_us);

/* Kill what is running, and return its messages. */
void mq_worker_close(struct mq_worker *w);

#endif
