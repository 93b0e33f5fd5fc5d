/* Letting our parent see us exit while we go on running.
 *
 * A store's locks and threads do not survive a fork, so the fork comes first.
 * The original process only passes signals on, and exits as the new one does or
 * when that detaches.  Until then, killing it kills both. */
#ifndef MQ_PIPE_RULE_DETACH_H
#define MQ_PIPE_RULE_DETACH_H

#include "pipe/rule/proc.h"

/* Call it before starting a thread or opening a store.  It returns in the new
 * process. */
int mq_detach_prepare(struct mq_error *e);

/* The process that our parent started: ourselves, unless prepared. */
pid_t mq_detach_original_pid(void);

bool mq_can_detach(void);
bool mq_is_detached(void);

/* Put /dev/null in place of every descriptor that we have inherited for that
 * pipe or socket, or with NULL for any pipe or socket. */
int mq_close_inherited(const struct mq_open_file *only, struct mq_error *e);

/* Close the inherited pipes and, if prepared, have the original process exit:
 * with 0, or of the stop signal if one has come. */
int mq_detach(struct mq_error *e);

#endif
