#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <err.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

enum {
	BUFFER_BYTES = 256 * 1024
};

double
now_seconds(void)
{
	struct timespec now;

	if (clock_gettime(CLOCK_MONOTONIC, &now) == -1)
		err(1, "read the clock");
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

size_t
parse_count(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (count < 1 || *end != '\0')
		errx(1, "not a count: %s", text);
	return (size_t)count;
}

void
lines_open(struct lines *lines, const char *path)
{
	struct stat st;
	void *data;
	int fd;

	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd == -1 || fstat(fd, &st) == -1)
		err(1, "open %s", path);
	data = mmap(NULL, (size_t)st.st_size, PROT_READ,
	    MAP_PRIVATE | MAP_POPULATE, fd, 0);
	if (data == MAP_FAILED)
		err(1, "map %s", path);
	(void)close(fd);
	*lines = (struct lines){ .file = { data, (size_t)st.st_size } };
}

struct span
lines_next(struct lines *lines)
{
	const char *start = lines->file.data + lines->position;
	const char *end = memchr(start, '\n',
	    lines->file.size - lines->position);

	if (end == NULL)
		errx(1, "the last line has no newline");
	lines->position += (size_t)(end - start) + 1;
	if (lines->position == lines->file.size)
		lines->position = 0;
	return (struct span){ start, (size_t)(end - start) };
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void
open_streams(struct wire *w, int in, int out)
{
	if ((w->buffers = calloc(2, BUFFER_BYTES)) == NULL ||
	    (w->in = fdopen(in, "r")) == NULL ||
	    (w->out = fdopen(out, "w")) == NULL)
		err(1, "open a stream");
	setbuffer(w->in, w->buffers, BUFFER_BYTES);
	setbuffer(w->out, w->buffers + BUFFER_BYTES, BUFFER_BYTES);
}

static void
open_command(struct wire *w, const char *command)
{
	int to[2], from[2];

	if (pipe2(to, O_CLOEXEC) == -1 || pipe2(from, O_CLOEXEC) == -1 ||
	    (w->pid = fork()) == -1)
		err(1, "start %s", command);
	if (w->pid == 0) {
		if (dup2(to[0], STDIN_FILENO) != -1 &&
		    dup2(from[1], STDOUT_FILENO) != -1)
			execl("/bin/sh", "sh", "-c", command, (char *)NULL);
		err(1, "run %s", command);
	}
	(void)close(to[0]);
	(void)close(from[1]);
	open_streams(w, from[0], to[1]);
}

int
connect_to(const char *port)
{
	struct sockaddr_in to = {
		.sin_family = AF_INET,
		.sin_port = htons((uint16_t)parse_count(port)),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	if (fd == -1 || connect(fd, (struct sockaddr *)&to, sizeof(to)) == -1 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == -1)
		err(1, "connect to port %s", port);
	return fd;
}

static void
open_socket(struct wire *w, const char *port)
{
	const int fd = connect_to(port);

	open_streams(w, fd, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

/* Read a line into w->text; returns its size without the newline. */
static size_t
read_line(struct wire *w)
{
	ssize_t size = getline(&w->text, &w->text_capacity, w->in);

	if (size < 1)
		errx(1, "the other end closed early");
	w->text[size - 1] = '\0';
	return (size_t)size - 1;
}

/* Read so many bytes and the CRLF after them. */
static struct span
read_counted(struct wire *w, size_t size)
{
	if (size + 2 > w->text_capacity) {
		free(w->text);
		w->text_capacity = size + 2;
		if ((w->text = malloc(w->text_capacity)) == NULL)
			err(1, "allocate a reply");
	}
	if (fread(w->text, 1, size + 2, w->in) != size + 2)
		errx(1, "the other end closed early");
	w->text[size] = '\0';
	return (struct span){ w->text, size };
}

/* Read the length of a Redis array ('*') or string ('$'). */
static size_t
redis_length(struct wire *w, char type)
{
	read_line(w);
	if (w->text[0] != type || w->text[1] == '-')
		errx(1, "Redis said: %s", w->text);
	return strtoul(w->text + 1, NULL, 10);
}

static struct span
redis_string(struct wire *w)
{
	return read_counted(w, redis_length(w, '$'));
}

/* An entry is [id, [field, body]]. */
static struct span
redis_entry(struct wire *w)
{
	redis_length(w, '*');
	if (memccpy(w->redis_id, redis_string(w).data, '\0',
		sizeof(w->redis_id)) == NULL)
		errx(1, "not an id: %s", w->text);
	redis_length(w, '*');
	redis_string(w);
	return redis_string(w);
}

/* A message begins "MSG SUBJECT SID [REPLY-TO] SIZE". */
static struct span
nats_message(struct wire *w)
{
	for (read_line(w); !starts_with(w->text, "MSG "); read_line(w)) {
		if (starts_with(w->text, "PING")) {
			wire_printf(w, "PONG\r\n");
			wire_flush(w);
		} else if (!starts_with(w->text, "INFO ")) {
			errx(1, "NATS said: %s", w->text);
		}
	}
	return read_counted(w, strtoul(strrchr(w->text, ' '), NULL, 10));
}

void
wire_open(struct wire *w, const char *address)
{
	*w = (struct wire){ .kind = WIRE_PIPE };
	if (starts_with(address, "pipe:")) {
		open_command(w, address + strlen("pipe:"));
	} else if (starts_with(address, "redis:")) {
		w->kind = WIRE_REDIS;
		open_socket(w, address + strlen("redis:"));
	} else if (starts_with(address, "nats:")) {
		w->kind = WIRE_NATS;
		open_socket(w, address + strlen("nats:"));
		(void)snprintf(w->nats_inbox, sizeof(w->nats_inbox), "inbox.%d",
		    fileno(w->in));
		wire_printf(w, "CONNECT {\"verbose\":false}\r\nSUB %s 1\r\n",
		    w->nats_inbox);
	} else {
		errx(1, "not an address: %s", address);
	}
}

void
wire_close(struct wire *w)
{
	int status;

	if (fclose(w->out) == EOF)
		err(1, "write");
	if (w->kind == WIRE_PIPE &&
	    (waitpid(w->pid, &status, 0) == -1 || status != 0))
		errx(1, "the command failed");
	(void)fclose(w->in);
	free(w->buffers);
	free(w->text);
}

void
wire_printf(struct wire *w, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (vfprintf(w->out, format, arguments) < 0)
		err(1, "write");
	va_end(arguments);
}

void
wire_flush(struct wire *w)
{
	if (fflush(w->out) == EOF)
		err(1, "write");
}

void
wire_put(struct wire *w, struct span body, bool want_ack)
{
	if (w->kind == WIRE_REDIS)
		wire_printf(w,
		    "*5\r\n$4\r\nXADD\r\n$1\r\ns\r\n$1\r\n*\r\n$1\r\nd\r\n$%zu\r\n",
		    body.size);
	else if (w->kind == WIRE_NATS)
		wire_printf(w, "PUB s %s %zu\r\n",
		    want_ack ? w->nats_inbox : "", body.size);
	if (fwrite(body.data, 1, body.size, w->out) != body.size ||
	    fputs(w->kind == WIRE_PIPE ? "\n" : "\r\n", w->out) == EOF)
		err(1, "write");
}

void
wire_await_ack(struct wire *w)
{
	if (w->kind == WIRE_PIPE)
		read_line(w);
	else if (w->kind == WIRE_REDIS)
		redis_string(w);
	else if (strstr(nats_message(w).data, "\"error\"") != NULL)
		errx(1, "NATS said: %s", w->text);
}

/* The reply is [[stream, [entry...]]]. */
size_t
wire_redis_batch(struct wire *w)
{
	redis_length(w, '*');
	redis_length(w, '*');
	redis_string(w);
	return redis_length(w, '*');
}

size_t
wire_redis_number(struct wire *w)
{
	return redis_length(w, ':');
}

struct span
wire_get(struct wire *w)
{
	size_t size;

	if (w->kind == WIRE_REDIS)
		return redis_entry(w);
	if (w->kind == WIRE_NATS)
		return nats_message(w);
	size = read_line(w);
	return (struct span){ w->text, size };
}
