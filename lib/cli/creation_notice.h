/* Telling a user at a terminal that a writer has created a store or a topic, so
 * that a misspelt name is noticed.  If standard error is no terminal, these say
 * nothing and ask the store nothing. */
#ifndef MQ_CLI_CREATION_NOTICE_H
#define MQ_CLI_CREATION_NOTICE_H

#include "cli/cli.h"

/* As mq_cli_open with create. */
int mq_open_for_writing(const struct mq_cli *cli, struct mq **mq,
    struct mq_error *e);

/* As mq_producer_open. */
int mq_open_writer(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **producer, struct mq_error *e);

/* For a program that creates a topic itself: call it after doing so. */
void mq_report_new_topic(const char *topic);

#endif
