#include "pipe/input_options.h"

#include "base/text.h"
#include "cli/cli.h"

static int
set_framing(struct mq_feed *feed, enum mq_framing framing)
{
	if (feed->framing != MQ_IN_LINES && feed->framing != framing)
		mq_cli_misuse("give only one of -0, -w and -j");
	feed->framing = framing;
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
mq_feed_choose(struct mq_feed *feed, int key, const char *value,
    struct mq_error *e)
{
	switch (key) {
	case '0':
		return set_framing(feed, MQ_IN_NULS);
	case 'w':
		return set_framing(feed, MQ_IN_WHOLE);
	case 'j':
		return set_framing(feed, MQ_IN_JSON);
	case 'k':
		feed->shared.key = mq_bytes_of(value);
		return 0;
	case 't':
		return mq_cli_tag(&feed->shared_tag, value, &feed->shared.tag,
		    e);
	case 'u':
		/* An unset variable would make duplicates of everything. */
		if (value[0] == '\0')
			return mq_refuse(e, EX_USAGE, "it is empty");
		return set_text(&feed->shared.unique, value, e);
	case 'K':
		return mq_extract_parse(&feed->key_from.extract, value, e);
	case 'T':
		return mq_extract_parse(&feed->tag_from.extract, value, e);
	case 'U':
		return mq_extract_parse(&feed->unique_from.extract, value, e);
	case 'd':
		return mq_field_delimiter(&feed->delimiter, value, e);
	default:
		if (mq_cli_header_replace(&feed->shared_headers, value, e) ==
		    -1)
			return -1;
		feed->shared.headers = mq_buf_bytes(&feed->shared_headers);
		return 0;
	}
}

void
mq_feed_check_options(const struct mq_feed *feed)
{
	const enum mq_extract_kind key = feed->key_from.extract.kind;
	const enum mq_extract_kind tag = feed->tag_from.extract.kind;
	const enum mq_extract_kind unique = feed->unique_from.extract.kind;

	if (key != MQ_EXTRACT_NONE && feed->shared.key.data != NULL)
		mq_cli_misuse("give only one of -k and -K");
	if (tag != MQ_EXTRACT_NONE && feed->shared.tag.data != NULL)
		mq_cli_misuse("give only one of -t and -T");
	if (unique != MQ_EXTRACT_NONE && feed->shared.unique.data != NULL)
		mq_cli_misuse("give only one of -u and -U");
	if (feed->delimiter.size > 0 && key != MQ_EXTRACT_FIELD &&
	    tag != MQ_EXTRACT_FIELD && unique != MQ_EXTRACT_FIELD)
		mq_cli_misuse(
		    "-d needs a field number, as in -K 2: it separates fields, "
		    "while a message ends at a newline or, with -0, at NUL");
}
