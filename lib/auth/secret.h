/* Secrets, and their hashes in the form of crypt(3). */
#ifndef MQ_AUTH_SECRET_H
#define MQ_AUTH_SECRET_H

#include <stdbool.h>

#include "base/error.h"

struct mq_secret {
	char text[2 * 24 + 1]; /* 192 random bits, in hex */
	char hash[128];
};

int mq_secret_generate(struct mq_secret *secret, struct mq_error *e);

/* Is the text a complete hash of at least 256 bits, by a method that libcrypt
 * supports? */
bool mq_is_hash(const char *text);

bool mq_secret_matches(const char *secret, const char *hash);

#endif
