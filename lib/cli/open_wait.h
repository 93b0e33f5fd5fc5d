/* Opens the store for a reader.  A reader that follows (-f) waits for a missing
 * store or topic to be created, and says once what it is waiting for. */
#ifndef MQ_CLI_OPEN_WAIT_H
#define MQ_CLI_OPEN_WAIT_H

#include "cli/cli.h"

/* Returns 1 with the store open, or 0 if the wait ended because of a stop
 * signal, read->until_us or idle_us.  Fails with the code EPIPE if anything but
 * a stop signal makes read->cancel_fd readable. */
int mq_open_wait(const struct mq_cli *cli, struct mq_consumer_options *read,
    int64_t idle_us, struct mq **mq, struct mq_error *e);

/* Open a consumer on the store.  If a group is to read from a replica, *mq is
 * replaced by a handle on the primary. */
int mq_open_reader(const struct mq_cli *cli,
    const struct mq_consumer_options *read, struct mq **mq,
    struct mq_consumer **consumer, struct mq_error *e);

/* Say which topics a follower is waiting for.  mq_open_reader calls this; a
 * program that opens its consumer itself must call it afterwards. */
void mq_report_missing_topics(const struct mq_cli *cli, struct mq *mq,
    const struct mq_consumer_options *read);

#endif
