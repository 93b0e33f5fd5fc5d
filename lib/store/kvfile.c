#include "store/kvfile.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "store/reserve.h"

#define FILE_BYTES_MAX (4 * MQ_KIB)

int
mq_kvfile_read(const struct mq_dir *dir, const char *name,
    mq_kvfile_line_fn *on_line, void *arg, struct mq_error *e)
{
	int fd = mq_file_open(dir, name, O_RDONLY, e);
	char text[FILE_BYTES_MAX], *rest = text;
	ssize_t n;

	if (fd == -1)
		return e->code == ENOENT ? 0 : -1;
	n = mq_read_at(fd, text, sizeof(text) - 1, 0);
	mq_close_fd(&fd);
	if (n == -1)
		return mq_file_fail(e, dir, "read", name);
	text[n] = '\0';
	while (rest != NULL) {
		char *line = strsep(&rest, "\r\n");
		const char *const key = strsep(&line, " ");

		on_line(arg, key, line != NULL ? line : "");
	}
	return 1;
}

int
mq_kvfile_write(const struct mq_dir *dir, const char *name, const char *text,
    struct mq_error *e)
{
	/*
	 * Use the reserve if needed: a change of role may be the only way to
	 * start emptying a full store.
	 */
	if (text != NULL)
		return mq_reserve_replace(dir, name, mq_bytes_of(text), e);
	return mq_file_remove(dir, name, e) == -1 ? -1 :
						    mq_file_sync(dir, ".", e);
}
