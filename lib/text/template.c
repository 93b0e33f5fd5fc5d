/* A template is compiled once into parts, each a run of text or a field. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "base/timestamp.h"
#include "text/envelope.h"
#include "text/template.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum template_kind {
	TOPIC,
	QUEUE,
	OFFSET,
	ID,
	TIME,
	BODY,
	KEY,
	TAG,
	HEADERS,
	HEADER,
	EVENT_TIME,
	UNIQUE,
	SIZE,
	ATTEMPT,
	RECEIPT,
	TEXT
};

static const char *const field_names[TEXT] = {
	[TOPIC] = "topic",
	[QUEUE] = "queue",
	[OFFSET] = "offset",
	[ID] = "id",
	[TIME] = "time",
	[BODY] = "body",
	[KEY] = "key",
	[TAG] = "tag",
	[HEADERS] = "headers",
	[HEADER] = "header",
	[EVENT_TIME] = "event_time",
	[UNIQUE] = "unique",
	[SIZE] = "size",
	[ATTEMPT] = "attempt",
	[RECEIPT] = "receipt",
};

struct part {
	enum template_kind kind;
	struct mq_bytes text; /* the text of TEXT, or the name of a HEADER */
};

struct mq_template {
	struct mq_buf parts; /* of struct part */
	size_t fields;	     /* how many of the parts are not text */
	char source[];	     /* a copy, which the parts point into */
};

/* The field with this name, in any case; TEXT if there is none. */
static enum template_kind
kind_of(const char *name, size_t size)
{
	enum template_kind kind = TOPIC;

	while (kind < TEXT &&
	    (strlen(field_names[kind]) != size ||
		strncasecmp(name, field_names[kind], size) != 0))
		kind++;
	return kind;
}

static void
suffix_fields(struct mq_error *e)
{
	mq_error_suffix(e, "; write \\{ for a brace, or one of");
	for (enum template_kind kind = TOPIC; kind < TEXT; kind++)
		mq_error_suffix(e, " {%s%s}", field_names[kind],
		    kind == HEADER ? ".NAME" : "");
}

/* The parse_ functions fill in *part from the start of s.  They return the
 * number of bytes used, or 0 with *e set. */
static size_t
parse_escape(const char *s, struct part *part, struct mq_error *e)
{
	static const char written[] = "ntr0\\{}$%", meant[] = "\n\t\r\0\\{}$%";
	const char *const found = memchr(written, s[1], sizeof(written) - 1);

	if (found == NULL) {
		mq_error_set(e, EX_USAGE, 0,
		    "bad template: unknown escape '%.2s'; use \\n \\t \\r \\0 \\\\ \\{ \\} \\$ or \\%%",
		    s);
		return 0;
	}
	*part = (struct part){ TEXT, mq_bytes_at(&meant[found - written], 1) };
	return 2;
}

/* Does a field's name follow, as in {.body} or { body }? */
static bool
is_padded_field(const char *s)
{
	const char *const name = s + strspn(s, " .$");
	const size_t size = strspn(name, LETTERS "_");

	return name != s && kind_of(name, size) != TEXT &&
	    name[size + strspn(name + size, " ")] == '}';
}

/* A brace is plain text unless it looks like an attempt at a field.  That lets
 * a template contain JSON without escapes, and still catches typos such as
 * "{ofset}" and "{offset". */
static size_t
parse_brace(const char *s, struct part *part, struct mq_error *e)
{
	const char *const name = s + 1;
	const size_t name_size = strspn(name, LETTERS) == 0 ?
	    0 :
	    strspn(name, LETTERS "0123456789_-");
	const bool dotted = name_size > 0 && name[name_size] == '.';
	const size_t size = dotted ? strcspn(name, "{}") : name_size;
	const bool closed = size > 0 && name[size] == '}';
	const enum template_kind kind = kind_of(name, name_size);

	if (is_padded_field(name)) {
		mq_error_set(e, EX_USAGE, 0,
		    "bad template: a field is its name alone in braces, as in {body}");
		return 0;
	}
	if (!closed &&
	    (kind == TEXT ||
		strncmp(name, field_names[kind], name_size) != 0)) {
		*part = (struct part){ TEXT, mq_bytes_at(s, 1) };
		return 1;
	}
	if (!closed) {
		mq_error_set(e, EX_USAGE, 0,
		    "bad template: '{%s' has no closing brace; write \\{ for a brace that opens no field",
		    field_names[kind]);
		return 0;
	}
	if (kind == TEXT || (kind == HEADER ? size <= name_size + 1 : dotted)) {
		mq_error_set(e, EX_USAGE, 0,
		    "bad template: unknown field {%.*s}",
		    size < 80 ? (int)size : 80, name);
		suffix_fields(e);
		return 0;
	}
	*part = (struct part){ .kind = kind };
	if (kind == HEADER)
		part->text = mq_bytes_at(name + name_size + 1,
		    size - name_size - 1);
	return size + 2;
}

static size_t
parse_part(const char *s, struct part *part, struct mq_error *e)
{
	if (*s == '\\')
		return parse_escape(s, part, e);
	if (*s == '{')
		return parse_brace(s, part, e);
	*part = (struct part){ TEXT, mq_bytes_at(s, strcspn(s, "\\{")) };
	return part->text.size;
}

/* Is the field at s written as ${body}, %{body} or {{body}}? */
static bool
is_decorated(const char *source, const char *s, size_t size)
{
	if (s == source || (s - source >= 2 && s[-2] == '\\'))
		return false;
	return s[-1] == '$' || s[-1] == '%' || (s[-1] == '{' && s[size] == '}');
}

/* Does the source have an unescaped sigil, followed by one of the set? */
static bool
has_placeholder(const char *source, char sigil, const char *set)
{
	for (const char *s = source; s[0] != '\0' && s[1] != '\0'; s++)
		if (s[0] == '\\')
			s++;
		else if (s[0] == sigil && strchr(set, s[1]) != NULL)
			return true;
	return false;
}

/* The last byte of the template, or -1 if the template is empty or ends with a
 * field. */
static int
last_byte(const struct mq_template *t)
{
	const size_t count = MQ_BUF_COUNT(&t->parts, struct part);
	const struct part *last;

	if (count == 0)
		return -1;
	last = &MQ_BUF_ITEMS(&t->parts, struct part)[count - 1];
	return last->kind == TEXT ? last->text.data[last->text.size - 1] : -1;
}

static bool
has_field(const struct mq_template *t, enum template_kind kind)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&t->parts, struct part); i++)
		if (MQ_BUF_ITEMS(&t->parts, struct part)[i].kind == kind)
			return true;
	return false;
}

/* Is this template, which has no field, meant for counting messages, as '\n'
 * and 'x' are?  One with another tool's placeholders, or a bare word such as
 * "json", is a mistake. */
static bool
is_counter(const struct mq_template *t)
{
	const char *const name = t->source + (t->source[0] == '.');

	if (has_placeholder(t->source, '%', LETTERS "0123456789({-.") ||
	    has_placeholder(t->source, '$', LETTERS "0123456789({_") ||
	    has_placeholder(t->source, '{', "0123456789{}.") ||
	    kind_of(name, strspn(name, LETTERS "_")) != TEXT)
		return false;
	return strlen(t->source) <= 1 || strpbrk(t->source, "\\\n") != NULL ||
	    strpbrk(t->source, LETTERS) == NULL;
}

/* Refuse what is written in another tool's syntax. */
static int
check_syntax(const struct mq_template *t, size_t decorated, struct mq_error *e)
{
	if (t->fields == 0 && !is_counter(t))
		return mq_refuse(e, EX_USAGE,
		    "bad template: '%.80s' has no field, as '{key} {body}\\n' "
		    "has; -j prints JSON, and -f follows",
		    t->source);
	/* If even one field is plain, the $, % or { before the others is taken
	 * to be deliberate. */
	if (t->fields > 0 && decorated == t->fields)
		return mq_refuse(e, EX_USAGE,
		    "bad template: a field is written as {body}; to print a $, "
		    "%% or { before one, put a backslash before that");
	return 0;
}

struct mq_template *
mq_template_compile(const char *source, struct mq_error *e)
{
	const size_t source_size = strlen(source) + 1;
	struct mq_template *const t = calloc(1, sizeof(*t) + source_size);
	size_t decorated = 0;

	if (t == NULL) {
		mq_error_set_errno(e, ENOMEM, "compile the template");
		return NULL;
	}
	memcpy(t->source, source, source_size);
	for (const char *s = t->source; *s != '\0';) {
		struct part part;
		const size_t used = parse_part(s, &part, e);

		if (used == 0)
			goto fail;
		mq_buf_add(&t->parts, &part, sizeof(part));
		if (part.kind != TEXT) {
			t->fields++;
			decorated += is_decorated(t->source, s, used);
		}
		s += used;
	}
	if (mq_buf_check(&t->parts, e) == 0 &&
	    check_syntax(t, decorated, e) == 0)
		return t;
fail:
	mq_template_free(t);
	return NULL;
}

void
mq_template_free(struct mq_template *t)
{
	if (t != NULL)
		mq_buf_free(&t->parts);
	free(t);
}

/* Print a number at the end of scratch.  This runs for every message, and
 * printf takes several times as long. */
static struct mq_bytes
text_of_number(uint64_t number, char scratch[MQ_TIME_TEXT_SIZE])
{
	size_t at = MQ_TIME_TEXT_SIZE;

	do
		scratch[--at] = (char)('0' + number % 10);
	while ((number /= 10) > 0);
	return mq_bytes_at(scratch + at, MQ_TIME_TEXT_SIZE - at);
}

/* The text that a part prints, which may be built in scratch.  Absent for
 * HEADERS, which the caller prints. */
static struct mq_bytes
text_of(const struct part *part, const struct mq_message *m,
    char scratch[MQ_TIME_TEXT_SIZE])
{
	_Static_assert(MQ_ID_TEXT_SIZE <= MQ_TIME_TEXT_SIZE, "an id must fit");
	switch (part->kind) {
	case TEXT:
		return part->text;
	case TOPIC:
		return mq_bytes_of(m->topic);
	case QUEUE:
		return text_of_number(m->queue, scratch);
	case OFFSET:
		return text_of_number(m->offset, scratch);
	case SIZE:
		return text_of_number(m->body.size, scratch);
	case ID:
		mq_id_format(&m->id, scratch);
		return mq_bytes_of(scratch);
	case TIME:
		return mq_bytes_at(scratch,
		    mq_time_format(m->time_us, scratch));
	case EVENT_TIME:
		if (!m->has_event_time)
			break;
		return mq_bytes_at(scratch,
		    mq_time_format(m->event_time_us, scratch));
	case ATTEMPT:
		if (m->attempt == 0)
			break;
		return text_of_number(m->attempt, scratch);
	case RECEIPT:
		return mq_bytes_of(m->receipt);
	case BODY:
		return m->body;
	case KEY:
		return m->key;
	case TAG:
		return m->tag;
	case UNIQUE:
		return m->unique;
	case HEADER:
		return mq_header_find(m->headers, part->text);
	case HEADERS:
		break;
	}
	return mq_bytes_of(NULL);
}

int
mq_template_format(const struct mq_template *t, const struct mq_message *m,
    size_t *resume, struct mq_buf *out, struct mq_error *e)
{
	const struct part *const parts = MQ_BUF_ITEMS(&t->parts, struct part);
	const size_t start = out->size;
	char scratch[MQ_TIME_TEXT_SIZE];
	int rc = 0;

	for (size_t i = resume == NULL ? 0 : *resume;
	     rc == 0 && i < MQ_BUF_COUNT(&t->parts, struct part); i++) {
		if (resume != NULL && parts[i].kind == BODY) {
			*resume = i + 1;
			rc = 1;
		} else if (parts[i].kind != HEADERS)
			mq_buf_add_bytes(out, text_of(&parts[i], m, scratch));
		else if (m->headers.size > 0 &&
		    mq_envelope_format_headers(m->headers, out, e) == -1)
			goto fail;
	}
	if (mq_buf_check(out, e) == 0)
		return rc;
fail:
	out->size = start;
	return -1;
}

int
mq_template_separator(const struct mq_template *t)
{
	const int last = last_byte(t);

	return (last == '\n' || last == '\0') && has_field(t, BODY) ? last : -1;
}

bool
mq_template_shows_receipt(const struct mq_template *t)
{
	return has_field(t, RECEIPT);
}

int
mq_template_check_commit(const struct mq_template *t, struct mq_error *e)
{
	if (t->fields == 0)
		return mq_refuse(e, EX_USAGE,
		    "--format: the template has no field such as {body}, so "
		    "the group would pass its messages unseen; add one, or "
		    "count them with --peek");
	if (!has_field(t, BODY) && has_placeholder(t->source, '%', "s"))
		return mq_refuse(e, EX_USAGE,
		    "--format: %%s is not replaced, so the group would pass its "
		    "messages unseen; write {body}, or \\%%s for that text");
	return 0;
}
