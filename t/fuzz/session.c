/* The input is all that a client says.  Each is served from a fresh copy of the
 * store in "pattern", which must be sound afterwards. */
#include <sys/stat.h>

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "serve.h"
#include "server/native/session.h"

#define SEGMENT "commitlog/00000000000000000000"

/* A replica trusts its source with what the checksums cover. */
static bool given_frames;

/* Nothing here outlives a run, and flushing would take most of the time. */
int
fsync(int fd)
{
	(void)fd;
	return 0;
}

int
fdatasync(int fildes)
{
	return fsync(fildes);
}

static int
remove_one(const char *path, const struct stat *st, int type, struct FTW *at)
{
	(void)st;
	(void)type;
	(void)at;
	return remove(path);
}

static void
copy(const char *from, const char *to)
{
	static char bytes[64 * MQ_KIB];
	int in = open(from, O_RDONLY), out = creat(to, 0600);
	const ssize_t n = read(in, bytes, sizeof(bytes));

	require(n > 0 && write(out, bytes, (size_t)n) == n, from);
	mq_close_fd(&in);
	mq_close_fd(&out);
}

static void
renew_store(void)
{
	(void)nftw("store", remove_one, 16, FTW_DEPTH | FTW_PHYS);
	require(mkdir("store", 0700) == 0 &&
		mkdir("store/commitlog", 0700) == 0,
	    "cannot make the store");
	copy("pattern/format", "store/format");
	copy("pattern/" SEGMENT, "store/" SEGMENT);
}

static void
mend_shipment(const struct mq_packet *packet)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	struct mq_replication_chunk chunk = { 0 };
	size_t size = 1;

	given_frames = true;
	mq_code_chunk(&in, &chunk);
	for (size_t at = 0; size > 0 && at < chunk.bytes.size; at += size)
		size = mend_frame(mq_unconst(chunk.bytes.data + at),
		    chunk.bytes.size - at);
}

static void
mend(const struct mq_packet *packet, struct mq_wire *to)
{
	struct mq_codec in = mq_decoder_of(packet->fields);
	const uint64_t handle = mq_code_u64(&in, 0);
	struct mq_append append = { 0 };
	struct mq_buf fields = { 0 };
	struct mq_codec out = mq_encoder(&fields);

	if (packet->type == MQ_APPLY)
		mend_shipment(packet);
	mq_code_append(&in, &append);
	append.checksum = mq_checksum(0, in.in.rest);
	(void)mq_code_u64(&out, handle);
	mq_code_append(&out, &append);
	mq_buf_add_bytes(&fields, in.in.rest);
	mq_wire_put(to, packet->type,
	    packet->type == MQ_APPEND && !in.in.bad ? mq_buf_bytes(&fields) :
						      packet->fields,
	    0);
	mq_buf_free(&fields);
}

static void
notice(const char *line)
{
	require(given_frames, line);
}

static void
check_store(void)
{
	const struct mq_options options = { "store", .timeout_us = MQ_SECOND,
		.observer.notice = notice };
	struct mq_error e = { .what = "the store is damaged" };
	struct mq *mq = NULL;
	bool sound;

	sound = mq_open(&mq, &options, &e) == 0 && mq_check(mq, false, &e) == 0;
	require((mq_close(mq, &e) == 0 && sound) || given_frames, e.what);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mq_service service = {
		.writers = TAILQ_HEAD_INITIALIZER(service.writers)
	};
	struct mq_wire client = { 0 };

	given_frames = false;
	mend_packets(mq_bytes_at(data, size), &client, mend);
	renew_store();
	serve_input((struct mq_server_config){ &mq_native_protocol,
			.store = { "store", .timeout_us = MQ_SECOND },
			.arg = &service },
	    mq_buf_bytes(&client.out));
	mq_wire_free(&client);
	check_store();
	return 0;
}
