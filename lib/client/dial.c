/* TLS runs in a subprocess, mq-tls, because linking the TLS library would slow
 * the start of every filter. */
#include "client/dial.h"

#include <ctype.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/io.h"
#include "base/path_check.h"
#include "client/subprocess.h"
#include "wire/connect.h"

/* What follows the "://" of any scheme; or NULL. */
static const char *
after_any_scheme(const char *url)
{
	const char *const mark = strstr(url, "://");

	if (mark == NULL || !isalpha((uint8_t)url[0]) ||
	    !mq_is_plain_word(mq_bytes_at(url, (size_t)(mark - url)), "+-."))
		return NULL;
	return mark + strlen("://");
}

bool
mq_is_url(const char *store)
{
	return mq_after_scheme(store, "unix:") != NULL ||
	    mq_after_scheme(store, "exec:") != NULL ||
	    after_any_scheme(store) != NULL;
}

/* The part of USER@HOST/DIR before the "@"; absent if there is none. */
static struct mq_bytes
user_of(const char *rest)
{
	const char *const at = memrchr(rest, '@', strcspn(rest, "/"));

	return at == NULL ? (struct mq_bytes){ 0 } :
			    mq_bytes_at(rest, (size_t)(at - rest));
}

static int
use_socket(struct mq_transport *link, int fd)
{
	struct mq_address peer;

	if (fd == -1)
		return -1;
	link->stream.in = link->stream.out = fd;
	link->confidential = mq_address_of_peer(&peer, fd) == 0 &&
	    mq_address_is_local(&peer);
	return 0;
}

/* Connect through a subprocess.  That counts as confidential: ssh and mq-tls
 * encrypt, and an exec: command is the user's responsibility. */
static int
use_subprocess(struct mq_transport *link, const char *const *argv,
    struct mq_error *e)
{
	link->confidential = true;
	return mq_subprocess_start(link, argv, e);
}

static int
dial_exec(struct mq_transport *link, const char *command, struct mq_error *e)
{
	const char *const argv[] = { "sh", "-c", "--", command, NULL };

	if (command[0] == '\0')
		return mq_refuse(e, EX_USAGE, "no command: give exec:COMMAND");
	return use_subprocess(link, argv, e);
}

static int
dial_unix(struct mq_transport *link, const char *path, int64_t deadline_us,
    struct mq_error *e)
{
	if (mq_socket_path_check(path, e) == -1)
		return -1;
	return use_socket(link, mq_connect_unix(path, deadline_us, e));
}

static int
parse_server(struct mq_endpoint *server, const char *rest, struct mq_error *e)
{
	if (user_of(rest).data != NULL)
		return mq_refuse(e, EX_USAGE,
		    "a user belongs in the file named by $MQ_CREDENTIALS");
	return mq_endpoint_parse_whole(server, rest, e);
}

static int
dial_tcp(struct mq_transport *link, const char *rest, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_endpoint server;

	if (parse_server(&server, rest, e) == -1)
		return -1;
	return use_socket(link, mq_connect_tcp(&server, deadline_us, e));
}

static int
dial_tls(struct mq_transport *link, const char *url, const char *rest,
    const char *cluster, struct mq_error *e)
{
	char path[PATH_MAX];
	const char *const argv[] = { "sh", "-c", "exec \"$@\"", "sh",
		mq_sibling_program("mq-tls", path), "--store", url,
		cluster != NULL ? "--cluster" : NULL, cluster, NULL };
	struct mq_endpoint server;

	if (parse_server(&server, rest, e) == -1)
		return -1;
	return use_subprocess(link, argv, e);
}

/* Build the command that ssh runs, with the directory quoted for any login
 * shell.  Inside single quotes, fish still interprets a backslash and csh an
 * exclamation mark. */
static int
add_remote_command(struct mq_buf *command, const char *dir, struct mq_error *e)
{
	const char *const in_home = mq_after_scheme(dir, "/~/");

	mq_buf_printf(command, "mq-serve --stdio -s %s'",
	    in_home != NULL ? "~/" : "");
	for (const char *c = in_home != NULL ? in_home : dir; *c != '\0'; c++) {
		if (iscntrl((uint8_t)*c))
			return mq_refuse(e, EX_USAGE,
			    "the directory has a control character");
		if (strchr("'\\!", *c) != NULL)
			mq_buf_printf(command, "'\\%c'", *c);
		else
			mq_buf_add(command, c, 1);
	}
	mq_buf_printf(command, "'");
	return 0;
}

/* $MQ_SSH is shell text, as $GIT_SSH_COMMAND is.  The user, host and directory
 * are passed as arguments, so the local shell never interprets them. */
static int
run_ssh(struct mq_transport *link, struct mq_bytes user,
    const struct mq_endpoint *server, const char *dir, struct mq_error *e)
{
	const char *const ssh = getenv("MQ_SSH");
	struct mq_buf script = { 0 }, login = { 0 }, command = { 0 };
	int rc = -1;

	mq_buf_printf(&script, "exec %s %s%s \"$@\"",
	    ssh != NULL && ssh[0] != '\0' ? ssh : "ssh",
	    server->port[0] != '\0' ? "-p " : "", server->port);
	if (user.data != NULL)
		mq_buf_printf(&login, "%.*s@", MQ_BYTES_ARG(user));
	mq_buf_printf(&login, "%s", server->host);
	if (add_remote_command(&command, dir, e) == 0 &&
	    mq_buf_check(&script, e) == 0 && mq_buf_check(&login, e) == 0 &&
	    mq_buf_check(&command, e) == 0) {
		const char *const argv[] = { "sh", "-c", (char *)script.data,
			"sh", (char *)login.data, (char *)command.data, NULL };

		rc = use_subprocess(link, argv, e);
	}
	mq_buf_free(&script);
	mq_buf_free(&login);
	mq_buf_free(&command);
	return rc;
}

static int
dial_ssh(struct mq_transport *link, const char *rest, struct mq_error *e)
{
	const struct mq_bytes user = user_of(rest);
	const char *const host = user.data != NULL ? rest + user.size + 1 :
						     rest;
	const char *const dir = strchrnul(host, '/');
	struct mq_endpoint server;

	if (user.data != NULL && !mq_is_plain_word(user, ".-_@"))
		return mq_refuse(e, EX_USAGE, "the user is not a plain name");
	if (mq_endpoint_parse(&server, mq_bytes_at(host, (size_t)(dir - host)),
		e) == -1) {
		mq_error_suffix(e, "; give ssh://[USER@]HOST[:PORT]/DIR");
		return -1;
	}
	if (strlen(dir) < 2)
		return mq_refuse(e, EX_USAGE,
		    "no directory: give ssh://[USER@]HOST[:PORT]/DIR");
	return run_ssh(link, user, &server, dir, e);
}

static int
refuse_scheme(const char *url, struct mq_error *e)
{
	const char *const file = mq_after_scheme(url, "file://");

	if (file != NULL && file[0] == '/')
		return mq_refuse(e, EX_USAGE,
		    "unknown scheme; a directory needs none: write %s", file);
	if (mq_after_scheme(url, "http://") != NULL ||
	    mq_after_scheme(url, "https://") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "unknown scheme; mq-http is for HTTP clients: give the tcp:// or tls:// address of mq-serve");
	return mq_refuse(e, EX_USAGE,
	    "unknown scheme; use a directory, unix:, tcp://, tls://, ssh://, "
	    "exec: or cluster://");
}

static int
dial(struct mq_transport *link, const char *url, const char *cluster,
    int64_t deadline_us, struct mq_error *e)
{
	const char *rest;

	if ((rest = mq_after_scheme(url, "unix:")) != NULL)
		return dial_unix(link, rest, deadline_us, e);
	if ((rest = mq_after_scheme(url, "exec:")) != NULL)
		return dial_exec(link, rest, e);
	if ((rest = after_any_scheme(url)) != NULL && user_of(rest).size > 0 &&
	    memchr(rest, ':', user_of(rest).size) != NULL)
		return mq_refuse(e, EX_USAGE,
		    "a password does not belong in a URL; put it in the file "
		    "named by $MQ_CREDENTIALS");
	if ((rest = mq_after_scheme(url, "tcp://")) != NULL)
		return dial_tcp(link, rest, deadline_us, e);
	if ((rest = mq_after_scheme(url, "tls://")) != NULL)
		return dial_tls(link, url, rest, cluster, e);
	if ((rest = mq_after_scheme(url, "ssh://")) != NULL)
		return dial_ssh(link, rest, e);
	return refuse_scheme(url, e);
}

int
mq_dial(struct mq_transport *link, const char *url, const char *cluster,
    int64_t deadline_us, struct mq_error *e)
{
	const char *const at = strrchr(url, '@');
	const char *const rest = after_any_scheme(url);

	*link = (struct mq_transport){ .stream = { -1, -1 },
		.helper_errors = -1 };
	if (dial(link, url, cluster, deadline_us, e) == 0)
		return 0;
	/* In a malformed URL, anything before an "@" could be a password. */
	if (e->status == EX_USAGE && at != NULL && rest != NULL)
		mq_error_prefix(e, "reach %.*s...%s", (int)(rest - url), url,
		    at);
	else
		mq_error_prefix(e, "reach %s", url);
	return -1;
}

void
mq_transport_abandon(struct mq_transport *link)
{
	struct mq_error ignored;

	if (link->helper == 0 || kill(link->helper, SIGKILL) == -1)
		return;
	mq_close_fd(&link->stream.out);
	(void)mq_subprocess_end(link, &ignored);
}

bool
mq_transport_close(struct mq_transport *link, const char *url,
    struct mq_error *why)
{
	struct mq_error e;

	if (link->helper != 0)
		mq_close_fd(&link->stream.out);
	mq_close_fd(&link->stream.in);
	link->stream.out = -1;
	if (link->helper == 0 || mq_subprocess_end(link, &e) == 0 ||
	    why == NULL)
		return false;
	*why = e;
	mq_error_prefix(why, "reach %s", url);
	return true;
}
