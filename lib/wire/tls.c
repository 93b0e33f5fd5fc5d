#include "wire/tls.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "model/message.h"
#include "wire/address.h"

/* Appended to the system's default priorities. */
#define PRIORITIES "-VERS-TLS1.0:-VERS-TLS1.1"

struct mq_tls_config {
	_Atomic size_t references; /* references besides the first */
	enum mq_tls_role role;
	gnutls_certificate_request_t request;
	gnutls_certificate_credentials_t credentials;
	gnutls_priority_t priorities;
};

struct tls {
	gnutls_session_t session;
	const char *host;    /* NULL in a server */
	unsigned int faults; /* what is wrong with the peer's certificate */
	int failure;	     /* the GnuTLS code of a failed read */
	char client_name[MQ_NAME_MAX + 1];
};

/* Check this ourselves, because GnuTLS does not say why it cannot read a
 * file. */
static int
check_readable(const char *path, struct mq_error *e)
{
	if (path == NULL || eaccess(path, R_OK) == 0)
		return 0;
	return mq_refuse(e, EX_CONFIG, "read %s: %s", path, strerror(errno));
}

static int
load_own(struct mq_tls_config *config, const struct mq_tls_files *files,
    struct mq_error *e)
{
	int code;

	if (files->cert == NULL && files->key == NULL)
		return 0;
	if (files->cert == NULL || files->key == NULL)
		return mq_refuse(e, EX_CONFIG,
		    "a certificate and its key must be given together");
	if (check_readable(files->cert, e) == -1 ||
	    check_readable(files->key, e) == -1)
		return -1;
	if ((code = gnutls_certificate_set_x509_key_file(config->credentials,
		 files->cert, files->key, GNUTLS_X509_FMT_PEM)) < 0)
		return mq_refuse(e, EX_CONFIG, "load %s and %s: %s",
		    files->cert, files->key, gnutls_strerror(code));
	return 0;
}

static int
load_trust(struct mq_tls_config *config, const char *ca, struct mq_error *e)
{
	int count;

	if (ca == NULL && config->role != MQ_TLS_CLIENT)
		return 0;
	if (check_readable(ca, e) == -1)
		return -1;
	count = ca == NULL ?
	    gnutls_certificate_set_x509_system_trust(config->credentials) :
	    gnutls_certificate_set_x509_trust_file(config->credentials, ca,
		GNUTLS_X509_FMT_PEM);
	if (count > 0)
		return 0;
	return mq_refuse(e, EX_CONFIG, "load %s: %s",
	    ca != NULL ? ca : "the system's authorities",
	    count == 0 ? "no certificate found" : gnutls_strerror(count));
}

int
mq_tls_config_load(struct mq_tls_config **loaded, enum mq_tls_role role,
    const struct mq_tls_files *files, struct mq_error *e)
{
	struct mq_tls_config *const config = calloc(1, sizeof(*config));
	int code;

	if (config == NULL)
		return mq_fail(e, errno, "set up TLS");
	config->role = role;
	if (role == MQ_TLS_STRICT_SERVER)
		config->request = GNUTLS_CERT_REQUIRE;
	else if (files->ca != NULL)
		config->request = GNUTLS_CERT_REQUEST;
	if ((code = gnutls_certificate_allocate_credentials(
		 &config->credentials)) < 0 ||
	    (code = gnutls_priority_init2(&config->priorities, PRIORITIES, NULL,
		 GNUTLS_PRIORITY_INIT_DEF_APPEND)) < 0) {
		mq_error_set(e, EX_CONFIG, 0, "set up TLS: %s",
		    gnutls_strerror(code));
	} else if (load_own(config, files, e) == 0 &&
	    load_trust(config, files->ca, e) == 0) {
		*loaded = config;
		return 0;
	}
	mq_tls_config_free(config);
	return -1;
}

struct mq_tls_config *
mq_tls_config_hold(struct mq_tls_config *config)
{
	if (config != NULL)
		config->references++;
	return config;
}

void
mq_tls_config_free(struct mq_tls_config *config)
{
	if (config == NULL || config->references-- > 0)
		return;
	if (config->priorities != NULL)
		gnutls_priority_deinit(config->priorities);
	if (config->credentials != NULL)
		gnutls_certificate_free_credentials(config->credentials);
	free(config);
}

/* Save the certificate's common name, unless it is too long or contains a
 * NUL. */
static void
save_client_name(struct tls *tls, const gnutls_datum_t *der)
{
	size_t size = sizeof(tls->client_name);
	gnutls_x509_crt_t certificate;

	if (gnutls_x509_crt_init(&certificate) < 0)
		return;
	if (gnutls_x509_crt_import(certificate, der, GNUTLS_X509_FMT_DER) < 0 ||
	    gnutls_x509_crt_get_dn_by_oid(certificate,
		GNUTLS_OID_X520_COMMON_NAME, 0, 0, tls->client_name,
		&size) < 0 ||
	    strlen(tls->client_name) != size)
		tls->client_name[0] = '\0';
	gnutls_x509_crt_deinit(certificate);
}

/* A client with no certificate passes here.  GnuTLS has already refused it if
 * the server requires one. */
static int
verify_peer(gnutls_session_t session)
{
	struct tls *const tls = gnutls_session_get_ptr(session);
	const bool of_client = tls->host == NULL;
	const gnutls_datum_t *const chain =
	    gnutls_certificate_get_peers(session, NULL);
	gnutls_typed_vdata_st checks[] = {
		{ GNUTLS_DT_KEY_PURPOSE_OID,
		    mq_unconst(of_client ? GNUTLS_KP_TLS_WWW_CLIENT :
					   GNUTLS_KP_TLS_WWW_SERVER),
		    0 },
		{ GNUTLS_DT_DNS_HOSTNAME, mq_unconst(tls->host), 0 },
	};

	if (chain == NULL)
		return of_client ? 0 : GNUTLS_E_CERTIFICATE_ERROR;
	if (gnutls_certificate_verify_peers(session, checks, of_client ? 1 : 2,
		&tls->faults) < 0 ||
	    tls->faults != 0)
		return GNUTLS_E_CERTIFICATE_ERROR;
	if (of_client)
		save_client_name(tls, chain);
	return 0;
}

static bool
is_about_certificate(gnutls_alert_description_t alert)
{
	return (alert >= GNUTLS_A_BAD_CERTIFICATE &&
		   alert <= GNUTLS_A_CERTIFICATE_UNKNOWN) ||
	    alert == GNUTLS_A_UNKNOWN_CA || alert == GNUTLS_A_ACCESS_DENIED ||
	    alert == GNUTLS_A_CERTIFICATE_REQUIRED;
}

static void
describe_alert(gnutls_alert_description_t alert, struct mq_error *e)
{
	const char *const name = gnutls_alert_get_name(alert);

	mq_error_set(e,
	    is_about_certificate(alert) ? EX_NOPERM : EX_UNAVAILABLE, 0,
	    "refused by the peer: %s", name != NULL ? name : "no reason");
}

static void
describe_faults(unsigned int faults, struct mq_error *e)
{
	gnutls_datum_t text = { 0 };

	mq_error_set(e, EX_NOPERM, 0, "verify the peer's certificate");
	if (faults != 0 &&
	    gnutls_certificate_verification_status_print(faults,
		GNUTLS_CRT_X509, &text, 0) == 0)
		mq_error_suffix(e, ": %.*s",
		    MQ_BYTES_ARG(mq_trimmed(mq_bytes_at(text.data,
			text.size))));
	gnutls_free(text.data);
}

static void
describe(const struct tls *tls, int code, struct mq_error *e)
{
	if (code == GNUTLS_E_FATAL_ALERT_RECEIVED)
		describe_alert(gnutls_alert_get(tls->session), e);
	else if (code == GNUTLS_E_CERTIFICATE_ERROR)
		describe_faults(tls->faults, e);
	else
		mq_error_set(e, EX_UNAVAILABLE, 0, "%s", gnutls_strerror(code));
	mq_error_prefix(e, "TLS");
}

/* Convert a result of GnuTLS to that of a system call, with errno. */
static ssize_t
as_system_call(ssize_t result)
{
	switch (result) {
	case GNUTLS_E_AGAIN:
	case GNUTLS_E_INTERRUPTED:
	case GNUTLS_E_WARNING_ALERT_RECEIVED:
		errno = EAGAIN;
		return -1;
	case GNUTLS_E_PREMATURE_TERMINATION:
	case GNUTLS_E_PULL_ERROR:
		errno = ECONNRESET;
		return -1;
	case GNUTLS_E_INVALID_SESSION:
	case GNUTLS_E_PUSH_ERROR:
		errno = EPIPE;
		return -1;
	default:
		if (result >= 0)
			return result;
		errno = EPROTO;
		return -1;
	}
}

static ssize_t
layer_read(void *state, void *to, size_t size)
{
	struct tls *const tls = state;
	const ssize_t result = gnutls_record_recv(tls->session, to, size);
	const ssize_t n = as_system_call(result);

	if (n == -1 && errno == EPROTO)
		tls->failure = (int)result;
	return n;
}

static ssize_t
layer_write(void *state, const void *from, size_t size)
{
	const struct tls *const tls = state;

	return as_system_call(gnutls_record_send(tls->session, from, size));
}

static bool
layer_has_input(void *state)
{
	const struct tls *const tls = state;

	return gnutls_record_check_pending(tls->session) > 0;
}

static const struct mq_layer layer = { layer_read, layer_write,
	layer_has_input };

/* Returns a GnuTLS code.  A client always sends its certificate, even one from
 * an authority that the server did not list, so that the error says "bad
 * certificate" and not "no certificate". */
static int
set_up(struct tls *tls, const struct mq_tls_config *config, int fd)
{
	const unsigned int side = config->role == MQ_TLS_CLIENT ?
	    GNUTLS_CLIENT | GNUTLS_FORCE_CLIENT_CERT :
	    GNUTLS_SERVER;
	int code;

	if ((code = gnutls_init(&tls->session,
		 side | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL |
		     GNUTLS_NO_TICKETS)) < 0 ||
	    (code = gnutls_priority_set(tls->session, config->priorities)) <
		0 ||
	    (code = gnutls_credentials_set(tls->session, GNUTLS_CRD_CERTIFICATE,
		 config->credentials)) < 0)
		return code;
	gnutls_session_set_ptr(tls->session, tls);
	gnutls_session_set_verify_function(tls->session, verify_peer);
	gnutls_transport_set_int(tls->session, fd);
	gnutls_handshake_set_timeout(tls->session, 0);
	if (config->role != MQ_TLS_CLIENT)
		gnutls_certificate_server_set_request(tls->session,
		    config->request);
	else if (!mq_is_numeric_host(tls->host)) /* RFC 6066: names only */
		return gnutls_server_name_set(tls->session, GNUTLS_NAME_DNS,
		    tls->host, strlen(tls->host));
	return 0;
}

static int
fail_handshake(struct mq_stream *stream, int code, struct mq_error *e)
{
	describe(stream->state, code, e);
	mq_tls_end(stream);
	return -1;
}

int
mq_tls_begin(struct mq_stream *stream, const struct mq_tls_config *config,
    const char *host, struct mq_error *e)
{
	struct tls *const tls = calloc(1, sizeof(*tls));
	int code;

	if (tls == NULL)
		return mq_fail(e, errno, "set up TLS");
	tls->host = host;
	stream->layer = &layer;
	stream->state = tls;
	code = set_up(tls, config, stream->in);
	return code >= 0 ? 0 : fail_handshake(stream, code, e);
}

int
mq_tls_handshake(struct mq_stream *stream, struct mq_error *e)
{
	const struct tls *const tls = stream->state;
	const int code = gnutls_handshake(tls->session);

	if (code >= 0)
		return 0;
	if (!gnutls_error_is_fatal(code))
		return gnutls_record_get_direction(tls->session) == 0 ? POLLIN :
									POLLOUT;
	if (code != GNUTLS_E_FATAL_ALERT_RECEIVED)
		(void)gnutls_alert_send_appropriate(tls->session, code);
	return fail_handshake(stream, code, e);
}

int
mq_tls_start(struct mq_stream *stream, const struct mq_tls_config *config,
    const char *host, int64_t deadline_us, struct mq_error *e)
{
	int events;

	if (mq_tls_begin(stream, config, host, e) == -1)
		return -1;
	while ((events = mq_tls_handshake(stream, e)) > 0) {
		struct pollfd ready = { .fd = stream->in,
			.events = (short)events };

		if (mq_clock_steady_us() >= deadline_us)
			return fail_handshake(stream, GNUTLS_E_TIMEDOUT, e);
		if (mq_poll(&ready, 1, deadline_us) == -1)
			return fail_handshake(stream, GNUTLS_E_PULL_ERROR, e);
	}
	return events;
}

const char *
mq_tls_client_name(const struct mq_stream *stream)
{
	const struct tls *const tls = stream->state;

	return tls->client_name[0] != '\0' ? tls->client_name : NULL;
}

int
mq_tls_shutdown(const struct mq_stream *stream)
{
	const struct tls *const tls = stream->state;

	return (int)as_system_call(gnutls_bye(tls->session, GNUTLS_SHUT_WR));
}

void
mq_tls_explain(const struct mq_stream *stream, struct mq_error *e)
{
	const struct tls *const tls = stream->state;

	if (tls->failure != 0)
		describe(tls, tls->failure, e);
}

void
mq_tls_end(struct mq_stream *stream)
{
	struct tls *const tls = stream->state;

	if (tls == NULL)
		return;
	gnutls_deinit(tls->session);
	free(tls);
	stream->layer = NULL;
	stream->state = NULL;
}
