/*
 * The main loop of mq-tail and mq-pipe: write a consumer's messages to standard
 * output or to a command, and commit those known to be finished.
 *
 * If from_filter is set, the command is a filter. What it prints is given to an
 * atomic producer, and stored in the same write as the commit.
 *
 * output.c has the loop, output_command.c runs the command, and output_commit.c
 * commits and flushes.
 */
#ifndef MQ_PIPE_OUTPUT_H
#define MQ_PIPE_OUTPUT_H

#include "cli/child.h"
#include "cli/output_format.h"
#include "pipe/input.h"
#include "pipe/output_offsets.h"
#include "pipe/rule/pipe_rule.h"

enum mq_commits {
	MQ_COMMIT_NEVER,
	/* Once the pipe rule or the command's status shows them finished. */
	MQ_COMMIT_PROVEN,
	MQ_COMMIT_FIRST /* before the messages are written */
};

/* Returned by a fetch callback: end the command's current batch, then call
 * again. */
#define MQ_BATCH_ENDS 2

struct mq_output_loop {
	/* Set by the caller, who zeroes the other fields. */
	struct mq *mq;
	struct mq_consumer *consumer;
	struct mq_output output;
	enum mq_commits commits;
	char **command; /* NULL for standard output */
	struct mq_input
	    *from_filter;   /* stores what the command prints; or NULL */
	uint64_t batch_max; /* messages for one run of the command */
	uint64_t left;	    /* messages still to deliver */
	bool follow;
	int64_t idle_us; /* MQ_NEVER for no limit */
	int64_t settle_us;
	/* If not NULL, called in place of mq_fetch. The lines that it returns
	 * must already be formatted for output. It may also return
	 * MQ_BATCH_ENDS. */
	int (*fetch)(void *arg, struct mq_batch *batch, struct mq_error *e);
	void *fetch_arg;
	/* The caller begins it if there is a group. */
	struct mq_handover handover;

	struct mq_sink sink;
	struct mq_pipe_rule rule; /* in use if rule.sink is set */
	struct mq_output_offsets offsets;
	bool uncommitted, ending;
	int64_t commit_us; /* earliest time of the next commit */
	/* Output position at the last commit, under the pipe rule. */
	uint64_t committed_bytes;
	uint64_t progress; /* the readers' progress counter, as last seen */
	int64_t last_message_us;
	struct mq_child child;
	char output_name[256]; /* names the filter's output in errors */
	uint64_t in_batch;
	bool refused; /* the command failed, so deliver nothing more */
	int status;   /* the command's last exit status */
};

/* Return a descriptor that becomes readable when standard output loses its
 * reader, or when stop_fd (which may be -1) reports a stop signal. */
int mq_output_cancel_fd(int stop_fd, struct mq_error *e);

/* If the pipe rule is to apply to standard output, call this before opening the
 * store. It may fork and return in the new process; see rule/detach.h. */
int mq_output_prepare_pipeline(const struct mq_output_loop *loop,
    struct mq_error *e);

/* Deliver messages until there are no more, a limit is reached or a stop signal
 * arrives. Returns the exit status: 0, or the command's. If the reader has
 * gone, commits what it can and fails with EPIPE. */
int mq_output_run(struct mq_output_loop *loop, struct mq_error *e);

#endif
