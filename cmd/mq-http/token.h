/*
 * A token is a reader's position, as text that the client sends back to
 * continue reading.  It contains no secret and grants no right: a forged token
 * can only name another position.
 */
#ifndef MQ_HTTP_TOKEN_H
#define MQ_HTTP_TOKEN_H

#include "model/bookmark.h"

/* A zeroed token means the oldest message. */
struct token {
	struct mq_buf bookmarks; /* struct mq_bookmark */
	/* Start time for a store with no bookmark; or 0. */
	int64_t since_us;
	struct mq_buf packed, text;
};

int token_parse(struct token *token, const char *text, struct mq_error *e);

/* The text is valid until the next call.  Returns NULL on failure. */
const char *token_format(struct token *token, struct mq_error *e);

void token_free(struct token *token);

#endif
