/* What all the programs have in common: parsing options, --help, opening the
 * store and reporting errors. */
#ifndef MQ_CLI_CLI_H
#define MQ_CLI_CLI_H

#include "mq.h"

/* Options without a letter have keys from this value up. */
#define MQ_LONG_ONLY 256

struct mq_option {
	int key; /* its letter, if it has one */
	const char *name;
	const char *argument; /* NULL if it takes none */
	const char *help;
};

struct mq_program {
	const char *name;
	const char *usage; /* what follows the name; a line for each form */
	const char *summary;
	/* The last entry has no name.  An option overrides the common option of
	 * the same name. */
	const struct mq_option *options;
	/* Called for each of the program's own options. */
	int (*take)(void *arg, int key, const char *value, struct mq_error *);
	bool runs_command; /* what follows "--" is a command */
};

struct mq_cli {
	const char *store;
	bool store_given; /* by -s */
	int64_t timeout_us;
	bool timeout_given;
	const char **operands;
	size_t operand_count;
	char **command; /* NULL if there is none */
};

/* Parse the command line.  Call this first in main.  It handles --help and
 * --version, and exits on a usage error.  arg is passed to the program's option
 * callback. */
void mq_cli_parse(struct mq_cli *cli, const struct mq_program *program,
    int argc, char **argv, void *arg);

struct mq_options mq_cli_options(const struct mq_cli *cli, bool create);
int mq_cli_open(const struct mq_cli *cli, bool create, struct mq **mq,
    struct mq_error *e);

/* Close the store, which may be NULL, and return the program's exit code.  If
 * rc is -1 or closing fails, print the error and return its status.  Otherwise
 * return rc. */
int mq_cli_finish(struct mq *mq, int rc, struct mq_error *e);

/* Print a usage error that points to --help, and exit with EX_USAGE. */
_Noreturn void mq_cli_misuse(const char *format, ...) MQ_PRINTF(1, 2);

/* Exit with a usage error if there are any operands. */
void mq_cli_refuse_operands(const struct mq_cli *cli);

/* Add NAME=VALUE or "NAME: VALUE" to the packed headers of a filter.  A second
 * value for one name is refused. */
int mq_cli_header(struct mq_buf *headers, const char *text, struct mq_error *e);

/* Add NAME=VALUE or "NAME: VALUE" to the packed headers of a message, replacing
 * any header of that name. */
int mq_cli_header_replace(struct mq_buf *headers, const char *text,
    struct mq_error *e);

/* Set a filter's key from -k, or from --key-base64, which can express a NUL.  A
 * decoded key is kept in a static buffer, so there can be only one. */
int mq_cli_key(struct mq_bytes *key, const char *text, bool base64,
    struct mq_error *e);

/* Add each tag of the list TAG[,TAG...] to tags, as a length-prefixed
 * string. */
int mq_cli_tags(struct mq_buf *tags, const char *list, struct mq_error *e);

/* Parse a message's tag, with the same escapes as in a filter.  *tag points
 * into packed, which must start empty.  A second call with the same buffer and
 * a different tag fails. */
int mq_cli_tag(struct mq_buf *packed, const char *text, struct mq_bytes *tag,
    struct mq_error *e);

/* Parse a queue number, a flush level and a number of replicas. */
int mq_cli_queue(const char *text, uint32_t *queue, struct mq_error *e);
int mq_cli_flush(const char *text, enum mq_flush *flush, struct mq_error *e);
int mq_cli_replicas(const char *text, uint32_t *replicas, struct mq_error *e);

/* Write to standard output. */
int mq_cli_print(struct mq_bytes bytes, struct mq_error *e);

#endif
