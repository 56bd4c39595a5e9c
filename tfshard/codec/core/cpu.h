/* Which of the processor's special instructions the kernels may use. */
#ifndef TFSHARD_CPU_H
#define TFSHARD_CPU_H

#include <stdbool.h>

typedef enum {
    CPU_PORTABLE, /* plain C */
    CPU_CRC,      /* CRC32C instructions, on x86-64 and arm64 */
    CPU_CLMUL,    /* and carry-less multiplication, on x86-64 */
    CPU_AVX2,     /* and AVX2, BMI2 and LZCNT */
    CPU_AVX512,   /* and AVX-512 with VBMI2 */
} CpuLevel;

/* Set when the module loads. Only tests change it, to run each kernel against its portable twin. */
extern CpuLevel cpu_level;

CpuLevel cpu_best_level(void);

#if defined(__x86_64__)
#define TARGET_AVX2 __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt")))
#define TARGET_AVX512                                                             \
    __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512cd," \
                          "avx512dq,avx512vl,avx512vbmi,avx512vbmi2")))

/* Whether whole vectors can be multiplied without carries. Older processors with AVX2 cannot. */
bool cpu_has_wide_clmul(void);
#endif

#endif
