/* Talking to a long-lived command: a line goes in for each message, and a line
 * comes back.  Nothing here blocks, so two full pipes are no deadlock. */
#ifndef MQ_WORK_COPROCESS_H
#define MQ_WORK_COPROCESS_H

#include "cli/process.h"
#include "mq.h"
#include "pipe/pipe_size.h"

#define MQ_ANSWER_MAX (4 * MQ_KIB)
#define MQ_JSON_ANSWER_MAX MQ_MIB
#define MQ_COPROCESS_PIPE_BYTES (256 * MQ_KIB) /* for its input */

struct mq_coprocess {
	int epoll_fd;
	int input, output;   /* our ends of its pipes; -1 once closed */
	bool readable;	     /* for whoever reads the epoll events to set */
	const char *hung_up; /* what it has closed, if anything */
	struct mq_pipe_permit permit;

	uint64_t queued, sent; /* bytes of input, since it started */
	struct mq_buf lines;   /* the last of those, with all that are unsent */
	uint64_t
	    consumed; /* of those sent, how many it had read when last asked */
	struct mq_buf answers;
	size_t parsed;	     /* bytes of those */
	struct mq_buf error; /* of the last JSON answer */
};

struct mq_answer {
	struct mq_bytes line;
	enum mq_verdict verdict;
	struct mq_bytes text; /* what follows its word, or its "error" */
	bool has_id;
	struct mq_id id;
};

/* Its pipes join the epoll set.  An event's data points to a flag to set, or is
 * NULL.  Unless this fails, it must be closed. */
int mq_coprocess_start(struct mq_coprocess *co, struct mq_process *process,
    const struct mq_command *command, int epoll_fd, struct mq_error *e);

/* Write whole lines to it, and keep what does not fit for mq_coprocess_send. */
int mq_coprocess_put(struct mq_coprocess *co, struct mq_bytes lines,
    struct mq_error *e);

/* Write what the pipe will take. */
int mq_coprocess_send(struct mq_coprocess *co, struct mq_error *e);

/* Read once, and bring consumed up to date.  Returns 1 if that brought
 * anything. */
int mq_coprocess_receive(struct mq_coprocess *co, struct mq_error *e);

/* Returns 1 with the next answer received, good until the next read; 0 if there
 * is none; or -1 for a line that is no answer.  Blank lines are skipped. */
int mq_coprocess_next(struct mq_coprocess *co, struct mq_answer *answer);

void mq_coprocess_close_input(struct mq_coprocess *co);
void mq_coprocess_close(struct mq_coprocess *co);

#endif
