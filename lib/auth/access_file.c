/* Parsing the access file.  Anything ambiguous is refused, since a guess could
 * grant too much. */
#include <sys/stat.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "auth/secret.h"
#include "auth/user.h"
#include "base/ini.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "model/level_wildcard.h"

#define SEPARATORS " \t,"

/* The parser's state. */
struct access_file_parser {
	struct mq_access *access;
	struct mq_user *user; /* of this section; NULL before any */
	unsigned int seen;    /* a bit for each of keys[] in this section */
	struct mq_ini_entry entry;
};

static int
copy_string(char **to, const char *text, struct mq_error *e)
{
	if ((*to = strdup(text)) == NULL)
		return mq_fail(e, errno, "keep a setting");
	return 0;
}

/* Fail if rival, another user, already has this uid, certificate or anonymous
 * login. */
static int
check_unclaimed(const struct access_file_parser *parser,
    const struct mq_user *other, struct mq_error *e)
{
	if (other != NULL)
		return mq_refuse(e, EX_CONFIG, "user %s has '%s = %s' already",
		    other->name, parser->entry.key, parser->entry.value);
	return 0;
}

static int
set_secret(struct access_file_parser *parser, struct mq_error *e)
{
	if (!mq_is_hash(parser->entry.value))
		return mq_refuse(e, EX_CONFIG,
		    "the secret is not a strong crypt(3) hash; "
		    "mq-user and 'openssl passwd -6' make one");
	return copy_string(&parser->user->hash, parser->entry.value, e);
}

static int
set_uid(struct access_file_parser *parser, struct mq_error *e)
{
	const char *const value = parser->entry.value;
	const struct passwd *login;
	uint64_t uid;

	if (value[strspn(value, "0123456789")] == '\0') {
		if (mq_number_parse(value, 0, (uid_t)-2, &uid, e) == -1)
			return -1;
	} else if ((login = getpwnam(value)) != NULL) {
		uid = login->pw_uid;
	} else {
		return mq_refuse(e, EX_CONFIG,
		    "this machine has no login name '%s'", value);
	}
	if (check_unclaimed(parser,
		mq_access_by_uid(parser->access, (uid_t)uid), e) == -1)
		return -1;
	parser->user->has_uid = true;
	parser->user->uid = (uid_t)uid;
	return 0;
}

static int
set_certificate(struct access_file_parser *parser, struct mq_error *e)
{
	if (strcasestr(parser->entry.value, "CN=") != NULL ||
	    strcasestr(parser->entry.value, "CN =") != NULL)
		return mq_refuse(e, EX_CONFIG,
		    "give only the certificate's common name: what follows 'CN='");
	if (check_unclaimed(parser,
		mq_access_by_certificate(parser->access, parser->entry.value),
		e) == -1)
		return -1;
	return copy_string(&parser->user->certificate, parser->entry.value, e);
}

static int
set_anonymous(struct access_file_parser *parser, struct mq_error *e)
{
	const struct mq_user *const other = mq_access_anonymous(parser->access);

	if (mq_ini_flag(&parser->entry, &parser->user->anonymous, e) == -1)
		return -1;
	return parser->user->anonymous ? check_unclaimed(parser, other, e) : 0;
}

static int
add_rule(struct mq_user *user, enum mq_right right, enum mq_realm realm,
    const char *glob, struct mq_error *e)
{
	struct mq_rule *const rule = (void *)mq_buf_room(&user->rules,
	    sizeof(*rule));

	if (rule == NULL)
		return mq_buf_check(&user->rules, e);
	*rule = (struct mq_rule){ right, realm, NULL };
	user->rules.size += sizeof(*rule);
	if (right == MQ_ADMIN && realm == MQ_OF_TOPIC && strcmp(glob, "*") == 0)
		user->is_store_admin = true;
	return copy_string(&rule->glob, glob, e);
}

/* Returns why the glob can match no name, or probably not the intended ones; or
 * NULL if it is fine. */
static const char *
glob_fault(const char *glob)
{
	const char *const bracket = strrchr(glob, '[');
	char name[MQ_NAME_MAX + 2];
	size_t size = 0;

	if (strchr(glob, '/') != NULL)
		return "only 'group/' or 'transaction/' can go before one";
	if (glob[0] == '"' || glob[0] == '\'')
		return "write it without quotes";
	/* "read = * !secret" would grant just what it was meant to withhold. */
	if (glob[0] == '!')
		return "nothing can be excluded; list what is granted";
	if (glob[0] == '^' || strcmp(glob, ".*") == 0 ||
	    strchr(glob, '|') != NULL)
		return "it is a glob such as 'orders.*', not a regular expression";
	if ((strchr(glob, '{') == NULL) != (strchr(glob, '}') == NULL))
		return "braces are not expanded; list each name";
	if (mq_has_level_wildcard(glob))
		return "the wildcard is '*'";
	if (bracket != NULL && strchr(bracket, ']') == NULL)
		return "'[' is not closed";
	for (; *glob != '\0' && size < sizeof(name); glob++)
		if (strchr("*?[", *glob) == NULL)
			name[size++] = *glob;
		else if (*glob != '*' || size == 0)
			name[size++] = 'x';
	return mq_name_problem(mq_bytes_at(name, size));
}

static bool
skip_prefix(const char **text, const char *prefix)
{
	if (strncasecmp(*text, prefix, strlen(prefix)) != 0)
		return false;
	*text += strlen(prefix);
	return true;
}

static int
add_pattern(struct mq_user *user, enum mq_right right, const char *pattern,
    struct mq_error *e)
{
	enum mq_realm realm = MQ_OF_TOPIC;
	const char *glob = pattern, *fault;

	if (skip_prefix(&glob, mq_realm_prefix(MQ_OF_GROUP)))
		realm = MQ_OF_GROUP;
	else if (skip_prefix(&glob, mq_realm_prefix(MQ_OF_TRANSACTION)))
		realm = MQ_OF_TRANSACTION;
	if ((fault = glob_fault(glob)) != NULL)
		return mq_refuse(e, EX_CONFIG, "bad pattern '%.*s': %s",
		    MQ_NAME_MAX, pattern, fault);
	return add_rule(user, right, realm, glob, e);
}

static int
add_patterns(struct access_file_parser *parser, enum mq_right right,
    struct mq_error *e)
{
	char *words, *rest;
	int rc = 0;

	if (copy_string(&words, parser->entry.value, e) == -1)
		return -1;
	for (const char *word = strtok_r(words, SEPARATORS, &rest);
	     word != NULL && rc == 0; word = strtok_r(NULL, SEPARATORS, &rest))
		rc = add_pattern(parser->user, right, word, e);
	free(words);
	return rc;
}

static int
add_read(struct access_file_parser *parser, struct mq_error *e)
{
	return add_patterns(parser, MQ_READ, e);
}

static int
add_write(struct access_file_parser *parser, struct mq_error *e)
{
	return add_patterns(parser, MQ_WRITE, e);
}

static int
add_admin(struct access_file_parser *parser, struct mq_error *e)
{
	return add_patterns(parser, MQ_ADMIN, e);
}

static int
add_prefix(struct access_file_parser *parser, struct mq_error *e)
{
	const char *const prefix = parser->entry.value;
	char glob[MQ_NAME_MAX + 2];

	if (mq_name_check("prefix", prefix, e) == -1)
		return -1;
	/* Otherwise the prefix "acme" would also grant all of "acme2". */
	if (!ispunct((unsigned char)prefix[strlen(prefix) - 1]))
		return mq_refuse(e, EX_CONFIG,
		    "a prefix must end in punctuation, as in '%s.'", prefix);
	(void)snprintf(glob, sizeof(glob), "%s*", prefix);
	if (add_rule(parser->user, MQ_ADMIN, MQ_OF_TOPIC, glob, e) == -1 ||
	    add_rule(parser->user, MQ_ADMIN, MQ_OF_GROUP, glob, e) == -1)
		return -1;
	return add_rule(parser->user, MQ_ADMIN, MQ_OF_TRANSACTION, glob, e);
}

static int
set_size(const struct access_file_parser *parser, uint64_t *limit,
    struct mq_error *e)
{
	if (mq_size_parse(parser->entry.value, limit, e) == -1)
		return -1;
	if (*limit == 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s cannot be 0; leave it out for no limit",
		    parser->entry.key);
	return 0;
}

static int
set_rate(struct access_file_parser *parser, struct mq_error *e)
{
	return set_size(parser, &parser->user->limits.bytes_per_second, e);
}

static int
set_stored_bytes(struct access_file_parser *parser, struct mq_error *e)
{
	return set_size(parser, &parser->user->limits.stored_bytes, e);
}

static int
set_connections(struct access_file_parser *parser, struct mq_error *e)
{
	uint64_t count;

	if (mq_number_parse(parser->entry.value, 1, MQ_CONNECTIONS_MAX, &count,
		e) == -1)
		return -1;
	parser->user->limits.connections = (uint32_t)count;
	return 0;
}

static const struct {
	const char *name;
	int (*parse)(struct access_file_parser *, struct mq_error *);
	bool repeats;
} keys[] = {
	{ "secret", set_secret, false },
	{ "uid", set_uid, false },
	{ "certificate", set_certificate, false },
	{ "anonymous", set_anonymous, false },
	{ "read", add_read, true },
	{ "write", add_write, true },
	{ "admin", add_admin, true },
	{ "prefix", add_prefix, true },
	{ "bytes-per-second", set_rate, false },
	{ "stored-bytes", set_stored_bytes, false },
	{ "connections", set_connections, false },
};

static int
parse_key(struct access_file_parser *parser, struct mq_error *e)
{
	const char *const key = parser->entry.key;
	size_t i = 0;

	while (i < MQ_COUNT(keys) && strcmp(keys[i].name, key) != 0)
		i++;
	if (i == MQ_COUNT(keys)) {
		/* The key is not quoted: it may be a secret, pasted by
		 * mistake. */
		mq_error_set(e, EX_CONFIG, 0, "unknown key; the keys are");
		for (i = 0; i < MQ_COUNT(keys); i++)
			mq_error_suffix(e, "%s %s", i > 0 ? "," : "",
			    keys[i].name);
		return -1;
	}
	if (parser->user == NULL)
		return mq_refuse(e, EX_CONFIG, "%s comes before any [USER]",
		    key);
	if (parser->entry.value[0] == '\0')
		return mq_refuse(e, EX_CONFIG, "%s has no value", key);
	if (!keys[i].repeats && (parser->seen & 1U << i) != 0)
		return mq_refuse(e, EX_CONFIG, "user %s has %s twice",
		    parser->user->name, key);
	parser->seen |= 1U << i;
	return keys[i].parse(parser, e);
}

static int
parse_heading(struct access_file_parser *parser, struct mq_error *e)
{
	const char *const name = parser->entry.section;
	struct mq_buf *const users = &parser->access->users;

	if (mq_name_check("user", name, e) == -1)
		return -1;
	/* A credentials file would have no way to spell such a name. */
	if (strchr("#;\"'", name[0]) != NULL)
		return mq_refuse(e, EX_CONFIG,
		    "a user's name cannot start with '#', ';' or a quote");
	if (mq_access_find(parser->access, name) != NULL)
		return mq_refuse(e, EX_CONFIG, "a second section for user %s",
		    name);
	mq_buf_add(users, &(struct mq_user){ 0 }, sizeof(struct mq_user));
	if (mq_buf_check(users, e) == -1)
		return -1;
	parser->user = MQ_BUF_ITEMS(users, struct mq_user) +
	    MQ_BUF_COUNT(users, struct mq_user) - 1;
	parser->seen = 0;
	return copy_string(&parser->user->name, name, e);
}

static int
parse_entry(void *arg, const struct mq_ini_entry *entry, struct mq_error *e)
{
	struct access_file_parser *const parser = arg;

	parser->entry = *entry;
	return entry->key == NULL ? parse_heading(parser, e) :
				    parse_key(parser, e);
}

int
mq_access_parse(struct mq_access **access, struct mq_bytes text,
    const char *path, struct mq_error *e)
{
	struct access_file_parser r = { .access = calloc(1,
					    sizeof(*r.access)) };

	if (r.access == NULL)
		return mq_fail(e, errno, "parse the access file");
	if (mq_ini_parse(text, path, parse_entry, &r, e) == -1) {
		mq_access_free(r.access);
		return -1;
	}
	*access = r.access;
	return 0;
}

static int
check_mode(int fd, const char *path, struct mq_error *e)
{
	struct stat st;

	if (fstat(fd, &st) == -1)
		return mq_fail(e, errno, "examine %s", path);
	if (S_ISREG(st.st_mode) && (st.st_mode & S_IWOTH) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s: everyone can write it, and so take any right; chmod o-w it",
		    path);
	return 0;
}

int
mq_access_load(struct mq_access **access, const char *path, struct mq_error *e)
{
	struct mq_buf text = { 0 };
	int fd, rc;

	if ((fd = open(path, O_RDONLY | O_CLOEXEC)) == -1)
		return mq_fail(e, errno, "open %s", path);
	if ((rc = check_mode(fd, path, e)) == 0 &&
	    (rc = mq_ini_read(fd, path, &text, e)) == 0)
		rc = mq_access_parse(access, mq_buf_bytes(&text), path, e);
	mq_close_fd(&fd);
	mq_buf_free(&text);
	return rc;
}

static void
free_user(struct mq_user *user)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&user->rules, struct mq_rule); i++)
		free(MQ_BUF_ITEMS(&user->rules, struct mq_rule)[i].glob);
	mq_buf_free(&user->rules);
	free(user->name);
	free(user->hash);
	free(user->certificate);
}

struct mq_access *
mq_access_hold(struct mq_access *access)
{
	if (access != NULL)
		access->references++;
	return access;
}

void
mq_access_free(struct mq_access *access)
{
	if (access == NULL || access->references-- > 0)
		return;
	for (size_t i = 0; i < MQ_BUF_COUNT(&access->users, struct mq_user);
	     i++)
		free_user(&MQ_BUF_ITEMS(&access->users, struct mq_user)[i]);
	mq_buf_free(&access->users);
	free(access);
}
