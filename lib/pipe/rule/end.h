/* End a pipeline's input, and find out whether it has finished all of it. This
 * is the last step of the pipe rule; only pipe_rule.c uses it. */
#ifndef MQ_PIPE_RULE_END_H
#define MQ_PIPE_RULE_END_H

#include "pipe/rule/pipe_rule.h"

/* Start watching for the stages' exits, and listening for a later mq-tail
 * (handover.h). Call this before writing the last message: as soon as that is
 * read, a stage may exit and a script may run mq-tail again. */
int mq_pipe_end_prepare(struct mq_pipe_rule *rule, struct mq_error *e);

/*
 * Close our output and wait for the pipeline. Everything must have been
 * written, and also read unless rule->unread is set. Returns 1 if the pipeline
 * finished it all, 0 if a later mq-tail has taken over, and -1 on error.
 *
 * may_leave_early says that the last message reached each stage on its own. A
 * stage that exits 0 without waiting for the end of its input has then skipped
 * nothing. deadline_us limits the wait, and may be MQ_NEVER.
 */
int mq_pipe_end(struct mq_pipe_rule *rule, bool may_leave_early,
    int64_t deadline_us, struct mq_error *e);

#endif
