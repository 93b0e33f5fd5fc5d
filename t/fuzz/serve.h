/* Running a server in the fuzzer's process, for one client. */
#ifndef MQ_FUZZ_SERVE_H
#define MQ_FUZZ_SERVE_H

#include <sys/mman.h>

#include <fcntl.h>

#include "base/io.h"
#include "fuzz.h"
#include "server/core/internal.h"

/* The client sends the input and shuts down its side.  Replies are dropped. */
static inline void
serve_input(struct mq_server_config config, struct mq_bytes input)
{
	static struct mq_event_loop *loop;
	struct mq_client_stream client = {
		{ memfd_create("client", 0),
		    .out = open("/dev/null", O_WRONLY) },
		.borrowed = true
	};
	struct mq_server server;
	struct mq_error e;

	mq_daemon_options_finish(&config.options);
	require(client.stream.out != -1 &&
		mq_write_at(client.stream.in, input, 0) == 0,
	    "cannot write the input");
	require((loop != NULL || mq_event_loop_open(&loop, &e) == 0) &&
		mq_server_open(&server, &config, loop, &e) == 0 &&
		mq_server_start(&server, NULL, &e) == 0 &&
		mq_connection_add(&server, client, "client", NULL, &e) == 0,
	    "cannot start the server");
	while (mq_server_turn(&server))
		continue;
	(void)mq_server_close(&server, &e);
	require(server.memory.used == 0, "the server miscounts its memory");
	mq_close_fd(&client.stream.in);
	mq_close_fd(&client.stream.out);
}

#endif
