#include "server/store_privacy.h"

#include <sys/stat.h>

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <string.h>

#include "base/buf.h"

/* Many systems give each user a group of the same name, with no other member.
 */
static bool
has_private_group(const struct stat *st)
{
	const struct passwd *const owner = getpwuid(st->st_uid);
	const struct group *const group = getgrgid(st->st_gid);

	if (owner == NULL || group == NULL || owner->pw_gid != st->st_gid ||
	    strcmp(owner->pw_name, group->gr_name) != 0)
		return false;
	for (char *const *member = group->gr_mem; *member != NULL; member++)
		if (strcmp(*member, owner->pw_name) != 0)
			return false;
	return true;
}

/* A umask such as 027 lets a group read by accident.  A group that may write,
 * or that the set-group-ID bit names, shares the store on purpose. */
static bool
leaks_to_group(const struct stat *st)
{
	return (st->st_mode & S_IRWXG) != 0 &&
	    (st->st_mode & (S_IWGRP | S_ISGID)) == 0 && !has_private_group(st);
}

/* Append the path, quoted as one word for the shell, and a NUL. */
static void
add_quoted(struct mq_buf *word, const char *path)
{
	static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
				    "abcdefghijklmnopqrstuvwxyz0123456789/._+-";
	const char *const quote = path[strspn(path, plain)] == '\0' ? "" : "'";

	mq_buf_printf(word, "%s%s", quote, path[0] == '-' ? "./" : "");
	for (; *path != '\0'; path++)
		if (*path == '\'')
			mq_buf_printf(word, "'\\''");
		else
			mq_buf_add(word, path, 1);
	mq_buf_add(word, quote, strlen(quote) + 1);
}

/* Search permission on the directory is enough to read the store, since the
 * names of its files are known. */
int
mq_store_privacy_check(const char *directory, struct mq_error *e)
{
	struct mq_buf word = { 0 };
	struct stat st;
	bool to_all;

	if (stat(directory, &st) == -1)
		return errno == ENOENT ?
		    0 :
		    mq_fail(e, errno, "open store %s", directory);
	to_all = (st.st_mode & S_IRWXO) != 0;
	if (!S_ISDIR(st.st_mode) || (!to_all && !leaks_to_group(&st)))
		return 0;
	add_quoted(&word, directory);
	if (mq_buf_check(&word, e) == 0)
		mq_error_set(e, EX_CONFIG, 0,
		    "%s can read the store whatever --access says; run: chmod %s %s",
		    to_all ? "other users" : "other users in its group",
		    (st.st_mode & S_ISGID) != 0 ? "o-rwx" : "700",
		    (const char *)word.data);
	mq_buf_free(&word);
	return -1;
}
