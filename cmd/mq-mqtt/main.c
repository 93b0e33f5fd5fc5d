/* mq-mqtt: offer a store to MQTT clients. */
#include "base/text.h"
#include "client.h"

#define MAX_CONNECTIONS 16384
#define MAX_PACKET (16 * MQ_MIB)
#define MAX_RETAINED (256 * MQ_MIB)
#define NAME_BYTES 64
#define PACKET_LEAST 128

enum {
	NAME = MQ_DAEMON_KEYS_END,
	PACKET,
	RETAINED
};

static const struct mq_option options[] = {
	MQ_LISTEN_OPTION,
	MQ_GATEWAY_FLUSH_OPTION,
	MQ_HANDSHAKE_OPTIONS,
	MQ_IDLE_EXIT_OPTION,
	{ NAME, "name", "NAME",
	    "keep state in topic mq-mqtt.NAME (default state)" },
	{ PACKET, "max-packet", "SIZE", "refuse larger packets (default 16M)" },
	{ RETAINED, "max-retained", "SIZE",
	    "memory for retained messages (default 256M)" },
	{ 0 },
};

static int
parse_option(void *arg, int key, const char *value, struct mq_error *e)
{
	struct mqtt_server *const s = arg;

	switch (key) {
	case NAME:
		s->name = value;
		if (strlen(value) > NAME_BYTES || strchr(value, ':') != NULL)
			return mq_refuse(e, EX_USAGE,
			    "it can have at most %d bytes, and no colon",
			    NAME_BYTES);
		return mq_name_check("gateway", value, e);
	case PACKET:
		if (mq_size_parse(value, &s->max_packet, e) == -1)
			return -1;
		if (s->max_packet < PACKET_LEAST ||
		    s->max_packet > MQTT_LENGTH_MAX + 1)
			return mq_refuse(e, EX_USAGE,
			    "it must be from %d to 256M", PACKET_LEAST);
		return 0;
	case RETAINED:
		return mq_size_parse(value, &s->max_retained, e);
	default:
		return mq_daemon_option(&s->gateway.daemon.options, key, value,
		    e);
	}
}

static const struct mq_program program = { "mq-mqtt",
	"[options] [-l ADDRESS]...", "Offer a store to MQTT clients.", options,
	parse_option, false };

int
main(int argc, char **argv)
{
	static struct mqtt_server s = {
		.gateway = { .daemon = { .options.max_connections =
					     MAX_CONNECTIONS,
				 .arg = &s,
				 .serve = client_serve,
				 .refuse = client_refuse },
		    .start = server_start,
		    .stop = server_stop },
		.direct_append = { PTHREAD_MUTEX_INITIALIZER,
		    MQ_APPEND_THREAD_INITIALIZER(&s.gateway.store) },
		.maintain_us = MQ_NEVER,
		.name = "state",
		.max_packet = MAX_PACKET,
		.max_retained = MAX_RETAINED,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.disconnected = PTHREAD_COND_INITIALIZER,
		.timer_wake = PTHREAD_COND_INITIALIZER,
		.saved = PTHREAD_COND_INITIALIZER
	};
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &s);
	rc = mq_gateway_run(&s.gateway, &cli, &e);
	if (rc == 0 && s.failure.status != 0) {
		e = s.failure;
		rc = -1;
	}
	return mq_cli_finish(NULL, rc, &e);
}
