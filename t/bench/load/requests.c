/*
 * requests URL FILE COUNT CLIENTS
 *
 * As lockstep, but for an mq server: each client appends one line to topic t
 * and waits for its id.
 */
#include <err.h>

#include <bsd/stdlib.h>

#include "../turns.h"
#include "base/checksum.h"
#include "client/dial.h"
#include "wire/codec.h"

struct client {
	struct mq_transport link;
	struct mq_wire wire;
	uint64_t sent;
};

static struct client clients[MAX_CLIENTS];
static struct mq_buf fields;
static struct mq_error error;

static void
check(int rc)
{
	if (rc == -1)
		errx(1, "%s", error.what);
}

static void
ask(struct client *client, enum mq_packet_type type, struct mq_bytes rest)
{
	mq_wire_put(&client->wire, type, mq_buf_bytes(&fields), rest.size);
	check(mq_wire_write(&client->wire, rest, &error));
}

static void
await_end(size_t i)
{
	struct client *const client = &clients[i];
	struct mq_packet packet = { 0 };
	struct mq_codec in;
	struct mq_end end = { 0 };

	while (packet.type != MQ_END)
		while (!mq_wire_next_packet(&client->wire, &packet))
			check(mq_wire_read(&client->wire, -1, MQ_NEVER,
			    &error));
	in = mq_decoder_of(packet.fields);
	mq_code_end(&in, &end);
	if (in.in.bad || end.error.status != 0)
		errx(1, "the server said: %s", end.error.what);
}

static int
open_client(size_t i, const char *url)
{
	struct client *const client = &clients[i];
	struct mq_hello hello = { MQ_PROTOCOL_VERSION, MQ_PROTOCOL_VERSION,
		.timeout_us = 10 * MQ_SECOND };
	struct mq_producer_options options = { "t", MQ_ANY_QUEUE,
		.keep_ids = true };
	struct mq_producer_identity naming = { 0 };
	struct mq_codec out = mq_encoder(&fields);

	check(mq_dial(&client->link, url, NULL, MQ_NEVER, &error));
	client->wire = (struct mq_wire){ client->link.stream,
		.patience_us = MQ_NEVER };
	mq_code_hello(&out, &hello);
	ask(client, MQ_HELLO, mq_bytes_of(""));
	await_end(i);
	arc4random_buf(&naming.name, sizeof(naming.name));
	out = mq_encoder(&fields);
	(void)mq_code_u32(&out, 0);
	mq_code_naming(&out, &naming);
	mq_code_producer(&out, &options);
	ask(client, MQ_PRODUCER, mq_bytes_of(""));
	await_end(i);
	return client->link.stream.in;
}

static void
send_line(size_t i, struct span line)
{
	struct client *const client = &clients[i];
	const struct mq_bytes body = mq_bytes_at(line.data, line.size + 1);
	struct mq_append append = { client->sent++, 1, MQ_BATCH_NEWLINES,
		.checksum = mq_checksum(0, body) };
	struct mq_codec out = mq_encoder(&fields);

	(void)mq_code_u32(&out, 0);
	mq_code_append(&out, &append);
	ask(client, MQ_APPEND, body);
}

int
main(int argc, char *argv[])
{
	const struct speaker speaker = { open_client, send_line, await_end };

	(void)take_turns(&speaker, argc, argv);
	return 0;
}
