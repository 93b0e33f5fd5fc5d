#include "typo.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define SHORTEST 5

static bool
same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Do a and b differ by one edit? Both point at their first difference. */
static bool
is_one_edit(const char *a, const char *b)
{
	if (isdigit((unsigned char)a[0]) || isdigit((unsigned char)b[0]))
		return false;
	if ((a[0] != '\0' && strcasecmp(a + 1, b) == 0) ||
	    (b[0] != '\0' && strcasecmp(a, b + 1) == 0))
		return true;
	if (a[0] == '\0' || b[0] == '\0' || a[1] == '\0' || b[1] == '\0')
		return false;
	return strcasecmp(a + 1, b + 1) == 0 ||
	    (same_letter(a[0], b[1]) && same_letter(a[1], b[0]) &&
		strcasecmp(a + 2, b + 2) == 0);
}

bool
mq_is_typo(const char *typed, const char *name)
{
	size_t common = 0;

	if (strcasecmp(typed, name) == 0)
		return strcmp(typed, name) != 0;
	while (same_letter(typed[common], name[common]))
		common++;
	return strlen(name) >= SHORTEST &&
	    is_one_edit(typed + common, name + common);
}
