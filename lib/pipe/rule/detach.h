/*
 * Let our parent see us exit while we go on running. Some pipelines cannot
 * finish until it has; see end.c.
 *
 * A store's locks and threads do not survive a fork, so we fork at start-up.
 * The original process only forwards signals, and exits when the new one exits
 * or detaches. Until then, killing the original kills both.
 */
#ifndef MQ_PIPE_RULE_DETACH_H
#define MQ_PIPE_RULE_DETACH_H

#include "pipe/rule/proc.h"

/* Fork, and return in the new process only. Call this before starting a thread
 * or opening a store. */
int mq_detach_prepare(struct mq_error *e);

/* Return the pid that our parent started: our own, unless mq_detach_prepare has
 * forked. */
pid_t mq_detach_original_pid(void);

bool mq_can_detach(void);
bool mq_is_detached(void);

/* Replace with /dev/null every inherited descriptor for the pipe or socket
 * only. If only is NULL, do so for all inherited pipes and sockets. */
int mq_close_inherited(const struct mq_open_file *only, struct mq_error *e);

/* Close the inherited pipes. If mq_detach_prepare has forked, make the original
 * process exit 0, or die of the stop signal if one has arrived. */
int mq_detach(struct mq_error *e);

#endif
