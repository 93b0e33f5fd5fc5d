/* Decide at start-up whether mq-tail may need to detach (detach.h). */
#ifndef MQ_PIPE_RULE_DETACH_CHECK_H
#define MQ_PIPE_RULE_DETACH_CHECK_H

#include <stdbool.h>

/*
 * Might a stage finish only after our parent has seen us exit? That happens if
 * the parent holds a pipe of the pipeline open, as in
 * "timeout 5 mq-tail ... | sort", or is itself the reader.
 *
 * endless is true for a follower that only a signal ends. The check is then
 * only whether the parent also holds our output open for writing.
 */
bool mq_pipeline_may_outlast_us(bool endless);

#endif
