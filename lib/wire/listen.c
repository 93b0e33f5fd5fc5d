#include "wire/listen.h"

#include <sys/stat.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/path_check.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

bool
mq_exposure_has_tls(const struct mq_exposure *exposure,
    const struct mq_address *address)
{
	return exposure->has_tls && address->any.sa_family != AF_UNIX;
}

int
mq_exposure_check(const struct mq_exposure *exposure,
    const struct mq_address *address, bool tls, struct mq_error *e)
{
	char text[MQ_ADDRESS_TEXT_SIZE];

	if (mq_address_is_local(address) ||
	    (tls ? exposure->tls_anywhere : exposure->plain_anywhere))
		return 0;
	mq_address_format(address, text);
	return mq_refuse(e, EX_CONFIG,
	    "serve %s: it is not loopback, and anyone could do anything; give "
	    "--access, or TLS with --tls-ca",
	    text);
}

void
mq_listener_url(const struct mq_listener *l, char url[MQ_LISTENER_URL_SIZE])
{
	const char *const over_tcp = l->tls ? "tls://" : "tcp://";
	char text[MQ_ADDRESS_TEXT_SIZE];

	mq_address_format(&l->address, text);
	(void)snprintf(url, MQ_LISTENER_URL_SIZE, "%s%s",
	    l->address.any.sa_family == AF_UNIX ? "unix:" : over_tcp, text);
}

/* Remove the socket file only if it is still ours: another server may have
 * replaced it. */
static void
close_one(struct mq_listener *l)
{
	const char *const path = l->address.local.sun_path;
	struct stat st;

	if (l->inode != 0 && lstat(path, &st) == 0 && st.st_dev == l->device &&
	    st.st_ino == l->inode)
		(void)unlink(path); /* the next server removes a stale one */
	mq_close_fd(&l->fd);
}

void
mq_listeners_close(struct mq_buf *listeners)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(listeners, struct mq_listener); i++)
		close_one(&MQ_BUF_ITEMS(listeners, struct mq_listener)[i]);
	mq_buf_free(listeners);
}

static int
add_listener(struct mq_buf *listeners, struct mq_listener *l,
    struct mq_error *e)
{
	mq_buf_add(listeners, l, sizeof(*l));
	if (mq_buf_check(listeners, e) == 0)
		return 0;
	close_one(l);
	return -1;
}

/* Report errno as a failure to listen, and close the listener. */
static int
listen_failed(struct mq_listener *l, struct mq_error *e)
{
	const int code = errno;
	char url[MQ_LISTENER_URL_SIZE];

	mq_listener_url(l, url);
	mq_error_set_errno(e, code, "listen on %s", url);
	if (code == EADDRINUSE || code == EADDRNOTAVAIL || code == EEXIST)
		e->status = EX_UNAVAILABLE;
	close_one(l);
	return -1;
}

/* Remove the socket file if nothing listens on it.  Otherwise return -1 and set
 * errno. */
static int
remove_stale(const struct mq_address *address)
{
	struct stat st;
	bool stale;
	int probe;

	if (lstat(address->local.sun_path, &st) == -1)
		return -1;
	if (!S_ISSOCK(st.st_mode)) {
		errno = EEXIST;
		return -1;
	}
	if ((probe = socket(AF_UNIX, SOCKET_TYPE, 0)) == -1)
		return -1;
	stale = connect(probe, &address->any, address->size) == -1 &&
	    errno == ECONNREFUSED;
	mq_close_fd(&probe);
	errno = EADDRINUSE;
	return stale ? unlink(address->local.sun_path) : -1;
}

static int
bind_path(int fd, const struct mq_address *address)
{
	if (bind(fd, &address->any, address->size) == 0)
		return 0;
	if (errno != EADDRINUSE || remove_stale(address) == -1)
		return -1;
	return bind(fd, &address->any, address->size);
}

static int
listen_unix(struct mq_buf *listeners, const char *path, struct mq_error *e)
{
	struct mq_listener l = { 0 };
	struct stat st;

	if (mq_socket_path_check(path, e) == -1 ||
	    mq_address_of_path(&l.address, path, e) == -1)
		return -1;
	if ((l.fd = socket(AF_UNIX, SOCKET_TYPE, 0)) == -1 ||
	    bind_path(l.fd, &l.address) == -1 ||
	    listen(l.fd, SOMAXCONN) == -1 || lstat(path, &st) == -1)
		return listen_failed(&l, e);
	l.device = st.st_dev;
	l.inode = st.st_ino;
	return add_listener(listeners, &l, e);
}

/* IPV6_V6ONLY lets a server listen on both 0.0.0.0 and [::]. */
static int
open_tcp(struct mq_listener *l, struct mq_error *e)
{
	const int family = l->address.any.sa_family, on = 1;

	if ((l->fd = socket(family, SOCKET_TYPE, 0)) == -1 ||
	    setsockopt(l->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ==
		-1 ||
	    (family == AF_INET6 &&
		setsockopt(l->fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) ==
		    -1) ||
	    bind(l->fd, &l->address.any, l->address.size) == -1 ||
	    listen(l->fd, SOMAXCONN) == -1 ||
	    mq_address_of_socket(&l->address, l->fd) == -1)
		return listen_failed(l, e);
	return 0;
}

static in_port_t *
port_of(struct mq_address *address)
{
	return address->any.sa_family == AF_INET6 ? &address->ipv6.sin6_port :
						    &address->ipv4.sin_port;
}

static bool
is_repeat(const struct addrinfo *list, const struct addrinfo *info)
{
	for (; list != info; list = list->ai_next)
		if (mq_bytes_equal(mq_bytes_at(list->ai_addr, list->ai_addrlen),
			mq_bytes_at(info->ai_addr, info->ai_addrlen)))
			return true;
	return false;
}

/* Listen on each of a host's addresses.  With port 0, all use the port that the
 * first was assigned.  An address that this machine lacks is skipped, such as
 * ::1 for localhost without IPv6. */
static int
listen_each(struct mq_buf *listeners, const struct addrinfo *list, bool tls,
    const struct mq_exposure *exposure, struct mq_error *e)
{
	in_port_t port = 0;

	for (const struct addrinfo *i = list; i != NULL; i = i->ai_next) {
		struct mq_listener l = { .tls = tls };

		if (is_repeat(list, i))
			continue;
		mq_address_of_info(&l.address, i);
		if (port != 0)
			*port_of(&l.address) = port;
		if (mq_exposure_check(exposure, &l.address, tls, e) == -1)
			return -1;
		if (open_tcp(&l, e) == 0 && add_listener(listeners, &l, e) == 0)
			port = *port_of(&l.address);
		else if (e->code != EADDRNOTAVAIL && e->code != EAFNOSUPPORT)
			return -1;
	}
	return port != 0 ? 0 : -1;
}

static int
listen_tcp(struct mq_buf *listeners, const char *text, bool tls,
    const struct mq_exposure *exposure, struct mq_error *e)
{
	struct mq_endpoint endpoint;
	struct addrinfo *list;
	int rc;

	if (tls && !exposure->has_tls)
		return mq_refuse(e, EX_USAGE,
		    "tls:// needs --tls-cert and --tls-key");
	if (mq_endpoint_parse_whole(&endpoint, text, e) == -1 ||
	    mq_endpoint_resolve(&endpoint, &list, e) == -1)
		return -1;
	rc = listen_each(listeners, list, tls, exposure, e);
	freeaddrinfo(list);
	return rc;
}

static bool
is_own_host(const char *name)
{
	char own[MQ_HOST_MAX + 1] = "";

	return strcasecmp(name, "localhost") == 0 ||
	    (gethostname(own, sizeof(own) - 1) == 0 &&
		strcasecmp(name, own) == 0);
}

/* Is this name, which has no slash, meant as a socket file, and not as a host
 * whose port was forgotten? */
static bool
is_socket_name(const char *name)
{
	const char *const dot = strrchr(name, '.');

	if (!mq_is_plain_word(mq_bytes_of(name), ".-_"))
		return false;
	if (dot != NULL)
		return strcmp(dot, ".sock") == 0 || strcmp(dot, ".socket") == 0;
	return !isdigit((uint8_t)name[0]) && !is_own_host(name);
}

/* Listen on an address that was given without a scheme. */
static int
listen_bare(struct mq_buf *listeners, const char *text,
    const struct mq_exposure *exposure, struct mq_error *e)
{
	const char mark = text[strcspn(text, ":/")];

	if (mark == ':' || text[strspn(text, "0123456789")] == '\0')
		return listen_tcp(listeners, text, exposure->has_tls, exposure,
		    e);
	if (mark == '/' || is_socket_name(text))
		return listen_unix(listeners, text, e);
	return mq_refuse(e, EX_USAGE,
	    "\"%s\" has no port: give HOST:PORT, or ./%s for a socket of that name",
	    text, text);
}

int
mq_listen(struct mq_buf *listeners, const char *text,
    const struct mq_exposure *exposure, struct mq_error *e)
{
	const char *rest;

	if ((rest = mq_after_scheme(text, "unix:")) != NULL)
		return listen_unix(listeners, rest, e);
	if ((rest = mq_after_scheme(text, "tcp://")) != NULL)
		return listen_tcp(listeners, rest, false, exposure, e);
	if ((rest = mq_after_scheme(text, "tls://")) != NULL)
		return listen_tcp(listeners, rest, true, exposure, e);
	if (strstr(text, "://") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "unknown scheme; use unix:, tcp:// or tls://");
	return listen_bare(listeners, text, exposure, e);
}

int
mq_listen_adopt(struct mq_buf *listeners, int fd,
    const struct mq_exposure *exposure, struct mq_error *e)
{
	struct mq_listener l = { .fd = fd };

	if (mq_address_of_socket(&l.address, fd) == -1 ||
	    fcntl(fd, F_SETFL, O_NONBLOCK) == -1)
		return mq_fail(e, errno, "listen on descriptor %d", fd);
	l.tls = mq_exposure_has_tls(exposure, &l.address);
	if (mq_exposure_check(exposure, &l.address, l.tls, e) == -1)
		return -1;
	return add_listener(listeners, &l, e);
}
