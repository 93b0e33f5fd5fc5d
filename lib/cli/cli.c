#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "cli/foreign_options.h"

#define OPTIONS_MAX 48
#define TIMEOUT_US (10 * MQ_SECOND)
#define OPERAND 1 /* getopt's key for an operand, in "-" mode */

enum {
	KEY_HELP = 2 * MQ_LONG_ONLY,
	KEY_VERSION,
	KEY_TIMEOUT
};

static const struct mq_option common[] = {
	{ 's', "store", "STORE", "the store, in place of $MQ_STORE" },
	{ KEY_TIMEOUT, "timeout", "DURATION",
	    "wait so long for a lock, server or replica (10s)" },
	{ KEY_HELP, "help", NULL, "print this and exit" },
	{ KEY_VERSION, "version", NULL, "print the version and exit" },
	{ 0 },
};

struct cli_parser {
	const struct mq_option *all[OPTIONS_MAX];
	struct option names[OPTIONS_MAX + 1];
	char letters[2 * OPTIONS_MAX + 3];
	const char *values[OPTIONS_MAX]; /* the last value of each option */
	size_t count;
};

/* Options that must not be repeated with a different value, because the user
 * may mean both values.  For the others, such as a store, a limit or a timeout,
 * the last value wins. */
static const char *const single_options[] = { "access", "advertise", "delay",
	"delimiter", "etcd", "forget", "group", "key", "key-from", "names",
	"queue", "tag-from", "tls-ca", "topic", "txn", "unique",
	"unique-from" };

void
mq_cli_misuse(const char *format, ...)
{
	char line[1024];
	va_list ap;

	va_start(ap, format);
	(void)vsnprintf(line, sizeof(line), format, ap);
	va_end(ap);
	mq_reportf("%s; see %s --help", line, mq_report_name());
	exit(EX_USAGE);
}

void
mq_cli_refuse_operands(const struct mq_cli *cli)
{
	if (cli->operand_count > 0)
		mq_cli_misuse("unexpected \"%s\": the store is named with -s",
		    cli->operands[0]);
}

int
mq_cli_print(struct mq_bytes bytes, struct mq_error *e)
{
	if (mq_write_all(STDOUT_FILENO, bytes) == -1)
		return mq_fail(e, errno, "write standard output");
	return 0;
}

static _Noreturn void
print_and_exit(const struct mq_buf *text)
{
	struct mq_error e;
	int rc = mq_buf_check(text, &e);

	if (rc == 0)
		rc = mq_cli_print(mq_buf_bytes(text), &e);
	exit(mq_cli_finish(NULL, rc, &e));
}

static _Noreturn void
help(const struct mq_program *program, const struct cli_parser *parser)
{
	static struct mq_buf text;
	const char *label = "usage:";

	for (const char *form = program->usage; *form != '\0'; label = "") {
		const size_t size = strcspn(form, "\n");

		mq_buf_printf(&text, "%6s %s %.*s\n", label, program->name,
		    (int)size, form);
		form += size + (form[size] != '\0');
	}
	mq_buf_printf(&text, "%s\n\n", program->summary);
	for (size_t i = 0; i < parser->count; i++) {
		const struct mq_option *const option = parser->all[i];
		const size_t start = text.size;

		if (option->key < MQ_LONG_ONLY)
			mq_buf_printf(&text, "  -%c, ", option->key);
		else
			mq_buf_printf(&text, "      ");
		mq_buf_printf(&text, "--%s %s", option->name,
		    option->argument != NULL ? option->argument : "");
		mq_buf_printf(&text, "%*s%s\n",
		    (int)(28 - mq_min(text.size - start, 27)), "",
		    option->help);
	}
	mq_buf_printf(&text, "\nSee %s(1) and mq(7).\n", program->name);
	print_and_exit(&text);
}

static _Noreturn void
version(const struct mq_program *program)
{
	static struct mq_buf text;

	mq_buf_printf(&text, "%s %s\n", program->name, MQ_VERSION);
	print_and_exit(&text);
}

/* Is there a long option with this name?  Any "=VALUE" after the name is
 * ignored. */
static bool
has_option(const struct cli_parser *parser, const char *name)
{
	for (size_t i = 0; i < parser->count; i++)
		if (mq_bytes_equal(mq_bytes_of(parser->all[i]->name),
			mq_bytes_at(name, strcspn(name, "="))))
			return true;
	return false;
}

static void
add_options(struct cli_parser *parser, const struct mq_option *option)
{
	for (; option->name != NULL && parser->count < OPTIONS_MAX; option++) {
		char *letter = strchr(parser->letters, '\0');

		if (has_option(parser, option->name))
			continue;
		parser->all[parser->count] = option;
		parser->names[parser->count++] = (struct option){ option->name,
			option->argument != NULL, NULL, option->key };
		if (option->key >= MQ_LONG_ONLY)
			continue;
		*letter++ = (char)option->key;
		if (option->argument != NULL)
			*letter = ':';
	}
}

/* Open /dev/null on any of descriptors 0 to 2 that is closed.  Otherwise a file
 * of the store could get that number, and our output would go into it.  The
 * access mode is the wrong one on purpose, so that using the descriptor still
 * fails. */
static void
occupy_standard_files(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) == -1 &&
		    open("/dev/null",
			fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
			_exit(EX_OSERR);
}

static const char *
default_store(void)
{
	static struct mq_buf path;
	const char *const named = getenv("MQ_STORE");
	const char *const state = getenv("XDG_STATE_HOME");
	const char *const home = getenv("HOME");

	if (named != NULL && named[0] != '\0')
		return named;
	if (state != NULL && state[0] != '\0')
		mq_buf_printf(&path, "%s/mq", state);
	else if (home != NULL && home[0] != '\0')
		mq_buf_printf(&path, "%s/.local/state/mq", home);
	if (path.size == 0)
		mq_cli_misuse("no store: give -s, or set MQ_STORE or HOME");
	return (const char *)path.data;
}

static _Noreturn void
refuse_unknown(const char *option)
{
	const char *const advice = mq_foreign_option_advice(mq_report_name(),
	    option);

	mq_cli_misuse("unknown option %s%s%s", option,
	    advice != NULL ? ": " : "", advice != NULL ? advice : "");
}

/* Refuse a long option written with one dash.  getopt would read -tag as -t ag,
 * and -json as -j -s on. */
static void
check_dashes(const struct cli_parser *parser, const char *word)
{
	char doubled[64];

	if (word[1] == '-' || strcspn(word, "=") <= 2)
		return;
	(void)snprintf(doubled, sizeof(doubled), "-%.*s",
	    (int)strcspn(word, "="), word);
	if (has_option(parser, word + 1))
		mq_cli_misuse("%s needs two dashes: %s", doubled + 1, doubled);
	if (mq_foreign_option_advice(mq_report_name(), doubled) != NULL)
		refuse_unknown(doubled);
}

/* Is the word one or more of the program's options, as -j, -fj, -n5 and --json
 * are?  Other words that start with a dash may well be keys. */
static bool
is_option(const struct cli_parser *parser, const char *word)
{
	if (word[0] != '-' || word[1] == '\0')
		return false;
	if (word[1] == '-')
		return word[2] == '\0' || has_option(parser, word + 2);
	while (*++word != '\0') {
		const char *const letter = strchr(parser->letters + 2, *word);

		if (letter == NULL || *word == ':')
			return false;
		if (letter[1] == ':')
			return word[1 + strspn(word + 1, "0123456789")] == '\0';
	}
	return true;
}

static bool
is_single(const struct mq_option *option)
{
	for (size_t i = 0; i < MQ_COUNT(single_options); i++)
		if (strcmp(option->name, single_options[i]) == 0)
			return true;
	return false;
}

/* Refuse a value in optarg that was probably meant as something else. */
static void
check_value(struct cli_parser *parser, size_t index, char *const *words)
{
	const struct mq_option *const option = parser->all[index];
	const char *const earlier = parser->values[index];

	if (optarg == words[1] && is_option(parser, optarg))
		mq_cli_misuse(
		    "--%s needs %s, but the option %s follows it; if that is "
		    "the value, write --%s=%s",
		    option->name, option->argument, optarg, option->name,
		    optarg);
	if (optarg != words[1] && words[0][1] != '-' && optarg[0] == '=' &&
	    optarg[strspn(optarg, "=")] != '\0')
		mq_cli_misuse("%s: a short option takes no =; write -%c %s",
		    words[0], option->key, optarg + 1);
	if (earlier != NULL && strcmp(earlier, optarg) != 0 &&
	    is_single(option))
		mq_cli_misuse("--%s is given twice; give only one %s",
		    option->name, option->name);
	parser->values[index] = optarg;
}

static void
check_foreign_value(const struct mq_option *option, const char *value)
{
	const char *const advice = value == NULL ?
	    NULL :
	    mq_foreign_value_advice(mq_report_name(), option->name, value);

	if (advice != NULL)
		mq_cli_misuse("--%s '%.80s': %s", option->name, value, advice);
}

/* The operand right after an option that takes no value; or NULL.  In -fF WORD
 * the word is the value of -F, and getopt has not left -fF yet. */
static const char *
operand_after(char *const *words, char *const *unread)
{
	return unread > words && unread[0] != NULL && unread[0][0] != '-' ?
	    unread[0] :
	    NULL;
}

/* The index in parser->all of the option that getopt found in the word.  Exits
 * if the option is unknown. */
static size_t
find_option(const struct cli_parser *parser, int key, const char *word)
{
	const bool is_long = word[1] == '-';
	char name[64];

	check_dashes(parser, word);
	/* Abbreviations are refused, because adding an option could break
	 * scripts that use them. */
	if (!is_long || has_option(parser, word + 2))
		for (size_t i = 0; i < parser->count; i++)
			if (parser->all[i]->key ==
			    (key == ':' || key == '?' ? optopt : key))
				return i;
	if (is_long)
		(void)snprintf(name, sizeof(name), "%.*s",
		    (int)strcspn(word, "="), word);
	else
		(void)snprintf(name, sizeof(name), "-%c", optopt);
	refuse_unknown(name);
}

/* Process one option.  words is the command line from the word that holds the
 * option, and unread is the part that getopt has not finished with. */
static void
handle_option(struct mq_cli *cli, const struct mq_program *program,
    struct cli_parser *parser, int key, char *const *words, char *const *unread,
    void *arg)
{
	const size_t index = find_option(parser, key, words[0]);
	const struct mq_option *const option = parser->all[index];
	struct mq_error e;
	int rc = 0;

	if (key == ':')
		mq_cli_misuse("--%s needs %s", option->name, option->argument);
	if (key == '?')
		mq_cli_misuse("--%s takes no value", option->name);
	if (key == KEY_HELP)
		help(program, parser);
	if (key == KEY_VERSION)
		version(program);
	if (option->argument != NULL)
		check_value(parser, index, words);
	check_foreign_value(option,
	    option->argument != NULL ? optarg : operand_after(words, unread));
	cli->timeout_given |= key == KEY_TIMEOUT;
	if (key == 's')
		cli->store = optarg;
	else if (key == KEY_TIMEOUT)
		rc = mq_duration_parse(optarg, &cli->timeout_us, &e);
	else
		rc = program->take(arg, key, optarg, &e);
	if (rc == -1) {
		mq_error_prefix(&e, "--%s", option->name);
		exit(mq_cli_finish(NULL, -1, &e));
	}
}

void
mq_cli_parse(struct mq_cli *cli, const struct mq_program *program, int argc,
    char **argv, void *arg)
{
	struct cli_parser parser = { .letters = "-:" };
	size_t count = 0;

	occupy_standard_files();
	mq_report_begin(program->name);
	(void)signal(SIGXFSZ, SIG_IGN); /* report EFBIG instead of dying */
	add_options(&parser, program->options);
	add_options(&parser, common);
	*cli = (struct mq_cli){ .timeout_us = TIMEOUT_US };

	/* Collect the operands at the start of argv, in slots that getopt has
	 * already passed. */
	for (;;) {
		char *const *const words = argv + optind;
		const int key = getopt_long(argc, argv, parser.letters,
		    parser.names, NULL);

		if (key == -1)
			break;
		if (key == OPERAND)
			argv[1 + count++] = optarg;
		else
			handle_option(cli, program, &parser, key, words,
			    argv + optind, arg);
	}
	if (program->runs_command && count > 0 && optind < argc)
		cli->command = argv + optind;
	else
		while (optind < argc)
			argv[1 + count++] = argv[optind++];
	cli->operands = mq_unconst(argv + 1);
	cli->operand_count = count;
	cli->store_given = cli->store != NULL;
	if (!cli->store_given)
		cli->store = default_store();
	if (cli->store[0] == '\0')
		mq_cli_misuse("--store is empty");
}

struct mq_options
mq_cli_options(const struct mq_cli *cli, bool create)
{
	return (struct mq_options){ cli->store, create, cli->timeout_us,
		{ mq_report, .progress = mq_report_progress },
		.retry_open = cli->timeout_given };
}

int
mq_cli_open(const struct mq_cli *cli, bool create, struct mq **mq,
    struct mq_error *e)
{
	const struct mq_options options = mq_cli_options(cli, create);

	return mq_open(mq, &options, e);
}

int
mq_cli_finish(struct mq *mq, int rc, struct mq_error *e)
{
	struct mq_error closing;

	if (mq_close(mq, &closing) == -1 && rc != -1) {
		*e = closing;
		rc = -1;
	}
	if (rc != -1)
		return rc;
	mq_report(e->what);
	return e->status;
}

int
mq_cli_queue(const char *text, uint32_t *queue, struct mq_error *e)
{
	uint64_t number = 0;
	const int rc = mq_number_parse(text, 0, UINT16_MAX, &number, e);

	*queue = (uint32_t)number;
	return rc;
}

int
mq_cli_flush(const char *text, enum mq_flush *flush, struct mq_error *e)
{
	uint64_t level = 0;
	const int rc = mq_setting_parse(MQ_SET_FLUSH, text, &level, e);

	*flush = (enum mq_flush)level;
	return rc;
}

int
mq_cli_replicas(const char *text, uint32_t *replicas, struct mq_error *e)
{
	uint64_t count = 0;
	const int rc = mq_setting_parse(MQ_SET_REPLICAS, text, &count, e);

	*replicas = (uint32_t)count;
	return rc;
}
