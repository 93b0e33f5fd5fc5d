/* The access file and the certificates: loading them, and loading them again.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/diagnostics.h"
#include "client/dial.h"
#include "server/core/internal.h"
#include "server/store_privacy.h"

static int
check_secrets(const struct mq_server *server, const struct mq_access *access,
    struct mq_error *e)
{
	const char *const address = server->security.unencrypted;

	if (address[0] == '\0' || server->config->options.plaintext ||
	    access == NULL || !mq_access_has_secrets(access))
		return 0;
	return mq_refuse(e, EX_CONFIG,
	    "serve %s: secrets would cross the network unencrypted; use TLS "
	    "(--tls-cert and --tls-key), or give --plaintext behind a proxy",
	    address);
}

int
mq_security_add_socket(struct mq_server *server,
    const struct mq_address *address, bool tls, struct mq_error *e)
{
	if (!tls && !mq_address_is_local(address))
		mq_address_format(address, server->security.unencrypted);
	return check_secrets(server, server->security.access, e);
}

static int
load_access(struct mq_server *server, struct mq_error *e)
{
	const char *const path = server->config->options.access;
	struct mq_access *access = NULL;

	if (path != NULL && mq_access_load(&access, path, e) == -1)
		return -1;
	if (check_secrets(server, access, e) == -1) {
		mq_access_free(access);
		return -1;
	}
	mq_access_free(server->security.access);
	server->security.access = access;
	return 0;
}

static int
load_tls(struct mq_server *server, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &server->config->options;
	const bool strict = o->tls.ca != NULL && o->access == NULL;
	struct mq_tls_config *tls = NULL;

	if (o->tls.cert != NULL &&
	    mq_tls_config_load(&tls,
		strict ? MQ_TLS_STRICT_SERVER : MQ_TLS_SERVER, &o->tls,
		e) == -1)
		return -1;
	mq_tls_config_free(server->security.tls);
	server->security.tls = tls;
	return 0;
}

/* A local store's own directory holds the quotas, so that all its servers share
 * them.  For a remote store, this server keeps its own. */
static int
create_quota_directory(struct mq_security *s, struct mq_error *e)
{
	const char *const temporary = getenv("TMPDIR");
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), "%s/mq-quotas.XXXXXX",
	    temporary != NULL && temporary[0] != '\0' ? temporary : P_tmpdir);
	if (mkdtemp(path) == NULL || (s->own_quotas = strdup(path)) == NULL)
		return mq_fail(e, errno, "create %s", path);
	return 0;
}

int
mq_security_open(struct mq_server *server, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &server->config->options;
	const char *const store = server->config->store.store;

	server->security.exposure =
	    (struct mq_exposure){ .has_tls = o->tls.cert != NULL,
		    .plain_anywhere = o->access != NULL,
		    .tls_anywhere = o->access != NULL || o->tls.ca != NULL };
	if (o->access != NULL && store != NULL &&
	    (mq_is_url(store) ? create_quota_directory(&server->security, e) :
				mq_store_privacy_check(store, e)) == -1)
		return -1;
	return load_access(server, e) == -1 ? -1 : load_tls(server, e);
}

void
mq_security_close(struct mq_server *server)
{
	struct mq_security *const s = &server->security;
	struct mq_error ignored; /* the directory is temporary */
	struct mq_dir dir;

	if (s->own_quotas != NULL &&
	    mq_dir_open(&dir, s->own_quotas, false, &ignored) == 0) {
		if (mq_file_remove(&dir, "run", &ignored) == 0)
			(void)rmdir(s->own_quotas);
		mq_dir_close(&dir);
	}
	free(s->own_quotas);
	mq_access_free(s->access);
	mq_tls_config_free(s->tls);
}

static bool
has_changed(const struct mq_server *server, const struct mq_user *user)
{
	const struct mq_user *const now =
	    mq_access_find(server->security.access, mq_user_name(user));

	return now == NULL || !mq_user_same(now, user);
}

static void
close_changed_users(struct mq_server *server)
{
	struct mq_error why;

	mq_error_set(&why, EX_UNAVAILABLE, ESHUTDOWN,
	    "the access file has changed; log in again");
	for (struct mq_connection *c = mq_list_first(server, MQ_LIST_ALL);
	     c != NULL; c = mq_list_next(c, MQ_LIST_ALL))
		if (c->login.user != NULL && has_changed(server, c->login.user))
			mq_connection_fail(c, &why);
}

/* The two are loaded independently, so that a bad certificate cannot keep a
 * revoked user in. */
void
mq_security_reload(struct mq_server *server)
{
	struct mq_error e;
	const bool access_loaded = load_access(server, &e) == 0;

	if (access_loaded)
		close_changed_users(server);
	else
		mq_reportf("reload: %s; the old users stay", e.what);
	if (load_tls(server, &e) == -1)
		mq_reportf("reload: %s; the old certificates stay", e.what);
	else if (access_loaded && !server->serves_one)
		mq_report("reloaded");
}
