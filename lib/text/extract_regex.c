#include "text/extract_regex.h"

#include <errno.h>

#include "base/text.h"

/* Limits that keep one line from stalling a stream or using much memory. */
#define MATCH_STEPS 10000000
#define MATCH_BYTES (4 * MQ_MIB)

static int
parse_flags(const char *spec, const char *flags, uint32_t *options,
    struct mq_error *e)
{
	if (flags == spec + 1 || flags[strspn(flags, "ims")] != '\0')
		return mq_refuse(e, EX_USAGE,
		    "\"%s\" must end in / and at most the flags i, m and s",
		    spec);
	*options = PCRE2_NEVER_BACKSLASH_C |
	    (strchr(flags, 'i') != NULL ? PCRE2_CASELESS : 0) |
	    (strchr(flags, 'm') != NULL ? PCRE2_MULTILINE : 0) |
	    (strchr(flags, 's') != NULL ? PCRE2_DOTALL : 0);
	return 0;
}

static int
compile(struct mq_regex *re, struct mq_bytes pattern, uint32_t options,
    struct mq_error *e)
{
	pcre2_compile_context *const context =
	    pcre2_compile_context_create(NULL);
	PCRE2_UCHAR why[256];
	size_t offset;
	int code;

	if (context == NULL)
		return mq_fail(e, ENOMEM, "compile a regular expression");
	/* Make "." stop before a CRLF inside a body of several lines. */
	(void)pcre2_set_newline(context, PCRE2_NEWLINE_ANYCRLF);
	re->for_bytes = pcre2_compile(pattern.data, pattern.size,
	    options | PCRE2_NEVER_UTF, &code, &offset, context);
	re->for_text = pcre2_compile(pattern.data, pattern.size,
	    options | PCRE2_UTF | PCRE2_UCP, &code, &offset, context);
	pcre2_compile_context_free(context);
	if (re->for_text != NULL || re->for_bytes != NULL)
		return 0;
	(void)pcre2_get_error_message(code, why, sizeof(why));
	return mq_refuse(e, EX_USAGE, "/%.*s/: %s, at offset %zu",
	    MQ_BYTES_ARG(pattern), (const char *)why, offset);
}

int
mq_regex_parse(struct mq_regex *re, const char *spec, struct mq_error *e)
{
	const char *const end = strrchr(spec, '/');
	const pcre2_code *either;
	uint32_t options;

	if (parse_flags(spec, end + 1, &options, e) == -1 ||
	    compile(re, mq_bytes_at(spec + 1, (size_t)(end - spec - 1)),
		options, e) == -1)
		return -1;
	either = re->for_text != NULL ? re->for_text : re->for_bytes;
	if (pcre2_pattern_info(either, PCRE2_INFO_CAPTURECOUNT, &re->groups) !=
		0 ||
	    (re->match = pcre2_match_data_create(re->groups + 1, NULL)) ==
		NULL ||
	    (re->limits = pcre2_match_context_create(NULL)) == NULL)
		return mq_fail(e, ENOMEM, "compile a regular expression");
	(void)pcre2_set_match_limit(re->limits, MATCH_STEPS);
	(void)pcre2_set_heap_limit(re->limits, MATCH_BYTES / MQ_KIB);

	/* If JIT compilation fails, as when executable memory is forbidden,
	 * PCRE2 uses its interpreter. */
	(void)pcre2_jit_compile(re->for_text, PCRE2_JIT_COMPLETE);
	(void)pcre2_jit_compile(re->for_bytes, PCRE2_JIT_COMPLETE);
	re->stack = pcre2_jit_stack_create(32 * MQ_KIB, MATCH_BYTES, NULL);
	pcre2_jit_stack_assign(re->limits, NULL, re->stack);
	return 0;
}

/* The text of the first group that took part in the match, or the whole match
 * if the expression has no groups. */
static struct mq_found
captured(const struct mq_regex *re, struct mq_bytes text)
{
	const size_t *const offsets = pcre2_get_ovector_pointer(re->match);

	for (size_t i = re->groups > 0; i <= re->groups; i++) {
		const size_t start = offsets[2 * i];
		size_t end = offsets[2 * i + 1];

		if (start == PCRE2_UNSET || start > end)
			continue;
		if (start < end && end < text.size &&
		    memcmp(text.data + end - 1, "\r\n", 2) == 0)
			end--;
		return mq_found_at(text.data + start, end - start);
	}
	return mq_not_found("no group took part in the match");
}

int
mq_regex_find(struct mq_regex *re, struct mq_bytes text, struct mq_found *found,
    struct mq_error *e)
{
	const pcre2_code *const code = re->for_text != NULL &&
		mq_is_utf8(text) ?
	    re->for_text :
	    re->for_bytes;
	int rc;

	if (code == NULL) {
		*found = mq_not_found("it is not UTF-8");
		return 0;
	}
	rc = pcre2_match(code, text.data, text.size, 0, PCRE2_NO_UTF_CHECK,
	    re->match, re->limits);
	if (rc == PCRE2_ERROR_NOMEMORY)
		return mq_fail(e, ENOMEM, "match a regular expression");
	if (rc > 0)
		*found = captured(re, text);
	else if (rc == PCRE2_ERROR_NOMATCH)
		*found = mq_not_found("there is no match");
	else
		*found = mq_not_found("the expression backtracks too much");
	return 0;
}

void
mq_regex_free(struct mq_regex *re)
{
	if (re->for_text == NULL && re->for_bytes == NULL)
		return; /* avoids paging in PCRE2's code for nothing */
	pcre2_code_free(re->for_text);
	pcre2_code_free(re->for_bytes);
	pcre2_match_data_free(re->match);
	pcre2_match_context_free(re->limits);
	pcre2_jit_stack_free(re->stack);
}
