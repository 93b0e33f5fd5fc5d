/* The output templates of -F, such as '{offset}\t{key}\t{body}\n'. */
#ifndef MQ_TEXT_TEMPLATE_H
#define MQ_TEXT_TEMPLATE_H

#include "model/message.h"

struct mq_template;

/* Returns NULL with a usage error if the template has an unknown field or
 * escape. */
struct mq_template *mq_template_compile(const char *source, struct mq_error *e);
void mq_template_free(struct mq_template *t);

/* Add the formatted message to out, or nothing on failure.
 *
 * To avoid copying a large body, pass a resume that starts at 0.  The function
 * then stops at each {body} and returns 1.  The caller prints out and the body,
 * and calls again until the result is 0. */
int mq_template_format(const struct mq_template *t, const struct mq_message *m,
    size_t *resume, struct mq_buf *out, struct mq_error *e);

/* If the template prints the body and ends with a newline or a NUL, returns
 * that byte.  Otherwise returns -1. */
int mq_template_separator(const struct mq_template *t);

bool mq_template_shows_receipt(const struct mq_template *t);

/* Fails with EX_USAGE if the template seems to omit the message by mistake, so
 * that a group would commit messages that nobody has seen. */
int mq_template_check_commit(const struct mq_template *t, struct mq_error *e);

#endif
