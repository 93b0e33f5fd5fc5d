/*
 * Clients of a gateway on loopback.  The URL is SCHEME:PORT, where the scheme
 *is mqtt (3.1.1, at QoS 1) or stomp, or http for idle clients.  With $TLS_CA
 *they use TLS.
 *
 *	clients publish URL FILE COUNT WINDOW TOPICS
 *		send lines to each of the topics in turn, so many in flight
 *	clients subscribe URL COUNT CLIENTS clean|stored|shared
 *		take COUNT messages of the first topic in all, acknowledge each,
 *		and print their bytes
 *	clients idle URL CLIENTS
 *		hold so many subscribers
 *
 * The last two print "ready" once they are subscribed.  The topics are t, t1,
 *t2 and so on.
 */
#include <sys/epoll.h>

#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "../wire.h"
#include "base/buf.h"
#include "base/clock.h"
#include "wire/tls.h"

enum {
	CONNECT = 0x10,
	CONNACK = 0x20,
	PUBLISH_QOS1 = 0x32,
	PUBACK = 0x40,
	SUBSCRIBE = 0x82,
	SUBACK = 0x90,
	PINGREQ = 0xc0,
	PINGRESP = 0xd0,
	READ_BYTES = 256 * 1024,
	NAME_SIZE = 64
};

enum session {
	CLEAN,
	STORED,
	SHARED,
	IDLE
};

struct client {
	struct mq_stream stream;
	struct mq_buf input, output;
	size_t used; /* of the input */
};

struct protocol {
	const char *scheme;

	/* The size of the packet that the bytes start with, or 0 if more of it
	 * must come. */
	size_t (*measure)(struct mq_bytes);
	void (*join)(struct client *, size_t number, enum session);
	void (*subscribe)(struct client *, size_t number, enum session);
	void (*publish)(struct client *, const char *topic, size_t number,
	    struct span body);
	void (*await_ack)(struct client *);

	/* Acknowledge the next message, and return the size of its body. */
	size_t (*receive)(struct client *);

	/* Wait until the server has handled all that was sent. */
	void (*finish)(struct client *);
};

static const struct protocol *protocol;
static const char *port;
static struct mq_tls_config *tls;
static struct mq_error error;

static void
check(int rc)
{
	if (rc == -1)
		errx(1, "%s", error.what);
}

static void
flush(struct client *c)
{
	check(mq_buf_check(&c->output, &error));
	for (size_t done = 0; done < c->output.size;) {
		const ssize_t size = mq_stream_write(&c->stream,
		    c->output.data + done, c->output.size - done);

		if (size == -1)
			err(1, "write");
		done += (size_t)size;
	}
	mq_buf_clear(&c->output);
}

static size_t
next_size(const struct client *c)
{
	return c->input.data == NULL || c->used == c->input.size ?
	    0 :
	    protocol->measure(mq_bytes_at(c->input.data + c->used,
		c->input.size - c->used));
}

/* Output is sent only when there is nothing left to read. */
static struct mq_bytes
take(struct client *c)
{
	static uint8_t arrived[READ_BYTES];
	size_t size;

	while ((size = next_size(c)) == 0) {
		ssize_t got;

		flush(c);
		if (c->used > 0)
			memmove(c->input.data, c->input.data + c->used,
			    c->input.size -= c->used);
		c->used = 0;
		do
			got = mq_stream_read(&c->stream, arrived,
			    sizeof(arrived));
		while (got == -1 && errno == EAGAIN);
		if (got < 1)
			errx(1, "the server closed early");
		mq_buf_add(&c->input, arrived, (size_t)got);
		check(mq_buf_check(&c->input, &error));
	}
	c->used += size;
	return mq_bytes_at(c->input.data + c->used - size, size);
}

/* MQTT. */

static void
put_byte(struct client *c, size_t value)
{
	mq_buf_add(&c->output, &(uint8_t){ (uint8_t)value }, 1);
}

static void
put_short(struct client *c, size_t value)
{
	put_byte(c, value >> 8);
	put_byte(c, value);
}

static void
put_string(struct client *c, const char *text)
{
	put_short(c, strlen(text));
	mq_buf_add(&c->output, text, strlen(text));
}

static void
put_head(struct client *c, uint8_t type, size_t size)
{
	put_byte(c, type);
	for (; size > 0x7f; size >>= 7)
		put_byte(c, size | 0x80);
	put_byte(c, size);
}

static size_t
mqtt_measure(struct mq_bytes in)
{
	size_t size = 0;

	for (size_t i = 1; i < in.size && i < 5; i++) {
		size |= (size_t)(in.data[i] & 0x7f) << (7 * (i - 1));
		if (in.data[i] <= 0x7f)
			return size + i < in.size ? size + i + 1 : 0;
	}
	return 0;
}

/* Returns what follows the fixed header. */
static struct mq_bytes
mqtt_take(struct client *c, uint8_t type)
{
	const struct mq_bytes packet = take(c);
	size_t head = 2;

	if (packet.data[0] != type)
		errx(1, "wanted packet %#x, got %#x", type, packet.data[0]);
	while (packet.data[head - 1] > 0x7f)
		head++;
	return mq_bytes_at(packet.data + head, packet.size - head);
}

static void
mqtt_join(struct client *c, size_t number, enum session session)
{
	char name[NAME_SIZE];

	(void)snprintf(name, sizeof(name), "c%dn%zu", (int)getpid(), number);
	put_head(c, CONNECT, 12 + strlen(name));
	put_string(c, "MQTT");
	put_byte(c, 4);
	put_byte(c, session == STORED ? 0 : 0x02);
	put_short(c, 0);
	put_string(c, name);
	if (mqtt_take(c, CONNACK).data[1] != 0)
		errx(1, "%s was refused", name);
}

static void
mqtt_subscribe(struct client *c, size_t number, enum session session)
{
	char filter[NAME_SIZE];

	if (session == IDLE)
		(void)snprintf(filter, sizeof(filter), "t/%zu/#", number);
	else
		(void)snprintf(filter, sizeof(filter), "%st/k",
		    session == SHARED ? "$share/g/" : "");
	put_head(c, SUBSCRIBE, 5 + strlen(filter));
	put_short(c, 1);
	put_string(c, filter);
	put_byte(c, 1);
	if (mqtt_take(c, SUBACK).data[2] != 1)
		errx(1, "%s was refused", filter);
}

static void
mqtt_publish(struct client *c, const char *topic, size_t number,
    struct span body)
{
	put_head(c, PUBLISH_QOS1, 6 + strlen(topic) + body.size);
	put_short(c, strlen(topic) + 2);
	mq_buf_add(&c->output, topic, strlen(topic));
	mq_buf_add(&c->output, "/k", 2);
	put_short(c, number % UINT16_MAX + 1);
	mq_buf_add(&c->output, body.data, body.size);
}

static void
mqtt_await_ack(struct client *c)
{
	(void)mqtt_take(c, PUBACK);
}

static size_t
mqtt_receive(struct client *c)
{
	const struct mq_bytes packet = mqtt_take(c, PUBLISH_QOS1);
	const size_t head = 4 + strlen("t/k");

	put_head(c, PUBACK, 2);
	mq_buf_add(&c->output, packet.data + head - 2, 2);
	return packet.size - head;
}

static void
mqtt_finish(struct client *c)
{
	put_head(c, PINGREQ, 0);
	(void)mqtt_take(c, PINGRESP);
}

/* STOMP.  No body has a NUL. */

static size_t
stomp_measure(struct mq_bytes in)
{
	const uint8_t *const end = memchr(in.data, '\0', in.size);

	return end == NULL ? 0 : (size_t)(end - in.data) + 1;
}

static const char *
stomp_take(struct client *c, const char *command)
{
	const char *frame = (const char *)take(c).data;

	frame += strspn(frame, "\r\n");
	if (strncmp(frame, command, strlen(command)) != 0)
		errx(1, "wanted %s, got %s", command, frame);
	return frame;
}

static void
stomp_join(struct client *c, size_t number, enum session session)
{
	(void)number;
	(void)session;
	mq_buf_printf(&c->output, "STOMP\naccept-version:1.2\n\n%c", 0);
	(void)stomp_take(c, "CONNECTED");
}

static void
stomp_await_ack(struct client *c)
{
	(void)stomp_take(c, "RECEIPT");
}

/* Half of the idle subscribers share the queue. */
static void
stomp_subscribe(struct client *c, size_t number, enum session session)
{
	const bool shares = session == SHARED ||
	    (session == IDLE && number % 2 == 0);

	mq_buf_printf(&c->output,
	    "SUBSCRIBE\nid:0\nreceipt:0\nack:client-individual\n"
	    "destination:/%s/t\n\n%c",
	    shares ? "queue" : "topic", 0);
	stomp_await_ack(c);
}

static void
stomp_publish(struct client *c, const char *topic, size_t number,
    struct span body)
{
	mq_buf_printf(&c->output,
	    "SEND\ndestination:/queue/%s\nreceipt:%zu\n\n%.*s%c", topic, number,
	    (int)body.size, body.data, 0);
}

static size_t
stomp_receive(struct client *c)
{
	const char *const frame = stomp_take(c, "MESSAGE");
	const char *const body = strstr(frame, "\n\n");
	const char *id = strstr(frame, "\nack:");

	if (id == NULL || body == NULL)
		errx(1, "not a message to acknowledge: %s", frame);
	id += strlen("\nack:");
	mq_buf_printf(&c->output, "ACK\nid:%.*s\n\n%c", (int)strcspn(id, "\n"),
	    id, 0);
	return strlen(body) - 2;
}

static void
stomp_finish(struct client *c)
{
	mq_buf_printf(&c->output, "DISCONNECT\nreceipt:0\n\n%c", 0);
	stomp_await_ack(c);
}

/* HTTP.  A subscriber is a stream of server-sent events. */

static size_t
http_measure(struct mq_bytes in)
{
	const uint8_t *const end = memmem(in.data, in.size, "\r\n\r\n", 4);

	return end == NULL ? 0 : (size_t)(end - in.data) + 4;
}

static void
http_subscribe(struct client *c, size_t number, enum session session)
{
	static const char ok[] = "HTTP/1.1 200 ";
	struct mq_bytes head;

	(void)number;
	(void)session;
	mq_buf_printf(&c->output,
	    "GET /topics/t/messages?format=sse HTTP/1.1\r\n"
	    "Host: 127.0.0.1:%s\r\n\r\n",
	    port);
	head = take(c);
	if (head.size < strlen(ok) || memcmp(head.data, ok, strlen(ok)) != 0)
		errx(1, "%.*s", (int)head.size, head.data);
}

static const struct protocol protocols[] = {
	{ "mqtt:", mqtt_measure, mqtt_join, mqtt_subscribe, mqtt_publish,
	    mqtt_await_ack, mqtt_receive, mqtt_finish },
	{ "stomp:", stomp_measure, stomp_join, stomp_subscribe, stomp_publish,
	    stomp_await_ack, stomp_receive, stomp_finish },
	{ "http:", http_measure, .subscribe = http_subscribe }
};

/* The commands. */

static struct client *
connect_all(size_t count, enum session session)
{
	struct client *const all = calloc(count, sizeof(*all));

	if (all == NULL)
		err(1, "allocate the clients");
	for (size_t i = 0; i < count; i++) {
		struct mq_stream *const stream = &all[i].stream;

		stream->in = stream->out = connect_to(port);
		if (tls != NULL)
			check(mq_tls_start(stream, tls, "127.0.0.1", MQ_NEVER,
			    &error));
		if (protocol->join != NULL)
			protocol->join(&all[i], i, session);
	}
	return all;
}

static struct client *
subscribe_all(size_t count, enum session session)
{
	struct client *const all = connect_all(count, session);

	for (size_t i = 0; i < count; i++)
		protocol->subscribe(&all[i], i, session);
	if (puts("ready") == EOF || fflush(stdout) == EOF)
		err(1, "print");
	return all;
}

static void
publish(const char *path, size_t count, size_t window, size_t topics)
{
	struct client *const c = connect_all(1, CLEAN);
	char topic[NAME_SIZE];
	struct lines lines;
	size_t sent = 0;

	lines_open(&lines, path);
	for (size_t acknowledged = 0; acknowledged < count; acknowledged++) {
		for (; sent < count && sent - acknowledged < window; sent++) {
			(void)snprintf(topic, sizeof(topic), "t%.0zu",
			    sent % topics);
			protocol->publish(c, topic, sent, lines_next(&lines));
		}
		protocol->await_ack(c);
	}
	free(c);
}

static void
subscribe(size_t count, size_t clients, enum session session)
{
	struct client *const all = subscribe_all(clients, session);
	const int poller = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event events[64];
	size_t bytes = 0;

	for (size_t i = 0; i < clients; i++)
		if (epoll_ctl(poller, EPOLL_CTL_ADD, all[i].stream.in,
			&(struct epoll_event){ EPOLLIN, { &all[i] } }) == -1)
			err(1, "watch a client");
	while (count > 0) {
		const int ready = epoll_wait(poller, events, 64, -1);

		if (ready == -1)
			err(1, "wait for messages");
		for (int i = 0; i < ready && count > 0; i++) {
			struct client *const c = events[i].data.ptr;

			do
				bytes += protocol->receive(c);
			while (--count > 0 &&
			    (next_size(c) > 0 ||
				mq_stream_has_input(&c->stream)));
			flush(c);
		}
	}
	for (size_t i = 0; i < clients; i++)
		protocol->finish(&all[i]);
	printf("%zu\n", bytes);
	free(all);
}

static enum session
session_named(const char *name)
{
	if (strcmp(name, "shared") == 0)
		return SHARED;
	return strcmp(name, "stored") == 0 ? STORED : CLEAN;
}

int
main(int argc, char *argv[])
{
	const struct mq_tls_files files = { .ca = getenv("TLS_CA") };

	for (size_t i = 0; argc > 3 && i < 3; i++)
		if (strncmp(argv[2], protocols[i].scheme,
			strlen(protocols[i].scheme)) == 0) {
			protocol = &protocols[i];
			port = argv[2] + strlen(protocol->scheme);
		}
	if (protocol == NULL)
		errx(64, "usage: clients COMMAND mqtt|stomp|http:PORT ...");
	if (files.ca != NULL)
		check(mq_tls_config_load(&tls, MQ_TLS_CLIENT, &files, &error));
	if (argc == 4 && strcmp(argv[1], "idle") == 0) {
		struct client *const all = subscribe_all(parse_count(argv[3]),
		    IDLE);

		(void)pause();
		free(all);
	} else if (protocol->publish == NULL) {
		errx(64, "HTTP clients can only be idle");
	} else if (argc == 7 && strcmp(argv[1], "publish") == 0) {
		publish(argv[3], parse_count(argv[4]), parse_count(argv[5]),
		    parse_count(argv[6]));
	} else if (argc == 6 && strcmp(argv[1], "subscribe") == 0) {
		subscribe(parse_count(argv[3]), parse_count(argv[4]),
		    session_named(argv[5]));
	} else {
		errx(64, "usage: clients publish|subscribe|idle URL ...");
	}
	return 0;
}
