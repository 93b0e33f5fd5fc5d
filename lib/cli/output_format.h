/* Formats messages for printing, as chosen by -0, -w, -j or -F. */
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

/* A zeroed struct prints each body as a line. */
struct mq_output {
	int form; /* the option's letter */
	struct mq_template *template;
	struct mq_buf text;
	bool warned;

	/* Progress through a large message that is printed in parts. */
	bool under_way, base64;
	size_t resume;
	struct mq_bytes unprinted;
};

/* Handle one of the options in MQ_OUTPUT_OPTIONS. */
int mq_output_choose(struct mq_output *output, int key, const char *value,
    struct mq_error *e);

/* Call this before a group commits or leases what is printed.  It refuses a
 * template that shows nothing of a message. */
int mq_output_check_commit(const struct mq_output *output, struct mq_error *e);

/* Can stored lines that end with this delimiter be printed unchanged? */
bool mq_output_is_verbatim(const struct mq_output *output, uint8_t delimiter);

bool mq_output_shows_receipt(const struct mq_output *output);

/* Format a message.  The caller prints *text and then *end, which are valid
 * until the next call.  Returns 0 when the message is complete, 1 if the caller
 * must call again with the same message for the next part, or -1. */
int mq_output_format(struct mq_output *output, const struct mq_message *message,
    struct mq_bytes *text, struct mq_bytes *end, struct mq_error *e);
void mq_output_free(struct mq_output *output);

#endif
