/* Logging in, credentials, quotas and counters: the cases that are slow or
 * racy to reach through a server. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "auth/quota.h"
#include "auth/secret.h"
#include "base/clock.h"
#include "client/credentials.h"
#include "store/request_stats.h"

#define HOUR (3600 * MQ_SECOND)

static char scratch[PATH_MAX];
static struct mq_dir dir;
static struct mq_access *users;
static struct mq_secret secret;
static struct mq_error e;

static int
set_up(void **state)
{
	const char *const tmp = getenv("TMPDIR");
	char text[512];

	(void)state;
	(void)snprintf(scratch, sizeof(scratch), "%s/mq-access.XXXXXX",
	    tmp != NULL ? tmp : "/tmp");
	if (mkdtemp(scratch) == NULL || chdir(scratch) == -1 ||
	    mq_secret_generate(&secret, &e) == -1)
		return -1;
	(void)snprintf(text, sizeof(text),
	    "[ann]\nsecret=%s\nuid=7\nbytes-per-second=1\nconnections=2\n"
	    "[bob]\ncertificate=b.example\n[guest]\nanonymous=yes\n",
	    secret.hash);
	if (mq_access_parse(&users, mq_bytes_of(text), NULL, &e) == -1)
		return -1;
	return mq_dir_open(&dir, ".", false, &e);
}

static int
tear_down(void **state)
{
	(void)state;
	(void)mq_file_remove(&dir, "run", &e);
	(void)mq_file_remove(&dir, "file", &e);
	mq_dir_close(&dir);
	mq_access_free(users);
	users = NULL;
	return rmdir(scratch);
}

static void
put(const char *name, const char *text)
{
	assert_int_equal(mq_file_replace(&dir, name, mq_bytes_of(text), 0,
			     false, &e),
	    0);
}

static void
identifies(void **state)
{
	const struct {
		struct mq_claim claim;
		const char *user;
	} cases[] = {
		{ { .user = "ann", .secret = secret.text }, "ann" },
		{ { .user = "ann", .secret = secret.hash }, "" },
		{ { .user = "ann", .secret = "x", .has_uid = true, .uid = 7 },
		    "" },
		{ { .user = "bob", .secret = secret.text }, "" },
		{ { .user = "eve", .secret = secret.text }, "" },
		{ { .secret = secret.text }, "" },
		{ { .user = "ann" }, "" },
		{ { .user = "", .secret = "" }, "guest" },
		{ { .uid = 7 }, "guest" },
		{ { .has_uid = true, .uid = 0 }, "guest" },
		{ { .has_uid = true, .uid = 7 }, "ann" },
		{ { .user = "bob", .has_uid = true, .uid = 7 }, "" },
		{ { .certificate = "b.example", .has_uid = true, .uid = 7 },
		    "bob" },
		{ { .certificate = "bob" }, "guest" },
		{ { .forced_user = "bob", .user = "ann", .secret = "x" },
		    "bob" },
		{ { .forced_user = "eve",
		      .user = "ann",
		      .secret = secret.text },
		    "" },
	};

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++) {
		const struct mq_user *const user = mq_access_identify(users,
		    &cases[i].claim, &e);

		if (strcmp(user != NULL ? mq_user_name(user) : "",
			cases[i].user) != 0)
			fail_msg("case %zu is not '%s'", i, cases[i].user);
	}
}

static void
picks_credentials(void **state)
{
	struct mq_credentials c;

	(void)state;
	put("file",
	    "user=u\nsecret=a;b#c=d\ntls-ca=ca\n"
	    "[tls://h:1/]\nuser=v\ntls-ca=/ca\n"
	    "[tls://h:2]\nsecret=s\nuser=w\ntls-ca=\ncleartext=Yes\n");
	assert_int_equal(setenv("MQ_CREDENTIALS", "./file", 1), 0);
	assert_int_equal(mq_credentials_load(&c, "tls://h:3", NULL, &e), 0);
	assert_string_equal(c.secret, "a;b#c=d");
	assert_string_equal(c.tls_ca, "./ca");
	assert_false(c.cleartext);
	assert_int_equal(mq_credentials_load(&c, "tls://h:1", NULL, &e), 0);
	assert_string_equal(c.user, "v");
	assert_string_equal(c.secret, "");
	assert_string_equal(c.tls_ca, "/ca");
	assert_int_equal(mq_credentials_load(&c, "tls://h:2", NULL, &e), 0);
	assert_string_equal(c.secret, "s");
	assert_string_equal(c.tls_ca, "");
	assert_true(c.cleartext);
}

static struct mq_quota *
connect_ann(void)
{
	struct mq_quota *quota;

	assert_int_equal(mq_quota_open(&quota, &dir,
			     mq_access_find(users, "ann"), &e),
	    0);
	return quota;
}

/* At a byte a second: pay for some hours, and see how many are owed. */
static int64_t
pay(struct mq_quota *quota, uint64_t hours)
{
	int64_t resume_us;

	assert_int_equal(mq_quota_charge(quota, hours * 3600, MQ_NEVER,
			     &resume_us, &e),
	    0);
	return (resume_us - mq_clock_steady_us() + HOUR / 2) / HOUR;
}

static void
shares_a_quota(void **state)
{
	struct mq_quota *const a = connect_ann(), *b = connect_ann(), *c;
	int64_t resume_us;

	(void)state;
	assert_int_equal(pay(a, 1), 1);
	assert_int_equal(pay(b, 2), 3);
	assert_int_equal(mq_quota_charge(a, 3600, mq_clock_steady_us() + HOUR,
			     &resume_us, &e),
	    -1);
	assert_int_equal(e.status, EX_TEMPFAIL);
	mq_quota_close(b);
	b = connect_ann();
	assert_int_equal(pay(b, 0), 3);
	assert_int_equal(mq_file_remove(&dir, "run", &e), 0);
	assert_int_equal(mq_quota_open(&c, &dir, mq_access_find(users, "ann"),
			     &e),
	    -1);
	assert_int_equal(e.status, EX_TEMPFAIL);
	mq_quota_close(a);
	mq_quota_close(b);
}

static void
forgets_the_debt_of_another_boot(void **state)
{
	struct mq_quota *const quota = connect_ann();

	(void)state;
	put("run/quota/ann", "a time, and a boot");
	assert_int_equal(pay(quota, 1), 1);
	mq_quota_close(quota);
}

static void
divides_the_rate_without_its_file(void **state)
{
	struct mq_quota *const a = connect_ann(), *const b = connect_ann();

	(void)state;
	put("run", "not a directory");
	assert_int_equal(pay(a, 1), 2);
	assert_int_equal(pay(b, 1), 2);
	mq_quota_close(a);
	mq_quota_close(b);
}

static void
counts_requests(void **state)
{
	const struct mq_request_counts *kind;
	struct mq_buf figures = { 0 };
	struct mq_request_counters a, b;

	(void)state;
	mq_request_counters_open(&a, &dir);
	mq_request_counters_open(&b, &dir);
	mq_request_counters_add(&a, 3, "fetch", 16, false);
	mq_request_counters_add(&b, 3, "fetch", 17, true);
	mq_request_counters_add(&a, 3, "fetch", HOUR, false);
	mq_request_counters_add(&a, MQ_REQUEST_KINDS, "none", 1, false);
	assert_int_equal(mq_request_counters_read(&dir, &figures, &e), 0);
	assert_int_equal(figures.size, sizeof(*kind));
	kind = MQ_BUF_ITEMS(&figures, struct mq_request_counts);
	assert_string_equal(kind->name, "fetch");
	assert_int_equal(kind->count, 3);
	assert_int_equal(kind->failures, 1);
	assert_int_equal(kind->total_us, HOUR + 33);
	assert_int_equal(kind->buckets[0], 1);
	assert_int_equal(kind->buckets[1], 1);
	assert_int_equal(kind->buckets[MQ_TIME_BUCKETS - 1], 1);

	assert_int_equal(mq_file_remove(&dir, "run", &e), 0);
	a.review_us = 0;
	mq_request_counters_add(&a, 3, "fetch", 1, false);
	assert_int_equal(mq_request_counters_read(&dir, &figures, &e), 0);
	assert_int_equal(figures.size, sizeof(*kind));
	assert_int_equal(MQ_BUF_ITEMS(&figures, struct mq_request_counts)
			     ->count,
	    1);
	mq_request_counters_close(&a);
	mq_request_counters_close(&b);
	mq_buf_free(&figures);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(identifies),
		TEST(picks_credentials),
		TEST(shares_a_quota),
		TEST(forgets_the_debt_of_another_boot),
		TEST(divides_the_rate_without_its_file),
		TEST(counts_requests),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
