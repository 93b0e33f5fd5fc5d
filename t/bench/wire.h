/*
 * What the load programs share: a buffered conversation with a shell command
 * or with a server on loopback, and as much of the Redis and NATS protocols as
 * it takes to use one stream, named "s".  Every failure ends the program.
 */
#ifndef BENCH_WIRE_H
#define BENCH_WIRE_H

#include <sys/types.h>

#include <stdbool.h>
#include <stdio.h>

/* Bytes that the receiver does not own. */
struct span {
	const char *data;
	size_t size;
};

/* The lines of a mapped file. */
struct lines {
	struct span file;
	size_t position;
};

enum wire_kind {
	WIRE_PIPE,
	WIRE_REDIS,
	WIRE_NATS
};

struct wire {
	enum wire_kind kind;
	FILE *in, *out;
	char *buffers; /* of both streams */
	pid_t pid;     /* of the command, for WIRE_PIPE */
	char *text;
	size_t text_capacity;
	char nats_inbox[32]; /* where replies to this connection go */
	char redis_id[48];   /* of the last message read */
};

double now_seconds(void);
size_t parse_count(const char *text);

/* lines_next() leaves out the newline, and starts over at the end. */
void lines_open(struct lines *lines, const char *path);
struct span lines_next(struct lines *lines);

/* Returns a socket that is connected to this port of the loopback address. */
int connect_to(const char *port);

/* The address is "redis:PORT", "nats:PORT" or "pipe:COMMAND". */
void wire_open(struct wire *w, const char *address);
/* Also waits for a command, which must exit 0. */
void wire_close(struct wire *w);

/* Output is only buffered until wire_flush(). */
__attribute__((format(printf, 2, 3))) void wire_printf(struct wire *w,
    const char *format, ...);
void wire_flush(struct wire *w);

/* Append a message.  Only NATS can be told not to acknowledge it. */
void wire_put(struct wire *w, struct span body, bool want_ack);
void wire_await_ack(struct wire *w);

/* Read the head of a reply to XREAD; returns how many messages follow. */
size_t wire_redis_batch(struct wire *w);
size_t wire_redis_number(struct wire *w);
/* Read one message, which lasts until the next read. */
struct span wire_get(struct wire *w);

#endif
