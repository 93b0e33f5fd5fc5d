#include "base/base64.h"

#include <ctype.h>

static const char digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t
mq_base64_encode(struct mq_bytes bytes, char *text)
{
	size_t length = 0;

	for (size_t i = 0; i < bytes.size; i += 3) {
		const size_t left = bytes.size - i;
		const int group = bytes.data[i] << 16 |
		    (left > 1 ? bytes.data[i + 1] << 8 : 0) |
		    (left > 2 ? bytes.data[i + 2] : 0);

		text[length++] = digits[group >> 18];
		text[length++] = digits[group >> 12 & 63];
		text[length++] = (char)(left > 1 ? digits[group >> 6 & 63] :
						   '=');
		text[length++] = (char)(left > 2 ? digits[group & 63] : '=');
	}
	text[length] = '\0';
	return length;
}

ssize_t
mq_base64_decode(struct mq_bytes text, void *to, size_t room)
{
	uint32_t bits = 0, count = 0; /* decoded, but not yet a whole byte */
	size_t size = 0, padding = 0;

	for (size_t i = 0; i < text.size; i++) {
		const char *const digit = strchr(digits, text.data[i]);

		if (digit != NULL && *digit != '\0' && padding == 0) {
			bits = bits << 6 | (uint32_t)(digit - digits);
			count += 6;
		} else if (text.data[i] == '=') {
			padding++;
		} else if (!isspace(text.data[i])) {
			return -1;
		}
		if (count >= 8) {
			if (size == room)
				return -1;
			count -= 8;
			((uint8_t *)to)[size++] = (uint8_t)(bits >> count);
			bits &= (1U << count) - 1;
		}
	}
	/* Each "=" stands for two unused bits, which must be zero. */
	return padding <= 2 && padding == count / 2 && bits == 0 ?
	    (ssize_t)size :
	    -1;
}
