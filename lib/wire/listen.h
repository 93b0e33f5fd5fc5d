/* Opening a server's listening sockets, and refusing addresses that would
 * expose an unprotected server to the network. */
#ifndef MQ_WIRE_LISTEN_H
#define MQ_WIRE_LISTEN_H

#include <sys/types.h>

#include "base/buf.h"
#include "wire/address.h"

#define MQ_LISTENER_URL_SIZE (MQ_ADDRESS_TEXT_SIZE + sizeof("tcp://"))

/* Where a server may listen, given the protection that it was configured
 * with. */
struct mq_exposure {
	/* The server has a certificate, so a TCP address uses TLS unless it is
	 * given as tcp://. */
	bool has_tls;

	/* May connections without TLS, and with it, be accepted on any address?
	 * If not, only on loopback and Unix sockets. */
	bool plain_anywhere;
	bool tls_anywhere;
};

struct mq_listener {
	int fd; /* non-blocking */
	bool tls;
	struct mq_address address;

	/* Identify the socket file that we created.  inode is 0 if there is
	 * none. */
	dev_t device;
	ino_t inode;
};

/* Should an inherited socket with this address use TLS? */
bool mq_exposure_has_tls(const struct mq_exposure *exposure,
    const struct mq_address *address);

/* Fails with EX_CONFIG if the address may not be served. */
int mq_exposure_check(const struct mq_exposure *exposure,
    const struct mq_address *address, bool tls, struct mq_error *e);

/* Listen on an address, adding to a buffer of struct mq_listener.  The text is
 * a path, unix:PATH, or HOST:PORT, alone or after tcp:// or tls://.  A host
 * gets a listener for each of its addresses.  A path that could also be a host
 * name fails with EX_USAGE. */
int mq_listen(struct mq_buf *listeners, const char *text,
    const struct mq_exposure *exposure, struct mq_error *e);

/* Add an inherited listening socket, such as one from systemd. */
int mq_listen_adopt(struct mq_buf *listeners, int fd,
    const struct mq_exposure *exposure, struct mq_error *e);

/* The URL that a client would use for this listener. */
void mq_listener_url(const struct mq_listener *l,
    char url[MQ_LISTENER_URL_SIZE]);

/* Close the listeners, remove their socket files, and free the buffer. */
void mq_listeners_close(struct mq_buf *listeners);

#endif
