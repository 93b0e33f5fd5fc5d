/* The input is what is sent to a name server; and then it is a name server's
 * answer, which a client merges with what that first one has come to know. */
#include "../../cmd/mq-names/name_service.h"
#include "cluster/route/routes_internal.h"
#include "serve.h"

static struct mq_error e;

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
	serve_input((struct mq_server_config){ &mq_names_protocol,
			.arg = registry },
	    mq_bytes_at(data, size));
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
