/* Delivering a consumer's messages to standard output or to a command, and
 * committing those that are known to have been dealt with.
 *
 * With a feed, the command is a filter: what it prints goes to the feed's
 * atomic producer, and is stored by the commit. */
#ifndef MQ_PIPE_OUTPUT_H
#define MQ_PIPE_OUTPUT_H

#include "cli/child.h"
#include "cli/output_format.h"
#include "pipe/input.h"
#include "pipe/output_offsets.h"
#include "pipe/rule/pipe_rule.h"

enum mq_commits {
	MQ_COMMIT_NEVER,
	MQ_COMMIT_PROVEN, /* by the pipe rule, or the command's status */
	MQ_COMMIT_FIRST	  /* before the messages are written */
};

/* From a delivery's fetch: the command's batch must end before the next. */
#define MQ_BATCH_ENDS 2

struct mq_delivery {
	/* Set by the caller; the rest starts as zeros. */
	struct mq *mq;
	struct mq_consumer *consumer;
	struct mq_output output;
	enum mq_commits commits;
	char **command;	      /* NULL for standard output */
	struct mq_feed *feed; /* or NULL */
	uint64_t batch_max;   /* messages for one run of it */
	uint64_t left;	      /* messages still to deliver */
	bool follow;
	int64_t idle_us; /* MQ_NEVER for no limit */
	int64_t settle_us;
	/* NULL, or called in place of mq_fetch.  Its lines are already in the
	 * output's form, and it may also return MQ_BATCH_ENDS. */
	int (*fetch)(void *arg, struct mq_batch *batch, struct mq_error *e);
	void *fetch_arg;
	struct mq_handover handover; /* begun, if there is a group to commit */

	struct mq_sink sink;
	struct mq_pipe_rule rule; /* in use if it has a sink */
	struct mq_marks marks;
	bool uncommitted, ending;
	int64_t commit_us;	  /* when the next commit may be */
	uint64_t committed_bytes; /* of the output, under the pipe rule */
	uint64_t progress; /* of the readers, when it was last looked at */
	int64_t last_message_us;
	struct mq_child child;
	char output_name[256]; /* of a filter, for the feed */
	uint64_t in_batch;
	bool refused; /* by the command, so that nothing more is to be done */
	int status;   /* its last */
};

/* A descriptor that is readable after a stop signal, if stop_fd is not -1, or
 * once standard output has lost its reader. */
int mq_delivery_cancel_fd(int stop_fd, struct mq_error *e);

/* Call it before opening the store, if the pipe rule is to apply to standard
 * output.  It may return in a new process; see detach.h. */
int mq_delivery_prepare_pipeline(const struct mq_delivery *d,
    struct mq_error *e);

/* Returns the exit status: 0, or the command's.  If the reader has gone it
 * fails with the code EPIPE, having committed what it could. */
int mq_deliver(struct mq_delivery *d, struct mq_error *e);

#endif
