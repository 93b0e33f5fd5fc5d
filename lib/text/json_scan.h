/* Checking JSON text and finding one value in it, in one pass and without a
 * tree.  jansson refuses some valid JSON: a NUL in a name, a lone surrogate,
 * deep nesting and huge numbers.  This takes those, and also NaN, Infinity and
 * anything that starts as a number does; it does not check for UTF-8. */
#ifndef MQ_TEXT_JSON_SCAN_H
#define MQ_TEXT_JSON_SCAN_H

#include "base/buf.h"

/* A step of a path: a member's name, or if that is absent an array's index. */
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

/* All zeros to begin.  It needs a byte of memory for each level of nesting. */
struct mq_json_scan {
	enum mq_json_shape shape;
	/* The text of the value at the path, but of an object or an array only
	 * its first byte; absent if there is none. */
	struct mq_bytes value;
	struct mq_buf levels, indexes, name;
};

/* Set scan->shape and scan->value.  Of two members with one name, the last
 * counts.  It fails only for lack of memory. */
int mq_json_scan(struct mq_json_scan *scan, struct mq_bytes text,
    const struct mq_json_step *path, size_t steps, struct mq_error *e);
void mq_json_scan_free(struct mq_json_scan *scan);

/* What a string that has been scanned stands for.  The result lies in the text,
 * or else in scratch, which the caller must check.  A lone surrogate becomes
 * three bytes that are not UTF-8, so that different strings stay different. */
struct mq_bytes mq_json_unquote(struct mq_bytes string, struct mq_buf *scratch);

#endif
