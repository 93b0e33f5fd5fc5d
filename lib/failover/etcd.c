/* etcd's JSON gateway encodes bytes in base64 and numbers as strings.  It omits
 * fields that are false or 0, and silently ignores unknown field names. */
#include "failover/etcd.h"

#include <errno.h>
#include <stdlib.h>

#include "base/base64.h"
#include "base/buf.h"

static json_t *
encode(const char *text)
{
	const size_t size = text == NULL ? 0 : strlen(text);
	char *const digits = text == NULL ? NULL : malloc(MQ_BASE64_SIZE(size));
	json_t *string = NULL;

	if (digits != NULL)
		string = json_stringn(digits,
		    mq_base64_encode(mq_bytes_of(text), digits));
	free(digits);
	return string;
}

static json_t *
encode_value(const json_t *value)
{
	char *const text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
	json_t *const string = encode(text);

	free(text);
	return string;
}

/* Decode a base64 field into a string that the caller frees.  The string is
 * empty if the field is missing or malformed, and NULL if memory ran out. */
static char *
decode(const json_t *object, const char *field)
{
	const json_t *const digits = json_object_get(object, field);
	const size_t room = json_string_length(digits) + 1;
	char *const text = calloc(1, room);

	if (text != NULL && json_is_string(digits) &&
	    mq_base64_decode(mq_bytes_of(json_string_value(digits)), text,
		room - 1) == -1)
		text[0] = '\0';
	return text;
}

static int64_t
number_of(const json_t *object, const char *field)
{
	const char *const text =
	    json_string_value(json_object_get(object, field));

	return text == NULL ? 0 : strtoll(text, NULL, 10);
}

static int
visit_entry(const json_t *pair, const char *prefix, mq_etcd_fn *visit,
    void *arg, struct mq_error *e)
{
	char *const key = decode(pair, "key");
	char *const value = decode(pair, "value");
	int rc = 0;

	if (key == NULL || value == NULL) {
		rc = mq_fail(e, ENOMEM, "read from etcd");
	} else if (strncmp(key, prefix, strlen(prefix)) == 0) {
		const struct mq_etcd_entry entry = { key + strlen(prefix),
			json_loads(value, 0, NULL),
			number_of(pair, "mod_revision"),
			number_of(pair, "lease") };

		rc = visit(arg, &entry, e);
		json_decref(entry.value);
	}
	free(key);
	free(value);
	return rc;
}

int
mq_etcd_list(struct mq_etcd *etcd, const char *prefix, mq_etcd_fn *visit,
    void *arg, struct mq_error *e)
{
	char *const end = strdup(prefix);
	const json_t *pairs;
	json_t *reply;
	int rc = 0;

	if (end != NULL)
		end[strlen(end) - 1]++;
	reply = mq_etcd_call(etcd, "kv/range",
	    json_pack("{so, so}", "key", encode(prefix), "range_end",
		encode(end)),
	    e);
	free(end);
	if (reply == NULL)
		return -1;
	pairs = json_object_get(reply, "kvs");
	for (size_t i = 0; rc == 0 && i < json_array_size(pairs); i++)
		rc = visit_entry(json_array_get(pairs, i), prefix, visit, arg,
		    e);
	json_decref(reply);
	return rc;
}

static json_t *
decimal(int64_t number)
{
	return json_sprintf("%lld", (long long)number);
}

static json_t *
request_put(const char *key, const json_t *value, int64_t lease)
{
	return json_pack("{so, so, so}", "key", encode(key), "value",
	    encode_value(value), "lease", decimal(lease));
}

static int
discard(json_t *reply)
{
	json_decref(reply);
	return reply == NULL ? -1 : 0;
}

int
mq_etcd_put(struct mq_etcd *etcd, const char *key, const json_t *value,
    int64_t lease, struct mq_error *e)
{
	return discard(mq_etcd_call(etcd, "kv/put",
	    request_put(key, value, lease), e));
}

int
mq_etcd_swap(struct mq_etcd *etcd, const char *key, int64_t revision,
    const json_t *value, struct mq_error *e)
{
	json_t *const reply = mq_etcd_call(etcd, "kv/txn",
	    json_pack("{s[{so, ss, ss, so}], s[{so}]}", "compare", "key",
		encode(key), "target", "MOD", "result", "EQUAL", "mod_revision",
		decimal(revision), "success", "request_put",
		request_put(key, value, 0)),
	    e);
	const bool swapped = json_is_true(json_object_get(reply, "succeeded"));

	return discard(reply) == -1 ? -1 : swapped;
}

int
mq_etcd_keep_lease(struct mq_etcd *etcd, struct mq_etcd_lease *lease,
    int64_t seconds, struct mq_error *e)
{
	json_t *reply;

	if (lease->id != 0) {
		reply = mq_etcd_call(etcd, "lease/keepalive",
		    json_pack("{so}", "ID", decimal(lease->id)), e);
		/* Renewing an expired lease succeeds, but the reply has no
		 * TTL. */
		if (reply != NULL &&
		    number_of(json_object_get(reply, "result"), "TTL") <= 0)
			lease->id = 0;
		if (discard(reply) == -1 || lease->id != 0)
			return reply == NULL ? -1 : 0;
	}
	reply = mq_etcd_call(etcd, "lease/grant",
	    json_pack("{so}", "TTL", decimal(seconds)), e);
	lease->id = number_of(reply, "ID");
	lease->seconds = number_of(reply, "TTL");
	if (discard(reply) == -1)
		return -1;
	return lease->id != 0 && lease->seconds > 0 ?
	    0 :
	    mq_refuse(e, EX_UNAVAILABLE, "etcd gave no lease");
}

int
mq_etcd_revoke(struct mq_etcd *etcd, int64_t lease, struct mq_error *e)
{
	return discard(mq_etcd_call(etcd, "lease/revoke",
	    json_pack("{so}", "ID", decimal(lease)), e));
}
