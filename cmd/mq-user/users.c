#include "users.h"

#include <sys/stat.h>

#include <errno.h>
#include <unistd.h>

#include "auth/user.h"
#include "base/text.h"
#include "cli/cli.h"
#include "report/listing.h"

/* Add a cell of words, each of which has a space before it, and free the
 * buffer. */
static void
add_words(struct mq_listing *listing, struct mq_buf *words)
{
	const bool any = words->size > 0;

	mq_buf_add(words, "", 1);
	listing->text.failed |= words->failed;
	mq_listing_text(listing,
	    any && !words->failed ? (const char *)words->data + 1 : NULL);
	mq_buf_free(words);
}

static void
add_proofs(struct mq_listing *listing, const struct mq_user *user)
{
	struct mq_buf words = { 0 };

	if (user->hash != NULL)
		mq_buf_printf(&words, " secret");
	if (user->has_uid)
		mq_buf_printf(&words, " uid=%ju", (uintmax_t)user->uid);
	if (user->certificate != NULL) {
		mq_buf_printf(&words, " certificate=");
		mq_buf_add_escaped(&words, mq_bytes_of(user->certificate));
	}
	if (user->anonymous)
		mq_buf_printf(&words, " anonymous");
	add_words(listing, &words);
}

static void
add_patterns(struct mq_listing *listing, const struct mq_user *user,
    enum mq_right right)
{
	const struct mq_rule *const rules = MQ_BUF_ITEMS(&user->rules,
	    struct mq_rule);
	struct mq_buf words = { 0 };

	for (size_t i = 0; i < MQ_BUF_COUNT(&user->rules, *rules); i++)
		if (rules[i].right == right)
			mq_buf_printf(&words, " %s%s",
			    mq_realm_prefix(rules[i].realm), rules[i].glob);
	add_words(listing, &words);
}

static void
add_size_limit(struct mq_listing *listing, uint64_t limit)
{
	if (limit == 0)
		mq_listing_text(listing, NULL);
	else
		mq_listing_size(listing, limit);
}

static void
add_limits(struct mq_listing *listing, struct mq_limits limits)
{
	add_size_limit(listing, limits.bytes_per_second);
	if (limits.connections == 0)
		mq_listing_text(listing, NULL);
	else
		mq_listing_number(listing, limits.connections);
}

int
mq_print_users(const struct mq_access *access, bool json, struct mq_error *e)
{
	static const char *const columns[] = { "user", "proof",
		"bytes_per_second", "connections", "read", "write", "admin",
		"stored_bytes" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };
	const struct mq_user *const users = MQ_BUF_ITEMS(&access->users,
	    struct mq_user);

	for (size_t i = 0; i < MQ_BUF_COUNT(&access->users, *users); i++) {
		mq_listing_text(&listing, users[i].name);
		add_proofs(&listing, &users[i]);
		add_limits(&listing, users[i].limits);
		add_patterns(&listing, &users[i], MQ_READ);
		add_patterns(&listing, &users[i], MQ_WRITE);
		add_patterns(&listing, &users[i], MQ_ADMIN);
		add_size_limit(&listing, users[i].limits.stored_bytes);
	}
	return mq_listing_print(&listing, e);
}

/* The shell created the output file under the umask, and clients refuse a
 * secret in a file that everyone can read. */
static int
make_output_private(struct mq_error *e)
{
	struct stat st;

	if (fstat(STDOUT_FILENO, &st) == -1 ||
	    (S_ISREG(st.st_mode) && (st.st_mode & S_IROTH) != 0 &&
		fchmod(STDOUT_FILENO, st.st_mode & S_IRWXU) == -1))
		return mq_fail(e, errno, "make standard output private");
	return 0;
}

int
mq_print_credentials(const char *url, const char *user, const char *secret,
    struct mq_error *e)
{
	struct mq_buf text = { 0 };
	int rc = -1;

	if (url != NULL)
		mq_buf_printf(&text, "[%s]\n", url);
	mq_buf_printf(&text, "user = %s\nsecret = %s\n", user, secret);
	if (mq_buf_check(&text, e) == 0 && make_output_private(e) == 0)
		rc = mq_cli_print(mq_buf_bytes(&text), e);
	mq_buf_free(&text);
	return rc;
}
