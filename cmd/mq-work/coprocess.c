#include "coprocess.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "text/json.h"

#define READ_BYTES (64 * MQ_KIB)
#define KEPT_BYTES                                                 \
	(4 * MQ_MIB) /* free a larger buffer instead of reusing it \
		      */

/* Make a pipe. *ours is made non-blocking and added to the epoll set, and
 * *theirs is for the child. */
static int
open_pipe(int epoll_fd, struct epoll_event event, int *ours, int *theirs)
{
	const bool reading = (event.events & EPOLLIN) != 0;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return -1;
	*ours = ends[reading ? 0 : 1];
	*theirs = ends[reading ? 1 : 0];
	if (fcntl(*ours, F_SETFL, O_NONBLOCK) == -1)
		return -1;
	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, *ours, &event);
}

/* Remove a pipe from the epoll set, and close it. Closing alone would leave it
 * in the set while a child in the middle of execve still has a copy. */
static void
close_pipe(int epoll_fd, int *fd)
{
	if (*fd != -1)
		(void)epoll_ctl(epoll_fd, EPOLL_CTL_DEL, *fd, NULL);
	mq_close_fd(fd);
}

int
mq_coprocess_start(struct mq_coprocess *co, struct mq_process *process,
    const struct mq_command *command, int epoll_fd, struct mq_error *e)
{
	const struct epoll_event room = { EPOLLOUT | EPOLLET, { NULL } };
	const struct epoll_event readable_event = { EPOLLIN,
		{ &co->readable } };
	int input = -1, output = -1, rc;

	*co = (struct mq_coprocess){ epoll_fd, .input = -1, .output = -1 };
	if (open_pipe(epoll_fd, room, &co->input, &input) == -1 ||
	    open_pipe(epoll_fd, readable_event, &co->output, &output) == -1)
		rc = mq_fail(e, errno, "make pipes for %s", command->argv[0]);
	else
		rc = mq_process_start(process, command, environ, input, output,
		    e);
	mq_close_fd(&input);
	mq_close_fd(&output);
	if (rc == -1)
		mq_coprocess_close(co);
	return rc;
}

/* Update co->consumed. If the pipe cannot be measured, all that was sent counts
 * as read. */
static void
measure_consumed(struct mq_coprocess *co)
{
	int unread = 0;

	if (co->input != -1 && co->consumed < co->sent)
		co->consumed = co->sent -
		    (ioctl(co->input, FIONREAD, &unread) == -1 ?
			    0 :
			    (uint64_t)unread);
}

static void
record_hangup(struct mq_coprocess *co, const char *which)
{
	measure_consumed(co);
	co->hung_up = which;
	close_pipe(co->epoll_fd, &co->input);
}

/* Write as much of bytes as the pipe accepts. They must be the next unsent
 * bytes. */
static int
write_some(struct mq_coprocess *co, struct mq_bytes bytes, struct mq_error *e)
{
	ssize_t n;

	if (bytes.size == 0 || co->input == -1)
		return 0;
	if ((n = write(co->input, bytes.data, bytes.size)) >= 0)
		co->sent += (size_t)n;
	else if (errno == EPIPE)
		record_hangup(co, "input");
	else if (errno != EAGAIN)
		return mq_fail(e, errno, "write to the command");
	return 0;
}

int
mq_coprocess_send(struct mq_coprocess *co, struct mq_error *e)
{
	const size_t unsent = (size_t)(co->queued - co->sent);
	int rc;

	if (unsent == 0)
		return 0;
	rc = write_some(co,
	    mq_bytes_at(co->lines.data + co->lines.size - unsent, unsent), e);
	if (co->sent == co->queued && co->lines.capacity > KEPT_BYTES)
		mq_buf_free(&co->lines);
	return rc;
}

int
mq_coprocess_put(struct mq_coprocess *co, struct mq_bytes lines,
    struct mq_error *e)
{
	const size_t unsent = (size_t)(co->queued - co->sent);
	const uint64_t sent = co->sent;
	size_t written;

	if (co->lines.size > unsent)
		mq_buf_drop(&co->lines, co->lines.size - unsent);
	if (mq_buf_room(&co->lines, lines.size) == NULL)
		return mq_buf_check(&co->lines, e);
	if (unsent == 0 && write_some(co, lines, e) == -1)
		return -1;
	written = (size_t)(co->sent - sent);
	if (written < lines.size && !co->permit.requested)
		mq_pipe_enlarge(&co->permit, co->input,
		    MQ_COPROCESS_PIPE_BYTES);
	mq_buf_add(&co->lines, lines.data + written, lines.size - written);
	co->queued += lines.size;
	return 0;
}

int
mq_coprocess_receive(struct mq_coprocess *co, struct mq_error *e)
{
	uint8_t *room;
	ssize_t n;

	co->readable = false;
	if (co->output == -1)
		return 0;
	if (co->parsed > 0)
		mq_buf_drop(&co->answers, co->parsed);
	co->parsed = 0;
	if ((room = mq_buf_room(&co->answers, READ_BYTES)) == NULL)
		return mq_buf_check(&co->answers, e);
	if ((n = read(co->output, room, READ_BYTES)) == -1 && errno != EAGAIN)
		return mq_fail(e, errno, "read from the command");
	measure_consumed(co);
	if (n == -1)
		return 0;
	if (n == 0) {
		record_hangup(co, "output");
		close_pipe(co->epoll_fd, &co->output);
		if (co->answers.size > 0) /* supply a last newline */
			room[n++] = '\n';
	}
	co->answers.size += (size_t)n;
	return n > 0;
}

static struct mq_bytes
trim(const uint8_t *from, const uint8_t *to)
{
	while (from < to && isspace(*from))
		from++;
	while (from < to && isspace(to[-1]))
		to--;
	return mq_bytes_at(from, (size_t)(to - from));
}

/* Does the line start with word? If so, set answer->text to the rest. */
static bool
match_word(struct mq_coprocess_answer *answer, const char *word)
{
	const struct mq_bytes text = answer->line;
	size_t size = strlen(word);

	if (text.size < size ||
	    strncasecmp((const char *)text.data, word, size) != 0)
		return false;
	if (text.size > size && text.data[size] == ':')
		size++;
	else if (text.size > size && !isspace(text.data[size]))
		return false;
	answer->text = trim(text.data + size, text.data + text.size);
	return true;
}

static bool
parse_words(struct mq_coprocess_answer *answer)
{
	if (answer->line.size == 2 && match_word(answer, "ok"))
		answer->verdict = MQ_ACK;
	else if (match_word(answer, "retry"))
		answer->verdict = MQ_RETRY;
	else if (match_word(answer, "dead"))
		answer->verdict = MQ_DEAD;
	else
		return false;
	return true;
}

static struct mq_bytes
string_of(const json_t *json)
{
	return mq_bytes_at(json_string_value(json), json_string_length(json));
}

/* Copy an answer's "error" to text. One that is not a string, such as an
 * object, is kept as JSON. */
static void
keep_error(const json_t *error, struct mq_buf *text)
{
	char *dumped;

	mq_buf_clear(text);
	if (json_is_string(error)) {
		mq_buf_add_bytes(text, string_of(error));
	} else if (error != NULL && !json_is_null(error) &&
	    !json_is_false(error)) {
		dumped = json_dumps(error, JSON_COMPACT | JSON_ENCODE_ANY);
		mq_buf_add_bytes(text,
		    mq_bytes_of(dumped != NULL ? dumped : "?"));
		free(dumped);
	}
}

static bool
is_word(const json_t *json, const char *word)
{
	return json_string_length(json) == strlen(word) &&
	    strcasecmp(json_string_value(json), word) == 0;
}

/* Parse a JSON answer. "ok" together with an error is ambiguous, and so
 * invalid. */
static bool
parse_object(const json_t *object, struct mq_buf *error,
    struct mq_coprocess_answer *answer)
{
	const json_t *const result = json_object_get(object, "result");
	const char *const id = json_string_value(json_object_get(object, "id"));

	keep_error(json_object_get(object, "error"), error);
	answer->text = mq_buf_bytes(error);
	if (is_word(result, "ok") && error->size == 0 && !error->failed)
		answer->verdict = MQ_ACK;
	else if (is_word(result, "retry") || is_word(result, "error") ||
	    ((result == NULL || json_is_null(result)) && error->size > 0))
		answer->verdict = MQ_RETRY;
	else if (is_word(result, "dead"))
		answer->verdict = MQ_DEAD;
	else
		return false;
	return id != NULL && mq_id_parse(id, &answer->id);
}

static bool
parse_json(struct mq_coprocess *co, struct mq_coprocess_answer *answer)
{
	struct mq_error ignored; /* the caller quotes the line */
	json_t *object;
	bool valid;

	if (mq_json_check_structure(answer->line, &ignored) == -1)
		return false;
	object = json_loadb((const char *)answer->line.data, answer->line.size,
	    JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
	valid = object != NULL && parse_object(object, &co->error, answer);
	json_decref(object);
	return valid;
}

int
mq_coprocess_next(struct mq_coprocess *co, struct mq_coprocess_answer *answer)
{
	const struct mq_bytes all = mq_buf_bytes(&co->answers);

	/* A fast path for by far the most common answer. */
	if (all.size - co->parsed >= 3 &&
	    memcmp(all.data + co->parsed, "ok\n", 3) == 0) {
		*answer = (struct mq_coprocess_answer){
			mq_bytes_at(all.data + co->parsed, 2), .verdict = MQ_ACK
		};
		co->parsed += 3;
		return 1;
	}
	do {
		const uint8_t *const line = all.data + co->parsed;
		const size_t left = all.size - co->parsed;
		size_t size = 0;

		while (size < left && line[size] != '\n' && line[size] != '\0')
			size++;
		answer->line =
		    trim(mq_without_bom(mq_bytes_at(line, size)).data,
			line + size);
		answer->has_id = answer->line.size > 0 &&
		    answer->line.data[0] == '{';
		if (size >
		    (answer->has_id ? MQ_JSON_ANSWER_MAX : MQ_ANSWER_MAX))
			return -1;
		if (size == left)
			return 0;
		co->parsed += size + 1;
	} while (answer->line.size == 0);
	return (answer->has_id ? parse_json(co, answer) : parse_words(answer)) ?
	    1 :
	    -1;
}

void
mq_coprocess_close_input(struct mq_coprocess *co)
{
	co->consumed = co->sent; /* a closed pipe cannot be measured */
	close_pipe(co->epoll_fd, &co->input);
}

void
mq_coprocess_close(struct mq_coprocess *co)
{
	close_pipe(co->epoll_fd, &co->input);
	close_pipe(co->epoll_fd, &co->output);
	mq_pipe_permit_release(&co->permit);
	mq_buf_free(&co->lines);
	mq_buf_free(&co->answers);
	mq_buf_free(&co->error);
}
