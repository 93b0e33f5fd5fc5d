/* Give each message the key, tag, unique id and headers that the options ask
 * for, and warn of values that could not be extracted. See input.h. */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/diagnostics.h"
#include "pipe/input_internal.h"

/* Apply -u. Messages after the first get ID/2, ID/3 and so on, or they would be
 * dropped as duplicates of the first. */
static int
apply_shared_unique(struct mq_input *input, struct mq_message *message,
    struct mq_error *e)
{
	mq_buf_clear(&input->unique);
	mq_buf_add_bytes(&input->unique, input->shared.unique);
	if (++input->messages > 1)
		mq_buf_printf(&input->unique, "/%" PRIu64, input->messages);
	message->unique = mq_buf_bytes(&input->unique);
	return mq_buf_check(&input->unique, e);
}

/* Apply -k, -t, -u and -H. The key, tag and unique id replace those of an
 * envelope. A header replaces only the envelope's header of the same name. */
static int
apply_shared(struct mq_input *input, struct mq_message *message,
    struct mq_error *e)
{
	const struct mq_message *const shared = &input->shared;

	if (shared->key.data != NULL)
		message->key = shared->key;
	if (shared->tag.data != NULL)
		message->tag = shared->tag;
	if (shared->unique.data != NULL &&
	    apply_shared_unique(input, message, e) == -1)
		return -1;
	return mq_headers_override(&message->headers, shared->headers,
	    &input->headers, e);
}

static void
record_missing(const struct mq_input *input,
    struct mq_input_extractor *extractor, const char *why)
{
	if (extractor->missing++ > 0)
		return;
	if (input->framing == MQ_IN_WHOLE)
		(void)snprintf(extractor->first, sizeof(extractor->first),
		    "%.400s: %s", input->name, why);
	else
		(void)snprintf(extractor->first, sizeof(extractor->first),
		    "%.400s, line %" PRIu64 ": %s", input->name,
		    input->line + 1, why);
}

/* Extract one value from the body into *value. A value that cannot be stored
 * counts as missing, not as an error: the body still holds it, and one odd line
 * should not stop a stream. */
static int
extract_value(struct mq_input *input, struct mq_input_extractor *extractor,
    struct mq_bytes body, struct mq_bytes *value, struct mq_error *e)
{
	struct mq_found found;

	if (extractor->extract.kind == MQ_EXTRACT_NONE)
		return 0;
	if (mq_extract(&extractor->extract, body,
		mq_buf_bytes(&input->delimiter), &found, e) == -1)
		return -1;
	if (found.value.size > MQ_KEY_MAX)
		found = mq_not_found("the value is longer than 64 KiB");
	else if (extractor != &input->key_from && found.value.size > 0 &&
	    !mq_is_utf8(found.value))
		found = mq_not_found("the value is not UTF-8");
	if (found.value.data == NULL)
		record_missing(input, extractor, found.why_not);
	*value = found.value;
	return 0;
}

int
mq_input_apply_options(struct mq_input *input, struct mq_message *m,
    struct mq_error *e)
{
	if (extract_value(input, &input->key_from, m->body, &m->key, e) == -1 ||
	    extract_value(input, &input->tag_from, m->body, &m->tag, e) == -1 ||
	    extract_value(input, &input->unique_from, m->body, &m->unique, e) ==
		-1)
		return -1;
	return apply_shared(input, m, e);
}

static void
add_missing(const struct mq_input_extractor *extractor, const char *what,
    struct mq_error *warning)
{
	if (extractor->missing > 0)
		mq_error_suffix(warning,
		    "%s%" PRIu64 " message%s stored without a %s (%s%s)",
		    warning->what[0] == '\0' ? "" : "; ", extractor->missing,
		    extractor->missing == 1 ? "" : "s", what,
		    extractor->missing == 1 ? "" : "first at ",
		    extractor->first);
}

void
mq_input_warn(const struct mq_input *input)
{
	struct mq_error warning;

	warning.what[0] = '\0';
	add_missing(&input->key_from, "key", &warning);
	add_missing(&input->tag_from, "tag", &warning);
	add_missing(&input->unique_from, "unique id", &warning);
	if (warning.what[0] != '\0')
		mq_reportf("%s", warning.what);
}
