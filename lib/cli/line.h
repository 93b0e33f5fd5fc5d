/* A message as one line of a command's input: a body ended by a newline or NUL,
 * or an envelope. */
#ifndef MQ_CLI_LINE_H
#define MQ_CLI_LINE_H

#include "cli/output_format.h"

/* Returns 1 if the message was added to lines, or 0 if its body holds the byte
 * that would end it.  On failure nothing is added. */
int mq_line_add(struct mq_buf *lines, struct mq_output *output,
    const struct mq_message *message, struct mq_error *e);

/* Why mq_line_add returned 0, with the remedy. */
const char *mq_line_fault(const struct mq_output *output);

#endif
