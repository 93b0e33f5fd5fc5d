/* Listening sockets. */
#ifndef MQ_WIRE_LISTEN_H
#define MQ_WIRE_LISTEN_H

#include <sys/types.h>

#include "base/buf.h"
#include "wire/address.h"

#define MQ_LISTENER_URL_SIZE (MQ_ADDRESS_TEXT_SIZE + sizeof("tcp://"))

/* What a server has to protect itself with. */
struct mq_exposure {
	bool has_tls;	     /* then TCP is under it, unless given as tcp:// */
	bool plain_anywhere; /* otherwise only on loopback and Unix sockets */
	bool tls_anywhere;
};

struct mq_listener {
	int fd; /* non-blocking */
	bool tls;
	struct mq_address address;
	dev_t device; /* of the file that we made for it, */
	ino_t inode;  /* or 0 */
};

/* Is a socket of this address, which we were handed, under TLS? */
bool mq_exposure_has_tls(const struct mq_exposure *exposure,
    const struct mq_address *address);

/* Fails with EX_CONFIG if the address may not be served. */
int mq_exposure_check(const struct mq_exposure *exposure,
    const struct mq_address *address, bool tls, struct mq_error *e);

/* Each adds to a buffer of struct mq_listener.  The text is a path, unix:PATH,
 * or HOST:PORT, alone or after tcp:// or tls://.  A host gets a listener for
 * each of its addresses.  A path that could be a host is EX_USAGE. */
int mq_listen(struct mq_buf *listeners, const char *text,
    const struct mq_exposure *exposure, struct mq_error *e);
int mq_listen_adopt(struct mq_buf *listeners, int fd,
    const struct mq_exposure *exposure, struct mq_error *e);

/* What a client would be given. */
void mq_listener_url(const struct mq_listener *l,
    char url[MQ_LISTENER_URL_SIZE]);

/* Close them all, remove the files that they made, and free the buffer. */
void mq_listeners_close(struct mq_buf *listeners);

#endif
