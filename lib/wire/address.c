#include "wire/address.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <ctype.h>
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <strings.h>

#include "base/units.h"

#define KEEPALIVE_IDLE_S 30
#define KEEPALIVE_INTERVAL_S 10
#define KEEPALIVE_PROBES 3

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

const char *
mq_after_scheme(const char *text, const char *prefix)
{
	const size_t size = strlen(prefix);

	return strncasecmp(text, prefix, size) == 0 ? text + size : NULL;
}

bool
mq_is_plain_word(struct mq_bytes word, const char *others)
{
	for (size_t i = 0; i < word.size; i++) {
		const uint8_t c = word.data[i];

		if (c == '\0' || !isascii(c) ||
		    (!isalnum(c) && strchr(others, c) == NULL))
			return false;
	}
	return word.size > 0 && word.data[0] != '-';
}

/* The address may have a zone, as in fe80::1%eth0. */
static bool
is_ipv6(const char *host)
{
	char number[MQ_HOST_MAX + 1];
	struct in6_addr unused;

	(void)snprintf(number, sizeof(number), "%.*s", (int)strcspn(host, "%"),
	    host);
	return inet_pton(AF_INET6, number, &unused) == 1;
}

bool
mq_is_numeric_host(const char *host)
{
	struct in_addr unused;

	return inet_pton(AF_INET, host, &unused) == 1 || is_ipv6(host);
}

static int
parse_port(struct mq_endpoint *to, struct mq_bytes port, struct mq_error *e)
{
	uint64_t unused;

	for (size_t i = 1; i < port.size; i++)
		if (isspace(port.data[i]) || port.data[i] == ',')
			return mq_refuse(e, EX_USAGE,
			    "the port is followed by %s",
			    port.data[i] == '\r' ?
				"a CR, as from a file with CRLF line ends" :
				port.data[i] == ',' ?
				"a comma, but only one address is taken here" :
				"a blank; a list, where one is taken, needs commas");
	(void)snprintf(to->port, sizeof(to->port), "%.*s", MQ_BYTES_ARG(port));
	if (port.size >= sizeof(to->port) || !mq_is_plain_word(port, "") ||
	    mq_number_parse(to->port, 0, UINT16_MAX, &unused, e) == -1)
		return mq_refuse(e, EX_USAGE,
		    "the port is not a number up to 65535");
	return 0;
}

int
mq_endpoint_parse(struct mq_endpoint *to, struct mq_bytes text,
    struct mq_error *e)
{
	const bool bracketed = text.size > 0 && text.data[0] == '[';
	const uint8_t *const end = text.data + text.size;
	const uint8_t *const mark = memchr(text.data, bracketed ? ']' : ':',
	    text.size);
	const uint8_t *const rest = mark == NULL ? end : mark + bracketed;
	const struct mq_bytes host = mq_bytes_at(text.data + bracketed,
	    (size_t)((mark == NULL ? end : mark) - text.data) - bracketed);

	*to = (struct mq_endpoint){ 0 };
	(void)snprintf(to->host, sizeof(to->host), "%.*s", MQ_BYTES_ARG(host));
	if (!bracketed && mark == text.data && text.size > 1 &&
	    isdigit(mark[1]))
		return mq_refuse(e, EX_USAGE,
		    "the host is missing: give HOST:PORT, such as 127.0.0.1:7700");
	if (host.size > MQ_HOST_MAX ||
	    !mq_is_plain_word(host, bracketed ? ".-_:%" : ".-_") ||
	    (bracketed && (mark == NULL || !is_ipv6(to->host))) ||
	    (rest < end && *rest != ':'))
		return mq_refuse(e, EX_USAGE,
		    "the host is not a name, an IPv4 address, or an IPv6 "
		    "address in brackets");
	if (rest == end)
		return 0;
	return parse_port(to, mq_bytes_at(rest + 1, (size_t)(end - rest - 1)),
	    e);
}

int
mq_endpoint_parse_whole(struct mq_endpoint *to, const char *text,
    struct mq_error *e)
{
	const size_t size = strcspn(text, "/");

	if (mq_endpoint_parse(to, mq_bytes_at(text, size), e) == -1)
		return -1;
	if (to->port[0] == '\0' &&
	    to->host[strspn(to->host, "0123456789")] == '\0')
		return mq_refuse(e, EX_USAGE,
		    "no port, or no host before it: give HOST:PORT, such as 127.0.0.1:%s",
		    to->host);
	if (to->port[0] == '\0')
		return mq_refuse(e, EX_USAGE, "no port: give HOST:PORT");
	if (strlen(text) > size + 1)
		return mq_refuse(e, EX_USAGE, "nothing may follow HOST:PORT");
	return 0;
}

int
mq_endpoint_resolve(const struct mq_endpoint *endpoint, struct addrinfo **list,
    struct mq_error *e)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV,
		.ai_socktype = SOCK_STREAM };
	const int code = getaddrinfo(endpoint->host, endpoint->port, &hints,
	    list);

	if (code == 0)
		return 0;
	return mq_refuse(e, EX_UNAVAILABLE, "look up %s: %s", endpoint->host,
	    code == EAI_SYSTEM ? strerror(errno) : gai_strerror(code));
}

int
mq_address_of_path(struct mq_address *address, const char *path,
    struct mq_error *e)
{
	const size_t size = strlen(path);

	*address = (struct mq_address){ .local.sun_family = AF_UNIX };
	if (size == 0 || size >= sizeof(address->local.sun_path))
		return mq_refuse(e, EX_USAGE,
		    "the path of a socket has from 1 to %zu bytes",
		    sizeof(address->local.sun_path) - 1);
	memcpy(address->local.sun_path, path, size);
	address->size = (socklen_t)(PATH_OFFSET + size + 1);
	return 0;
}

void
mq_address_of_info(struct mq_address *address, const struct addrinfo *info)
{
	*address = (struct mq_address){ .size = info->ai_addrlen };
	memcpy(&address->local, info->ai_addr,
	    mq_min(info->ai_addrlen, sizeof(address->local)));
}

int
mq_address_of_socket(struct mq_address *address, int fd)
{
	*address = (struct mq_address){ .local = { 0 },
		.size = sizeof(address->local) };
	return getsockname(fd, &address->any, &address->size);
}

int
mq_address_of_peer(struct mq_address *address, int fd)
{
	*address = (struct mq_address){ .local = { 0 },
		.size = sizeof(address->local) };
	return getpeername(fd, &address->any, &address->size);
}

bool
mq_address_is_local(const struct mq_address *address)
{
	const struct in6_addr *const ipv6 = &address->ipv6.sin6_addr;

	switch (address->any.sa_family) {
	case AF_INET:
		return ntohl(address->ipv4.sin_addr.s_addr) >>
		    IN_CLASSA_NSHIFT ==
		    IN_LOOPBACKNET;
	case AF_INET6:
		return IN6_IS_ADDR_LOOPBACK(ipv6) ||
		    (IN6_IS_ADDR_V4MAPPED(ipv6) &&
			ipv6->s6_addr[12] == IN_LOOPBACKNET);
	default:
		return address->any.sa_family == AF_UNIX;
	}
}

void
mq_address_format(const struct mq_address *address,
    char text[MQ_ADDRESS_TEXT_SIZE])
{
	const bool ipv6 = address->any.sa_family == AF_INET6;
	const char *const path = address->local.sun_path;
	char host[MQ_ADDRESS_TEXT_SIZE / 2], port[sizeof("65535")];

	if (address->any.sa_family == AF_UNIX) {
		const bool abstract = path[0] == '\0';

		(void)snprintf(text, MQ_ADDRESS_TEXT_SIZE, "%s%.*s",
		    abstract ? "@" : "",
		    (int)sizeof(address->local.sun_path) - abstract,
		    path + abstract);
	} else if (getnameinfo(&address->any, address->size, host, sizeof(host),
		       port, sizeof(port),
		       NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
		(void)snprintf(text, MQ_ADDRESS_TEXT_SIZE, "%s%s%s:%s",
		    ipv6 ? "[" : "", host, ipv6 ? "]" : "", port);
	} else {
		(void)snprintf(text, MQ_ADDRESS_TEXT_SIZE, "(family %d)",
		    address->any.sa_family);
	}
}

/* TCP_USER_TIMEOUT is not set, because it would also disconnect a peer that is
 * alive but not reading. */
int
mq_tcp_tune(int fd)
{
	static const struct {
		int level, name, value;
	} options[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S },
		{ IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S },
		{ IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
	};

	for (size_t i = 0; i < MQ_COUNT(options); i++)
		if (setsockopt(fd, options[i].level, options[i].name,
			&options[i].value, sizeof(options[i].value)) == -1)
			return -1;
	return 0;
}
