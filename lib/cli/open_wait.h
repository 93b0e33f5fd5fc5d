/* Opening the store for a reader, which if it follows waits for one to exist.
 * A follower says once what it waits for, if the store or a topic is missing.
 */
#ifndef MQ_CLI_OPEN_WAIT_H
#define MQ_CLI_OPEN_WAIT_H

#include "cli/cli.h"

/* Returns 1 with the store open, or 0 if the wait came to an end: by a stop
 * signal, by until_us, or after idle_us.  It fails with the code EPIPE if
 * anything else makes cancel_fd readable. */
int mq_await_store(const struct mq_cli *cli, struct mq_consumer_options *read,
    int64_t idle_us, struct mq **mq, struct mq_error *e);

/* Open its consumer.  For a group on a replica, *mq becomes the primary. */
int mq_open_reader(const struct mq_cli *cli,
    const struct mq_consumer_options *read, struct mq **mq,
    struct mq_consumer **consumer, struct mq_error *e);

/* For a follower that opens its consumer without mq_open_reader: call this
 * once that has succeeded. */
void mq_report_missing_topics(const struct mq_cli *cli, struct mq *mq,
    const struct mq_consumer_options *read);

#endif
