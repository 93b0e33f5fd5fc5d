/* The output templates of -F, such as '{offset}\t{key}\t{body}\n'. */
#ifndef MQ_TEXT_TEMPLATE_H
#define MQ_TEXT_TEMPLATE_H

#include "model/message.h"

struct mq_template;

/* NULL with a usage error that names the unknown field or escape. */
struct mq_template *mq_template_compile(const char *source, struct mq_error *e);
void mq_template_free(struct mq_template *t);

/* Add the message to out, or add nothing.  With resume, which starts at 0, it
 * returns 1 wherever the body comes, for the caller to print that and call
 * again. */
int mq_template_format(const struct mq_template *t, const struct mq_message *m,
    size_t *resume, struct mq_buf *out, struct mq_error *e);

/* The newline or NUL that ends each message of a template which prints the
 * body; otherwise -1. */
int mq_template_separator(const struct mq_template *t);

bool mq_template_shows_receipt(const struct mq_template *t);

/* A usage error if the template seems to leave out by mistake what a group is
 * about to commit. */
int mq_template_check_commit(const struct mq_template *t, struct mq_error *e);

#endif
