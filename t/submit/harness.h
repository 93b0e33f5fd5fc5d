/* The conformance suite of mq_submit.h: one set of cases for every kind of
 * store.  conformance.bats starts the servers, and runs this with $MQ_STORE. */
#ifndef MQ_T_SUBMIT_HARNESS_H
#define MQ_T_SUBMIT_HARNESS_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "log/error_codes.h"
#include "mq_submit.h"

enum store_kind {
	DIRECTORY,
	SERVER,
	CLUSTER,    /* with the broker groups a and b */
	OLD_SERVER, /* one that does not know PERFORM */
};

/* An operation with room for what it points to, and for its result. */
#define ITEMS_MAX 16
struct call {
	struct mq_op op;
	struct mq_message messages[ITEMS_MAX];
	struct mq_appended results[ITEMS_MAX];
	struct mq_queue_offsets queues[ITEMS_MAX];
	struct mq_outcome outcomes[ITEMS_MAX];
	struct mq_consumer_options options;
	const char *topics[1];

	int order;	   /* in which it completed, from 1; 0 until then */
	struct mq_error e; /* its status is 0 on success */
};

extern enum store_kind kind;
extern struct mq_options options;
extern struct mq_async *async;
extern struct mq *mq;

/* Operations go to mq_perform, not to mq_submit. */
extern bool blocking;

/* Names and calls last until the end of the case.  A name is the given one with
 * a prefix that no other case has. */
const char *named(const char *name);
struct call *new_call(enum mq_op_type type);

/* Create a topic with these settings, which spaces separate, and return its
 * name.  In a cluster it is on group a, unless they have brokers=. */
const char *create_topic(const char *name, const char *settings);

/* These only prepare a call.  Each word of bodies is a message: BODY, KEY=BODY,
 * or UNIQUE#BODY. */
struct call *append(const char *topic, const char *bodies);
struct call *on_queue(enum mq_op_type type, const char *topic, uint32_t queue,
    uint64_t offset);
struct call *set_cursor(const char *group, const char *topic, uint64_t offset);
struct call *opening(const char *topic, const char *group,
    enum mq_sharing sharing);
struct call *on_consumer(enum mq_op_type type, struct mq_consumer *consumer);
struct call *acknowledge(const struct mq_job *job, enum mq_verdict verdict);

struct call *submit(struct call *c);
struct call *await(struct call *c);

/* Submit or perform a call, unless that has been done, and wait for it. */
struct call *run(struct call *c);

/* Let the engine work until the store has answered a later request. */
void settle(void);

struct call *check_result(struct call *c, int status, int code,
    const char *file, int line);
#define ANY_CODE INT32_MIN
#define succeeds(c) check_result(run(c), 0, ANY_CODE, __FILE__, __LINE__)
#define fails(c, status, code) \
	check_result(run(c), status, code, __FILE__, __LINE__)

/* Bodies, with a space between them: all of a topic, from a blocking consumer;
 * those of an MQ_OP_READ; and the next count from a consumer, which are then
 * done. */
const char *stored(const char *topic);
const char *bodies_read(const struct call *c);
const char *fetched(struct mq_consumer *consumer, size_t count);

uint64_t cursor_of(const char *group, const char *topic);
struct mq_consumer *open_consumer(struct call *c);
int64_t in_seconds(int seconds);

/* Rights to every name that contains "mine". */
extern const struct mq_rights_check confined;

int set_up(void **state);
int set_up_blocking(void **state);
int tear_down(void **state);

/* A case for mq_submit only, and one that mq_perform has to pass too. */
#define SUBMITTED(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define BOTH_WAYS(name)                                                    \
	SUBMITTED(name),                                                   \
	{                                                                  \
#name ", blocking", name, set_up_blocking, tear_down, NULL \
	}

/* Each runs the cases of its file, and returns how many failed. */
int test_writes(void);
int test_reads(void);
int test_consumers(void);
int test_guards(void);
int test_cluster(void);

#endif
