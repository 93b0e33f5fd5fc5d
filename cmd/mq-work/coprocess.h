/* The pipes to and from a long-lived command (mq-work --coprocess). It gets a
 * line for each message and answers with a line. Nothing here blocks, so two
 * full pipes cannot deadlock. */
#ifndef MQ_WORK_COPROCESS_H
#define MQ_WORK_COPROCESS_H

#include "cli/process.h"
#include "mq.h"
#include "pipe/pipe_size.h"

#define MQ_ANSWER_MAX (4 * MQ_KIB)
#define MQ_JSON_ANSWER_MAX MQ_MIB
#define MQ_COPROCESS_PIPE_BYTES (256 * MQ_KIB) /* size of its input pipe */

struct mq_coprocess {
	int epoll_fd;
	int input, output;   /* our ends of its pipes; -1 once closed */
	bool readable;	     /* set by the pool's event loop */
	const char *hung_up; /* "input" or "output" if it closed one; or NULL */
	struct mq_pipe_permit permit;

	uint64_t queued, sent; /* total bytes of input */
	/* The latest input, including all that is unsent. */
	struct mq_buf lines;
	uint64_t consumed; /* bytes it had read when last measured */
	struct mq_buf answers;
	size_t parsed;	     /* bytes of answers already parsed */
	struct mq_buf error; /* of the last JSON answer */
};

struct mq_coprocess_answer {
	struct mq_bytes line;
	enum mq_verdict verdict;
	struct mq_bytes text; /* the text after the word, or "error" */
	bool has_id;
	struct mq_id id;
};

/* Start the command and add its pipes to the epoll set. Each event's data.ptr
 * is a bool to set, or NULL. After success, the caller must call
 * mq_coprocess_close. */
int mq_coprocess_start(struct mq_coprocess *co, struct mq_process *process,
    const struct mq_command *command, int epoll_fd, struct mq_error *e);

/* Write whole lines to the coprocess. What does not fit in the pipe is kept for
 * mq_coprocess_send. */
int mq_coprocess_put(struct mq_coprocess *co, struct mq_bytes lines,
    struct mq_error *e);

/* Write as much of the unsent input as the pipe accepts. */
int mq_coprocess_send(struct mq_coprocess *co, struct mq_error *e);

/* Read once from the coprocess, and update co->consumed. Returns 1 if anything
 * was read, 0 if not, and -1 on error. */
int mq_coprocess_receive(struct mq_coprocess *co, struct mq_error *e);

/* Parse the next answer, skipping blank lines. Returns 1 with *answer valid
 * until the next mq_coprocess_receive, 0 if no whole line is left, or -1 if the
 * line is not a valid answer. */
int mq_coprocess_next(struct mq_coprocess *co,
    struct mq_coprocess_answer *answer);

void mq_coprocess_close_input(struct mq_coprocess *co);
void mq_coprocess_close(struct mq_coprocess *co);

#endif
