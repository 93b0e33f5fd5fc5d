/*
 * An exchange is one request and its reply, as a route sees them.
 *
 * A route runs in the server's loop, as a chain of steps that never block.
 * Each step does one of three things:
 *
 *   - It makes the reply and returns 0.
 *   - It starts to wait, with a function that takes the next step as "then",
 *     and returns what that function returns.
 *   - It fails.  The error becomes the reply; or, if streaming has begun, the
 *     stream is broken off so that the client can tell.
 *
 * No step runs once the client has gone.
 */
#ifndef MQ_HTTP_EXCHANGE_H
#define MQ_HTTP_EXCHANGE_H

#include "decoder.h"
#include "server/core/request.h"
#include "server/core/task.h"

#define TYPE_JSON "application/json"

/* A body up to this size does not count against --max-buffered. */
#define SMALL_BODY_BYTES (64 * MQ_KIB)
#define BODY_BUFFER_BYTES (256 * MQ_KIB)
#define UNKNOWN_LENGTH UINT64_MAX

struct exchange;

typedef int step_fn(struct exchange *x, struct mq_error *e);

/* Work that blocks, for a thread of the pool.  It may read the request's head
 * and make the reply. */
typedef int work_fn(struct exchange *x, struct mq *mq, struct mq_error *e);

struct route {
	const char *method, *path; /* such as "/topics/{name}" */
	const char *parameters;	   /* allowed in the query; blank-separated */
	size_t body_max;

	/* The first step; or NULL if the route is a single task. */
	step_fn *run;
	work_fn *work;
	enum mq_task_store store;

	bool open; /* needs no login */
};

/* publish.c.  Unlike the other routes, this one reads the body itself. */
extern const struct route publish_route;

/* routes.c.  The table ends with a route whose method is NULL. */
extern const struct route routes[];

/* What a route keeps between its steps.  The functions are optional. */
struct state_type {
	size_t size;

	/* A step has failed with *e.  Make the reply, or return -1. */
	step_fn *failed;

	/* The reply is on its way, or the client has gone: stop waiting.  A
	 * task may still be running. */
	void (*close)(struct exchange *x);
	void (*free)(struct exchange *x);
};

/* The uses of memory that count against --max-memory. */
enum memory_use {
	FOR_LIBRARY,
	FOR_HEAD,
	FOR_INBOX,
	FOR_BODY,
	FOR_REPLY,
	MEMORY_USES
};

/* The state of body.c. */
struct upload {
	bool wanted, ended;
	bool waiting;			   /* for the client to send more */
	int64_t allowance_us, deadline_us; /* of that wait */
	struct mq_buf inbox, taken;
	uint64_t received; /* bytes so far, before decompression */
	uint64_t charged;  /* what the quota has counted of the next piece */
	uint64_t buffered; /* bytes counted against --max-buffered */
	uint64_t reserved; /* the route's part of those */
	step_fn *then;

	/* For a compressed body. */
	struct decoder *decoder;
	struct mq_bytes undecoded; /* the rest of taken */
	struct mq_buf decoded;
	bool decoder_has_more;

	/* For a body that is read whole. */
	struct mq_buf whole;
	size_t max;
	const char *limit;
	step_fn *then_whole;
};

struct exchange {
	struct mq_server *server;
	struct mq_connection *connection;

	/* The request's head.  Parameters and headers are packed like a
	 * message's headers, with a NUL after each name and value. */
	const struct route *route;
	const char *name; /* the path's {name}, percent-decoded */
	struct mq_buf parameters, headers, name_text, value_text;
	bool is_head, is_write, is_http_1_0;
	uint64_t length; /* of the body as sent, before decompression */
	enum coding coding;

	struct mq_bytes body; /* from body_read or body_read_whole */
	struct upload upload;

	/* The reply, which a task may make. */
	unsigned int status;
	const char *type;
	struct mq_buf reply, reply_headers;
	bool replied;

	/* The progress of the exchange, which only the loop changes. */
	int64_t began_us; /* 0 between requests */
	bool streaming;
	bool answered; /* all of the reply is on its way */
	bool failed;
	bool closed; /* no further step may run */
	bool in_task;

	struct mq_quota *quota;
	int64_t resume_us; /* when the quota allows more */
	size_t memory[MEMORY_USES];

	const struct state_type *state_type;
	void *state;
	step_fn *then;
	work_fn *work;
	struct mq_task task;
	struct mq_request request;

	/* The message that the request publishes. */
	struct mq_message message;
	struct mq_buf message_tag, message_headers;
	struct mq_appended appended;
	size_t max_message; /* the topic's, once it is known */
};

/* head.c.  The index-th value of a query parameter, decoded.  It is absent if
 * there is no such value, and empty if the parameter has no "=".  The value is
 * followed by a NUL, and may also contain one. */
struct mq_bytes exchange_parameter(const struct exchange *x, const char *wanted,
    size_t index);

/* The value of a request header, or NULL.  The name's letter case is
 * ignored. */
const char *exchange_header(const struct exchange *x, const char *wanted);

/* exchange.c.  Give the route a state of zeros, which is also x->state.
 * Returns NULL on failure. */
void *exchange_state(struct exchange *x, const struct state_type *type,
    struct mq_error *e);

/* From a callback of the core: go on with this step, or with the failure unless
 * that is NULL.  If the reply is made, step may be NULL. */
void exchange_resume(struct exchange *x, step_fn *step,
    const struct mq_error *failure);

/* Run work as a task.  If the work makes the reply, then may be NULL.  Work
 * that streams gets a thread of its own. */
int exchange_task(struct exchange *x, enum mq_task_store store, work_fn *work,
    step_fn *then);

/* Run work that needs no store and takes time in proportion to size: at once if
 * that is small, and otherwise as a task. */
int exchange_compute(struct exchange *x, size_t size, work_fn *work,
    step_fn *then, struct mq_error *e);

/* Submit x->request.op with the user's rights. */
int exchange_submit(struct exchange *x,
    void (*done)(struct mq_request *request, const struct mq_error *failure));

/* Wait until this steady time, or until the server begins to stop.  Going on
 * with any other step ends the wait. */
int exchange_wait(struct exchange *x, int64_t due_us, step_fn *then);
bool exchange_is_stopping(const struct exchange *x);
int refuse_stopping(struct mq_error *e);

/* Charge bytes to the user's quota; and wait until it allows more. */
void exchange_charge(struct exchange *x, uint64_t bytes);
int exchange_throttle(struct exchange *x, step_fn *then, struct mq_error *e);

/* Set how much memory the exchange has for one use.  The second fails with
 * EX_TEMPFAIL if that would exceed --max-memory, unless it is very little. */
void exchange_hold(struct exchange *x, enum memory_use use, size_t bytes);
int exchange_try_hold(struct exchange *x, enum memory_use use, size_t bytes,
    struct mq_error *e);

/* body.c.  Read the next piece of the body, decompressed, into x->body.  It is
 * empty at the end of the body. */
int body_read(struct exchange *x, step_fn *then, struct mq_error *e);

/* Read the whole body.  If it is larger than max, fail with status 413 and a
 * message that names the limit. */
int body_read_whole(struct exchange *x, size_t max, const char *limit,
    step_fn *then, struct mq_error *e);

/* Declare how much memory the route now uses for the body.  Fails if that would
 * exceed --max-buffered or --max-memory. */
int body_reserve(struct exchange *x, uint64_t bytes, struct mq_error *e);

/* Allow the client all of --client-timeout again for the next piece. */
void body_restart_timeout(struct exchange *x);

/* reply.c.  Add a header to the reply.  Call this before the reply begins. */
void exchange_add_header(struct exchange *x, const char *name,
    const char *value);

/* Reply with a complete body.  Takes over the buffer's memory. */
int exchange_reply(struct exchange *x, unsigned int status, const char *type,
    struct mq_buf *body, struct mq_error *e);

/* Override the HTTP status with which an error is reported.  Returns -1. */
int exchange_fail(struct exchange *x, unsigned int status);

/* Turn an error into a JSON reply.  To add fields to the object, append them to
 * x->reply between the two calls. */
void reply_begin_error(struct exchange *x, const struct mq_error *e);
void reply_end_error(struct exchange *x);

/* Begin a streamed reply with status 200, in the loop.  For HEAD this fails,
 * so that the route stops. */
int exchange_stream(struct exchange *x, const char *type, struct mq_error *e);

/* Write a part of the stream, which ends when the route sets x->replied.  In a
 * task this blocks while the client is slow.  In the loop, write only while
 * there is room. */
int exchange_write(struct exchange *x, struct mq_bytes bytes,
    struct mq_error *e);
bool exchange_has_room(struct exchange *x);
int exchange_await_room(struct exchange *x, step_fn *then, struct mq_error *e);

#endif
