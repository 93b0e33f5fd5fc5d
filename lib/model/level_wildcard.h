/* Recognizes the wildcards of other brokers, which in mq's topic names are
 * ordinary characters. */
#ifndef MQ_MODEL_LEVEL_WILDCARD_H
#define MQ_MODEL_LEVEL_WILDCARD_H

#include <stdbool.h>
#include <string.h>

/* Is one of the name's dot-separated levels exactly "#", "+" or ">"? */
static inline bool
mq_has_level_wildcard(const char *name)
{
	for (const char *at = name; *at != '\0'; at++)
		if (strchr("#+>", *at) != NULL &&
		    (at == name || at[-1] == '.') &&
		    (at[1] == '\0' || at[1] == '.'))
			return true;
	return false;
}

#endif
