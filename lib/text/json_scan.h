/* Validates JSON text and finds one value in it, in a single pass and without
 * building a tree.
 *
 * jansson refuses some valid JSON: a NUL in a name, a lone surrogate, deep
 * nesting and huge numbers.  This scanner accepts those, and also NaN, Infinity
 * and anything that starts like a number.  It does not check for UTF-8. */
#ifndef MQ_TEXT_JSON_SCAN_H
#define MQ_TEXT_JSON_SCAN_H

#include "base/buf.h"

/* One step of a path: a member's name or, if name is absent, an array index. */
struct mq_json_step {
	struct mq_bytes name;
	uint64_t index;
};

enum mq_json_shape {
	MQ_JSON_ONE,	    /* one value, and blanks */
	MQ_JSON_MORE,	    /* one value, and then other text */
	MQ_JSON_UNFINISHED, /* only the start of a value */
	MQ_JSON_BAD
};

/* Zero this before the first use.  Scanning needs one byte of memory for each
 * level of nesting. */
struct mq_json_scan {
	enum mq_json_shape shape;
	/* The text of the value at the path, or absent if there is none.  For
	 * an object or an array, only the opening bracket. */
	struct mq_bytes value;
	struct mq_buf levels, indexes, name;
};

/* Set scan->shape and scan->value.  If two members have the same name, the last
 * wins.  Fails only when memory runs out. */
int mq_json_scan(struct mq_json_scan *scan, struct mq_bytes text,
    const struct mq_json_step *path, size_t steps, struct mq_error *e);
void mq_json_scan_free(struct mq_json_scan *scan);

/* Decode a quoted string that mq_json_scan has accepted.  The result points
 * into the string or into scratch, so the caller must mq_buf_check scratch.  A
 * lone surrogate becomes three bytes of invalid UTF-8, so that different
 * strings stay different. */
struct mq_bytes mq_json_unquote(struct mq_bytes string, struct mq_buf *scratch);

#endif
