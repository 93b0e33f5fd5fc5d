/* The input is what a STOMP client sends.  It must mean the same in whatever
 * pieces it comes, and a SEND the same when it is written and read again. */
#include "../../cmd/mq-stomp/mapping.h"
#include "fuzz.h"

#define BODY_MAX 4096

static void
check_writing(const struct frame *f, enum version version)
{
	struct frame again = { .command = UNKNOWN };
	struct stomp_parser p = { version, BODY_MAX, .frame = &again };
	struct mq_buf text = { 0 };
	struct mq_bytes input;
	struct mq_error e;

	mq_buf_add_bytes(&text, mq_bytes_of("SEND\n"));
	for (size_t i = 0; i < f->header_count; i++)
		frame_add_header(&text, version, frame_name(f, i),
		    frame_value(f, i));
	frame_add_body(&text, f->body);
	input = mq_buf_bytes(&text);
	if (frame_parse(&p, &input, &e) == 1)
		require(input.size == 0 &&
			mq_bytes_equal(again.body, f->body) &&
			again.headers.size >= f->headers.size &&
			mq_bytes_equal(mq_buf_bytes(&f->headers),
			    mq_bytes_at(again.headers.data, f->headers.size)),
		    "a frame is changed");
	else /* the added header may be one too many */
		require(strstr(e.what, "more than 256") != NULL,
		    "a frame is refused");
	mq_buf_free(&again.headers);
	mq_buf_free(&text);
}

static void
check_keeping(const struct frame *f)
{
	struct mq_buf headers = { 0 }, packed = { 0 };
	struct send send, again;
	struct mq_decoder d = { 0 };
	struct mq_error e;

	if (send_of(f, &send, &headers, &e) == 0) {
		send_pack(&packed, &send);
		d.rest = mq_buf_bytes(&packed);
		require(send_unpack(&d, &again) && d.rest.size == 0 &&
			again.delay_us == send.delay_us &&
			mq_bytes_equal(again.message.body, f->body),
		    "a send is changed");
	}
	mq_buf_free(&headers);
	mq_buf_free(&packed);
}

/* Returns a checksum of the frames, and of whether a fault followed them. */
static uint32_t
read_all(struct mq_bytes all, enum version version, size_t step)
{
	struct frame frame = { .command = UNKNOWN };
	struct stomp_parser p = { version, BODY_MAX, .frame = &frame };
	struct mq_bytes input = { all.data, 0 };
	struct mq_error e;
	uint32_t sum = 0;
	int rc = 0;

	for (size_t left = all.size; rc == 0 && left > 0; left -= step) {
		step = (size_t)mq_min(step, left);
		input.size += step;
		/* Other sessions use the frame between the pieces. */
		mq_buf_clear(&frame.headers);
		frame.header_count = 0;
		frame.command = UNKNOWN;
		if (input.size < frame_expected_size(&p))
			continue;
		while ((rc = frame_parse(&p, &input, &e)) == 1) {
			sum = mq_checksum(sum + frame.command,
			    mq_buf_bytes(&frame.headers));
			sum = mq_checksum(sum, frame.body);
			if (frame.command == SEND) {
				check_writing(&frame, version);
				check_keeping(&frame);
			}
		}
	}
	mq_buf_free(&frame.headers);
	return sum + (rc == -1);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size > 2) {
		const enum version version = data[0] & 1 ? STOMP_1_1 :
							   STOMP_1_2;
		const struct mq_bytes all = { data + 2, size - 2 };

		require(read_all(all, version, size) ==
			read_all(all, version, data[1] + 1U),
		    "the pieces matter");
	}
	return 0;
}
