/* There are two kinds of mistake.  A path that starts like an address, or with
 * a ~, a blank or a quote, is refused even if it exists, so that its meaning
 * does not depend on the working directory.  Other suspicious paths are
 * accepted once the user has created the file. */
#include "base/path_check.h"

#include <sys/stat.h>

#include <arpa/inet.h>

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/bytes.h"

#define DIGITS "0123456789"

/* The most bytes of a path to quote in an error, leaving room for the
 * advice. */
#define SHOWN_MAX 255

/* Stray characters that come from pasting text or from reading a file of
 * environment variables.  The last two blanks are a no-break space and a byte
 * order mark. */
static const char *const blanks[] = { " ", "\t", "\r", "\n", "\xc2\xa0",
	"\xef\xbb\xbf", NULL };
static const char *const quotes[] = { "\"", "'", "`", "\xe2\x80\x98",
	"\xe2\x80\x99", "\xe2\x80\x9c", "\xe2\x80\x9d", NULL };

static const char *const schemes[] = { "tcp", "tls", "ssh", "cluster", NULL };
static const char *const socket_suffixes[] = { ".sock", ".socket", NULL };

/* prefix_size and suffix_size return the length of the first of the strings
 * that starts or ends the text, or 0 if none does. */
static size_t
prefix_size(const char *text, const char *const *strings)
{
	for (; *strings != NULL; strings++)
		if (strncasecmp(text, *strings, strlen(*strings)) == 0)
			return strlen(*strings);
	return 0;
}

static size_t
suffix_size(struct mq_bytes text, const char *const *strings)
{
	for (; *strings != NULL; strings++) {
		const size_t size = strlen(*strings);

		if (text.size >= size &&
		    memcmp(text.data + text.size - size, *strings, size) == 0)
			return size;
	}
	return 0;
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool
has_early_colon(const char *path)
{
	return path[strcspn(path, ":/")] == ':';
}

/* Does the path look like USER:PASSWORD@HOST, with or without a scheme? */
static bool
may_hold_password(const char *path)
{
	const char *const scheme_end = strstr(path, "://");
	const char *const at = strrchr(path, '@');
	const char *colon = strchr(path, ':');

	if (colon != NULL && colon == scheme_end)
		colon = strchr(colon + 1, ':');
	return colon != NULL && at != NULL && colon < at;
}

/* Copy the path without the blanks and quotes around it. */
static void
strip_blanks_and_quotes(const char *path, char bare[SHOWN_MAX + 1])
{
	struct mq_bytes rest;
	size_t size;

	while ((size = prefix_size(path, blanks) + prefix_size(path, quotes)) >
	    0)
		path += size;
	rest = mq_bytes_of(path);
	while ((size = suffix_size(rest, blanks) + suffix_size(rest, quotes)) >
	    0)
		rest.size -= size;
	(void)snprintf(bare, SHOWN_MAX + 1, "%.*s", MQ_BYTES_ARG(rest));
}

/* Suggest a URL for [USER@]HOST:PORT, for a list of such addresses, or for
 * scp's [USER@]HOST:DIR. */
static void
suggest_url(const char *name, struct mq_error *e)
{
	const char *const bracket = strchr(name, ']');
	const char *const colon = strchr(bracket != NULL ? bracket : name, ':');
	const char *rest, *at;
	size_t port;
	int host;

	if (colon == NULL || strpbrk(name, " \\") != NULL)
		return;
	host = (int)(colon - name);
	rest = colon + 1;
	port = strspn(rest, DIGITS);
	at = memrchr(name, '@', (size_t)host);
	if (port > 0 && rest[port] == ',')
		mq_error_suffix(e, "; did you mean cluster://%s", name);
	else if (port > 0 && rest[port + (rest[port] == '/')] == '\0')
		mq_error_suffix(e, "; did you mean tcp://%s%s",
		    host == 0 ? "127.0.0.1" : "", at != NULL ? at + 1 : name);
	else if (port > 0 && rest[port] == '/')
		mq_error_suffix(e, "; did you mean ssh://%s", name);
	else if (host > 0 && rest[0] != '\0')
		mq_error_suffix(e, "; did you mean ssh://%.*s%s%s", host, name,
		    rest[0] == '/'     ? "" :
			rest[0] == '~' ? "/" :
					 "/~/",
		    rest);
	else if (host > 0)
		mq_error_suffix(e, "; did you mean ssh://%.*s/DIR", host, name);
}

/* Add "did you mean ..." to the error, if there is a good guess. */
static void
suggest(const char *path, bool is_store, struct mq_error *e)
{
	const char *const home = getenv("HOME");
	char name[SHOWN_MAX + 1];
	const char *rest;
	size_t size;

	strip_blanks_and_quotes(path, name);
	if (home != NULL && home[0] == '/' &&
	    (size = prefix_size(name,
		 (const char *const[]){
		     "~", "$HOME", "${HOME}", "%h", NULL })) > 0 &&
	    (name[size] == '/' || name[size] == '\0')) {
		mq_error_suffix(e, "; did you mean %.*s%s", SHOWN_MAX, home,
		    name + size);
	} else if ((size = prefix_size(name, schemes)) > 0 &&
	    (name[size] == ':' || starts_with(name + size, "//"))) {
		rest = name + size + strspn(name + size, ":/");
		mq_error_suffix(e, "; did you mean %.*s://%s", (int)size, name,
		    rest);
	} else if (starts_with(name, "file:/")) {
		rest = name + strlen("file:");
		mq_error_suffix(e, "; did you mean /%s",
		    rest + strspn(rest, "/"));
	} else if (has_early_colon(name) && is_store &&
	    strstr(name, "://") == NULL && !starts_with(name, "unix:") &&
	    !starts_with(name, "exec:")) {
		suggest_url(name, e);
	} else if (name[0] != '\0' && strcmp(name, path) != 0 &&
	    strlen(path) <= SHOWN_MAX) {
		mq_error_suffix(e, "; did you mean %s", name);
	}
}

/* Describes what is wrong with the start of the path, or returns NULL.  These
 * mistakes are refused even if the path exists. */
static const char *
mistake_at_start(const char *path)
{
	if (prefix_size(path, blanks) > 0)
		return "starts with a blank";
	if (prefix_size(path, quotes) > 0)
		return "starts with a quote";
	if (path[0] == '~')
		return "starts with a ~ that no shell has expanded";
	return NULL;
}

/* Describes what is wrong with one component of a path, or returns NULL.
 * Trailing blanks count only in the last component.  A CR counts in any,
 * because the start of the path may have come from a variable. */
static const char *
mistake_in_part(struct mq_bytes part, bool is_last, bool is_literal)
{
	const char *const text = (const char *)part.data;

	if (part.size > 0 && text[part.size - 1] == '\r')
		return "has a CR, as from a file with CRLF line ends";
	if (is_last && suffix_size(part, blanks) > 0)
		return "ends with a blank";
	if (is_literal)
		return NULL;
	if (part.size > 0 && text[0] == '~')
		return "has a ~ that no shell has expanded";
	if (starts_with(text + part.size - (part.size > 0), "://"))
		return "has a URL within it";
	if (memmem(text, part.size, " #", 2) != NULL)
		return "has a comment after it";
	for (size_t i = 0; i + 1 < part.size; i++)
		if (text[i] == '$' &&
		    (isalpha((uint8_t)text[i + 1]) || text[i + 1] == '{' ||
			text[i + 1] == '_'))
			return "has a $variable that no shell has expanded";
	return NULL;
}

static bool
exists(const char *path, size_t size)
{
	char prefix[PATH_MAX];
	struct stat st;

	(void)snprintf(prefix, sizeof(prefix), "%.*s", (int)size, path);
	return lstat(prefix, &st) == 0;
}

/* Describes what is wrong with a component that does not exist yet, or returns
 * NULL. */
static const char *
mistake_in_new_parts(const char *path)
{
	const bool is_literal = starts_with(path, "./");

	if ((path[0] == '-' || path[0] == '=' || path[0] == '\\' ||
		(path[0] == '%' && isalpha((uint8_t)path[1]))) &&
	    !exists(path, strcspn(path, "/")))
		return path[0] == '-' ? "looks like an option" :
					"does not start as a path does";
	for (const char *part = path, *end;; part = end + 1) {
		const char *mistake;

		end = strchrnul(part, '/');
		mistake =
		    mistake_in_part(mq_bytes_at(part, (size_t)(end - part)),
			*end == '\0', is_literal);
		if (mistake != NULL && !exists(path, (size_t)(end - path)))
			return mistake;
		if (*end == '\0')
			return NULL;
	}
}

/* True only for "localhost" and IPv4 addresses.  A name such as db1 could as
 * well be a directory. */
static bool
is_host(const char *name)
{
	struct in_addr unused;

	return strcasecmp(name, "localhost") == 0 ||
	    (strchr(name, '.') != NULL &&
		inet_pton(AF_INET, name, &unused) == 1);
}

static int
refuse_path(const char *path, bool is_store, const char *mistake,
    struct mq_error *e)
{
	const char *const kind = is_store ? "store" : "socket";

	if (may_hold_password(path))
		return mq_refuse(e, EX_USAGE,
		    "the name of the %s %s; a password belongs in the file named by $MQ_CREDENTIALS",
		    kind, mistake);
	mq_error_set(e, EX_USAGE, 0, "%s \"%.*s\" %s", kind, SHOWN_MAX, path,
	    mistake);
	suggest(path, is_store, e);
	if (path[0] == '/' || starts_with(path, "./") ||
	    suffix_size(mq_bytes_of(path), blanks) > 0) {
		if (is_store)
			mq_error_suffix(e,
			    "; to use that very name, create the directory first");
	} else {
		mq_error_suffix(e, "; for %s of that name, write ./%.*s",
		    !is_store			   ? "a socket" :
			exists(path, strlen(path)) ? "the existing directory" :
						     "a directory",
		    SHOWN_MAX, path);
	}
	return -1;
}

int
mq_store_path_check(const char *path, struct mq_error *e)
{
	const size_t size = strlen(path), scheme = prefix_size(path, schemes);
	const char *mistake = mistake_at_start(path);

	if (mistake == NULL && has_early_colon(path))
		mistake = "is neither a URL nor clearly a directory";
	if (mistake == NULL && scheme > 0 && starts_with(path + scheme, "//"))
		mistake = "lacks the colon of a URL";
	if (mistake != NULL || (mistake = mistake_in_new_parts(path)) != NULL)
		return refuse_path(path, true, mistake, e);
	if (is_host(path) && !exists(path, size))
		return mq_refuse(e, EX_USAGE,
		    "store \"%s\" looks like a host; did you mean tcp://%s:PORT; for a directory of that name, write ./%s",
		    path, path, path);
	if (suffix_size(mq_bytes_of(path), socket_suffixes) > 0 &&
	    !exists(path, size))
		return mq_refuse(e, EX_USAGE,
		    "store \"%.*s\" looks like a socket; did you mean unix:%.*s; to use that very name, create the directory first",
		    SHOWN_MAX, path, SHOWN_MAX, path);
	return 0;
}

int
mq_socket_path_check(const char *path, struct mq_error *e)
{
	const char *const slash = strrchr(path, '/');
	const char *const next = strpbrk(slash != NULL ? slash : path, ", ");
	const char *mistake = mistake_at_start(path);

	if (mistake != NULL || (mistake = mistake_in_new_parts(path)) != NULL)
		return refuse_path(path, false, mistake, e);
	if (path[0] == '@')
		return refuse_path(path, false,
		    "is in the abstract namespace, which has no permissions",
		    e);
	if (next != NULL && strchr(next, ':') != NULL)
		return mq_refuse(e, EX_USAGE,
		    "the path of a socket is followed by another address");
	if (starts_with(path, "//") && slash == path + 1)
		return mq_refuse(e, EX_USAGE,
		    "two slashes start the socket's path; write unix:%.*s or unix:/%.*s",
		    SHOWN_MAX, slash + 1, SHOWN_MAX, slash + 1);
	return 0;
}
