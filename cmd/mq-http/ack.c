/*
 * The routes that ack, nack and extend leases, given their receipts.  All
 * receipts are parsed before any is applied.
 */
#include <errno.h>

#include "base/lines.h"
#include "base/text.h"
#include "params.h"
#include "routes.h"
#include "text/json.h"

#define RECEIPTS_MAX 10000
#define ERROR_MAX 1000
#define SHOWN_MAX 60 /* bytes of a malformed receipt to quote */

struct http_ack_request {
	struct mq_outcome verdict; /* the template for each receipt's outcome */
	bool backs_off; /* use each lease's backoff, not the verdict's delay */
	struct mq_buf outcomes;
	struct mq_buf groups; /* each outcome's group name, NUL-terminated */
};

static int
add_receipt(struct http_ack_request *request, struct mq_bytes text,
    struct mq_error *e)
{
	struct mq_outcome outcome = request->verdict;
	char group[MQ_NAME_MAX + 1];

	if (MQ_BUF_COUNT(&request->outcomes, outcome) == RECEIPTS_MAX)
		return mq_refuse(e, EX_DATAERR,
		    "a request may have at most %d receipts", RECEIPTS_MAX);
	if (!mq_receipt_parse(text, &outcome.lease, group))
		return mq_refuse(e, EX_DATAERR,
		    "not a whole receipt: \"%.*s%s\"",
		    (int)mq_min(text.size, SHOWN_MAX), (const char *)text.data,
		    text.size > SHOWN_MAX ? "..." : "");
	if (request->backs_off)
		outcome.delay_us = mq_lease_backoff_us(&outcome.lease);
	mq_buf_add(&request->outcomes, &outcome, sizeof(outcome));
	mq_buf_add(&request->groups, group, strlen(group) + 1);
	return mq_buf_check(&request->outcomes, e) == -1 ?
	    -1 :
	    mq_buf_check(&request->groups, e);
}

/* A line is a receipt, bare or as a JSON string, or an envelope with a
 * receipt. */
static int
add_line(struct http_ack_request *request, struct mq_bytes line,
    struct mq_error *e)
{
	json_t *json;
	const char *receipt;
	int rc;

	if (line.data[0] == '[')
		return mq_refuse(e, EX_DATAERR,
		    "a JSON array: " MQ_JSON_ARRAY_ADVICE);
	if (line.data[0] != '{' && line.data[0] != '"')
		return add_receipt(request, line, e);
	if (mq_json_check_structure(line, e) == -1)
		return -1;
	json = json_loadb((const char *)line.data, line.size,
	    JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	if (json == NULL)
		return mq_refuse(e, EX_DATAERR,
		    "not an envelope: " MQ_JSON_LINES_ADVICE
		    "; " JOINED_LINES_HINT);
	receipt = json_string_value(json_is_object(json) ?
		json_object_get(json, "receipt") :
		json);
	rc = receipt != NULL ?
	    add_receipt(request, mq_bytes_of(receipt), e) :
	    mq_refuse(e, EX_DATAERR, "not an envelope with a receipt");
	json_decref(json);
	return rc;
}

static int
parse_receipts(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct http_ack_request *const request = x->state;
	struct mq_bytes rest = x->body, text;

	(void)mq;
	for (size_t i = 0;
	     (text = exchange_parameter(x, "receipt", i)).data != NULL; i++)
		if (add_receipt(request, mq_trimmed(text), e) == -1)
			return -1;
	for (size_t number = 1; rest.size > 0; number++) {
		text = mq_trimmed(mq_lines_split_one(&rest, '\n'));
		if (text.size > 0 && add_line(request, text, e) == -1) {
			mq_error_prefix(e, "line %zu", number);
			return -1;
		}
	}
	return 0;
}

static int
reply_outcomes(struct exchange *x, struct mq_error *e)
{
	const struct mq_outcome *const all = x->request.op.ack.outcomes;
	const size_t count = x->request.op.ack.count;
	json_t *const stale = json_array();
	json_int_t dead = 0, settled = 0;
	bool whole = true;

	for (size_t i = 0; i < count; i++) {
		char receipt[MQ_RECEIPT_SIZE];

		dead += all[i].result == MQ_DEAD_LETTERED;
		settled += all[i].result != MQ_STALE;
		if (all[i].result != MQ_STALE)
			continue;
		mq_receipt_format(&all[i].lease, receipt);
		whole &= json_array_append_new(stale, json_string(receipt)) ==
		    0;
	}
	if (!whole) {
		json_decref(stale);
		return mq_fail(e, ENOMEM, "make the reply");
	}
	if (json_array_size(stale) == 0)
		return reply_object(x, 200,
		    json_pack("{sI sI so}", "settled", settled, "dead", dead,
			"stale", stale),
		    e);
	return reply_object(x, 409,
	    json_pack("{ss si sI sI so}", "error",
		"stale receipt: the lease has run out, is settled, or is not of this store",
		"status", 409, "settled", settled, "dead", dead, "stale",
		stale),
	    e);
}

static void
applied(struct mq_request *request, const struct mq_error *failure)
{
	exchange_resume(MQ_CONTAINER(request, struct exchange, request),
	    reply_outcomes, failure);
}

static int
apply_outcomes(struct exchange *x, struct mq_error *e)
{
	struct http_ack_request *const request = x->state;
	struct mq_outcome *const all = MQ_BUF_ITEMS(&request->outcomes,
	    struct mq_outcome);
	const size_t count = MQ_BUF_COUNT(&request->outcomes, *all);
	const char *group = NULL;

	x->request.op.ack = (struct mq_op_ack){ all, count };
	if (count == 0)
		return reply_outcomes(x, e);
	for (size_t i = 0; i < count; i++)
		all[i].lease.group = group = mq_names_next(&request->groups,
		    group);
	x->request.bytes = request->outcomes.size + request->groups.size;
	return exchange_submit(x, applied);
}

static void
ack_free(struct exchange *x)
{
	struct http_ack_request *const request = x->state;

	mq_buf_free(&request->outcomes);
	mq_buf_free(&request->groups);
}

static int
handle_receipts(struct exchange *x, struct mq_outcome verdict,
    struct mq_error *e)
{
	static const struct state_type type = { sizeof(struct http_ack_request),
		.free = ack_free };
	struct params a = { x, .e = e };
	const char *const flush = param_text(&a, "flush");
	struct mq_op *const op = &x->request.op;
	struct http_ack_request *request;

	*op = (struct mq_op){ MQ_OP_ACK,
		.flush = mq_server_flush(x->server, true) };
	if (flush != NULL)
		param_check(&a, "flush", mq_cli_flush(flush, &op->flush, e));
	if (a.failed || (request = exchange_state(x, &type, e)) == NULL)
		return -1;
	request->verdict = verdict;
	request->verdict.strict_expiry = true;
	request->backs_off = verdict.verdict == MQ_RETRY &&
	    exchange_parameter(x, "delay", 0).data == NULL;
	return exchange_compute(x, x->body.size, parse_receipts, apply_outcomes,
	    e);
}

int
route_ack(struct exchange *x, struct mq_error *e)
{
	return handle_receipts(x, (struct mq_outcome){ .verdict = MQ_ACK }, e);
}

int
route_nack(struct exchange *x, struct mq_error *e)
{
	struct params a = { x, .e = e };
	struct mq_outcome verdict = { .error = param_text(&a, "error") };
	const struct mq_bytes error = mq_bytes_of(verdict.error);

	if (verdict.error == NULL)
		verdict.error = "refused through mq-http";
	else if (error.size > ERROR_MAX || !mq_is_utf8(error))
		param_check(&a, "error",
		    mq_refuse(e, EX_USAGE,
			"it must be UTF-8, of at most %d bytes", ERROR_MAX));
	verdict.verdict = param_flag(&a, "dead") ? MQ_DEAD : MQ_RETRY;
	verdict.delay_us = param_duration(&a, "delay", 0, MQ_NEVER, 0);
	return a.failed ? -1 : handle_receipts(x, verdict, e);
}

int
route_extend(struct exchange *x, struct mq_error *e)
{
	struct params a = { x, .e = e };
	struct mq_outcome verdict = { .verdict = MQ_EXTEND };

	(void)param_required(&a, "lease");
	verdict.delay_us = param_duration(&a, "lease", 0, MQ_NEVER, 0);
	return a.failed ? -1 : handle_receipts(x, verdict, e);
}
