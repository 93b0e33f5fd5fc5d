/* Subcommands: for programs whose first operand says what to do, as in
 * "mq-topic create". */
#ifndef MQ_CLI_SUBCOMMAND_H
#define MQ_CLI_SUBCOMMAND_H

#include "cli/cli.h"

struct mq_subcommand {
	const char *name;
	const char *needs[3]; /* names of the required operands, for errors */
	bool takes_more;
};

/* Returns the index of the subcommand that was given, after checking its number
 * of operands.  Exits on a usage error. */
size_t mq_cli_subcommand(const struct mq_cli *cli,
    const struct mq_subcommand *verbs, size_t count);

#endif
