#include "cli/subcommand.h"

#include <strings.h>

static _Noreturn void
refuse_missing_subcommand(const struct mq_subcommand *verbs, size_t count)
{
	static struct mq_buf text;

	for (size_t i = 0; i + 1 < count; i++)
		mq_buf_printf(&text, "%s%s", i > 0 ? ", " : "", verbs[i].name);
	mq_cli_misuse("say %.*s or %s", MQ_BYTES_ARG(mq_buf_bytes(&text)),
	    verbs[count - 1].name);
}

static void
check_operands(const struct mq_cli *cli, const struct mq_subcommand *verb)
{
	size_t i = 0;

	for (; i < MQ_COUNT(verb->needs) && verb->needs[i] != NULL; i++)
		if (i + 1 >= cli->operand_count)
			mq_cli_misuse("%s needs %s", verb->name,
			    verb->needs[i]);
	if (!verb->takes_more && i + 1 < cli->operand_count)
		mq_cli_misuse("unexpected \"%s\"", cli->operands[i + 1]);
}

size_t
mq_cli_subcommand(const struct mq_cli *cli, const struct mq_subcommand *verbs,
    size_t count)
{
	if (cli->operand_count == 0)
		refuse_missing_subcommand(verbs, count);
	for (size_t i = 0; i < count; i++)
		if (strcasecmp(cli->operands[0], verbs[i].name) == 0) {
			check_operands(cli, &verbs[i]);
			return i;
		}
	mq_cli_misuse("unknown command \"%s\"", cli->operands[0]);
}
