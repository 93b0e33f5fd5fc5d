#include <sys/random.h>

#include <bsd/string.h>
#include <crypt.h>
#include <errno.h>

#include "auth/secret.h"
#include "base/text.h"

/* SHA-512 with the fewest rounds allowed.  A slow hash helps only if the secret
 * can be guessed, and ours are 192 random bits.  Its cost would fall on every
 * connection, an attacker's included: libcrypt's default method needs 16 MiB
 * for each. */
#define METHOD "$6$"
#define ROUNDS 1000

#define DIGITS \
	"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define FEWEST_DIGITS 43

int
mq_secret_generate(struct mq_secret *secret, struct mq_error *e)
{
	uint8_t random[sizeof(secret->text) / 2];
	char setting[CRYPT_GENSALT_OUTPUT_SIZE];
	struct crypt_data work = { 0 };

	if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
		return mq_fail(e, errno, "generate a secret");
	mq_hex_format(mq_bytes_at(random, sizeof(random)), secret->text);
	if (crypt_gensalt_rn(METHOD, ROUNDS, NULL, 0, setting,
		sizeof(setting)) == NULL ||
	    crypt_rn(secret->text, setting, &work, sizeof(work)) == NULL)
		return mq_fail(e, errno, "hash a secret");
	if (strlcpy(secret->hash, work.output, sizeof(secret->hash)) >=
	    sizeof(secret->hash))
		return mq_fail(e, ERANGE, "hash a secret");
	return 0;
}

/* crypt_checksalt is not enough, because it accepts most words as DES salts. */
bool
mq_is_hash(const char *text)
{
	const int verdict = crypt_checksalt(text);
	const char *digest;

	if (text[0] != '$' ||
	    (verdict != CRYPT_SALT_OK && verdict != CRYPT_SALT_METHOD_LEGACY))
		return false;
	digest = strrchr(text, '$') + 1;
	return strlen(digest) >= FEWEST_DIGITS &&
	    digest[strspn(digest, DIGITS)] == '\0';
}

bool
mq_secret_matches(const char *secret, const char *hash)
{
	const size_t size = strlen(hash);
	struct crypt_data work = { 0 };
	unsigned int difference = 0;

	if (crypt_rn(secret, hash, &work, sizeof(work)) == NULL ||
	    strlen(work.output) != size)
		return false;
	/* Compare every byte, so that timing does not reveal where they
	 * differ. */
	for (size_t i = 0; i < size; i++)
		difference |= (unsigned char)(work.output[i] ^ hash[i]);
	return difference == 0;
}
