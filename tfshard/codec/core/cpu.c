#include "cpu.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

CpuLevel cpu_level = CPU_PORTABLE;

CpuLevel cpu_best_level(void) {
#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
    if (!HAS("sse4.2")) return CPU_PORTABLE;
    if (!HAS("pclmul")) return CPU_CRC;
    /* Every processor with BMI2 has LZCNT, which not every compiler can ask about. */
    if (!(HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return CPU_CLMUL;
    bool avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") &&
                  HAS("avx512vl") && HAS("avx512vbmi") && HAS("avx512vbmi2");
    return avx512 ? CPU_AVX512 : CPU_AVX2;
#elif defined(__aarch64__) && defined(__APPLE__)
    return CPU_CRC;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_CRC32 ? CPU_CRC : CPU_PORTABLE;
#else
    return CPU_PORTABLE;
#endif
}

#if defined(__x86_64__)
/* For this feature, __builtin_cpu_supports needs a symbol that older runtime libraries lack. */
bool cpu_has_wide_clmul(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & bit_VPCLMULQDQ;
}
#endif
