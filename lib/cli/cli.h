/* What every program does alike: options, --help, errors, opening the store. */
#ifndef MQ_CLI_CLI_H
#define MQ_CLI_CLI_H

#include "mq.h"

/* Keys from here on are for options without a letter. */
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
	/* Ended by one with no name.  Each hides a common one of its name. */
	const struct mq_option *options;
	int (*take)(void *arg, int key, const char *value, struct mq_error *);
	bool runs_command; /* what follows "--" is a command */
};

struct mq_cli {
	const char *store;
	bool store_given; /* by an option */
	int64_t timeout_us;
	bool timeout_given;
	const char **operands;
	size_t operand_count;
	char **command; /* NULL if there is none */
};

/* Call this first.  It answers --help and --version, and exits on misuse. */
void mq_cli_parse(struct mq_cli *cli, const struct mq_program *program,
    int argc, char **argv, void *arg);

struct mq_options mq_cli_options(const struct mq_cli *cli, bool create);
int mq_cli_open(const struct mq_cli *cli, bool create, struct mq **mq,
    struct mq_error *e);

/* Close the store, which may be NULL, and give the exit code for rc: -1 with
 * *e, which is printed, or else the code itself. */
int mq_cli_finish(struct mq *mq, int rc, struct mq_error *e);

_Noreturn void mq_cli_misuse(const char *format, ...) MQ_PRINTF(1, 2);

/* For a program that takes none. */
void mq_cli_refuse_operands(const struct mq_cli *cli);

/* Add NAME=VALUE or "NAME: VALUE" to the packed headers of a filter.  A second
 * value for one name is refused. */
int mq_cli_header(struct mq_buf *headers, const char *text, struct mq_error *e);

/* Add NAME=VALUE or "NAME: VALUE" to the packed headers of a message, in place
 * of any of that name. */
int mq_cli_header_replace(struct mq_buf *headers, const char *text,
    struct mq_error *e);

/* Set a filter's key from -k, or from --key-base64, which can spell a NUL.  All
 * keys from base64 share one static buffer. */
int mq_cli_key(struct mq_bytes *key, const char *text, bool base64,
    struct mq_error *e);

/* Add those of TAG[,TAG] to packed tags. */
int mq_cli_tags(struct mq_buf *tags, const char *list, struct mq_error *e);

/* The tag of a message, spelled as in a filter.  It is kept in packed, which
 * starts empty; another tag for the same buffer is refused. */
int mq_cli_tag(struct mq_buf *packed, const char *text, struct mq_bytes *tag,
    struct mq_error *e);

int mq_cli_queue(const char *text, uint32_t *queue, struct mq_error *e);
int mq_cli_flush(const char *text, enum mq_flush *flush, struct mq_error *e);
int mq_cli_replicas(const char *text, uint32_t *replicas, struct mq_error *e);

/* Write to standard output. */
int mq_cli_print(struct mq_bytes bytes, struct mq_error *e);

#endif
