#include "cli/foreign_options.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/bytes.h"

#define READERS "mq-tail mq-work mq-pipe"
#define TOPIC_USERS READERS " mq-append mq-query mq-stat mq-topic"

/* programs, options and values are space-separated lists of globs. */
struct foreign_usage {
	const char *programs, *options, *values;
	const char *advice;
};

static const struct foreign_usage unknown_options[] = {
	{ "mq-tail", "-[1-9] --lines", "",
	    "-n N starts N messages before the end, and -m N stops after N" },
	{ "mq-tail mq-work mq-query", "-c --count --max-count --max-messages",
	    "", "-m N stops after N messages" },
	{ READERS, "-e --exit", "", "it exits at the end unless -f is given" },
	{ READERS, "--from-beginning", "",
	    "it starts at the oldest message unless a group has read that" },
	{ READERS, "-G", "", "a group is named with -g" },
	{ "mq-tail mq-query", "-J --output", "",
	    "-j prints JSON, and -F takes a template" },
	{ "mq-tail mq-query", "-z --zero-terminated", "",
	    "-0 ends each message with NUL" },
	{ "mq-tail mq-query", "-S -U", "", "give --since or --until" },
	{ "mq-tail mq-work mq-append mq-group", "-p --partition", "",
	    "a queue is chosen with -q" },
	{ "mq-append", "-m --message --data --data-*", "",
	    "messages come on standard input, as in: echo TEXT | mq-append TOPIC" },
	{ "mq-append", "-f --field --fields", "",
	    "-K N takes the key from a field" },
	{ "mq-group",
	    "--reset-offsets --to-* --by-duration --shift-by --execute", "",
	    "give seek GROUP TOPIC and then earliest, latest, current, an offset or a time; -n makes it a dry run" },
	{ "mq-group",
	    "-g -t --group --topic --all-* --list --describe --delete*", "",
	    "commands and names take no dashes: list, show GROUP, seek GROUP TOPIC POSITION, delete GROUP" },
	{ "mq-group", "-[0-9]", "",
	    "a cursor is not moved by a count; give earliest, latest, an offset or a time" },
	{ "mq-gc", "-t --topic --topics", "",
	    "it works on every topic; give one its own limit with mq-topic set TOPIC max-age=DURATION" },
	{ "mq-gc", "--vacuum-* --retention* --older-than", "",
	    "give --max-age or --max-size" },
	{ "mq-topic", "--create --list --delete", "",
	    "the command comes without dashes, as in: mq-topic create NAME" },
	{ "mq-topic", "--describe", "", "use mq-topic show NAME" },
	{ "mq-topic", "--alter", "", "use mq-topic set NAME KEY=VALUE" },
	{ "mq-topic", "--partitions", "", "write queues=N" },
	{ "mq-topic", "--replication-factor", "",
	    "write replicas=N, which does not count the primary" },
	{ "mq-topic", "--config --add-config", "",
	    "settings follow the topic, as KEY=VALUE" },
	{ "mq-topic", "--if-not-exists", "",
	    "to create a topic that exists is no error" },
	{ TOPIC_USERS, "-t --topic --topics", "",
	    "a topic is named without an option" },
	{ TOPIC_USERS " mq-group mq-gc",
	    "-b --host --url --broker* --bootstrap-server", "",
	    "a server is named with -s, as in -s tcp://HOST:PORT" },
};

static const struct foreign_usage misread_values[] = {
	{ "mq-tail", "last", "+*",
	    "-n counts from the end; to start at a message counted from the first, give -o with its offset, which counts from 0" },
	{ "mq-tail", "last", "-*",
	    "give it without a sign for the last so many" },
	{ "mq-tail", "offset", "-* end latest",
	    "to start N messages before the end give -n N, which may be 0" },
	{ "mq-tail", "offset", "beginning earliest oldest",
	    "it starts at the oldest message without -o" },
	{ "mq-tail", "offset", "stored",
	    "-g GROUP starts where that group left off" },
	{ "mq-tail", "offset", "[se]@*",
	    "times are given with --since and --until" },
	{ "mq-tail", "offset", "json* cat short* verbose",
	    "-o is an offset; -j prints JSON, and -F takes a template" },
	{ "mq-tail", "follow", "*%[hkopst]* *{*}*",
	    "-f follows, and a template is given with -F, as in -F '{key} {body}\\n'; put a topic of this name before -f" },
	{ "mq-work", "json", "[1-9] [1-9][0-9]",
	    "-j gives JSON envelopes, and -P N runs N commands at once; put a topic of this name before -j" },
	{ "mq-append", "compress", "gzip snappy lz4 zstd",
	    "-z takes no value, and always uses zstd; put a topic of this name before -z" },
	{ "*", "delimiter", "@[!@]*",
	    "-d is the delimiter of fields; files are named after the topic" },
	{ "*", "delimiter", "tab comma space semicolon pipe [[]?*]",
	    "give the delimiter itself, as in -d , or -d '\\t'" },
};

static bool
matches_any(const char *globs, const char *text, int flags)
{
	char glob[32];

	do {
		const size_t size = strcspn(globs, " ");

		(void)snprintf(glob, sizeof(glob), "%.*s", (int)size, globs);
		if (fnmatch(glob, text, flags) == 0)
			return true;
		globs += size;
	} while (*globs++ != '\0');
	return false;
}

static const char *
find_advice(const struct foreign_usage *usages, size_t count,
    const char *program, const char *option, const char *value)
{
	for (size_t i = 0; i < count; i++)
		if (matches_any(usages[i].options, option, 0) &&
		    matches_any(usages[i].programs, program, 0) &&
		    matches_any(usages[i].values, value, FNM_CASEFOLD))
			return usages[i].advice;
	return NULL;
}

const char *
mq_foreign_option_advice(const char *program, const char *option)
{
	return find_advice(unknown_options, MQ_COUNT(unknown_options), program,
	    option, "");
}

const char *
mq_foreign_value_advice(const char *program, const char *option,
    const char *value)
{
	return find_advice(misread_values, MQ_COUNT(misread_values), program,
	    option, value);
}
