/* mq-append: store messages from standard input or files. */
#include <sys/stat.h>

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "cli/creation_notice.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "pipe/input_options.h"

#define UNSEALED "transaction %s can now only be aborted"

/* The most messages in a batch with -p, where an id takes more memory than a
 * short line. */
#define IDS_MAX 262144

enum {
	STRICT = MQ_LONG_ONLY,
	LINGER,
	BATCH,
	FLUSH,
	REPLICAS,
	DELAY,
	AT,
	TXN
};

static const struct mq_option options[] = {
	{ '0', "null", NULL, "messages end in NUL, not newline" },
	{ 'w', "whole", NULL, "each input is one message" },
	{ 'j', "json", NULL, "each line is a JSON envelope" },
	{ STRICT, "strict", NULL, "refuse a last line that has no newline" },
	MQ_INPUT_OPTIONS,
	{ 'u', "unique", "ID", "store nothing if this id was stored of late" },
	{ 'U', "unique-from", "SPEC", "take such an id from each message" },
	{ DELAY, "delay", "DURATION", "deliver only after so long" },
	{ AT, "at", "TIME", "deliver only from this time" },
	{ TXN, "txn", "NAME", "deliver only after mq-txn commit NAME" },
	{ 'q', "queue", "N", "store in this queue of the topic" },
	{ 'z', "compress", NULL, "compress with zstd" },
	{ LINGER, "linger", "DURATION", "wait so long for a fuller batch" },
	{ BATCH, "batch", "N", "acknowledge at most N messages at a time" },
	{ FLUSH, "flush", "LEVEL",
	    "none, async or sync (default async; sync with -p)" },
	{ REPLICAS, "replicas", "N",
	    "acknowledge once N replicas hold it too" },
	{ 'p', "print-id", NULL, "print each id once it is on the disk" },
	{ 'v', "verbose", NULL, "count what was stored, and the duplicates" },
	{ 0 },
};

struct append_job {
	struct mq_producer_options producer;
	struct mq_input input;
	bool delay_given, at_given, flush_given, verbose, sealed;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct append_job *const job = arg;
	struct mq_input *const input = &job->input;

	switch (key) {
	case STRICT:
		input->strict = true;
		return 0;
	case DELAY:
		job->delay_given = true;
		return mq_delay_parse(value, "--at", &job->producer.delay_us,
		    e);
	case AT:
		job->at_given = true;
		return mq_due_time_parse(value, mq_clock_wall_us(), "--delay",
		    &job->producer.at_us, e);
	case TXN:
		job->producer.transaction = value;
		return mq_name_check("transaction", value, e);
	case 'q':
		return mq_cli_queue(value, &job->producer.queue, e);
	case 'z':
		job->producer.compress = input->refuses_last_nul = true;
		return 0;
	case LINGER:
		return mq_duration_parse(value, &input->linger_us, e);
	case BATCH:
		return mq_number_parse(value, 1, INT64_MAX, &input->batch_max,
		    e);
	case FLUSH:
		job->flush_given = true;
		return mq_cli_flush(value, &job->producer.flush, e);
	case REPLICAS:
		return mq_cli_replicas(value, &job->producer.replicas, e);
	case 'p':
		job->producer.keep_ids = true;
		return 0;
	case 'v':
		job->verbose = true;
		return 0;
	default:
		return mq_input_parse_option(input, key, value, e);
	}
}

static const struct mq_program program = { "mq-append",
	"[options] TOPIC [FILE...]",
	"Store each line of the files, or of standard input, as a message.",
	options, parse_option, false };

/* Catch "mq-append FILE" and kcat's "-t TOPIC FILE". They would create a topic
 * named after the file, and store none of its contents. */
static void
check_topic_is_no_file(const struct mq_cli *cli)
{
	struct stat topic, input;

	if (cli->operand_count == 1 && stat(cli->operands[0], &topic) == 0 &&
	    S_ISREG(topic.st_mode) && fstat(STDIN_FILENO, &input) == 0 &&
	    S_ISCHR(input.st_mode))
		mq_cli_misuse(
		    "%s is a file: name a topic before it, with no option; or, "
		    "if it is the topic, put - after it",
		    cli->operands[0]);
}

/* Check all the files first, so that a misspelt name does not leave half of
 * them stored. */
static int
check_files(const struct mq_cli *cli, struct mq_error *e)
{
	for (size_t i = 1; i < cli->operand_count; i++) {
		const char *const path = cli->operands[i];
		struct stat st;

		if (strcmp(path, "-") == 0)
			continue;
		if (stat(path, &st) == -1 || eaccess(path, R_OK) == -1) {
			mq_error_set_errno(e, errno, "open %s", path);
			if (e->code == ENOENT)
				mq_error_suffix(e,
				    "; files follow the topic, and text is "
				    "given as in: echo TEXT | mq-append TOPIC");
			return -1;
		}
		if (S_ISDIR(st.st_mode))
			return mq_fail(e, EISDIR, "read %s", path);
	}
	return 0;
}

static int
append(const struct mq_cli *cli, struct append_job *job, struct mq_error *e)
{
	struct mq_input *const input = &job->input;
	int rc = mq_open_writer(input->mq, &job->producer, &input->producer, e);

	if (job->producer.keep_ids &&
	    (input->batch_max == 0 || input->batch_max > IDS_MAX))
		input->batch_max = IDS_MAX;
	if (rc == 0 && cli->operand_count == 1)
		rc = mq_input_store_file(input, "-", e);
	for (size_t i = 1;
	     rc == 0 && i < cli->operand_count && !mq_stop_requested(); i++)
		rc = mq_input_store_file(input, cli->operands[i], e);
	if (rc == -1 || job->producer.transaction == NULL)
		return rc;
	/* Do not seal after a stop signal, even at end of input: Ctrl-C may
	 * have cut the input short by killing its writer. */
	if (mq_stop_requested()) {
		mq_reportf("stopped by a signal, so " UNSEALED,
		    job->producer.transaction);
		return 0;
	}
	if (mq_producer_seal(input->producer, e) == -1)
		return -1;
	job->sealed = true;
	return 0;
}

static const char *
plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void
report_counts(const struct mq_producer_status *status)
{
	const uint64_t stored = status->acknowledged - status->duplicates;

	mq_reportf("%" PRIu64 " message%s stored, %" PRIu64
		   " duplicate%s dropped",
	    stored, plural(stored), status->duplicates,
	    plural(status->duplicates));
}

/* Flush what was stored. If rc is -1 or the flush fails, add the number of
 * stored messages to the error. */
static int
flush_and_report(const struct append_job *job, int rc, struct mq_error *e)
{
	const struct mq_input *const input = &job->input;
	struct mq_producer_status status = { 0 };
	struct mq_error flushing;
	const bool flushed = mq_flush(input->mq, rc == -1 ? &flushing : e) == 0;

	if (rc == 0 && flushed) {
		mq_input_warn(input);
		if (job->verbose)
			report_counts(mq_producer_status(input->producer));
		return 0;
	}
	if (input->producer != NULL)
		status = *mq_producer_status(input->producer);
	mq_error_suffix(e, "; %" PRIu64 " message%s stored",
	    status.acknowledged, plural(status.acknowledged));
	if (job->verbose && status.duplicates > 0)
		mq_error_suffix(e, ", counting %" PRIu64 " duplicate%s",
		    status.duplicates, plural(status.duplicates));
	if (status.uncertain > 0)
		mq_error_suffix(e, ", and %" PRIu64 " more may be",
		    status.uncertain);
	if (!flushed && job->producer.flush != MQ_FLUSH_SYNC &&
	    status.acknowledged > 0)
		mq_error_suffix(e,
		    ", but the last of them may not be on the disk");
	if (job->producer.transaction != NULL && input->producer != NULL &&
	    !job->sealed && e->code != ECANCELED && e->code != EINPROGRESS)
		mq_error_suffix(e, "; " UNSEALED, job->producer.transaction);
	return -1;
}

int
main(int argc, char **argv)
{
	struct append_job job = { .producer = { .queue = MQ_ANY_QUEUE,
				      .flush = MQ_FLUSH_ASYNC } };
	struct mq_input *const input = &job.input;
	struct mq_cli cli;
	struct mq_error e;
	int rc = -1;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	if (cli.operand_count == 0)
		mq_cli_misuse("name a topic");
	if (job.delay_given && job.at_given)
		mq_cli_misuse("give only one of --delay and --at");
	mq_input_check_options(input);
	check_topic_is_no_file(&cli);
	job.producer.topic = cli.operands[0];
	/* Whoever reads a printed id assumes that the message is on disk. */
	if (job.producer.keep_ids && !job.flush_given)
		job.producer.flush = MQ_FLUSH_SYNC;

	(void)signal(SIGPIPE, SIG_IGN); /* we must still flush afterwards */
	if (mq_name_check("topic", job.producer.topic, &e) == 0 &&
	    check_files(&cli, &e) == 0 &&
	    (input->stop_fd = mq_stop_catch(&e)) != -1 &&
	    mq_open_for_writing(&cli, &input->mq, &e) == 0)
		rc = flush_and_report(&job, append(&cli, &job, &e), &e);
	mq_producer_close(input->producer);
	mq_input_free(input);
	if ((rc = mq_cli_finish(input->mq, rc, &e)) == 0)
		mq_stop_raise();
	return rc;
}
