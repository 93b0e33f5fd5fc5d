#include "server/websocket/upgrade.h"

#include <sha1.h>
#include <strings.h>

#include "base/base64.h"
#include "base/text.h"

#define KEY_BYTES 16
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define VERSION "13"

/* What the headers have said, apart from what the caller gets. */
struct request {
	struct mq_upgrade *upgrade;
	const char *const *subprotocols;
	const char *version;
	bool wants_upgrade, wants_websocket, offers_subprotocols;
};

/* Does a list that is separated by commas have this word? */
static bool
has_word(const char *list, const char *word,
    int (*compare)(const char *, const char *, size_t))
{
	while (*(list += strspn(list, ", \t")) != '\0') {
		const size_t size = strcspn(list, ", \t");

		if (size == strlen(word) && compare(list, word, size) == 0)
			return true;
		list += size;
	}
	return false;
}

/* The header may be repeated, so an earlier choice stays unless this list has a
 * better one. */
static void
choose_subprotocol(struct request *r, const char *list)
{
	r->offers_subprotocols = true;
	for (const char *const *name = r->subprotocols;
	     *name != NULL && *name != r->upgrade->subprotocol; name++)
		if (has_word(list, *name, strncmp)) {
			r->upgrade->subprotocol = *name;
			return;
		}
}

/* Where to keep a header that may be given only once, or NULL. */
static const char **
single_header(struct request *r, const char *name)
{
	const struct {
		const char *name, **value;
	} known[] = { { "Host", &r->upgrade->headers.host },
		{ "Origin", &r->upgrade->headers.origin },
		{ "Sec-Fetch-Site", &r->upgrade->headers.site },
		{ "Sec-WebSocket-Key", &r->upgrade->key },
		{ "Sec-WebSocket-Version", &r->version } };

	for (size_t i = 0; i < MQ_COUNT(known); i++)
		if (strcasecmp(name, known[i].name) == 0)
			return known[i].value;
	return NULL;
}

static int
parse_header(struct request *r, char *line, struct mq_error *e)
{
	char *value = line + strcspn(line, ": \t"), *end;
	const char **single;

	if (value == line || *value != ':')
		return mq_refuse(e, EX_PROTOCOL, "a header is not NAME: VALUE");
	*value++ = '\0';
	value += strspn(value, " \t");
	for (end = value + strlen(value);
	     end > value && (end[-1] == ' ' || end[-1] == '\t'); end--)
		end[-1] = '\0';
	if ((single = single_header(r, line)) != NULL) {
		if (*single != NULL)
			return mq_refuse(e, EX_PROTOCOL, "%s is repeated",
			    line);
		*single = value;
	} else if (strcasecmp(line, "Connection") == 0) {
		r->wants_upgrade |= has_word(value, "upgrade", strncasecmp);
	} else if (strcasecmp(line, "Upgrade") == 0) {
		r->wants_websocket |= has_word(value, "websocket", strncasecmp);
	} else if (strcasecmp(line, "Sec-WebSocket-Protocol") == 0) {
		choose_subprotocol(r, value);
	}
	return 0;
}

/* Cut the first line from *text.  Returns NULL unless it ends with CR LF, and
 * has no other control character but tabs. */
static char *
next_line(char **text, const char *end)
{
	char *const line = *text;
	char *at = line;

	while (at < end && ((uint8_t)*at >= ' ' || *at == '\t'))
		at++;
	if (end - at < 2 || at[0] != '\r' || at[1] != '\n')
		return NULL;
	*at = '\0';
	*text = at + 2;
	return line;
}

static bool
is_get(const char *line)
{
	const char *const version = strrchr(line, ' ');

	return strncmp(line, "GET ", 4) == 0 && version > line + 4 &&
	    strcmp(version, " HTTP/1.1") == 0;
}

static int
check_request(const struct request *r, struct mq_error *e)
{
	struct mq_upgrade *const u = r->upgrade;
	uint8_t key[KEY_BYTES];

	if (!r->wants_upgrade || !r->wants_websocket || r->version == NULL ||
	    strcmp(r->version, VERSION) != 0) {
		u->status = 426;
		return mq_refuse(e, EX_PROTOCOL,
		    "HTTP is served here only to open a WebSocket, of version " VERSION);
	}
	if (u->headers.host == NULL)
		return mq_refuse(e, EX_PROTOCOL, "Host is missing");
	if (u->key == NULL ||
	    mq_base64_decode(mq_bytes_of(u->key), key, sizeof(key)) !=
		KEY_BYTES)
		return mq_refuse(e, EX_PROTOCOL,
		    "Sec-WebSocket-Key must be %d bytes in base64", KEY_BYTES);
	if (r->offers_subprotocols && u->subprotocol == NULL)
		return mq_refuse(e, EX_PROTOCOL,
		    "Sec-WebSocket-Protocol must offer %s", r->subprotocols[0]);
	return 0;
}

int
mq_upgrade_parse(struct mq_upgrade *u, char *text, size_t size,
    const char *const *subprotocols, struct mq_error *e)
{
	const char *const end = text + size;
	struct request r = { u, .subprotocols = subprotocols };
	char *line = next_line(&text, end);

	*u = (struct mq_upgrade){ .status = 400 };
	if (line == NULL || !is_get(line))
		return mq_refuse(e, EX_PROTOCOL,
		    "the request is not a GET of HTTP/1.1");
	while ((line = next_line(&text, end)) != NULL && line[0] != '\0')
		if (parse_header(&r, line, e) == -1)
			return -1;
	if (line == NULL)
		return mq_refuse(e, EX_PROTOCOL,
		    "a header has a control character, or does not end with CR LF");
	return check_request(&r, e);
}

void
mq_upgrade_accept(struct mq_buf *to, const struct mq_upgrade *u)
{
	uint8_t digest[SHA1_DIGEST_LENGTH];
	char text[MQ_BASE64_SIZE(sizeof(digest))];
	SHA1_CTX sha1;

	SHA1Init(&sha1);
	SHA1Update(&sha1, (const uint8_t *)u->key, strlen(u->key));
	SHA1Update(&sha1, (const uint8_t *)KEY_SUFFIX, strlen(KEY_SUFFIX));
	SHA1Final(digest, &sha1);
	(void)mq_base64_encode(mq_bytes_at(digest, sizeof(digest)), text);
	mq_buf_printf(to,
	    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
	    "Connection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n",
	    text);
	if (u->subprotocol != NULL)
		mq_buf_printf(to, "Sec-WebSocket-Protocol: %s\r\n",
		    u->subprotocol);
	mq_buf_printf(to, "\r\n");
}

static const char *
reason_of(int status)
{
	switch (status) {
	case 403:
		return "Forbidden";
	case 426:
		return "Upgrade Required\r\nUpgrade: websocket\r\n"
		       "Sec-WebSocket-Version: " VERSION;
	case 431:
		return "Request Header Fields Too Large";
	case 503:
		return "Service Unavailable";
	default:
		return "Bad Request";
	}
}

void
mq_upgrade_refuse(struct mq_buf *to, int status, const struct mq_error *why)
{
	mq_buf_printf(to,
	    "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: text/plain\r\n"
	    "X-Content-Type-Options: nosniff\r\nContent-Length: %zu\r\n\r\n%s\n",
	    status, reason_of(status), strlen(why->what) + 1, why->what);
}
