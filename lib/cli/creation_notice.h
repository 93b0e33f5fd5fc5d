/* Tells a user at a terminal when a writer creates a store or a topic, so that
 * a misspelled name gets noticed.  If standard error is not a terminal, these
 * functions print nothing and make no extra requests to the store. */
#ifndef MQ_CLI_CREATION_NOTICE_H
#define MQ_CLI_CREATION_NOTICE_H

#include "cli/cli.h"

/* Like mq_cli_open with create set, and reports a new store. */
int mq_open_for_writing(const struct mq_cli *cli, struct mq **mq,
    struct mq_error *e);

/* Like mq_producer_open, and reports a new topic. */
int mq_open_writer(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **producer, struct mq_error *e);

/* For a program that creates a topic itself: call it after doing so. */
void mq_report_new_topic(const char *topic);

#endif
