#include "decoder.h"

#define ZLIB_CONST
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* The output grows in steps of this size, so a small body uses little
 * memory. */
#define STEP_BYTES (32 * MQ_KIB)

/* RFC 9659 limits the window of zstd in HTTP to 8 MiB. */
#define ZSTD_WINDOW_BITS 23

/* zlib's window and its state. */
#define INFLATE_BYTES (40 * MQ_KIB)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct decoder {
	enum coding coding;
	bool at_end;	/* at the end of a gzip member, stream or zstd frame */
	bool inflating; /* zlib has been initialized */
	z_stream zlib;
	ZSTD_DCtx *zstd;
};

/* The first entries are in the order of enum coding, which indexes them. */
static const struct {
	const char *name;
	enum coding coding;
} codings[] = {
	{ "identity", CODING_IDENTITY },
	{ "gzip", CODING_GZIP },
	{ "deflate", CODING_DEFLATE },
	{ "zstd", CODING_ZSTD },
	{ "x-gzip", CODING_GZIP },
};

static int
parse_one_coding(const char *name, size_t size, enum coding *coding,
    struct mq_error *e)
{
	size_t i = 0;

	while (i < MQ_COUNT(codings) &&
	    (strlen(codings[i].name) != size ||
		strncasecmp(codings[i].name, name, size) != 0))
		i++;
	if (i == MQ_COUNT(codings))
		return mq_refuse(e, EX_USAGE,
		    "unknown Content-Encoding \"%.*s\"; use one of " CODINGS
		    ", or leave the header out to store the bytes as they are",
		    (int)mq_min(size, 80), name);
	if (codings[i].coding == CODING_IDENTITY)
		return 0;
	if (*coding != CODING_IDENTITY)
		return mq_refuse(e, EX_USAGE,
		    "Content-Encoding has both %s and %s; compress the body once",
		    codings[*coding].name, codings[i].name);
	*coding = codings[i].coding;
	return 0;
}

int
coding_parse(const char *list, enum coding *coding, struct mq_error *e)
{
	static const char separators[] = ", \t";

	while (*(list += strspn(list, separators)) != '\0') {
		const size_t size = strcspn(list, separators);

		if (parse_one_coding(list, size, coding, e) == -1)
			return -1;
		list += size;
	}
	return 0;
}

static int
fail_for_memory(struct mq_error *e)
{
	return mq_fail(e, ENOMEM, "decompress the body");
}

struct decoder *
decoder_new(enum coding coding, struct mq_error *e)
{
	struct decoder *const d = calloc(1, sizeof(*d));

	if (d == NULL ||
	    (coding == CODING_ZSTD &&
		((d->zstd = ZSTD_createDCtx()) == NULL ||
		    ZSTD_isError(ZSTD_DCtx_setParameter(d->zstd,
			ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS))))) {
		decoder_free(d);
		(void)fail_for_memory(e);
		return NULL;
	}
	d->coding = coding;
	return d;
}

void
decoder_free(struct decoder *d)
{
	if (d == NULL)
		return;
	if (d->inflating)
		(void)inflateEnd(&d->zlib);
	(void)ZSTD_freeDCtx(d->zstd);
	free(d);
}

static int
refuse_stream(const struct decoder *d, const char *reason, struct mq_error *e)
{
	return mq_refuse(e, EX_DATAERR,
	    "the body is not valid %s, which its Content-Encoding names: %s",
	    codings[d->coding].name, reason);
}

/* HTTP's deflate has a zlib header, but some clients send a raw stream.  The
 * first byte tells them apart: no compressor starts a raw stream with the value
 * that names zlib's method. */
static int
window_bits(enum coding coding, uint8_t first)
{
	if (coding == CODING_GZIP)
		return GZIP_WINDOW_BITS;
	return (first & 0x0f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
}

static int
run_zlib(struct decoder *d, ZSTD_inBuffer *in, ZSTD_outBuffer *out,
    struct mq_error *e)
{
	const uint8_t *const input = in->src;
	z_stream *const z = &d->zlib;
	int code;

	if (in->size == 0 && (d->at_end || !d->inflating))
		return 0;
	if (d->at_end && d->coding == CODING_DEFLATE)
		return refuse_stream(d, "more follows its end", e);
	code = !d->inflating ?
	    inflateInit2(z, window_bits(d->coding, input[0])) :
	    d->at_end ? inflateReset(z) :
			Z_OK;
	if (code != Z_OK)
		return fail_for_memory(e);
	d->inflating = true;
	z->next_in = input;
	z->avail_in = (uInt)mq_min(in->size, UINT_MAX);
	z->next_out = out->dst;
	z->avail_out = (uInt)out->size;
	code = inflate(z, Z_NO_FLUSH);
	in->pos = (size_t)(z->next_in - input);
	out->pos = out->size - z->avail_out;
	d->at_end = code == Z_STREAM_END;
	if (code == Z_OK || code == Z_STREAM_END || code == Z_BUF_ERROR)
		return 0;
	if (code == Z_MEM_ERROR)
		return fail_for_memory(e);
	return refuse_stream(d,
	    z->msg != NULL ? z->msg : "it needs a dictionary", e);
}

static int
run_zstd(struct decoder *d, ZSTD_inBuffer *in, ZSTD_outBuffer *out,
    struct mq_error *e)
{
	size_t code;

	if (in->size == 0 && d->at_end)
		return 0;
	code = ZSTD_decompressStream(d->zstd, out, in);
	d->at_end = code == 0;
	switch (ZSTD_getErrorCode(code)) {
	case ZSTD_error_no_error:
		return 0;
	case ZSTD_error_memory_allocation:
		return fail_for_memory(e);
	case ZSTD_error_frameParameter_windowTooLarge:
		return mq_refuse(e, EX_DATAERR,
		    "the body's zstd window is larger than 8M; compress it without --long or --ultra");
	default:
		return refuse_stream(d, ZSTD_getErrorName(code), e);
	}
}

/* The library has no more output buffered once it leaves part of out unused. */
int
decoder_run(struct decoder *d, struct mq_bytes *input, struct mq_buf *output,
    size_t max, struct mq_error *e)
{
	while (output->size < max) {
		const size_t size = mq_min(max - output->size, STEP_BYTES);
		ZSTD_inBuffer in = { input->data, input->size, 0 };
		ZSTD_outBuffer out = { mq_buf_room(output, size), size, 0 };

		if (out.dst == NULL)
			return fail_for_memory(e);
		if ((d->zstd != NULL ? run_zstd(d, &in, &out, e) :
				       run_zlib(d, &in, &out, e)) == -1)
			return -1;
		*input = mq_bytes_at(input->data + in.pos, in.size - in.pos);
		output->size += out.pos;
		if (input->size == 0 && out.pos < size)
			break;
	}
	return 0;
}

int
decoder_finish(const struct decoder *d, struct mq_error *e)
{
	return d->at_end ? 0 : refuse_stream(d, "it is cut short", e);
}

size_t
decoder_bytes(const struct decoder *d)
{
	return d->zstd != NULL ? ZSTD_sizeof_DCtx(d->zstd) : INFLATE_BYTES;
}
