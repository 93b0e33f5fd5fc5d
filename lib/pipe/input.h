/* Feeding a producer from files: reading, splitting into messages, and
 * acknowledging.  A batch is whatever can be read without waiting. */
#ifndef MQ_PIPE_INPUT_H
#define MQ_PIPE_INPUT_H

#include "mq.h"
#include "pipe/pipe_size.h"
#include "text/csv.h"
#include "text/envelope.h"
#include "text/extract.h"

enum mq_framing {
	MQ_IN_LINES,
	MQ_IN_NULS,
	MQ_IN_WHOLE,
	MQ_IN_JSON
};

/* Takes a key, tag or unique id from each message, and counts those with none.
 */
struct mq_taker {
	struct mq_extract extract;
	uint64_t missing;
	char first[512]; /* where the first of them is, and why it has none */
};

struct mq_feed {
	/* Set by the caller; the rest starts as zeros. */
	enum mq_framing framing;
	bool strict;
	bool refuses_last_nul; /* as the sign of a missing -0 */
	int64_t linger_us;
	uint64_t batch_max;	  /* messages; 0 for no limit */
	struct mq_message shared; /* key, tag, unique id and headers for all */
	struct mq_buf shared_tag, shared_headers;
	struct mq_taker key_from, tag_from, unique_from;
	struct mq_buf delimiter; /* of fields; empty for blanks */
	struct mq *mq;
	struct mq_producer *producer;
	int stop_fd;

	const char *name; /* of the file being read */
	int fd;
	bool ended, widened;
	struct mq_pipe_permit permit;
	bool begun; /* its first line that is not blank has been checked */
	struct mq_csv
	    csv; /* the search for the end of the first row in input */
	uint64_t short_reads; /* in a row */
	int64_t send_by_us;
	int64_t send_cost_us; /* how long the last send took */
	int64_t held_us;      /* since when the count acknowledged has stood */
	uint64_t held_count;
	struct mq_buf input;
	size_t whole;  /* of input, the bytes that are whole lines */
	uint64_t line; /* how many of the file's have been stored or passed */
	uint64_t unsent;
	struct mq_envelope envelope;
	struct mq_buf headers, unique;
	uint64_t messages; /* that have been given the shared unique id */
};

/* Store all of a file, or of standard input for "-".  On a stop signal it
 * stores the whole lines that it has read, and returns. */
int mq_feed_file(struct mq_feed *feed, const char *path, struct mq_error *e);

/* For a caller that does the waiting, and closes fd, which must not block.  A
 * step reads once, and sends only full batches before the input has ended.  It
 * returns 1 after that, and otherwise 0. */
void mq_feed_begin(struct mq_feed *feed, int fd, const char *name);
int mq_feed_step(struct mq_feed *feed, struct mq_error *e);

/* Say in one line how many messages had no value to take, if any. */
void mq_feed_warn(const struct mq_feed *feed);
void mq_feed_free(struct mq_feed *feed);

#endif
