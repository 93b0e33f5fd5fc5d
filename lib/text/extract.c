#include "text/extract.h"

#include <ctype.h>

#include "base/text.h"
#include "base/units.h"

int
mq_extract_parse(struct mq_extract *x, const char *spec, struct mq_error *e)
{
	mq_extract_free(x);
	if (spec[0] == '.') {
		x->kind = MQ_EXTRACT_PATH;
		return mq_path_parse(&x->path, spec, e);
	}
	if (spec[0] == '/') {
		x->kind = MQ_EXTRACT_REGEX;
		return mq_regex_parse(&x->regex, spec, e);
	}
	if (strcmp(spec, "0") == 0)
		return mq_refuse(e, EX_USAGE, "fields are counted from 1");
	if (isdigit((unsigned char)spec[0])) {
		x->kind = MQ_EXTRACT_FIELD;
		return mq_number_parse(spec, 1, INT32_MAX, &x->field.number, e);
	}
	mq_error_set(e, EX_USAGE, 0,
	    "\"%s\" is not a field number, a .json.path or a /regex/", spec);
	/* In kcat, -K takes the delimiter that ends the key. */
	if (spec[0] == '\\' ||
	    (spec[0] != '\0' && spec[1] == '\0' &&
		!isalpha((unsigned char)spec[0])))
		mq_error_suffix(e,
		    "; for the text before it, give -d '%s' and "
		    "the field 1",
		    spec);
	return -1;
}

/* The text without a byte order mark or a line end. */
static struct mq_bytes
trimmed(struct mq_bytes text)
{
	text = mq_without_bom(text);
	if (text.size > 0 && text.data[text.size - 1] == '\n')
		text.size--;
	while (text.size > 0 && text.data[text.size - 1] == '\r')
		text.size--;
	return text;
}

int
mq_extract(struct mq_extract *x, struct mq_bytes body,
    struct mq_bytes delimiter, struct mq_found *found, struct mq_error *e)
{
	const struct mq_bytes text = trimmed(body);
	int rc = 0;

	if (text.data == NULL)
		*found = mq_not_found("there is no body");
	else if (x->kind == MQ_EXTRACT_FIELD)
		rc = mq_field_find(&x->field, text, delimiter, found, e);
	else if (x->kind == MQ_EXTRACT_PATH)
		rc = mq_path_find(&x->path, text, found, e);
	else
		rc = mq_regex_find(&x->regex, text, found, e);
	/* An empty key would send unrelated messages to the same queue. */
	if (rc == 0 && found->value.data != NULL && found->value.size == 0)
		*found = mq_not_found("the value is empty");
	return rc;
}

void
mq_extract_free(struct mq_extract *x)
{
	mq_buf_free(&x->field.unquoted);
	mq_path_free(&x->path);
	mq_regex_free(&x->regex);
	*x = (struct mq_extract){ 0 };
}
