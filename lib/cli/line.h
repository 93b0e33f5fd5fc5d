/* Formats a message as one line of a command's input: either its body followed
 * by a newline or NUL, or its envelope. */
#ifndef MQ_CLI_LINE_H
#define MQ_CLI_LINE_H

#include "cli/output_format.h"

/* Returns 1 if the message was added to lines, 0 if its body contains the
 * terminator, or -1.  Nothing is added unless the result is 1. */
int mq_line_add(struct mq_buf *lines, struct mq_output *output,
    const struct mq_message *message, struct mq_error *e);

/* The error message, with advice, for when mq_line_add returns 0. */
const char *mq_line_problem(const struct mq_output *output);

#endif
