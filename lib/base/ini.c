#include <ctype.h>
#include <errno.h>
#include <strings.h>
#include <unistd.h>

#include "base/ini.h"
#include "base/lines.h"
#include "base/text.h"

#define KEY_SIZE 32 /* longer than any known key */

struct ini_parser {
	struct mq_bytes line;
	char section[MQ_INI_LINE_MAX];
	mq_ini_fn *fn;
	void *arg;
	struct mq_error *e;
};

int
mq_ini_read(int fd, const char *path, struct mq_buf *text, struct mq_error *e)
{
	while (text->size <= MQ_INI_FILE_MAX) {
		uint8_t *const room = mq_buf_room(text, MQ_INI_LINE_MAX);
		ssize_t n;

		if (room == NULL)
			return mq_fail(e, ENOMEM, "read %s", path);
		if ((n = read(fd, room, MQ_INI_LINE_MAX)) == 0)
			return 0;
		if (n > 0)
			text->size += (size_t)n;
		else if (errno != EINTR)
			return mq_fail(e, errno, "read %s", path);
	}
	return mq_refuse(e, EX_CONFIG, "%s: larger than %d MiB", path,
	    (int)(MQ_INI_FILE_MAX / MQ_MIB));
}

/* Does the line seem to end in a comment?  "a ;b" could mean the value "a" or
 * the value "a ;b".  A wrong guess could do harm, so the line is refused. */
static bool
has_comment(struct mq_bytes line)
{
	for (size_t i = 1; i < line.size; i++)
		if ((line.data[i] == ';' || line.data[i] == '#') &&
		    isblank(line.data[i - 1]))
			return true;
	return false;
}

static int
parse_heading(struct ini_parser *p, struct mq_bytes line)
{
	const struct mq_ini_entry entry = { p->section, NULL, NULL, p->line };
	struct mq_bytes name;

	if (line.data[line.size - 1] != ']')
		return mq_refuse(p->e, EX_CONFIG,
		    "a heading is [NAME], alone on its line");
	name = mq_trimmed(mq_bytes_at(line.data + 1, line.size - 2));
	if (name.size == 0)
		return mq_refuse(p->e, EX_CONFIG, "the heading is empty");
	*(char *)mempcpy(p->section, name.data, name.size) = '\0';
	return p->fn(p->arg, &entry, p->e);
}

static bool
is_quoted(const char *value)
{
	return (value[0] == '"' || value[0] == '\'') &&
	    value[strlen(value) - 1] == value[0];
}

/* The first '=' or ':' ends the key, so a value may contain either. */
static int
parse_key(struct ini_parser *p, struct mq_bytes line)
{
	char text[MQ_INI_LINE_MAX], lower[KEY_SIZE] = "";
	struct mq_ini_entry entry = { p->section, lower, NULL, p->line };
	const char *separator;
	size_t size;

	*(char *)mempcpy(text, line.data, line.size) = '\0';
	if ((separator = strpbrk(text, "=:")) == NULL)
		return mq_refuse(p->e, EX_CONFIG,
		    "expected [NAME] or KEY = VALUE");
	size = (size_t)(separator - text);
	while (size > 0 && isspace(line.data[size - 1]))
		size--;
	for (size_t i = 0; i < mq_min(size, KEY_SIZE - 1); i++)
		lower[i] = (char)tolower(line.data[i]);
	entry.value = separator + 1;
	while (isspace((unsigned char)*entry.value))
		entry.value++;
	if (is_quoted(entry.value))
		return mq_refuse(p->e, EX_CONFIG,
		    "write the value without quotes");
	return p->fn(p->arg, &entry, p->e);
}

static int
parse_line(struct ini_parser *p)
{
	const struct mq_bytes line = mq_trimmed(p->line);

	if (memchr(line.data, '\0', line.size) != NULL)
		return mq_refuse(p->e, EX_CONFIG,
		    "a NUL byte; save the file as UTF-8");
	if (memchr(line.data, '\r', line.size) != NULL)
		return mq_refuse(p->e, EX_CONFIG,
		    "a CR within the line; end lines with LF or CRLF");
	if (line.size == 0 || line.data[0] == '#' || line.data[0] == ';')
		return 0;
	if (line.size >= MQ_INI_LINE_MAX)
		return mq_refuse(p->e, EX_CONFIG,
		    "the line is longer than %d bytes", MQ_INI_LINE_MAX - 1);
	if (has_comment(line))
		return mq_refuse(p->e, EX_CONFIG,
		    "'#' or ';' after a blank; give a comment a line of its own");
	return line.data[0] == '[' ? parse_heading(p, line) :
				     parse_key(p, line);
}

int
mq_ini_parse(struct mq_bytes text, const char *path, mq_ini_fn *fn, void *arg,
    struct mq_error *e)
{
	struct ini_parser p = { .fn = fn, .arg = arg, .e = e };

	for (int number = 1; text.size > 0; number++) {
		p.line = mq_lines_split_one(&text, '\n');
		if (parse_line(&p) == 0)
			continue;
		if (e->code != ENOMEM)
			e->status = EX_CONFIG;
		if (path != NULL)
			mq_error_prefix(e, "%s:%d", path, number);
		return -1;
	}
	return 0;
}

int
mq_ini_flag(const struct mq_ini_entry *entry, bool *flag, struct mq_error *e)
{
	static const char *const words[] = { "no", "yes", "false", "true",
		"off", "on", "0", "1" };

	for (size_t i = 0; i < MQ_COUNT(words); i++)
		if (strcasecmp(entry->value, words[i]) == 0) {
			*flag = i % 2 == 1;
			return 0;
		}
	return mq_refuse(e, EX_CONFIG, "%s must be yes or no", entry->key);
}
