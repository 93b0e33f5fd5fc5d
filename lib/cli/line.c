#include "cli/line.h"

static int
add_envelope(struct mq_buf *lines, struct mq_output *output,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_bytes text, end;
	int more;

	do {
		more = mq_output_format(output, message, &text, &end, e);
		if (more != -1)
			mq_buf_add_bytes(lines, text);
	} while (more == 1);
	return more;
}

int
mq_line_add(struct mq_buf *lines, struct mq_output *output,
    const struct mq_message *message, struct mq_error *e)
{
	const struct mq_bytes body = message->body;
	const char end = output->form == '0' ? '\0' : '\n';
	const size_t before = lines->size;
	int rc = 0;

	if (output->form == 'j') {
		rc = add_envelope(lines, output, message, e);
	} else if (body.size > 0 && memchr(body.data, end, body.size) != NULL) {
		return 0;
	} else {
		mq_buf_add_bytes(lines, body);
		mq_buf_add(lines, &end, 1);
	}
	if (rc == -1 || mq_buf_check(lines, e) == -1) {
		lines->size = before;
		return -1;
	}
	return 1;
}

const char *
mq_line_problem(const struct mq_output *output)
{
	return output->form == '0' ?
	    "the body holds a NUL, which needs -j" :
	    "the body holds a newline, which needs -0 or -j";
}
