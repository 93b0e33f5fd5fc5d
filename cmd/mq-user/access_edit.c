#include <ctype.h>
#include <strings.h>

#include "access_edit.h"
#include "auth/access.h"
#include "base/ini.h"
#include "base/lines.h"
#include "base/text.h"

/* Where a user is in the text.  section and secret are absent if there is no
 * such user. */
struct place {
	const char *user;
	struct mq_bytes section; /* from the heading to the last key */
	struct mq_bytes secret;	 /* its line, or empty after the heading */

	/* The parser has passed the user's section. */
	bool past;
};

static const uint8_t *
end_of(struct mq_bytes bytes)
{
	return bytes.data + bytes.size;
}

static struct mq_bytes
between(const uint8_t *start, const uint8_t *end)
{
	return mq_bytes_at(start, (size_t)(end - start));
}

static int
locate_entry(void *arg, const struct mq_ini_entry *entry, struct mq_error *e)
{
	struct place *const place = arg;

	(void)e;
	place->past |= entry->key == NULL && place->section.data != NULL;
	if (place->past || strcmp(entry->section, place->user) != 0)
		return 0;
	if (entry->key == NULL) {
		place->section = entry->line;
		place->secret = mq_bytes_at(end_of(entry->line), 0);
	} else if (strcmp(entry->key, "secret") == 0) {
		place->secret = entry->line;
	}
	place->section = between(place->section.data, end_of(entry->line));
	return 0;
}

static int
locate(const struct mq_access_edit *edit, struct place *place,
    struct mq_error *e)
{
	*place = (struct place){ .user = edit->user };
	if (mq_name_check("user", edit->user, e) == -1)
		return -1;
	return mq_ini_parse(edit->before, edit->path, locate_entry, place, e);
}

static int
locate_existing(const struct mq_access_edit *edit, struct place *place,
    struct mq_error *e)
{
	if (locate(edit, place, e) == -1)
		return -1;
	if (place->section.data == NULL)
		return mq_refuse(e, EX_NOINPUT, "%s: no user %s", edit->path,
		    edit->user);
	return 0;
}

static int
check_parses(struct mq_bytes text, const char *path, struct mq_error *e)
{
	struct mq_access *access;

	if (mq_access_parse(&access, text, path, e) == -1)
		return -1;
	mq_access_free(access);
	return 0;
}

static int
check_result(const struct mq_access_edit *edit, struct mq_error *e)
{
	if (mq_buf_check(&edit->after, e) == -1)
		return -1;
	if (edit->after.size > MQ_INI_FILE_MAX)
		return mq_refuse(e, EX_CONFIG, "%s would be too large",
		    edit->path);
	if (check_parses(mq_buf_bytes(&edit->after), NULL, e) == 0)
		return 0;
	/* If the file was already invalid, report that, with its line.
	 * Otherwise the arguments are at fault, which is EX_USAGE. */
	if (check_parses(edit->before, edit->path, e) == 0 &&
	    e->status == EX_CONFIG)
		e->status = EX_USAGE;
	return -1;
}

/* End a line with CRLF if the file uses that, and otherwise with LF. */
static void
end_line(struct mq_access_edit *edit)
{
	const struct mq_bytes text = edit->before;

	mq_buf_printf(&edit->after, "%s",
	    memmem(text.data, text.size, "\r\n", 2) != NULL ? "\r\n" : "\n");
}

static void
copy_lines(struct mq_access_edit *edit, struct mq_bytes lines)
{
	mq_buf_add_bytes(&edit->after, lines);
	if (lines.size > 0 && end_of(lines)[-1] != '\n')
		end_line(edit);
}

static void
add_secret(struct mq_access_edit *edit)
{
	if (edit->hash != NULL) {
		mq_buf_printf(&edit->after, "secret = %s", edit->hash);
		end_line(edit);
	}
}

/* The error does not quote a bad setting, in case it is a secret. */
static int
add_setting(struct mq_access_edit *edit, const char *setting,
    struct mq_error *e)
{
	int size = 0;

	while (isalpha((unsigned char)setting[size]) || setting[size] == '-')
		size++;
	if (setting[size] != '=' || strpbrk(setting, "\r\n") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "each setting must be KEY=VALUE, on one line");
	if (strncasecmp(setting, "secret=", strlen("secret=")) == 0)
		return mq_refuse(e, EX_USAGE,
		    "a secret is generated, not given: anyone can see a command line");
	mq_buf_printf(&edit->after, "%.*s = %s", size, setting,
	    setting + size + 1);
	end_line(edit);
	return 0;
}

int
mq_access_add(struct mq_access_edit *edit, const char *const *settings,
    size_t count, struct mq_error *e)
{
	struct place place;

	if (locate(edit, &place, e) == -1)
		return -1;
	if (place.section.data != NULL)
		return mq_refuse(e, EX_DATAERR, "%s: user %s exists already",
		    edit->path, edit->user);
	copy_lines(edit, edit->before);
	if (edit->before.size > 0)
		end_line(edit);
	mq_buf_printf(&edit->after, "[%s]", edit->user);
	end_line(edit);
	add_secret(edit);
	for (size_t i = 0; i < count; i++)
		if (add_setting(edit, settings[i], e) == -1)
			return -1;
	return check_result(edit, e);
}

int
mq_access_renew(struct mq_access_edit *edit, struct mq_error *e)
{
	struct place place;

	if (locate_existing(edit, &place, e) == -1)
		return -1;
	copy_lines(edit, between(edit->before.data, place.secret.data));
	add_secret(edit);
	mq_buf_add_bytes(&edit->after,
	    between(end_of(place.secret), end_of(edit->before)));
	return check_result(edit, e);
}

/* The blank line before the section is removed too, since mq_access_add put it
 * there. */
int
mq_access_remove(struct mq_access_edit *edit, struct mq_error *e)
{
	struct mq_bytes head;
	struct place place;

	if (locate_existing(edit, &place, e) == -1)
		return -1;
	for (head = between(edit->before.data, place.section.data);
	     head.size > 0;) {
		const struct mq_bytes line = mq_lines_split_one(&head, '\n');

		if (head.size > 0 || mq_trimmed(line).size > 0)
			mq_buf_add_bytes(&edit->after, line);
	}
	mq_buf_add_bytes(&edit->after,
	    between(end_of(place.section), end_of(edit->before)));
	return check_result(edit, e);
}
