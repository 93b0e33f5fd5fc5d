#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/ini.h"
#include "base/io.h"
#include "base/text.h"
#include "client/credentials.h"
#include "client/dial.h"
#include "wire/address.h"

/* The parser's state.  It checks every section, not only the wanted one, so
 * that a mistake is noticed as soon as it is made. */
struct credentials_parser {
	const char *path, *url;
	struct mq_credentials *wanted, other;
	struct mq_credentials *section; /* wanted or &other */
	bool matched;			/* a section's heading matched url */
	unsigned int seen;		/* a bit for each key of the section */
	bool has_secret;		/* in any section */
};

enum key {
	USER,
	SECRET,
	CLEARTEXT,
	TLS_CA,
	TLS_CERT,
	TLS_KEY,
	KEY_COUNT
};

static const char *const keys[KEY_COUNT] = { "user", "secret", "cleartext",
	"tls-ca", "tls-cert", "tls-key" };

static int
set_text(char *to, size_t size, const struct mq_ini_entry *entry,
    struct mq_error *e)
{
	if ((size_t)snprintf(to, size, "%s", entry->value) >= size)
		return mq_refuse(e, EX_CONFIG, "%s is longer than %zu bytes",
		    entry->key, size - 1);
	return 0;
}

/* A relative path is relative to the directory of the credentials file. */
static int
set_path(char to[PATH_MAX], const char *file, const struct mq_ini_entry *entry,
    struct mq_error *e)
{
	const char *const slash = strrchr(file, '/');
	const bool relative = entry->value[0] != '/' && entry->value[0] != '\0';
	const int directory = relative && slash != NULL ?
	    (int)(slash + 1 - file) :
	    0;

	if (snprintf(to, PATH_MAX, "%.*s%s", directory, file, entry->value) >=
	    PATH_MAX)
		return mq_fail(e, ENAMETOOLONG, "%s", entry->key);
	return 0;
}

static int
parse_key(struct credentials_parser *parser, const struct mq_ini_entry *entry,
    struct mq_error *e)
{
	struct mq_credentials *const c = parser->section;
	enum key key = USER;

	while (key < KEY_COUNT && strcmp(keys[key], entry->key) != 0)
		key++;
	if ((parser->seen & 1U << key) != 0)
		return mq_refuse(e, EX_CONFIG, "%s is given twice", entry->key);
	parser->seen |= 1U << key;
	switch (key) {
	case USER:
		return set_text(c->user, sizeof(c->user), entry, e);
	case SECRET:
		parser->has_secret |= entry->value[0] != '\0';
		return set_text(c->secret, sizeof(c->secret), entry, e);
	case CLEARTEXT:
		return mq_ini_flag(entry, &c->cleartext, e);
	case TLS_CA:
		return set_path(c->tls_ca, parser->path, entry, e);
	case TLS_CERT:
		return set_path(c->tls_cert, parser->path, entry, e);
	case TLS_KEY:
		return set_path(c->tls_key, parser->path, entry, e);
	default:
		return mq_refuse(e, EX_CONFIG,
		    "unknown key; the keys are user, secret, cleartext, tls-ca, "
		    "tls-cert, tls-key");
	}
}

/* The URL without trailing slashes, which make no difference. */
static struct mq_bytes
bare_url(const char *url)
{
	struct mq_bytes bare = mq_bytes_of(url);

	while (bare.size > 0 && bare.data[bare.size - 1] == '/')
		bare.size--;
	return bare;
}

/* Letter case counts in a path, a command and an ssh user, but not in a scheme
 * or a host name. */
static bool
is_same_store(const char *heading, const char *url)
{
	const struct mq_bytes a = bare_url(heading), b = bare_url(url);
	size_t folded = strcspn(heading, ":");

	if (mq_after_scheme(heading, "ssh:") == NULL &&
	    strncmp(heading + folded, "://", 3) == 0 &&
	    memchr(a.data + folded + 3, '/',
		a.size - mq_min(a.size, folded + 3)) == NULL)
		folded = a.size;
	return a.size == b.size && strncasecmp(heading, url, folded) == 0 &&
	    memcmp(a.data + folded, b.data + folded, a.size - folded) == 0;
}

static int
parse_heading(struct credentials_parser *parser, const char *url,
    struct mq_error *e)
{
	parser->seen = 0;
	parser->section = &parser->other;
	if (!mq_is_url(url))
		return mq_refuse(e, EX_CONFIG,
		    "a heading is a store's URL, such as [tls://HOST:PORT]");
	if (!is_same_store(url, parser->url))
		return 0;
	if (parser->matched)
		return mq_refuse(e, EX_CONFIG,
		    "a second section for this store");
	parser->matched = true;
	parser->section = parser->wanted;
	return 0;
}

static int
parse_entry(void *arg, const struct mq_ini_entry *entry, struct mq_error *e)
{
	struct credentials_parser *const parser = arg;

	if (entry->key == NULL)
		return parse_heading(parser, entry->section, e);
	/* A section that names a user must not inherit the default user's
	 * secret from the top of the file. */
	if (parser->matched && parser->section == parser->wanted &&
	    strcmp(entry->key, keys[USER]) == 0 &&
	    (parser->seen & 1U << SECRET) == 0)
		parser->wanted->secret[0] = '\0';
	return parse_key(parser, entry, e);
}

/* Check the file's permissions, and that the chosen settings go together. */
static int
check_file(const struct credentials_parser *parser, int fd, struct mq_error *e)
{
	const struct mq_credentials *const c = parser->wanted;
	struct stat st;

	if (fstat(fd, &st) == -1)
		return mq_fail(e, errno, "examine %s", parser->path);
	if (parser->has_secret && (st.st_mode & S_IROTH) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s: it holds a secret and everyone can read it; "
		    "chmod 600 it",
		    parser->path);
	if (S_ISREG(st.st_mode) && (st.st_mode & S_IWOTH) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s: everyone can write it, and so choose whom it trusts; "
		    "chmod 600 it",
		    parser->path);
	if (c->secret[0] != '\0' && c->user[0] == '\0')
		return mq_refuse(e, EX_CONFIG, "%s: a secret needs a user",
		    parser->path);
	if ((c->tls_cert[0] == '\0') != (c->tls_key[0] == '\0'))
		return mq_refuse(e, EX_CONFIG,
		    "%s: tls-cert and tls-key go together", parser->path);
	return 0;
}

/* Parse the file, keeping the defaults at its top and the section for url. */
static int
parse_for_url(struct credentials_parser *parser, const struct mq_buf *text,
    const char *url, struct mq_error *e)
{
	*parser->wanted = (struct mq_credentials){ 0 };
	parser->url = url;
	parser->section = parser->wanted;
	parser->seen = 0;
	return mq_ini_parse(mq_buf_bytes(text), parser->path, parse_entry,
	    parser, e);
}

int
mq_credentials_load(struct mq_credentials *c, const char *url,
    const char *cluster, struct mq_error *e)
{
	struct credentials_parser r = { .path = getenv("MQ_CREDENTIALS"),
		.wanted = c };
	struct mq_buf text = { 0 };
	int fd, rc = -1;

	*c = (struct mq_credentials){ 0 };
	if (r.path == NULL || r.path[0] == '\0')
		return 0;
	/* The message leaves out the variable's value, in case someone put the
	 * secret itself there.  It also has no errno code, because callers take
	 * ENOENT to mean that the store does not exist yet. */
	if ((fd = open(r.path, O_RDONLY | O_CLOEXEC)) == -1)
		return mq_refuse(e, EX_CONFIG,
		    "open the file named by MQ_CREDENTIALS: %s",
		    strerror(errno));
	if (mq_ini_read(fd, r.path, &text, e) == 0 &&
	    parse_for_url(&r, &text, url, e) == 0 &&
	    (r.matched || cluster == NULL ||
		parse_for_url(&r, &text, cluster, e) == 0))
		rc = check_file(&r, fd, e);
	mq_close_fd(&fd);
	mq_buf_free(&text);
	return rc;
}
