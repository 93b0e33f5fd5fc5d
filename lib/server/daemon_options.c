#include "server/daemon_options.h"

#include "auth/access.h"
#include "base/text.h"
#include "base/units.h"

#define MAX_CONNECTIONS 16384
#define MAX_MEMORY (256 * MQ_MIB)
#define LEAST_MAX_MEMORY MQ_MIB

static int
parse_max_memory(const char *text, uint64_t *bytes, struct mq_error *e)
{
	if (mq_size_parse(text, bytes, e) == -1)
		return -1;
	if (*bytes < LEAST_MAX_MEMORY)
		return mq_refuse(e, EX_USAGE, "the least is 1M");
	*bytes = mq_min(*bytes, SIZE_MAX / 2);
	return 0;
}

int
mq_daemon_option(struct mq_daemon_options *o, int key, const char *value,
    struct mq_error *e)
{
	switch (key) {
	case 'l':
		if (o->listen_count == MQ_LISTEN_MAX)
			return mq_refuse(e, EX_USAGE, "more than %d addresses",
			    MQ_LISTEN_MAX);
		o->listen[o->listen_count++] = value;
		return 0;
	case MQ_KEY_STDIO:
		o->stdio = true;
		return 0;
	case MQ_KEY_USER:
		o->user = value;
		return mq_name_check("user", value, e);
	case MQ_KEY_ACCESS:
		o->access = value;
		return 0;
	case MQ_KEY_TLS_CERT:
		o->tls.cert = value;
		return 0;
	case MQ_KEY_TLS_KEY:
		o->tls.key = value;
		return 0;
	case MQ_KEY_TLS_CA:
		o->tls.ca = value;
		return 0;
	case MQ_KEY_PLAINTEXT:
		o->plaintext = true;
		return 0;
	case MQ_KEY_HOST:
		return mq_browser_add_host(&o->browser, value, e);
	case MQ_KEY_ORIGIN:
		return mq_browser_add_origin(&o->browser, value, e);
	case MQ_KEY_FLUSH:
		o->flush_given = true;
		return mq_cli_flush(value, &o->flush, e);
	case MQ_KEY_MAX_CONNECTIONS:
		return mq_number_parse(value, 1, MQ_CONNECTIONS_MAX,
		    &o->max_connections, e);
	case MQ_KEY_MAX_MEMORY:
		return parse_max_memory(value, &o->max_memory, e);
	default:
		return mq_period_parse(value, &o->idle_exit_us, e);
	}
}

void
mq_daemon_options_finish(struct mq_daemon_options *o)
{
	if (o->stdio && o->listen_count > 0)
		mq_cli_misuse("--stdio and --listen exclude each other");
	/* Without an access file, a user who is meant to be restricted could do
	 * anything. */
	if (o->user != NULL && (!o->stdio || o->access == NULL))
		mq_cli_misuse("--user needs --stdio and --access");
	if ((o->tls.cert == NULL) != (o->tls.key == NULL))
		mq_cli_misuse("--tls-cert and --tls-key need each other");
	if (o->tls.ca != NULL && o->tls.cert == NULL)
		mq_cli_misuse("--tls-ca needs --tls-cert and --tls-key");
	if (!o->flush_given)
		o->flush = MQ_FLUSH_SYNC;
	if (o->max_connections == 0)
		o->max_connections = MAX_CONNECTIONS;
	if (o->max_memory == 0)
		o->max_memory = MAX_MEMORY;
}
