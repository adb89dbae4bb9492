/* Chooses the kernels for the CPU. */
#include <stdatomic.h>
#include <stdlib.h>

#include "core/kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

const fx_kernels *fx_kernels_fastest(void)
{
    unsigned eax, ebx, ecx, edx;
    bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    bool has_all = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return has_all ? &fx_kernels_avx2 : &fx_kernels_portable;
}
#elif defined(__aarch64__)
const fx_kernels *fx_kernels_fastest(void)
{
    return &fx_kernels_neon;
}
#else
const fx_kernels *fx_kernels_fastest(void)
{
    return &fx_kernels_portable;
}
#endif

const fx_kernels *fx_kernel(void)
{
    /* Threads that race here all make the same choice. */
    static _Atomic(const fx_kernels *) chosen;
    const fx_kernels *table = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (!table) {
        const char *cpu = getenv("FX_CPU");
        table = cpu && strcmp(cpu, "portable") == 0 ? &fx_kernels_portable : fx_kernels_fastest();
        atomic_store_explicit(&chosen, table, memory_order_relaxed);
    }
    return table;
}
