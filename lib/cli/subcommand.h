/* Programs whose first operand says what to do. */
#ifndef MQ_CLI_SUBCOMMAND_H
#define MQ_CLI_SUBCOMMAND_H

#include "cli/cli.h"

struct mq_verb {
	const char *name;
	const char *needs[3]; /* what to call each operand it must have */
	bool takes_more;
};

/* The index of the verb that was given.  It exits on misuse. */
size_t mq_cli_verb(const struct mq_cli *cli, const struct mq_verb *verbs,
    size_t count);

#endif
