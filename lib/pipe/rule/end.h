/* Ending a pipeline's input, and learning whether it has finished all of it.
 * This is the last step of the pipe rule, and only pipe_rule.c uses it. */
#ifndef MQ_PIPE_RULE_END_H
#define MQ_PIPE_RULE_END_H

#include "pipe/rule/pipe_rule.h"

/* Start watching for the exits of the stages, and listening for a later
 * mq-tail. As soon as it has the last message, a stage may exit and a script
 * may run mq-tail again, so call this before writing that message. */
int mq_pipe_end_prepare(struct mq_pipe_rule *rule, struct mq_error *e);

/* All has been written, and read unless rule->unread is set.  Returns 1 if all
 * is finished too, and 0 if a later mq-tail has taken over.
 *
 * With may_leave_early, the last message reached each stage by itself, so one
 * that exits 0 without waiting for the end of its input has skipped nothing.
 * The deadline bounds the wait for the stages, and may be MQ_NEVER. */
int mq_pipe_end(struct mq_pipe_rule *rule, bool may_leave_early,
    int64_t deadline_us, struct mq_error *e);

#endif
