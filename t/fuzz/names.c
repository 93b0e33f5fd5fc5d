/* The input is what is sent to a name server; and then it is a name server's
 * answer, which a client merges with what that first one has come to know. */
#include <sys/mman.h>

#include <fcntl.h>
#include <unistd.h>

#include "../../cmd/mq-names/name_service.h"
#include "base/io.h"
#include "cluster/route/routes_internal.h"
#include "fuzz.h"

static struct mq_error e;

static void
serve(struct mq_registry *registry, struct mq_bytes input)
{
	const struct mq_service service = { .signal_fd = -1, .hello_fd = -1 };
	struct mq_stream stream = { memfd_create("client", 0),
		.out = open("/dev/null", O_WRONLY) };

	require(stream.out != -1 && mq_write_at(stream.in, input, 0) == 0,
	    "cannot write the input");
	(void)mq_name_service_run(&service, registry, &stream,
	    &(struct mq_claim){ 0 }, &e);
	mq_close_fd(&stream.in);
	mq_close_fd(&stream.out);
}

static void
merge(struct mq_route_table *known, struct mq_buf *fields, bool is_sound)
{
	struct mq_codec in = mq_decoder_of(mq_buf_bytes(fields));
	struct mq_route_table answer = { 0 };
	const struct mq_route_table *const answers[] = { &answer };

	mq_code_route_table(&in, &answer, true);
	require(!in.in.bad || !is_sound,
	    "a client refuses the server's answer");
	require(in.in.bad ||
		mq_route_table_merge(known, answers, 1, 0, &e) == 0,
	    "cannot merge");
	mq_route_table_free(&answer);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mq_route_table told = { 0 }, known = { 0 };
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);
	struct mq_registry *registry;

	require(mq_registry_open(&registry, 0, 0, &e) == 0, "no registry");
	serve(registry, mq_bytes_at(data, size));
	require(mq_registry_read(registry, &told, 0, &e) == 0, "cannot read");
	mq_code_route_table(&out, &told, true);
	merge(&known, &fields, true);
	mq_buf_clear(&fields);
	mq_buf_add(&fields, data, size);
	merge(&known, &fields, false);
	mq_route_table_free(&told);
	mq_route_table_free(&known);
	mq_buf_free(&fields);
	mq_registry_close(registry);
	return 0;
}
