/* Extracts the first capture group of a PCRE2 expression, which is written as
 * /re/ with optional flags. */
#ifndef MQ_TEXT_EXTRACT_REGEX_H
#define MQ_TEXT_EXTRACT_REGEX_H

#include <pcre2.h>

#include "text/extract_found.h"

/* Zero this before the first use.  The expression is compiled twice, for bodies
 * that are UTF-8 and for those that are not, because either version alone would
 * truncate some values.  If the expression is valid in only one mode, the other
 * pointer is NULL. */
struct mq_regex {
	pcre2_code *for_text, *for_bytes;
	uint32_t groups;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	pcre2_jit_stack *stack;
};

int mq_regex_parse(struct mq_regex *re, const char *spec, struct mq_error *e);
int mq_regex_find(struct mq_regex *re, struct mq_bytes text,
    struct mq_found *found, struct mq_error *e);
void mq_regex_free(struct mq_regex *re);

#endif
