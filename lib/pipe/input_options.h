/* The options that say how text becomes messages. */
#ifndef MQ_PIPE_INPUT_OPTIONS_H
#define MQ_PIPE_INPUT_OPTIONS_H

#include "pipe/input.h"

/* The entries for a program's table of options. */
/* clang-format off */
#define MQ_FEED_OPTIONS \
	{ 'k', "key", "KEY", "give every message this key" }, \
	{ 't', "tag", "TAG", "give every message this tag" }, \
	{ 'K', "key-from", "SPEC", "key each by its field N, .path or /re/" }, \
	{ 'T', "tag-from", "SPEC", "tag each by its field N, .path or /re/" }, \
	{ 'd', "delimiter", "STRING", "fields end at this, not at blanks" }, \
	{ 'H', "header", "NAME=VALUE", "give every message this header" }
/* clang-format on */

/* Take one of those options, or -0, -w, -j, -u or -U. */
int mq_feed_choose(struct mq_feed *feed, int key, const char *value,
    struct mq_error *e);

/* After the last of them.  It exits on misuse. */
void mq_feed_check_options(const struct mq_feed *feed);

#endif
