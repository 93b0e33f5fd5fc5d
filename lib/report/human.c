#include "report/human.h"

#include <locale.h>
#include <stdio.h>
#include <wchar.h>

#include "base/clock.h"

/* Print a value with up to three digits and a prefix such as k or M. */
static struct mq_human
scaled(double value, double base)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P",
		"E" };
	struct mq_human human;
	size_t i = 0;

	for (; value >= 999.5 && i + 1 < MQ_COUNT(prefixes); i++)
		value /= base;
	(void)snprintf(human.text, sizeof(human.text), "%.*f%s",
	    i > 0 && value < 9.95, value, prefixes[i]);
	return human;
}

struct mq_human
mq_human_size(uint64_t bytes)
{
	return scaled((double)bytes, 1024);
}

struct mq_human
mq_human_rate(double rate)
{
	struct mq_human human;

	if (rate <= 0 || rate >= 9.95)
		return scaled(rate, 1000);
	(void)snprintf(human.text, sizeof(human.text), "%.*f", rate < 1 ? 2 : 1,
	    rate);
	return human;
}

struct mq_human
mq_human_age(int64_t us)
{
	enum {
		MINUTE = 60,
		HOUR = 60 * MINUTE,
		DAY = 24 * HOUR
	};
	const long long s = us / MQ_SECOND;
	struct mq_human human;
	char *const text = human.text;
	const size_t size = sizeof(human.text);

	if (s >= DAY)
		(void)snprintf(text, size, "%lldd%02lldh", s / DAY,
		    s % DAY / HOUR);
	else if (s >= HOUR)
		(void)snprintf(text, size, "%lldh%02lldm", s / HOUR,
		    s % HOUR / MINUTE);
	else if (s >= MINUTE)
		(void)snprintf(text, size, "%lldm%02llds", s / MINUTE,
		    s % MINUTE);
	else if (s == 0 && us >= MQ_MS)
		(void)snprintf(text, size, "%dms", (int)(us / MQ_MS));
	else
		(void)snprintf(text, size, "%llds", s);
	return human;
}

struct mq_human
mq_human_latency(int64_t us)
{
	const bool seconds = us >= MQ_SECOND;
	const double value = (double)us / (double)(seconds ? MQ_SECOND : MQ_MS);
	struct mq_human human;

	if (us < MQ_MS)
		(void)snprintf(human.text, sizeof(human.text), "%lldus",
		    (long long)us);
	else if (value < 10)
		(void)snprintf(human.text, sizeof(human.text), "%.1f%s", value,
		    seconds ? "s" : "ms");
	else
		human = mq_human_age(us);
	return human;
}

/* Returns the size of the first character, and sets its width. */
static size_t
measure(struct mq_bytes text, size_t *width)
{
	static bool in_utf8;
	mbstate_t state = { 0 };
	wchar_t c;
	size_t size;

	*width = 1;
	if (text.data[0] < 0x80)
		return 1;
	if (!in_utf8)
		/* Else each byte is a column. */
		(void)setlocale(LC_CTYPE, "C.UTF-8");
	in_utf8 = true;
	size = mbrtowc(&c, (const char *)text.data, text.size, &state);
	if (size > text.size)
		return 1;
	if (wcwidth(c) >= 0)
		*width = (size_t)wcwidth(c);
	return size;
}

/* Returns how many bytes of the text fit in *room columns, and subtracts their
 * width from *room. */
static size_t
fit(struct mq_bytes text, size_t *room)
{
	size_t at = 0;

	while (at < text.size) {
		size_t width;
		const size_t size =
		    measure(mq_bytes_at(text.data + at, text.size - at),
			&width);

		if (width > *room)
			break;
		*room -= width;
		at += size;
	}
	return at;
}

size_t
mq_human_width(const char *text)
{
	size_t room = SIZE_MAX;

	(void)fit(mq_bytes_of(text), &room);
	return SIZE_MAX - room;
}

struct mq_bytes
mq_human_clip(struct mq_bytes text, size_t width)
{
	return mq_bytes_at(text.data, fit(text, &width));
}
