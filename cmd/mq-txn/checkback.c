#include "checkback.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/child.h"
#include "cli/diagnostics.h"

#define ANSWER_MAX (4 * MQ_KIB)
#define SHOWN_MAX 60 /* bytes of a wrong answer to quote */

struct answer {
	uint8_t text[ANSWER_MAX + 1];
	size_t size;
};

/* Read the command's output to its end. Fails if it is too long. */
static int
read_answer(int fd, struct answer *answer, struct mq_error *e)
{
	for (answer->size = 0; answer->size <= ANSWER_MAX;) {
		const ssize_t n = read(fd, answer->text + answer->size,
		    sizeof(answer->text) - answer->size);

		if (n == 0)
			return 0;
		if (n > 0)
			answer->size += (size_t)n;
		else if (errno != EINTR)
			return mq_fail(e, errno, "read the answer");
	}
	return mq_refuse(e, EX_DATAERR, "the answer is longer than 4 KiB");
}

static bool
is_word(struct mq_bytes text, const char *word)
{
	return text.size == strlen(word) &&
	    strncasecmp((const char *)text.data, word, text.size) == 0;
}

/* Run the command for one transaction. Returns 1 to commit, 0 to abort, and -1
 * if it gave no valid answer. */
static int
ask_command(char *const *argv, const char *name, struct mq_error *e)
{
	struct mq_child child;
	struct answer answer;
	struct mq_error later;
	struct mq_bytes word;
	int rc, status;

	if (setenv("MQ_TXN", name, 1) == -1)
		return mq_fail(e, errno, "set MQ_TXN");
	if (mq_child_start(&child, argv, MQ_CHILD_OUTPUT, e) == -1)
		return -1;
	rc = read_answer(child.output, &answer, e);
	if ((status = mq_child_wait(&child, rc == -1 ? &later : e)) == -1 ||
	    rc == -1)
		return -1;
	if (status != 0)
		return mq_refuse(e, EX_DATAERR, "%s ended with status %d",
		    argv[0], status);
	word = mq_trimmed(mq_bytes_at(answer.text, answer.size));
	if (is_word(word, "commit") || is_word(word, "abort"))
		return is_word(word, "commit");
	return mq_refuse(e, EX_DATAERR,
	    "%s printed \"%.*s%s\", not commit or abort", argv[0],
	    (int)mq_min(word.size, SHOWN_MAX), (const char *)word.data,
	    word.size > SHOWN_MAX ? "..." : "");
}

/* Decide one transaction. Returns 0 if that worked, 1 if it could not be
 * decided, and -1 if the store failed. */
static int
resolve_one(struct mq *mq, char *const *argv, const char *name,
    struct mq_error *e)
{
	const int commit = ask_command(argv, name, e);

	if (commit == -1)
		mq_error_prefix(e, "transaction %s stays open", name);
	else if (mq_txn_decide(mq, name, commit == 1, e) == 0)
		return 0;
	else if (e->status != EX_DATAERR && e->status != EX_NOINPUT)
		return -1;
	mq_report(e->what);
	return 1;
}

int
mq_checkback_resolve(struct mq *mq, const struct mq_transaction *txns,
    size_t count, char *const *command, struct mq_error *e)
{
	size_t words = 0;
	char **argv;
	int rc = 0;

	while (command[words] != NULL)
		words++;
	if ((argv = calloc(words + 2, sizeof(*argv))) == NULL)
		return mq_fail(e, errno, "run %s", command[0]);
	memcpy(argv, command, words * sizeof(*argv));
	for (size_t i = 0; rc != -1 && i < count; i++) {
		int left;

		argv[words] = mq_unconst(txns[i].name);
		if ((left = resolve_one(mq, argv, txns[i].name, e)) != 0)
			rc = left;
	}
	free(argv);
	return rc;
}
