/* The input is a byte with the size of a PERFORM request, that request without
 * its checksum, and then a RESULT for it.  What can be decoded must encode to
 * something that decodes to the same again. */
#include "wire/operations.h"
#include "async/async.h"
#include "fuzz.h"

#define DECODED_MAX (16 * MQ_MIB)

/* Decoding changes the bytes, and the operation points into them. */
struct decoded {
	struct mq_buf fields;
	struct mq_op op;
	struct mq_op_memory memory;
};

static struct mq_error e;

static bool
decode(struct decoded *d, struct mq_bytes fields)
{
	mq_buf_add_bytes(&d->fields, fields);
	return mq_op_decode(&d->op, &d->memory, mq_buf_bytes(&d->fields),
		   DECODED_MAX, &e) == 0;
}

static void
free_decoded(struct decoded *d)
{
	mq_op_free(&d->op);
	mq_op_memory_free(&d->memory);
	mq_buf_free(&d->fields);
}

static bool
decode_result(struct mq_op *op, struct mq_bytes fields)
{
	struct mq_buf copy = { 0 };
	struct mq_codec in;
	bool decoded;

	mq_buf_add_bytes(&copy, fields);
	in = mq_decoder_of(mq_buf_bytes(&copy));
	decoded = mq_op_decode_result(op, false, &in, &e) == 0 && !in.in.bad;
	mq_buf_free(&copy);
	return decoded;
}

static void
compare(struct decoded *first, struct mq_bytes result)
{
	static const struct mq_sequence no_sequences[MQ_UNIT_MAX];
	static const struct mq_op_memory loud;
	struct mq_buf one = { 0 }, other = { 0 };
	struct decoded second = { 0 };

	mq_op_encode(&first->op, 0, no_sequences, &one);
	require(decode(&second, mq_buf_bytes(&one)),
	    "a request is not decoded again");
	mq_op_encode(&second.op, 0, no_sequences, &other);
	require(mq_bytes_equal(mq_buf_bytes(&one), mq_buf_bytes(&other)),
	    "a request has changed");
	if (decode_result(&first->op, result)) {
		mq_op_encode_result(&first->op, &loud, false, &one);
		require(decode_result(&second.op, mq_buf_bytes(&one)),
		    "a result is not decoded again");
		mq_op_encode_result(&second.op, &loud, false, &other);
		require(mq_bytes_equal(mq_buf_bytes(&one),
			    mq_buf_bytes(&other)),
		    "a result has changed");
	}
	free_decoded(&second);
	mq_buf_free(&one);
	mq_buf_free(&other);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mq_buf request = { 0 };
	struct decoded first = { 0 };
	size_t end;

	if (size == 0)
		return 0;
	end = (size_t)mq_min(1 + (size_t)data[0], size);
	mq_buf_add(&request, data + 1, end - 1);
	mq_buf_add_le(&request, mq_checksum(0, mq_buf_bytes(&request)), 4);
	if (decode(&first, mq_buf_bytes(&request)) &&
	    mq_op_check(&first.op, &e) == 0)
		compare(&first, mq_bytes_at(data + end, size - end));
	free_decoded(&first);
	mq_buf_free(&request);
	return 0;
}
