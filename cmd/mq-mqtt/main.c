/* mq-mqtt: offer a store to MQTT clients. */
#include "client.h"

#define MAX_PACKET (16 * MQ_MIB)
#define MAX_RETAINED (256 * MQ_MIB)
#define MAX_MEMORY (256 * MQ_MIB)
#define NAME_BYTES 64
#define PACKET_LEAST 128

enum {
	NAME = MQ_DAEMON_KEYS_END,
	PACKET,
	RETAINED
};

static const struct mq_option options[] = {
	MQ_GATEWAY_OPTIONS,
	MQ_WEBSOCKET_OPTIONS,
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
	struct mq_server_config *const config = arg;
	struct mqtt_server *const s = config->arg;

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
		return mq_daemon_option(&config->options, key, value, e);
	}
}

static const struct mq_program program = { "mq-mqtt",
	"[options] [-l ADDRESS]...", "Offer a store to MQTT clients.", options,
	parse_option, false };

/* The default grows with the other limits, so that those can be reached. */
static void
choose_limits(struct mqtt_server *s, struct mq_daemon_options *o)
{
	const bool given = s->max_retained != UINT64_MAX;

	if (!given)
		s->max_retained = MAX_RETAINED;
	if (o->max_memory == 0)
		o->max_memory = mq_max(mq_max(MAX_MEMORY, 4 * s->max_packet),
		    given ? 4 * mq_min(s->max_retained, SIZE_MAX / 8) : 0);
	s->max_memory = o->max_memory;
}

/* The claim has a handle of its own, which lasts and waits for a server. */
static int
start(struct mq_server *core, struct mq *mq, const struct mq_listener *first,
    struct mq_error *e)
{
	const struct mq_server_config *const config = mq_server_config(core);
	struct mqtt_server *const s = config->arg;

	(void)mq;
	(void)first;
	s->core = core;
	s->deliver_timer.expired = deliver_all;
	s->fanout.positions_us = mq_clock_wall_us();
	TAILQ_INIT(&s->woken);
	for (size_t i = 0; i < SESSION_LISTS; i++)
		TAILQ_INIT(&s->lists[i].list);
	state_log_init(s);
	claim_init(&s->claim, &config->store, s->state_log.topic);
	if (claim_open(&s->claim, e) == -1 ||
	    log_probe(s->claim.mq, NO_TOPIC, &s->fanout.positions, e) == -1 ||
	    store_check_start(s, s->claim.mq, e) == -1 ||
	    round_start(s, e) == -1 || restore_all(s, e) == -1 ||
	    holds_find(s, s->claim.mq, e) == -1)
		return -1;
	fanout_start(s);
	return 0;
}

static void
stop(struct mq_server *core)
{
	struct mqtt_server *const s = mq_server_config(core)->arg;

	s->stopping = true;
	fanout_stop(s);
	round_stop(s);
}

/* The state is static, and is left for the process's exit to free. */
int
main(int argc, char **argv)
{
	static struct mqtt_server s = { .name = "state",
		.max_packet = MAX_PACKET,
		.max_retained = UINT64_MAX,
		.check.lock = PTHREAD_MUTEX_INITIALIZER };
	struct mq_server_config config = { &mqtt_protocol, .arg = &s,
		.start = start, .stop = stop };
	struct mq_cli cli;
	struct mq_error e;
	int rc;

	mq_cli_parse(&cli, &program, argc, argv, &config);
	mq_cli_refuse_operands(&cli);
	choose_limits(&s, &config.options);
	mq_daemon_options_finish(&config.options);
	config.store = mq_cli_options(&cli, true);
	config.store.check = store_check;
	config.store.check_arg = &s;
	rc = mq_server_run(&config, &e);
	claim_close(&s.claim);
	return mq_cli_finish(NULL, rc, &e);
}
