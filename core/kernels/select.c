/* Chooses the kernels for the CPU. */
#include "core/kernels/kernels.h"

const fx_kernels *fx_kernel(void)
{
    return &fx_kernels_portable;
}
