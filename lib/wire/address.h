/* Where a socket is: as users write it, and as the kernel holds it.  Text that
 * is refused is EX_USAGE, and is not quoted, as it might hold a secret. */
#ifndef MQ_WIRE_ADDRESS_H
#define MQ_WIRE_ADDRESS_H

#include <sys/socket.h>
#include <sys/un.h>

#include <netinet/in.h>

#include <netdb.h>

#include "base/bytes.h"
#include "base/error.h"

#define MQ_HOST_MAX 255
#define MQ_ADDRESS_TEXT_SIZE 128

struct mq_endpoint {
	char host[MQ_HOST_MAX + 1]; /* without brackets */
	char port[sizeof("65535")]; /* empty if it is not given */
};

struct mq_address {
	union {
		struct sockaddr any;
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
		struct sockaddr_un local;
	};
	socklen_t size;
};

/* What follows a prefix such as "tcp://", in either case; or NULL. */
const char *mq_after_scheme(const char *text, const char *prefix);

/* Has it only letters, digits and the others, and no leading "-"?  Then it can
 * pass neither for an option nor for shell syntax. */
bool mq_is_plain_word(struct mq_bytes word, const char *others);

bool mq_is_numeric_host(const char *host);

/* HOST[:PORT], where HOST is a plain word or an IPv6 address in brackets. */
int mq_endpoint_parse(struct mq_endpoint *to, struct mq_bytes text,
    struct mq_error *e);

/* HOST:PORT, and perhaps a slash. */
int mq_endpoint_parse_whole(struct mq_endpoint *to, const char *text,
    struct mq_error *e);

/* Free the list with freeaddrinfo.  Only the resolver's own timeouts apply. */
int mq_endpoint_resolve(const struct mq_endpoint *endpoint,
    struct addrinfo **list, struct mq_error *e);

int mq_address_of_path(struct mq_address *address, const char *path,
    struct mq_error *e);
void mq_address_of_info(struct mq_address *address,
    const struct addrinfo *info);

/* Of a socket's own end, and of the other.  They return -1 and set errno. */
int mq_address_of_socket(struct mq_address *address, int fd);
int mq_address_of_peer(struct mq_address *address, int fd);

/* Is it on loopback, or of a Unix socket? */
bool mq_address_is_local(const struct mq_address *address);

/* HOST:PORT in numbers, or a path. */
void mq_address_format(const struct mq_address *address,
    char text[MQ_ADDRESS_TEXT_SIZE]);

/* Have a TCP socket send at once, and notice in about a minute that a silent
 * peer has vanished.  Returns -1 and sets errno. */
int mq_tcp_tune(int fd);

#endif
