#include "broker/consume/filter.h"

#include <stdio.h>

#include "base/checksum.h"
#include "base/text.h"

static bool
same_value(struct mq_bytes value, struct mq_bytes wanted)
{
	return value.data != NULL && mq_bytes_equal(value, wanted);
}

bool
mq_filter_is_empty(const struct mq_filter *filter)
{
	return filter->key.data == NULL && filter->tags.size == 0 &&
	    filter->headers.size == 0;
}

bool
mq_filter_passes(const struct mq_filter *filter,
    const struct mq_message *message)
{
	struct mq_decoder tags = { .rest = filter->tags };
	struct mq_bytes headers = filter->headers, name, value;
	bool tagged = filter->tags.size == 0;

	if (filter->key.data != NULL && !same_value(message->key, filter->key))
		return false;
	while (!tagged && mq_decoder_more(&tags))
		tagged = same_value(message->tag, mq_decode_string(&tags));
	while (tagged && headers.size > 0 &&
	    mq_header_next(&headers, &name, &value))
		if (!same_value(mq_header_find(message->headers, name), value))
			return false;
	return tagged;
}

bool
mq_filter_may_pass(const struct mq_filter *filter, const struct mq_entry *entry)
{
	struct mq_decoder tags = { .rest = filter->tags };

	while (mq_decoder_more(&tags)) {
		const uint64_t bits =
		    mq_tag_bits(mq_checksum(0, mq_decode_string(&tags)));

		if ((entry->tags & bits) == bits)
			return true;
	}
	return filter->tags.size == 0;
}

/* Parse one term of a filter.  A tag is one packed string, and a header is
 * two. */
static struct mq_bytes
parse_term(struct mq_decoder *d, int strings)
{
	struct mq_bytes term = d->rest;

	for (int i = 0; i < strings; i++)
		(void)mq_decode_string(d);
	term.size -= d->rest.size;
	return term;
}

static int
digest_terms(struct mq_bytes packed, int strings, uint64_t *digest,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = packed };
	struct mq_buf hashes = { 0 };
	int rc;

	while (mq_decoder_more(&d)) {
		const uint64_t hash = mq_checksum(0, parse_term(&d, strings));

		mq_buf_add(&hashes, &hash, sizeof(hash));
	}
	mq_buf_sort_unique(&hashes);
	*digest = (uint64_t)hashes.size << 32 |
	    mq_checksum(0, mq_buf_bytes(&hashes));
	rc = mq_buf_check(&hashes, e);
	mq_buf_free(&hashes);
	return rc;
}

int
mq_filter_digest(const struct mq_filter *filter,
    struct mq_filter_digest *digest, struct mq_error *e)
{
	digest->key = filter->key.data == NULL ?
	    0 :
	    UINT64_C(1) << 32 | mq_checksum(0, filter->key);
	if (digest_terms(filter->tags, 1, &digest->tags, e) == -1)
		return -1;
	return digest_terms(filter->headers, 2, &digest->headers, e);
}

const char *
mq_digest_difference(const struct mq_filter_digest *a,
    const struct mq_filter_digest *b)
{
	if (a->key != b->key)
		return "key";
	if (a->tags != b->tags)
		return "tag";
	return a->headers != b->headers ? "header" : NULL;
}

/* Comparing the common length is enough: each term starts with its own length,
 * so none is a prefix of another. */
static int
compare_terms(const void *left, const void *right)
{
	const struct mq_bytes *const a = left, *const b = right;

	return memcmp(a->data, b->data, (size_t)mq_min(a->size, b->size));
}

/* Append one packed string that holds the terms, sorted and without
 * duplicates. */
static void
add_sorted(struct mq_buf *out, struct mq_bytes packed, int strings)
{
	struct mq_decoder d = { .rest = packed };
	struct mq_buf list = { 0 }, sorted = { 0 };
	const struct mq_bytes *terms;

	while (mq_decoder_more(&d)) {
		const struct mq_bytes term = parse_term(&d, strings);

		mq_buf_add(&list, &term, sizeof(term));
	}
	mq_buf_sort(&list, sizeof(*terms), compare_terms);
	terms = MQ_BUF_ITEMS(&list, struct mq_bytes);
	for (size_t i = 0; i < MQ_BUF_COUNT(&list, *terms); i++)
		if (i == 0 || !mq_bytes_equal(terms[i], terms[i - 1]))
			mq_buf_add_bytes(&sorted, terms[i]);
	mq_buf_add_string(out, mq_buf_bytes(&sorted));
	out->failed |= list.failed || sorted.failed;
	mq_buf_free(&list);
	mq_buf_free(&sorted);
}

int
mq_filter_encode(const struct mq_filter *filter, struct mq_buf *terms,
    struct mq_error *e)
{
	struct mq_buf key = { 0 };

	mq_buf_clear(terms);
	if (mq_filter_is_empty(filter))
		return 0;
	if (filter->key.data != NULL)
		mq_buf_add_string(&key, filter->key);
	mq_buf_add_string(terms, mq_buf_bytes(&key));
	terms->failed |= key.failed;
	mq_buf_free(&key);
	add_sorted(terms, filter->tags, 1);
	add_sorted(terms, filter->headers, 2);
	return mq_buf_check(terms, e);
}

static bool
needs_quotes(struct mq_bytes word)
{
	for (size_t i = 0; i < word.size; i++)
		if (word.data[i] <= ' ' ||
		    strchr("!\"#$&'()*;<>?[\\]^`{|}~\x7f", word.data[i]) !=
			NULL)
			return true;
	return word.size == 0;
}

/* Append a word, quoted for the shell if necessary. */
static void
add_word(struct mq_buf *out, struct mq_bytes word)
{
	const char *const quote = needs_quotes(word) ? "'" : "";
	const uint8_t *inner;

	mq_buf_printf(out, "%s", quote);
	while (word.size > 0 &&
	    (inner = memchr(word.data, '\'', word.size)) != NULL) {
		const size_t size = (size_t)(inner - word.data);

		mq_buf_add_escaped(out, mq_bytes_at(word.data, size));
		mq_buf_printf(out, "'\\''");
		word = mq_bytes_at(inner + 1, word.size - size - 1);
	}
	mq_buf_add_escaped(out, word);
	mq_buf_printf(out, "%s", quote);
}

static void
add_options(const struct mq_cursor_filter *filter, struct mq_buf *out)
{
	struct mq_decoder tags = { .rest = filter->tags };
	struct mq_bytes headers = filter->headers, name, value;

	for (const char *before = "-t "; mq_decoder_more(&tags); before = ",") {
		mq_buf_printf(out, "%s", before);
		add_word(out, mq_decode_string(&tags));
	}
	if (filter->key.data != NULL) {
		mq_buf_printf(out, "%s-k ", out->size > 0 ? " " : "");
		add_word(out, filter->key);
	}
	while (headers.size > 0 && mq_header_next(&headers, &name, &value)) {
		mq_buf_printf(out, "%s-H ", out->size > 0 ? " " : "");
		add_word(out, name);
		mq_buf_add(out, "=", 1);
		add_word(out, value);
	}
}

void
mq_filter_describe(const struct mq_cursor_filter *filter, char *text,
    size_t size)
{
	struct mq_buf options = { 0 };
	bool cut;

	add_options(filter, &options);
	if ((cut = options.data != NULL && options.size >= size)) {
		options.size = size - sizeof("...");
		while (mq_is_continuation(options.data[options.size]))
			options.size--;
	}
	(void)snprintf(text, size, "%.*s%s",
	    MQ_BYTES_ARG(mq_buf_bytes(&options)),
	    cut || options.failed ? "..." : "");
	mq_buf_free(&options);
}
