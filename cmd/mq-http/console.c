/*
 * The console's files are embedded in the program, so that the two are always
 * of the same version.
 */
#include "console.h"

#include "base/text.h"
#include "embed.h"

/* The Content-Security-Policy: no inline code, no other origins, no HTML built
 * from strings, and no framing. */
#define POLICY                                                      \
	"default-src 'none'; script-src 'self'; style-src 'self'; " \
	"img-src 'self'; connect-src 'self'; base-uri 'none'; "     \
	"form-action 'none'; frame-ancestors 'none'; "              \
	"require-trusted-types-for 'script'; trusted-types 'none'"

/* clang-format off */
#define FILES(X) \
	X(icon, svg) \
	X(style, css) \
	X(actions, js) \
	X(api, js) \
	X(body, js) \
	X(brokers, js) \
	X(chart, js) \
	X(dead, js) \
	X(dom, js) \
	X(format, js) \
	X(groups, js) \
	X(health, js) \
	X(links, js) \
	X(main, js) \
	X(message, js) \
	X(messages, js) \
	X(overview, js) \
	X(page, js) \
	X(samples, js) \
	X(search, js) \
	X(table, js) \
	X(tail, js) \
	X(theme, js) \
	X(topics, js) \
	X(widgets, js)
/* clang-format on */

#define TYPE_svg "image/svg+xml"
#define TYPE_css "text/css; charset=utf-8"
#define TYPE_js "text/javascript; charset=utf-8"

#define EMBED_FILE(stem, suffix)         \
	EMBED(console_##stem##_##suffix, \
	    "cmd/mq-http/console/" #stem "." #suffix);
#define LIST_FILE(stem, suffix) \
	{ #stem "." #suffix, TYPE_##suffix, console_##stem##_##suffix },

EMBED(console_index_html, "cmd/mq-http/console/index.html");
FILES(EMBED_FILE)

static const struct {
	const char *name, *type, *text;
} files[] = { FILES(LIST_FILE) };

static int
send_text(struct exchange *x, const char *type, const char *text,
    struct mq_error *e)
{
	struct mq_buf body = { 0 };

	mq_buf_add(&body, text, strlen(text));
	exchange_add_header(x, "Content-Security-Policy", POLICY);
	return exchange_reply(x, 200, type, &body, e);
}

int
console_page(struct exchange *x, struct mq_error *e)
{
	return send_text(x, "text/html; charset=utf-8", console_index_html, e);
}

int
console_file(struct exchange *x, struct mq_error *e)
{
	for (size_t i = 0; i < MQ_COUNT(files); i++)
		if (strcmp(x->name, files[i].name) == 0)
			return send_text(x, files[i].type, files[i].text, e);
	return mq_refuse(e, EX_NOINPUT, "the console has no such file");
}
