/* mq-ack: ack, nack or extend leases, given their receipts. */
#include <inttypes.h>

#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "receipts.h"

enum {
	NACK = MQ_LONG_ONLY,
	DELAY,
	EXTEND
};

static const struct mq_option options[] = {
	{ NACK, "nack", NULL, "the attempt failed: offer the message again" },
	{ DELAY, "delay", "DURATION",
	    "with --nack, wait so long (default: back off)" },
	{ EXTEND, "extend", "DURATION", "have the lease end so long from now" },
	{ 0 },
};

struct ack_job {
	struct mq_receipts receipts;
	bool nack, delay, extend;
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct ack_job *const job = arg;

	job->nack |= key == NACK;
	job->delay |= key == DELAY;
	job->extend |= key == EXTEND;
	if (key == NACK)
		return 0;
	return mq_duration_parse(value, &job->receipts.verdict.delay_us, e);
}

static const struct mq_program program = { "mq-ack", "[options] [RECEIPT...]",
	"Acknowledge leased messages, by receipts or envelopes given here or on standard input.",
	options, parse_option, false };

int
main(int argc, char **argv)
{
	struct mq_cli cli;
	struct ack_job job = {
		.receipts = { &cli,
		    { .verdict = MQ_ACK, .strict_expiry = true } }
	};
	struct mq_receipts *const receipts = &job.receipts;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &job);
	if (job.nack && job.extend)
		mq_cli_misuse("give only one of --nack and --extend");
	if (job.delay && !job.nack)
		mq_cli_misuse("--delay needs --nack");
	if (job.nack || job.extend)
		receipts->verdict.verdict = job.nack ? MQ_RETRY : MQ_EXTEND;
	if (job.nack)
		receipts->verdict.error = "refused with mq-ack --nack";
	receipts->backs_off = job.nack && !job.delay;

	rc = mq_receipts_ack(receipts, &e);
	/* Closing the store flushes it, so the dead letters are on disk before
	 * we report them. */
	rc = mq_cli_finish(receipts->mq, rc, &e);
	if (receipts->dead_lettered > 0)
		mq_reportf("%" PRIu64
			   " message%s ran out of attempts and became %s",
		    receipts->dead_lettered,
		    receipts->dead_lettered == 1 ? "" : "s",
		    receipts->dead_lettered == 1 ? "a dead letter" :
						   "dead letters");
	if (rc != 0)
		return rc;
	mq_stop_raise();
	return receipts->refused > 0 ? EX_DATAERR : 0;
}
