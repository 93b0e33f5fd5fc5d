/* mq-query: print the messages that have a key, or those with given ids. */
#include "base/timestamp.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/diagnostics.h"
#include "cli/output_format.h"

#define PENDING_MAX (64 * MQ_KIB)

enum {
	SINCE = MQ_LONG_ONLY,
	UNTIL,
	KEY_BASE64
};

static const struct mq_option options[] = {
	{ 'k', "key", "KEY", "find the messages with this key" },
	{ KEY_BASE64, "key-base64", "KEY", "the same, with the key in base64" },
	{ 'i', "id", NULL, "find the messages whose ids are the operands" },
	{ SINCE, "since", "TIME", "only those stored at or after TIME" },
	{ UNTIL, "until", "TIME", "only those stored at or before TIME" },
	{ 'm', "max", "N", "stop after N messages" },
	MQ_OUTPUT_OPTIONS,
	{ 0 },
};

struct query_job {
	struct mq_query_options find;
	bool by_id, narrowed;
	uint64_t max;
	struct mq_query *query;
	struct mq_output output;
	struct mq_buf pending;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct query_job *const job = arg;

	job->narrowed |= key == SINCE || key == UNTIL || key == 'm';
	switch (key) {
	case 'k':
	case KEY_BASE64:
		return mq_cli_key(&job->find.key, value, key == KEY_BASE64, e);
	case 'i':
		job->by_id = true;
		return 0;
	case SINCE:
	case UNTIL:
		return mq_time_parse(value, mq_clock_wall_us(),
		    key == SINCE ? &job->find.since_us : &job->find.until_us,
		    e);
	case 'm':
		return mq_number_parse(value, 0, INT64_MAX, &job->max, e);
	default:
		return mq_output_choose(&job->output, key, value, e);
	}
}

static const struct mq_program program = { "mq-query",
	"[options] -k KEY [TOPIC]\n[options] -i ID...",
	"Print the messages that have a key, or those with given ids.", options,
	parse_option, false };

static struct mq_id
id_of(const char *text)
{
	struct mq_id id;

	if (strlen(text) != MQ_ID_TEXT_SIZE - 1 || !mq_id_parse(text, &id))
		mq_cli_misuse("\"%s\" is not an id, which is 32 hex digits",
		    text);
	return id;
}

/* Check that the options and operands fit together. */
static int
check_options(const struct mq_cli *cli, struct query_job *job,
    struct mq_error *e)
{
	if (job->by_id == (job->find.key.data != NULL))
		mq_cli_misuse("give either -k KEY or -i ID...");
	if (job->by_id) {
		if (job->narrowed)
			mq_cli_misuse("--since, --until and -m need -k");
		if (cli->operand_count == 0)
			mq_cli_misuse("-i needs an id");
		for (size_t i = 0; i < cli->operand_count; i++)
			(void)id_of(cli->operands[i]);
		return 0;
	}
	if (cli->operand_count > 1)
		mq_cli_misuse("name one topic, or quote a glob");
	if (cli->operand_count == 0)
		return 0;
	job->find.topic = cli->operands[0];
	return mq_topic_pattern_check(job->find.topic, e);
}

static int
flush_output(struct query_job *job, struct mq_error *e)
{
	const struct mq_bytes pending = mq_buf_bytes(&job->pending);

	mq_buf_clear(&job->pending);
	return mq_cli_print(pending, e);
}

/* Print bytes. Small pieces are buffered, and large ones are written
 * directly. */
static int
put_bytes(struct query_job *job, struct mq_bytes bytes, struct mq_error *e)
{
	if (job->pending.size + bytes.size > PENDING_MAX &&
	    flush_output(job, e) == -1)
		return -1;
	if (bytes.size > PENDING_MAX)
		return mq_cli_print(bytes, e);
	mq_buf_add_bytes(&job->pending, bytes);
	return mq_buf_check(&job->pending, e);
}

static int
print_message(struct query_job *job, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_bytes text, end;
	int more;

	do {
		more = mq_output_format(&job->output, message, &text, &end, e);
		if (more == -1 || put_bytes(job, text, e) == -1 ||
		    put_bytes(job, end, e) == -1)
			return -1;
	} while (more);
	return 0;
}

/* Print the messages with the key. Returns the exit code (1 if none), or -1. */
static int
find_key(struct query_job *job, struct mq_error *e)
{
	struct mq_message message;
	int rc = mq_query_next(job->query, &message, e);

	if (rc == 0)
		return 1;
	for (uint64_t left = job->max; rc == 1 && left > 0;) {
		if (print_message(job, &message, e) == -1)
			return -1;
		if (--left > 0)
			rc = mq_query_next(job->query, &message, e);
	}
	return rc == -1 ? -1 : 0;
}

/* Print the messages whose ids are the operands. Returns the exit code (1 if
 * any is missing), or -1. */
static int
find_ids(const struct mq_cli *cli, struct query_job *job, struct mq_error *e)
{
	bool missing = false;

	for (size_t i = 0; i < cli->operand_count; i++) {
		const struct mq_id id = id_of(cli->operands[i]);
		struct mq_message message;
		const int found = mq_query_id(job->query, &id, &message, e);

		if (found == -1 ||
		    (found && print_message(job, &message, e) == -1))
			return -1;
		if (!found && cli->operand_count > 1)
			mq_reportf("%s: no such message", cli->operands[i]);
		missing |= !found;
	}
	return missing;
}

int
main(int argc, char **argv)
{
	struct query_job job = {
		.find = { .since_us = INT64_MIN, .until_us = MQ_NEVER },
		.max = UINT64_MAX,
	};
	struct mq_error e, second;
	struct mq *mq = NULL;
	struct mq_cli cli;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	if ((rc = check_options(&cli, &job, &e)) == 0 &&
	    (rc = mq_cli_open(&cli, false, &mq, &e)) == 0 &&
	    (rc = mq_query_open(mq, &job.find, &job.query, &e)) == 0)
		rc = job.by_id ? find_ids(&cli, &job, &e) : find_key(&job, &e);
	/* Print what was found even after a failure. */
	if (flush_output(&job, rc == -1 ? &second : &e) == -1)
		rc = -1;
	mq_query_close(job.query);
	mq_output_free(&job.output);
	mq_buf_free(&job.pending);
	return mq_cli_finish(mq, rc, &e);
}
