#include "cli/creation_notice.h"

#include <errno.h>
#include <unistd.h>

#include "cli/diagnostics.h"

int
mq_open_for_writing(const struct mq_cli *cli, struct mq **mq,
    struct mq_error *e)
{
	if (!isatty(STDERR_FILENO))
		return mq_cli_open(cli, true, mq, e);
	if (mq_cli_open(cli, false, mq, e) == 0)
		return 0;
	if (e->code != ENOENT || mq_cli_open(cli, true, mq, e) == -1)
		return -1;
	mq_reportf("created store %s", cli->store);
	return 0;
}

int
mq_open_writer(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **producer, struct mq_error *e)
{
	struct mq_settings settings;
	const bool is_new = isatty(STDERR_FILENO) &&
	    mq_topic_settings(mq, options->topic, &settings, e) == -1 &&
	    e->status == EX_NOINPUT;

	if (mq_producer_open(mq, options, producer, e) == -1)
		return -1;
	if (is_new)
		mq_report_new_topic(options->topic);
	return 0;
}

void
mq_report_new_topic(const char *topic)
{
	if (isatty(STDERR_FILENO))
		mq_reportf("created topic %s", topic);
}
