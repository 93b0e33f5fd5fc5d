/* The options of mq-append and mq-pipe that say how text becomes messages. */
#ifndef MQ_PIPE_INPUT_OPTIONS_H
#define MQ_PIPE_INPUT_OPTIONS_H

#include "pipe/input.h"

/* Entries for a program's option table. */
/* clang-format off */
#define MQ_INPUT_OPTIONS \
	{ 'k', "key", "KEY", "give every message this key" }, \
	{ 't', "tag", "TAG", "give every message this tag" }, \
	{ 'K', "key-from", "SPEC", "key each by its field N, .path or /re/" }, \
	{ 'T', "tag-from", "SPEC", "tag each by its field N, .path or /re/" }, \
	{ 'd', "delimiter", "STRING", "fields end at this, not at blanks" }, \
	{ 'H', "header", "NAME=VALUE", "give every message this header" }
/* clang-format on */

/* Parse one of MQ_INPUT_OPTIONS, or -0, -w, -j, -u or -U. */
int mq_input_parse_option(struct mq_input *input, int key, const char *value,
    struct mq_error *e);

/* Check that the parsed options fit together. Exits with a usage error if
 * not. */
void mq_input_check_options(const struct mq_input *input);

#endif
