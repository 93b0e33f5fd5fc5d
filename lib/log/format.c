#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/io.h"
#include "log/create.h"
#include "log/format.h"

#define VERSION_LINE "mq store 1\n"
#define VERSION_PREFIX "mq store "
#define DRAFT_PREFIX ".format."

/* Returns 1 if the directory holds nothing that could be someone's data. */
static int
is_empty_dir(const struct mq_dir *dir, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_dir_list(dir, ".", &names, e) == -1 ? -1 : 1;

	while (rc == 1 && (name = mq_names_next(&names, name)) != NULL)
		if (strcmp(name, "lost+found") != 0 &&
		    strncmp(name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) != 0)
			rc = 0;
	mq_buf_free(&names);
	return rc;
}

int
mq_format_write(int fd, const struct mq_id *store_id)
{
	char hex[MQ_ID_TEXT_SIZE], text[64];

	mq_id_format(store_id, hex);
	(void)snprintf(text, sizeof(text), VERSION_LINE "id %s\n", hex);
	return mq_write_at(fd, mq_bytes_of(text), 0) == -1 ? -1 : fsync(fd);
}

/*
 * Create the format file with a new id.  If several processes race, the first
 * rename wins and all of them succeed.
 */
static int
write_format(const struct mq_dir *dir, struct mq_error *e)
{
	char hex[MQ_ID_TEXT_SIZE], draft[64];
	struct mq_id id;
	int fd, rc = 0;

	arc4random_buf(&id, sizeof(id));
	mq_id_format(&id, hex);
	(void)snprintf(draft, sizeof(draft), DRAFT_PREFIX "%s", hex);
	if ((fd = mq_file_open(dir, draft, O_WRONLY | O_CREAT, e)) == -1)
		return -1;
	if (mq_format_write(fd, &id) == -1 ||
	    mq_rename_exclusive(dir->fd, draft, "format") == -1) {
		if (errno != EEXIST)
			rc = mq_file_fail(e, dir, "create", "format");
		(void)unlinkat(dir->fd, draft, 0);
	}
	mq_close_fd(&fd);
	return rc == 0 ? mq_file_sync(dir, ".", e) : rc;
}

static int
open_format(struct mq_format *format, const struct mq_dir *dir,
    struct mq_error *e)
{
	format->fd = mq_file_open(dir, "format", O_RDWR, e);
	format->writable = format->fd != -1;
	if (format->fd == -1 && e->status == EX_NOPERM)
		format->fd = mq_file_open(dir, "format", O_RDONLY, e);
	return format->fd == -1 ? -1 : 0;
}

int
mq_format_read(struct mq_format *format, const struct mq_dir *dir,
    struct mq_error *e)
{
	static const char start[] = VERSION_LINE "id ";
	char text[128] = { 0 };

	if (mq_read_at(format->fd, text, sizeof(text) - 1, 0) == -1)
		return mq_file_fail(e, dir, "read", "format");
	if (strncmp(text, start, strlen(start)) == 0 &&
	    mq_id_parse(text + strlen(start), &format->store_id))
		return 0;
	if (strncmp(text, VERSION_PREFIX, strlen(VERSION_PREFIX)) == 0 &&
	    strncmp(text, VERSION_LINE, strlen(VERSION_LINE)) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "open store %s: its format is \"%.*s\", which this mq does "
		    "not know; upgrade mq",
		    dir->path, (int)strcspn(text, "\n"), text);
	return mq_refuse(e, EX_IOERR,
	    "open store %s: the file \"format\" is damaged or not mq's; see "
	    "mq-store(5)",
	    dir->path);
}

int
mq_format_open(struct mq_format *format, const struct mq_dir *dir, bool create,
    struct mq_error *e)
{
	int empty;

	if (open_format(format, dir, e) == 0)
		return mq_format_read(format, dir, e);
	if (e->code != ENOENT || (empty = is_empty_dir(dir, e)) == -1)
		return -1;
	if (empty && create && write_format(dir, e) == -1)
		return -1;
	/* Try again: another process may have created the store meanwhile. */
	if (open_format(format, dir, e) == 0)
		return mq_format_read(format, dir, e);
	if (e->code != ENOENT)
		return -1;
	if (empty)
		mq_error_set(e, EX_NOINPUT, ENOENT,
		    "open store %s: nothing has been stored there yet",
		    dir->path);
	else
		mq_error_set(e, EX_NOINPUT, 0,
		    "open store %s: not a store, and it holds other files; "
		    "name a new or an empty directory",
		    dir->path);
	return -1;
}
