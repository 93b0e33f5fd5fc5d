/* Reading a client's credentials from the file named by $MQ_CREDENTIALS. */
#ifndef MQ_CLIENT_CREDENTIALS_H
#define MQ_CLIENT_CREDENTIALS_H

#include <limits.h>

#include "model/message.h"

#define MQ_SECRET_MAX 256

/* A string is empty if the file does not give it. */
struct mq_credentials {
	char user[MQ_NAME_MAX + 1];
	char secret[MQ_SECRET_MAX + 1];
	bool cleartext; /* the secret may cross a network unencrypted */
	char tls_ca[PATH_MAX], tls_cert[PATH_MAX], tls_key[PATH_MAX];
};

/* Load the credentials for the store at url.  They are all empty if the
 * variable is not set.  If the store belongs to a cluster, pass the cluster's
 * URL, whose section is used when the store has none.  Otherwise pass NULL. */
int mq_credentials_load(struct mq_credentials *c, const char *url,
    const char *cluster, struct mq_error *e);

#endif
