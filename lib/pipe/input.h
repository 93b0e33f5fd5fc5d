/*
 * Read files and store what they hold as messages, through a producer. This is
 * the body of mq-append, and also stores the output of mq-pipe's filter. A
 * batch is whatever can be read without waiting.
 *
 * input.c reads and decides when to send, input_store.c splits the text into
 * messages, and input_fields.c gives each its key, tag, unique id and headers.
 */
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

/* Extracts a key, tag or unique id from each message (-K, -T or -U), and counts
 * the messages that have none. */
struct mq_input_extractor {
	struct mq_extract extract;
	uint64_t missing;
	/* Where the first such message is, and why it has none. */
	char first[512];
};

struct mq_input {
	/* Set by the caller, who zeroes the other fields. */
	enum mq_framing framing;
	bool strict;
	/* Refuse input that ends in NUL, which suggests a missing -0. */
	bool refuses_last_nul;
	int64_t linger_us;
	uint64_t batch_max; /* messages in a batch; 0 for no limit */
	/* Key, tag, unique id and headers for every message. */
	struct mq_message shared;
	struct mq_buf shared_tag, shared_headers;
	struct mq_input_extractor key_from, tag_from, unique_from;
	struct mq_buf delimiter; /* between fields; empty for blanks */
	struct mq *mq;
	struct mq_producer *producer;
	int stop_fd;

	const char *name; /* of the file being read */
	int fd;
	bool ended, widened;
	struct mq_pipe_permit permit;
	bool begun; /* the file's first non-blank line has been checked */
	struct mq_csv csv;    /* search for the first row's end */
	uint64_t short_reads; /* consecutive reads that returned little */
	int64_t send_by_us;
	int64_t send_cost_us; /* how long the last send took */
	int64_t held_us;      /* when held_count last changed */
	uint64_t held_count;
	struct mq_buf buffer;
	size_t whole;  /* bytes of the buffer that are whole lines */
	uint64_t line; /* lines of this file stored or skipped so far */
	uint64_t unsent;
	struct mq_envelope envelope;
	struct mq_buf headers, unique;
	uint64_t messages; /* given the shared unique id so far */
};

/* Store a whole file, or standard input if path is "-". On a stop signal,
 * stores the whole lines already read and returns 0. */
int mq_input_store_file(struct mq_input *input, const char *path,
    struct mq_error *e);

/* An alternative to mq_input_store_file for a caller that does its own waiting.
 * fd must be non-blocking, and the caller closes it. Each step reads once;
 * until the input ends, only full batches are sent. A step returns 1 once the
 * input has ended and is stored, 0 before that, and -1 on error. */
void mq_input_begin(struct mq_input *input, int fd, const char *name);
int mq_input_step(struct mq_input *input, struct mq_error *e);

/* Print one warning if any messages had no key, tag or unique id to extract. */
void mq_input_warn(const struct mq_input *input);
void mq_input_free(struct mq_input *input);

#endif
