#include "pipe/input_options.h"

#include "base/text.h"
#include "cli/cli.h"

static int
set_framing(struct mq_input *input, enum mq_framing framing)
{
	if (input->framing != MQ_IN_LINES && input->framing != framing)
		mq_cli_misuse("give only one of -0, -w and -j");
	input->framing = framing;
	return 0;
}

static int
set_text(struct mq_bytes *text, const char *value, struct mq_error *e)
{
	*text = mq_bytes_of(value);
	if (!mq_is_utf8(*text))
		return mq_refuse(e, EX_USAGE, "\"%s\" is not UTF-8", value);
	return 0;
}

int
mq_input_parse_option(struct mq_input *input, int key, const char *value,
    struct mq_error *e)
{
	switch (key) {
	case '0':
		return set_framing(input, MQ_IN_NULS);
	case 'w':
		return set_framing(input, MQ_IN_WHOLE);
	case 'j':
		return set_framing(input, MQ_IN_JSON);
	case 'k':
		input->shared.key = mq_bytes_of(value);
		return 0;
	case 't':
		return mq_cli_tag(&input->shared_tag, value, &input->shared.tag,
		    e);
	case 'u':
		/* An empty id, as from an unset shell variable, would make
		 * every run a duplicate of the first. */
		if (value[0] == '\0')
			return mq_refuse(e, EX_USAGE, "it is empty");
		return set_text(&input->shared.unique, value, e);
	case 'K':
		return mq_extract_parse(&input->key_from.extract, value, e);
	case 'T':
		return mq_extract_parse(&input->tag_from.extract, value, e);
	case 'U':
		return mq_extract_parse(&input->unique_from.extract, value, e);
	case 'd':
		return mq_field_delimiter(&input->delimiter, value, e);
	default:
		if (mq_cli_header_replace(&input->shared_headers, value, e) ==
		    -1)
			return -1;
		input->shared.headers = mq_buf_bytes(&input->shared_headers);
		return 0;
	}
}

void
mq_input_check_options(const struct mq_input *input)
{
	const enum mq_extract_kind key = input->key_from.extract.kind;
	const enum mq_extract_kind tag = input->tag_from.extract.kind;
	const enum mq_extract_kind unique = input->unique_from.extract.kind;

	if (key != MQ_EXTRACT_NONE && input->shared.key.data != NULL)
		mq_cli_misuse("give only one of -k and -K");
	if (tag != MQ_EXTRACT_NONE && input->shared.tag.data != NULL)
		mq_cli_misuse("give only one of -t and -T");
	if (unique != MQ_EXTRACT_NONE && input->shared.unique.data != NULL)
		mq_cli_misuse("give only one of -u and -U");
	if (input->delimiter.size > 0 && key != MQ_EXTRACT_FIELD &&
	    tag != MQ_EXTRACT_FIELD && unique != MQ_EXTRACT_FIELD)
		mq_cli_misuse(
		    "-d needs a field number, as in -K 2: it separates fields, "
		    "while a message ends at a newline or, with -0, at NUL");
}
