/* Where a reader is, as text that it brings back.  A token holds no secret and
 * gives no right: a forged one can only name another place to read from. */
#ifndef MQ_HTTP_TOKEN_H
#define MQ_HTTP_TOKEN_H

#include "model/bookmark.h"

/* All zeros is the start of everything. */
struct token {
	struct mq_buf bookmarks; /* struct mq_bookmark */
	int64_t since_us;	 /* where a store without one starts; or 0 */
	struct mq_buf packed, text;
};

int token_parse(struct token *token, const char *text, struct mq_error *e);

/* It is good until the next call; NULL on failure. */
const char *token_format(struct token *token, struct mq_error *e);

void token_free(struct token *token);

#endif
