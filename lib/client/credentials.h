/* What a client proves itself with: the file named by $MQ_CREDENTIALS. */
#ifndef MQ_CLIENT_CREDENTIALS_H
#define MQ_CLIENT_CREDENTIALS_H

#include <limits.h>

#include "model/message.h"

#define MQ_SECRET_MAX 256

/* Each is empty if it is not given. */
struct mq_credentials {
	char user[MQ_NAME_MAX + 1];
	char secret[MQ_SECRET_MAX + 1];
	bool cleartext; /* the secret may cross a network unencrypted */
	char tls_ca[PATH_MAX], tls_cert[PATH_MAX], tls_key[PATH_MAX];
};

/* Those for this store; none if the variable is not set.  If it is a server of
 * a cluster, and has no section, the cluster's stands in; otherwise give NULL.
 */
int mq_credentials_load(struct mq_credentials *c, const char *url,
    const char *cluster, struct mq_error *e);

#endif
