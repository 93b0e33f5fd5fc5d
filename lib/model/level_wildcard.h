/* Recognizing other brokers' wildcards, which in mq are plain characters. */
#ifndef MQ_MODEL_LEVEL_WILDCARD_H
#define MQ_MODEL_LEVEL_WILDCARD_H

#include <stdbool.h>
#include <string.h>

/* Is one of the name's levels, between dots, a lone "#", "+" or ">"? */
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
