/* Socket addresses, as users write them (struct mq_endpoint) and as the kernel
 * takes them (struct mq_address).  Bad text fails with EX_USAGE, and the
 * message does not quote it, as it might contain a secret. */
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

/* The text after a prefix such as "tcp://", ignoring case; or NULL if it does
 * not start with that. */
const char *mq_after_scheme(const char *text, const char *prefix);

/* Does the word consist of letters, digits and the characters in others, with
 * no leading "-"?  Such a word cannot be mistaken for an option or for shell
 * syntax. */
bool mq_is_plain_word(struct mq_bytes word, const char *others);

bool mq_is_numeric_host(const char *host);

/* Parse HOST[:PORT], where HOST is a plain word or an IPv6 address in
 * brackets. */
int mq_endpoint_parse(struct mq_endpoint *to, struct mq_bytes text,
    struct mq_error *e);

/* Parse HOST:PORT, which may be followed by one slash and nothing else. */
int mq_endpoint_parse_whole(struct mq_endpoint *to, const char *text,
    struct mq_error *e);

/* Look the endpoint up.  Free the list with freeaddrinfo.  This blocks, limited
 * only by the resolver's own timeouts. */
int mq_endpoint_resolve(const struct mq_endpoint *endpoint,
    struct addrinfo **list, struct mq_error *e);

int mq_address_of_path(struct mq_address *address, const char *path,
    struct mq_error *e);
void mq_address_of_info(struct mq_address *address,
    const struct addrinfo *info);

/* Get a socket's local address, or its peer's.  On failure these return -1 and
 * set errno. */
int mq_address_of_socket(struct mq_address *address, int fd);
int mq_address_of_peer(struct mq_address *address, int fd);

/* Is it a loopback address or a Unix socket? */
bool mq_address_is_local(const struct mq_address *address);

/* Format the address as a numeric HOST:PORT, or as a path. */
void mq_address_format(const struct mq_address *address,
    char text[MQ_ADDRESS_TEXT_SIZE]);

/* Make a TCP socket send without delay, and detect a vanished peer in about a
 * minute.  On failure it returns -1 and sets errno. */
int mq_tcp_tune(int fd);

#endif
