#include "cli/output_format.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/diagnostics.h"
#include "text/envelope_large.h"

int
mq_output_choose(struct mq_output *output, int key, const char *value,
    struct mq_error *e)
{
	if (output->form != 0 && output->form != key)
		mq_cli_misuse("give only one of -0, -w, -j and -F");
	output->form = key;
	if (key != 'F')
		return 0;
	mq_template_free(output->template);
	output->template = mq_template_compile(value, e);
	return output->template == NULL ? -1 : 0;
}

int
mq_output_check_commit(const struct mq_output *output, struct mq_error *e)
{
	return output->form == 'F' ?
	    mq_template_check_commit(output->template, e) :
	    0;
}

/* The byte at which a reader of the output will split messages, or -1 if there
 * is none. */
static int
separator(const struct mq_output *output)
{
	switch (output->form) {
	case 0:
		return '\n';
	case '0':
		return '\0';
	case 'F':
		return mq_template_separator(output->template);
	default:
		return -1;
	}
}

bool
mq_output_is_verbatim(const struct mq_output *output, uint8_t delimiter)
{
	return output->form != 'F' && separator(output) == delimiter;
}

bool
mq_output_shows_receipt(const struct mq_output *output)
{
	return output->form == 'j' ||
	    (output->form == 'F' &&
		mq_template_shows_receipt(output->template));
}

/* Format the next part of a message whose body is too large to copy whole.
 * Returns 1 if more parts follow. */
static int
format_part(struct mq_output *output, const struct mq_message *message,
    struct mq_error *e)
{
	int rc;

	if (output->form == 'F') {
		if (!output->under_way)
			output->resume = 0;
		rc = mq_template_format(output->template, message,
		    &output->resume, &output->text, e);
		if (rc == 1)
			output->unprinted = message->body;
		return rc;
	}
	if (!output->under_way) {
		output->unprinted = message->body;
		if (mq_envelope_large_begin(message, &output->base64,
			&output->text, e) == -1)
			return -1;
	}
	rc = mq_envelope_large_continue(&output->unprinted, output->base64,
	    &output->text, e);
	return rc == -1 ? -1 : output->unprinted.size > 0;
}

int
mq_output_format(struct mq_output *output, const struct mq_message *message,
    struct mq_bytes *text, struct mq_bytes *end, struct mq_error *e)
{
	const int split = separator(output);
	int rc;

	if (split != -1 && !output->warned && !output->under_way &&
	    message->body.size > 0 &&
	    memchr(message->body.data, split, message->body.size) != NULL) {
		mq_reportf("%s, offset %" PRIu64
			   ": the body holds a %s, so it will "
			   "look like several messages; %s keeps them apart",
		    message->topic, message->offset,
		    split == '\n' ? "newline" : "NUL",
		    split == '\n' ? "-0 or -j" : "-j");
		output->warned = true;
	}
	*end = mq_bytes_of("");
	if (output->form != 'j' && output->form != 'F') {
		*text = message->body;
		if (split != -1)
			*end = mq_bytes_at(split == '\n' ? "\n" : "", 1);
		return 0;
	}
	if (output->form == 'F' && output->unprinted.size > 0) {
		*text = output->unprinted;
		output->unprinted.size = 0;
		return 1;
	}
	mq_buf_clear(&output->text);
	if (message->body.size >= MQ_ENVELOPE_LARGE_BYTES)
		rc = format_part(output, message, e);
	else if (output->form == 'j')
		rc = mq_envelope_format(message, &output->text, e);
	else
		rc = mq_template_format(output->template, message, NULL,
		    &output->text, e);
	*text = mq_buf_bytes(&output->text);
	output->under_way = rc == 1;
	return rc;
}

void
mq_output_free(struct mq_output *output)
{
	mq_template_free(output->template);
	mq_buf_free(&output->text);
}
