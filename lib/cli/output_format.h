/* The output forms of -0, -w, -j and -F. */
#ifndef MQ_CLI_OUTPUT_FORMAT_H
#define MQ_CLI_OUTPUT_FORMAT_H

#include "text/template.h"

/* The entries for a program's table of options. */
#define MQ_OUTPUT_OPTIONS                                                   \
	{ '0', "null", NULL, "end each message with NUL, not newline" },    \
	    { 'w', "whole", NULL, "put nothing after each message" },       \
	    { 'j', "json", NULL, "print each message as a JSON envelope" }, \
	{                                                                   \
		'F', "format", "TEMPLATE", "such as '{offset}\\t{body}\\n'" \
	}

/* All zeros prints bodies as lines. */
struct mq_output {
	int form; /* the option's letter */
	struct mq_template *template;
	struct mq_buf text;
	bool warned;

	/* How far a bulky message has come. */
	bool under_way, base64;
	size_t resume;
	struct mq_bytes unprinted;
};

/* Take one of those options. */
int mq_output_choose(struct mq_output *output, int key, const char *value,
    struct mq_error *e);

/* Call this before a group commits or leases what is printed.  It refuses a
 * template that shows nothing of a message. */
int mq_output_check_commit(const struct mq_output *output, struct mq_error *e);

/* Are lines with this delimiter already as they should be printed? */
bool mq_output_is_verbatim(const struct mq_output *output, uint8_t delimiter);

bool mq_output_shows_receipt(const struct mq_output *output);

/* The message is *text and then *end, good until the next call.  Returns 1 if
 * that is only a part of it, to be called again for the next. */
int mq_output_format(struct mq_output *output, const struct mq_message *message,
    struct mq_bytes *text, struct mq_bytes *end, struct mq_error *e);
void mq_output_free(struct mq_output *output);

#endif
