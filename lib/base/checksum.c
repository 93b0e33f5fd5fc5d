#include "base/checksum.h"

#include <isa-l/crc.h>

#ifdef __x86_64__
#include <nmmintrin.h>

/* Below this size, ISA-L spends longer on starting and ending than the
 * processor's instruction needs for all of it.  Most keys, records and frame
 * heads are that short. */
#define SHORT_BYTES 256

__attribute__((target("sse4.2"))) static uint32_t
extend_short(uint32_t crc, struct mq_bytes bytes)
{
	for (; bytes.size >= 8; bytes.data += 8, bytes.size -= 8)
		crc = (uint32_t)_mm_crc32_u64(crc, mq_le_get(bytes.data, 8));
	for (; bytes.size > 0; bytes.data++, bytes.size--)
		crc = _mm_crc32_u8(crc, *bytes.data);
	return crc;
}
#endif

/* Neither way does CRC-32C's initial and final inversions, and ISA-L's
 * prototype lacks const. */
uint32_t
mq_checksum(uint32_t before, struct mq_bytes bytes)
{
#ifdef __x86_64__
	if (bytes.size < SHORT_BYTES && __builtin_cpu_supports("sse4.2"))
		return ~extend_short(~before, bytes);
#endif
	return ~crc32_iscsi(mq_unconst(bytes.data), (int)bytes.size, ~before);
}
