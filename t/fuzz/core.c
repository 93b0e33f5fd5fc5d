/* The input is a script for simulated clients of the server core: they connect,
 * send, stall, read and leave, while time passes.  Afterwards a new client must
 * still be served. */
#define CLIENTS 7

#include "../unit/simulation.h"
#include "fuzz.h"

#define LIMIT MQ_MIB
#define ACTORS (CLIENTS - 1)

/* Sizes are spread evenly over their orders of magnitude, up to 480 KiB. */
static size_t
size_of(uint8_t byte)
{
	return (size_t)(byte & 15) << (byte >> 4);
}

static void
act(const uint8_t step[4])
{
	struct client *const c = &sim.clients[step[0] % ACTORS];
	const size_t size = size_of(step[2]);

	if (!c->connected)
		sim_send(sim_connect(step[0] % ACTORS), LOG_IN, 0, 0);
	switch (step[1] % (COMMANDS + 7)) {
	case COMMANDS:
		c->allowance = step[3] > 200 ? UINT64_MAX : size;
		break;
	case COMMANDS + 1:
		c->window = step[3] > 200 ? UINT64_MAX : size;
		break;
	case COMMANDS + 2:
		c->shut_down = true;
		break;
	case COMMANDS + 3:
		c->reset = true;
		break;
	case COMMANDS + 4:
		sim.until_us = sim.now_us;
		sim_turn();
		break;
	case COMMANDS + 5:
		sim_run((int64_t)size * 100);
		break;
	case COMMANDS + 6:
		if (step[2] == 0)
			mq_server_stop(&sim.server, NULL);
		break;
	default:
		if (!c->shut_down)
			sim_send(c, (enum command)(step[1] % (COMMANDS + 7)),
			    size, size_of(step[3]));
	}
}

static void
check_service(void)
{
	struct client *const c = sim_connect(ACTORS);

	sim_send(c, LOG_IN, 0, 0);
	sim_send(c, STREAM, 100000, 200000);
	sim_run(120 * MQ_SECOND);
	require(c->received == 100000, "a new client is not served");
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	sim_start(LIMIT);
	for (size_t i = 0; i + 4 <= mq_min(size, 256) && !sim.server.stopping;
	     i += 4)
		act(data + i);
	if (!sim.server.stopping)
		check_service();
	sim_finish();
	return 0;
}
